//! Listening sockets, behind traits that tests implement in memory.

use std::net::{IpAddr, SocketAddr};

use devd_core::InputError;
use devd_server::{bind_listener, run_accept_loop};
use devd_transport::Io;
use futures_util::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream};

/// Receives each accepted connection, and its client's address.
pub type ConnectionHandler<'a> = &'a (dyn Fn(Box<dyn Io>, IpAddr) + Sync);

/// Binds ports.
pub trait Binder: Send + Sync {
    /// Listens on `address`. The error's kind is `port_in_use` if another socket has it.
    fn bind(&self, address: SocketAddr) -> Result<Box<dyn Listener>, InputError>;
}

/// A bound port, which is released when this or its accept loop is dropped.
pub trait Listener: Send {
    /// Accepts connections. The future never completes.
    fn run_accept_loop(self: Box<Self>, handler: ConnectionHandler<'_>) -> BoxFuture<'_, ()>;
}

/// Binds real sockets.
pub struct SystemBinder;

impl Binder for SystemBinder {
    fn bind(&self, address: SocketAddr) -> Result<Box<dyn Listener>, InputError> {
        Ok(Box::new(bind_listener(address)?))
    }
}

impl Listener for TcpListener {
    fn run_accept_loop(self: Box<Self>, handler: ConnectionHandler<'_>) -> BoxFuture<'_, ()> {
        let serve_connection = move |stream: TcpStream, client_ip| {
            // TIME_WAIT on the job's port would make `bind` fail without `SO_REUSEADDR`.
            let _ = stream.set_zero_linger();
            handler(Box::new(stream), client_ip);
        };
        Box::pin(run_accept_loop(*self, serve_connection, || {}))
    }
}
