//! `keelfs mount` and `keelfs umount`: the process around a mount, and the command that ends it.

mod background;
pub(crate) mod fstab;
mod outcome;
pub(crate) mod umount;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use keelfs_client::Config;
use keelfs_fuse::{Close, Mount, MountEntry, Options};
use tracing::info;

use crate::config::Size;
use crate::signals;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An existing directory on this machine
    dir: PathBuf,
    /// Return once the mount answers, and leave it running
    #[arg(long)]
    background: bool,
    /// The directory of the cluster to show
    #[arg(long, value_name = "PATH", default_value = "/")]
    subtree: PathBuf,
    /// Refuse every change
    #[arg(long)]
    read_only: bool,
    /// Admit every local user, each under their own permissions [default for root with an
    /// administrator's token]
    #[arg(long)]
    allow_other: bool,
    /// What closing a file waits for
    #[arg(long, value_name = "MODE", default_value = "durable", ignore_case = true)]
    close: CloseMode,
    /// Read-ahead and unsent writes, for all files together [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// How long names and attributes are cached [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    cache_timeout: Option<Duration>,
    /// Let set-user-id and set-group-id bits take effect
    #[arg(long)]
    suid: bool,
    /// Let devices be opened
    #[arg(long)]
    dev: bool,
    /// Refuse to run programs
    #[arg(long)]
    no_exec: bool,
    /// Where a mount in the background logs [default: ~/.keelfs/mount.log]
    #[arg(long, value_name = "FILE", requires = "background")]
    log: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CloseMode {
    /// Its writes are on disk, or it fails
    Durable,
    /// Nothing, as on a local disk; only fsync promises that writes are on disk
    Async,
}

pub(crate) async fn run(args: Args, config: impl FnOnce() -> Result<Config>) -> Result<ExitCode> {
    if args.background && !background::is_child() {
        return background::spawn().await;
    }
    // Short-circuit reads may use a quarter of the limit.
    crate::process::raise_open_files_limit();
    let (config, stop) = (config()?, signals::stop_requested()?);
    let log = args.background.then(|| background::open_log(args.log.as_deref())).transpose()?;
    let mut stop = std::pin::pin!(async { _ = stop.await });
    let hang_up = signals::hang_up()?;
    let mount = tokio::select! {
        mount = Mount::new(config, &args.dir, args.options()) => mount?,
        () = &mut stop => anyhow::bail!("stopped before the mount was made"),
    };
    // Before `detach`, which leaves the directory that `args.dir` may be relative to.
    let mut announcer =
        outcome::Announcer::new(MountEntry::find(&args.dir).ok().flatten().as_ref());
    if let Some(log) = log {
        background::detach(&log)?;
    }
    info!(dir = ?args.dir, "mounted");
    let serve = mount.serve(async {
        tokio::select! { () = stop => {}, () = hang_up => {} }
    });
    let served = tokio::select! {
        served = serve => served,
        never = announcer.listen() => match never {},
    };
    announcer.announce(served.as_ref().err().map(ToString::to_string));
    served?;
    info!(dir = ?args.dir, "unmounted");
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn options(&self) -> Options {
        let mut options = Options::default();
        options.subtree = self.subtree.clone();
        (options.read_only, options.allow_other) = (self.read_only, self.allow_other);
        (options.suid, options.dev, options.exec) = (self.suid, self.dev, !self.no_exec);
        options.memory = self.memory.map_or(options.memory, |size| size.0);
        options.cache_timeout = self.cache_timeout.unwrap_or(options.cache_timeout);
        options.close = match self.close {
            CloseMode::Durable => Close::Durable,
            CloseMode::Async => Close::Async,
        };
        options
    }
}
