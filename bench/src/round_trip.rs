//! Real files through `keelfs fs` and back, before and after SIGKILL of every node.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use rustix::process::{Signal, kill_process};

use crate::cluster::Cluster;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder of real files
    tree: PathBuf,
    /// The length of the large file. The run needs five times this much disk
    #[arg(long, default_value = "5GiB")]
    size: ByteSize,
    /// The run fails if any process has more than this resident
    #[arg(long, default_value = "300MiB")]
    memory_limit: ByteSize,
}

/// The digest of each file, the target of each link and the name of each directory.
#[derive(PartialEq)]
struct Manifest {
    entries: BTreeMap<PathBuf, String>,
    files: u64,
    bytes: u64,
}

/// The most that each process has had resident.
type Peaks = BTreeMap<String, u64>;

pub(crate) fn run(args: &Args, scratch: &Path) -> Result<()> {
    let large = scratch.join("large");
    write_noise(&large, args.size)?;
    let subjects = [
        ("/tree", &args.tree, Manifest::of(&args.tree)?),
        ("/large", &large, Manifest::of(&large)?),
    ];
    let (cluster, mut peaks) = (Cluster::start(scratch, &[])?, Peaks::new());

    for (name, source, manifest) in &subjects {
        let time = shell(&cluster, "put", source, name.as_ref(), &mut peaks)?;
        manifest.print("put", name, time);
    }
    for restarted in [false, true] {
        if restarted {
            for (_, pid) in cluster.processes()? {
                kill_process(pid, Signal::KILL)?;
            }
            while !cluster.processes()?.is_empty() {}
            cluster.start_nodes()?;
            println!("killed every node and started it again");
        }
        for (name, _, manifest) in &subjects {
            let holder = tempfile::tempdir_in(scratch)?;
            let copy = holder.path().join("copy");
            let time = shell(&cluster, "get", name.as_ref(), &copy, &mut peaks)?;
            ensure!(Manifest::of(&copy)? == *manifest, "{name} came back different");
            manifest.print("get", name, time);
        }
        let fsck = cluster.command().args(["admin", "fsck"]).output()?;
        ensure!(fsck.status.success(), "{}", String::from_utf8_lossy(&fsck.stdout));
        for (name, pid) in cluster.processes()? {
            note(&mut peaks, name, peak_of(pid.as_raw_pid())?);
        }
    }

    println!("every copy equals its original; peak resident memory:");
    peaks.iter().for_each(|(name, peak)| println!("  {name:12} {:4} MiB", peak >> 20));
    let limit = args.memory_limit;
    ensure!(peaks.values().all(|peak| *peak <= limit.as_u64()), "a process passed {limit}");
    Ok(())
}

fn write_noise(path: &Path, size: ByteSize) -> io::Result<()> {
    let noise = blake3::Hasher::new().finalize_xof().take(size.as_u64());
    let mut file = File::create(path)?;
    io::copy(&mut io::BufReader::with_capacity(1 << 20, noise), &mut file)?;
    file.sync_all()
}

fn note(peaks: &mut Peaks, name: String, peak: u64) {
    let most = peaks.entry(name).or_default();
    *most = peak.max(*most);
}

fn peak_of(pid: i32) -> Result<u64> {
    crate::cluster::memory(pid as u32, "VmHWM")
}

/// Runs `keelfs fs VERB FROM TO`, and returns how long it took.
fn shell(
    cluster: &Cluster,
    verb: &str,
    from: &Path,
    to: &Path,
    peaks: &mut Peaks,
) -> Result<Duration> {
    let started = Instant::now();
    let pid = cluster.command().args(["fs", verb]).args([from, to]).spawn()?.id() as libc::pid_t;
    let (mut status, mut usage) = (0, std::mem::MaybeUninit::<libc::rusage>::uninit());
    // SAFETY: both pointers are valid for writing, and `usage` is read only once it is filled.
    let usage = unsafe {
        ensure!(libc::wait4(pid, &mut status, 0, usage.as_mut_ptr()) == pid, "cannot wait");
        usage.assume_init()
    };
    ensure!(status == 0, "keelfs fs {verb} failed");
    note(peaks, format!("fs {verb}"), (usage.ru_maxrss as u64) << 10);
    Ok(started.elapsed())
}

impl Manifest {
    fn of(top: &Path) -> Result<Manifest> {
        let mut manifest = Manifest { entries: BTreeMap::new(), files: 0, bytes: 0 };
        for entry in walkdir::WalkDir::new(top) {
            let entry = entry?;
            let contents = if entry.file_type().is_file() {
                let mut hasher = blake3::Hasher::new();
                hasher.update_reader(File::open(entry.path())?)?;
                manifest.files += 1;
                manifest.bytes += hasher.count();
                hasher.finalize().to_string()
            } else if entry.file_type().is_symlink() {
                format!("{:?}", fs::read_link(entry.path())?)
            } else {
                String::new()
            };
            manifest.entries.insert(entry.path().strip_prefix(top)?.into(), contents);
        }
        Ok(manifest)
    }

    fn print(&self, verb: &str, name: &str, time: Duration) {
        let (Manifest { files, bytes, .. }, seconds) = (self, time.as_secs_f64());
        let rates = [*bytes as f64 / 1e6, *files as f64].map(|amount| amount / seconds);
        println!(
            "{verb} {name}: {files} files, {} in {seconds:.1} s, {:.0} MB/s, {:.0} files/s",
            ByteSize(*bytes),
            rates[0],
            rates[1]
        );
    }
}
