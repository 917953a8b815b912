//! Compiles the schema of what drivers, the scheduler, runners and tasks tell each other and store.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema");
    let files = ["jobs.proto", "records.proto"];
    let descriptors = protox::compile(files, ["schema"])?;
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .btree_map(".")
        .type_attribute("AttemptId", "#[derive(PartialOrd, Ord)]")
        .compile_fds(descriptors)?;
    Ok(())
}
