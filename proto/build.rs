//! Compiles the wire schema's messages. `protox` does the parsing, so the build needs no `protoc`.

use protox::prost_reflect::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema");
    let files = ["namespace.proto", "cluster.proto", "data.proto", "token.proto"];
    let descriptors = protox::compile(files, ["schema"])?;
    let descriptors_file = std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptors");
    std::fs::write(&descriptors_file, descriptors.encode_to_vec())?;
    // The build script of `keelfs-net` generates the gRPC services from this file.
    println!("cargo::metadata=descriptors={}", descriptors_file.display());
    // Mounts keep a status for each inode, and most have no ACL.
    prost_build::Config::new()
        .boxed(".keelfs.v1.Status.acl")
        .bytes(["."])
        .compile_fds(descriptors)?;
    Ok(())
}
