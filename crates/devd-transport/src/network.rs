//! Name lookups and TCP, behind a trait that tests implement in memory.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use devd_core::Text;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

/// The delay before a failed connection, request or read is retried.
pub const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Limits concurrent lookups. Each holds a thread, which a dead DNS server blocks for many seconds.
static LOOKUP_PERMITS: Semaphore = Semaphore::const_new(128);
/// How long a lookup may wait for a permit, which bounds the queue behind such a server.
const LOOKUP_QUEUE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a result is shared with the other tasks of the same host. Failures are not cached.
const LOOKUP_CACHE_TTL: Duration = Duration::from_millis(200);

/// A connected byte stream.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

/// The network operations that devd needs.
pub trait Network: Send + Sync + 'static {
    /// A host name's addresses, in order of preference.
    fn resolve<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>>;

    /// Opens a stream.
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Io>>>;
}

/// Whether this machine has run out of file descriptors, buffers or memory.
pub fn is_resource_exhausted(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::QuotaExceeded
        || matches!(
            Errno::from_io_error(error),
            Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)
        )
}

type Lookup = BoxFuture<'static, Result<Vec<IpAddr>, Arc<io::Error>>>;

/// The real network, with the system's resolver, since HPC sites rely on NSS.
#[derive(Default)]
pub struct SystemNetwork {
    /// Lookups in flight, so that a name that hangs holds one thread however often it is requested.
    lookups: Arc<Mutex<HashMap<Text, Shared<Lookup>>>>,
}

async fn lookup_host(host: Text) -> Result<Vec<IpAddr>, Arc<io::Error>> {
    let permit = tokio::time::timeout(LOOKUP_QUEUE_TIMEOUT, LOOKUP_PERMITS.acquire()).await;
    let permit = permit.map_err(|_| io::Error::other("the resolver is not responding"))?;
    let lookup = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        let addresses = (host.as_str(), 0)
            .to_socket_addrs()
            .map(|addresses| addresses.map(|address| address.ip()).collect());
        // Without a descriptor the resolver cannot read its files, and reports an unknown name.
        addresses.map_err(|error| {
            std::fs::File::open("/").err().filter(is_resource_exhausted).unwrap_or(error)
        })
    });
    Ok(lookup.await.map_err(io::Error::other)??)
}

impl Network for SystemNetwork {
    fn resolve<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        let mut lookups = self.lookups.lock();
        let lookup = lookups.get(host).cloned().unwrap_or_else(|| {
            let lookup = lookup_host(host.into()).boxed().shared();
            lookups.insert(host.into(), lookup.clone());
            let (running, lookups, host) = (lookup.clone(), self.lookups.clone(), Text::from(host));
            tokio::spawn(async move {
                if running.await.is_ok() {
                    tokio::time::sleep(LOOKUP_CACHE_TTL).await;
                }
                lookups.lock().remove(&host);
            });
            lookup
        });
        let clone_error = |error: Arc<io::Error>| match error.raw_os_error() {
            Some(code) => io::Error::from_raw_os_error(code),
            None => io::Error::other(error),
        };
        lookup.map(move |result| result.map_err(clone_error)).boxed()
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Io>>> {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await.map_err(|error| match error.kind() {
                // For IPv6 it can also mean that this host has no address of that family.
                io::ErrorKind::AddrNotAvailable if address.is_ipv4() => {
                    io::Error::new(io::ErrorKind::QuotaExceeded, "no local port is free")
                }
                _ => error,
            })?;
            stream.set_nodelay(true)?;
            // An orderly close holds an entry in the firewall's connection table for two minutes.
            // Repeated listings would fill it, and the kernel would then drop new connections.
            stream.set_zero_linger()?;
            Ok(Box::new(stream) as Box<dyn Io>)
        })
    }
}
