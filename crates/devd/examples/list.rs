//! Starts two servers, and lists them as one cluster: `cargo run -p devd --example list`.

use devd::{Cluster, Server, Session};

#[tokio::main]
async fn main() -> Result<(), devd::Error> {
    let (first, second) =
        (Server::create_local_server().await?, Server::create_local_server().await?);
    let cluster = Cluster::of([("worker", [first.target(), second.target()])])?;
    let session = Session::new().target(&first.target())?.cluster(cluster);
    for device in session.list_devices().await?.devices() {
        println!("{device}  {}", device.model.as_deref().unwrap_or("unknown model"));
    }
    Ok(())
}
