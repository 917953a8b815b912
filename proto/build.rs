//! Compiles the wire schema. `protox` does the parsing, so the build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema");
    let files = ["namespace.proto", "cluster.proto", "data.proto", "token.proto"];
    let descriptors = protox::compile(files, ["schema"])?;
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(
        out.join("descriptors"),
        protox::prost_reflect::prost::Message::encode_to_vec(&descriptors),
    )?;
    tonic_prost_build::configure().build_transport(false).bytes(".").compile_fds(descriptors)?;
    Ok(())
}
