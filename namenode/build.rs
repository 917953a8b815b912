//! Compiles the schema of what NameNodes store and send each other.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema");
    let descriptors = protox::compile(["state.proto", "raft.proto"], ["schema"])?;
    tonic_prost_build::configure().build_transport(false).bytes(".").compile_fds(descriptors)?;
    Ok(())
}
