//! Binding and accepting, for both gRPC and HTTP.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use devd_core::InputError;
use devd_transport::is_resource_exhausted;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::Instant;

const LISTEN_BACKLOG: u32 = 4_096;
/// The delay after a failed `accept`, so that the loop does not spin without file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Binds with `SO_REUSEADDR`. `[::]` is dual-stack, and falls back to IPv4 if IPv6 is unavailable.
pub fn bind_listener(address: SocketAddr) -> Result<TcpListener, InputError> {
    let try_bind = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if address.is_ipv6() {
            rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
        }
        socket.set_reuseaddr(true)?;
        // Accepted sockets inherit `TCP_NODELAY`.
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        socket.listen(LISTEN_BACKLOG)
    };
    let listener = try_bind(address).or_else(|error| match error.kind() {
        io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied => Err(error),
        _ if address.is_ipv6() && address.ip().is_unspecified() => {
            try_bind((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        _ => Err(error),
    });
    listener.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => InputError::new(
            "port_in_use",
            format!("cannot listen on {address}: the port is in use"),
        ),
        _ => InputError::new("io", format!("cannot listen on {address}: {error}")),
    })
}

pub(crate) fn get_local_address(listener: &TcpListener) -> Result<SocketAddr, InputError> {
    listener.local_addr().map_err(|error| InputError::new("io", error.to_string()))
}

/// Shuts the socket down when dropped. Closing it would leave it listening in a forked child.
struct ListenerGuard(TcpListener);

impl Drop for ListenerGuard {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Read);
    }
}

/// Passes each connection to `serve_connection`, and never returns. Calls `close_idle_connections`
/// when file descriptors are exhausted.
pub async fn run_accept_loop(
    listener: TcpListener,
    serve_connection: impl Fn(TcpStream, IpAddr),
    close_idle_connections: impl Fn(),
) {
    let listener = ListenerGuard(listener);
    loop {
        match listener.0.accept().await {
            Ok((stream, client_address)) => {
                serve_connection(stream, client_address.ip().to_canonical())
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn_rate_limited(format_args!("cannot accept a connection: {error}"));
                if is_resource_exhausted(&error) {
                    close_idle_connections();
                }
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

/// Logs at most one warning per second, for events whose rate unauthenticated clients control.
pub(crate) fn warn_rate_limited(message: std::fmt::Arguments<'_>) {
    static LAST_WARNING_TIME: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last_time = LAST_WARNING_TIME.lock();
    if last_time.is_none_or(|time| time.elapsed() >= Duration::from_secs(1)) {
        *last_time = Some(Instant::now());
        tracing::warn!("{message}");
    }
}
