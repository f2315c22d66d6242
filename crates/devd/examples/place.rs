//! Selects a GPU with over 8 GiB free, or else the CPU: `cargo run -p devd --example place`.

use devd::{Context, Session};

#[tokio::main]
async fn main() -> Result<(), devd::Error> {
    let context = Context::default().device(Some("/device:GPU"))?;
    context.set_soft_placement(true);
    let selector = r#"device.type == "CPU" || device.memory_free_bytes > 8 * GiB"#;
    let placement = Session::new().context(context).selector(selector)?.place("").await?;
    println!("{}", placement.device);
    Ok(())
}
