//! Compiles the schema of what NameNodes store and send each other.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema");
    println!("cargo::rerun-if-changed=../meta/schema");
    let descriptors = protox::compile(["state.proto", "raft.proto"], ["schema", "../meta/schema"])?;
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(
        out.join("descriptors"),
        protox::prost_reflect::prost::Message::encode_to_vec(&descriptors),
    )?;
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .extern_path(".keelfs.meta.v1", "::keelfs_meta::schema")
        .compile_fds(descriptors)?;
    Ok(())
}
