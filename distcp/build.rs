//! Compiles the schemas of what a copy's driver and tasks tell each other, and say to HDFS.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema");
    let files = ["distcp.proto", "hdfs.proto"];
    let descriptors = protox::compile(files, ["schema"])?;
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .btree_map(".")
        .compile_fds(descriptors)?;
    Ok(())
}
