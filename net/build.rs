//! Generates the gRPC clients and servers of the schema in `keelfs-proto`, which has the messages.

use protox::prost_reflect::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let descriptors_file = std::env::var("DEP_KEELFS_PROTO_DESCRIPTORS")?;
    println!("cargo::rerun-if-changed={descriptors_file}");
    let descriptors = Message::decode(&std::fs::read(descriptors_file)?[..])?;
    tonic_prost_build::configure()
        .build_transport(false)
        .extern_path(".keelfs.v1", "::keelfs_proto::wire")
        .compile_fds(descriptors)?;
    Ok(())
}
