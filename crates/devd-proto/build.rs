//! Compiles the `.proto` files without protoc.

use prost::Message;

const FILES: [&str; 5] = [
    "tensorflow/master.proto",
    "tensorflow/worker.proto",
    "tensorflow/eager.proto",
    "devd/v1/service.proto",
    "devd/v1/join.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(FILES, ["proto"])?;
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .btree_map(".")
        .boxed(".devd.v1.InventoryReply.task")
        .boxed(".devd.v1.Event.subject.report")
        .boxed(".devd.v1.Event.subject.device")
        .compile_fds(descriptors)?;
    Ok(())
}
