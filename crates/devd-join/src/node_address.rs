//! Resolves a Slurm node name that is not a host name, through the node's `NodeAddr`.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use devd_core::Text;
use devd_probe::run_command;
use devd_transport::{Io, Network};
use futures_util::future::{BoxFuture, FutureExt, Shared};

const SCONTROL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SCONTROL_OUTPUT_BYTES: u64 = 64 << 10;

/// A network on which one node name falls back to its `NodeAddr` if it does not resolve.
pub struct SlurmNetwork {
    inner: Arc<dyn Network>,
    node_name: Text,
    /// Runs at most once, because every rank's query reaches the one Slurm controller.
    node_address: Shared<BoxFuture<'static, Option<Text>>>,
}

impl SlurmNetwork {
    /// Wraps `inner`. `scontrol` runs only after a lookup of `node_name` has failed.
    pub fn new(inner: Arc<dyn Network>, node_name: &str) -> Self {
        let mut command = Command::new("scontrol");
        command.args(["--oneliner", "show", "node", "--", node_name]);
        let query = async {
            let run = || run_command(command, SCONTROL_TIMEOUT, MAX_SCONTROL_OUTPUT_BYTES);
            let output = tokio::task::spawn_blocking(run).await.ok()?.ok()?;
            parse_node_address(&String::from_utf8_lossy(&output.stdout)).map(Text::from)
        };
        Self { inner, node_name: node_name.into(), node_address: query.boxed().shared() }
    }
}

fn parse_node_address(output: &str) -> Option<&str> {
    output.split_whitespace().find_map(|field| field.strip_prefix("NodeAddr="))
}

impl Network for SlurmNetwork {
    fn resolve<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        Box::pin(async move {
            let result = self.inner.resolve(host).await;
            if result.is_err()
                && host == self.node_name
                && let Some(node_address) = self.node_address.clone().await
            {
                return self.inner.resolve(&node_address).await;
            }
            result
        })
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Io>>> {
        self.inner.connect(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Resolves only `node1-ib`.
    struct FakeResolver;

    impl Network for FakeResolver {
        fn resolve<'a>(&'a self, host: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
            let ips = (host == "node1-ib").then(|| vec![[192, 0, 2, 1].into()]);
            Box::pin(std::future::ready(ips.ok_or(io::ErrorKind::NotFound.into())))
        }

        fn connect(&self, _: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Io>>> {
            Box::pin(std::future::ready(Err(io::ErrorKind::Unsupported.into())))
        }
    }

    #[tokio::test]
    async fn only_the_node_name_falls_back_to_its_node_address() {
        for (output, expected) in [
            ("NodeName=n1 Gres=(null) NodeAddr=node1-ib NodeHostName=node1", true),
            ("Node n1 not found", false),
        ] {
            let node_address = std::future::ready(parse_node_address(output).map(Text::from));
            let network = SlurmNetwork {
                node_address: node_address.boxed().shared(),
                ..SlurmNetwork::new(Arc::new(FakeResolver), "n1")
            };
            assert_eq!(network.resolve("n1").await.is_ok(), expected, "{output}");
            assert!(network.resolve("n2").await.is_err());
        }
    }
}
