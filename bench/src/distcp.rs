//! A real tree and a large file from one cluster to another, beside `get` and `put` through the disk.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde_json::Value;

use crate::cluster::Cluster;
use crate::round_trip::{Manifest, write_noise};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder of real files
    tree: PathBuf,
    /// The length of the large file. The run needs five times this much disk, and the tree's
    #[arg(long, default_value = "5GiB")]
    size: ByteSize,
}

pub(crate) fn run(args: &Args, scratch: &Path) -> Result<()> {
    let flags = ["--set", "replication=1"];
    let (old, new) = (
        Cluster::start(&scratch.join("old"), &flags)?,
        Cluster::start(&scratch.join("new"), &flags)?,
    );
    let shell = |cluster: &Cluster, verb, from: &Path, to: &Path| {
        let started = Instant::now();
        cluster
            .output(cluster.command().args(["fs", verb]).args([from, to]))
            .map(|_| started.elapsed())
    };
    write_noise(&scratch.join("large"), args.size)?;
    for (name, source) in [("/tree", &args.tree), ("/large", &scratch.join("large"))] {
        let manifest = Manifest::of(source)?;
        shell(&old, "put", source, name.as_ref())?;
        let distcp = || {
            let (started, mut command) = (Instant::now(), old.command());
            command
                .args(["distcp", "--json", "-update", "--cluster"])
                .arg(format!("new={}", new.config_file().display()));
            let report: Value = serde_json::from_slice(
                &old.output(command.args([name, &format!("keelfs://new{name}")]))?,
            )?;
            anyhow::Ok((report["totals"].clone(), started.elapsed()))
        };
        let ((first, time), (second, again)) = (distcp()?, distcp()?);
        ensure!(
            first["copied"] == first["found"] && second["skipped"] == first["found"],
            "{first}, and then {second}"
        );
        manifest.print("distcp", name, time);
        manifest.print("a second -update, which copies nothing, of", name, again);

        let holder = tempfile::tempdir_in(scratch)?;
        let copy = holder.path().join("copy");
        let get = shell(&new, "get", name.as_ref(), &copy)?;
        ensure!(Manifest::of(&copy)? == manifest, "{name} came out different");
        let by_hand = get + shell(&old, "put", &copy, format!("{name}-again").as_ref())?;
        manifest.print("get and put", name, by_hand);
        println!(
            "every digest is equal, and distcp is {:.1} times as fast",
            by_hand.div_duration_f64(time)
        );
    }
    Ok(())
}
