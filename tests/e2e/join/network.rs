//! An in-memory network with ports and per-host faults, for ranks on a paused clock.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use devd::{Dialer, InputError};
use devd_join::{Binder, ConnectionHandler, Listener};
use devd_transport::{Io, Network};
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;

use crate::harness::SimulatedNetwork;

#[derive(Default)]
pub(super) struct NetworkState {
    listeners: HashMap<SocketAddr, mpsc::UnboundedSender<(DuplexStream, IpAddr)>>,
    links: HashMap<usize, Link>,
    /// Every byte that any connection has carried.
    pub(super) traffic: Vec<u8>,
    pub(super) dial_count: usize,
    pub(super) latency: Duration,
}

/// The outgoing connections of one host.
#[derive(Default)]
struct Link {
    is_partitioned: watch::Sender<bool>,
    proxies: Vec<AbortHandle>,
}

/// The network as seen from one host. Host `n` is called `hN`.
#[derive(Clone, Default)]
pub(super) struct Host {
    index: usize,
    state: Arc<Mutex<NetworkState>>,
}

impl Host {
    pub(super) fn get_peer(&self, index: usize) -> Self {
        Self { index, state: self.state.clone() }
    }

    pub(super) fn lock_state(&self) -> MutexGuard<'_, NetworkState> {
        self.state.lock().unwrap()
    }

    pub(super) fn ip(&self) -> IpAddr {
        SimulatedNetwork::host_ip(self.index)
    }

    pub(super) fn create_dialer(&self) -> Dialer {
        Dialer { network: Arc::new(self.clone()), tls: None }
    }

    pub(super) fn is_listening(&self, port: u16) -> bool {
        let state = self.lock_state();
        state.listeners.get(&(self.ip(), port).into()).is_some_and(|sender| !sender.is_closed())
    }

    /// Ends every connection that this host has opened.
    pub(super) fn reset_connections(&self) {
        let proxies =
            std::mem::take(&mut self.lock_state().links.entry(self.index).or_default().proxies);
        proxies.iter().for_each(AbortHandle::abort);
    }

    /// Delays this host's outgoing connections and their data, for as long as it is set.
    pub(super) fn set_partitioned(&self, is_partitioned: bool) {
        self.lock_state()
            .links
            .entry(self.index)
            .or_default()
            .is_partitioned
            .send_replace(is_partitioned);
    }

    async fn wait_until_connected(&self) {
        let mut link =
            self.lock_state().links.entry(self.index).or_default().is_partitioned.subscribe();
        link.wait_for(|is_partitioned| !is_partitioned).await.unwrap();
    }

    async fn forward_bytes(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) {
        let mut buffer = vec![0; 4_096];
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            let latency = self.lock_state().latency;
            if !latency.is_zero() {
                tokio::time::sleep(latency).await;
            }
            self.wait_until_connected().await;
            self.lock_state().traffic.extend(&buffer[..length]);
            if length == 0 || to.write_all(&buffer[..length]).await.is_err() {
                return;
            }
        }
    }
}

impl Network for Host {
    fn resolve<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        let index = host.strip_prefix('h').and_then(|index| index.parse().ok());
        let ips = index.map(|index| vec![SimulatedNetwork::host_ip(index)]);
        Box::pin(std::future::ready(ips.ok_or(io::ErrorKind::NotFound.into())))
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Io>>> {
        Box::pin(async move {
            self.wait_until_connected().await;
            let ((client_io, client_proxy), (server_proxy, server_io)) =
                (duplex(1 << 16), duplex(1 << 16));
            let mut state = self.lock_state();
            state.dial_count += 1;
            let listener = state.listeners.get(&address);
            listener
                .and_then(|listener| listener.send((server_io, self.ip())).ok())
                .ok_or(io::ErrorKind::ConnectionRefused)?;
            let host = self.clone();
            let proxy = tokio::spawn(async move {
                let ((client_reader, client_writer), (server_reader, server_writer)) =
                    (split(client_proxy), split(server_proxy));
                tokio::select! {
                    biased;
                    () = host.forward_bytes(client_reader, server_writer) => {}
                    () = host.forward_bytes(server_reader, client_writer) => {}
                }
            });
            state.links.entry(self.index).or_default().proxies.push(proxy.abort_handle());
            Ok(Box::new(client_io) as Box<dyn Io>)
        })
    }
}

struct MemoryListener(mpsc::UnboundedReceiver<(DuplexStream, IpAddr)>);

impl Binder for Host {
    fn bind(&self, address: SocketAddr) -> Result<Box<dyn Listener>, InputError> {
        if self.is_listening(address.port()) {
            let message = format!("cannot listen on {address}: the port is in use");
            return Err(InputError::new("port_in_use", message));
        }
        let (sender, receiver) = mpsc::unbounded_channel();
        self.lock_state().listeners.insert((self.ip(), address.port()).into(), sender);
        Ok(Box::new(MemoryListener(receiver)))
    }
}

impl Listener for MemoryListener {
    fn run_accept_loop(mut self: Box<Self>, handler: ConnectionHandler<'_>) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            while let Some((io, client_ip)) = self.0.recv().await {
                handler(Box::new(io), client_ip);
            }
        })
    }
}
