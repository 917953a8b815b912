//! Mounting, serving the kernel, and unmounting.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fuser::{MountOption, Session, SessionACL, SessionUnmounter};
use keelfs_client_core::Config;
use keelfs_net::threads::blocking;
use keelfs_proto::{Error, Result};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};

use super::adapter::{Adapter, REQUEST_BYTES};
use super::dispatch::Dispatcher;
use super::mount_point;
use crate::{Filesystem, Options};

/// The most threads that read requests from the kernel. They never wait for the cluster, so few are
/// needed.
const THREADS_MAX: usize = 4;
/// How long programs that have files open are still served once the mount is detached.
const LINGER: Duration = Duration::from_secs(1);

/// A mounted file system.
pub struct Mount {
    fs: Arc<Filesystem>,
    unmounter: SessionUnmounter,
    session: JoinHandle<io::Result<()>>,
}

impl Mount {
    /// Returns once the mount answers.
    pub async fn new(config: Config, point: &Path, options: Options) -> Result<Mount> {
        let point = point.to_owned();
        let point = blocking(move || {
            mount_point::check_device().and_then(|()| mount_point::prepare(&point))
        })
        .await?;
        let fs = Filesystem::connect(config, options.clone()).await?;
        let settings = settings(&options, fs.is_shared());
        let adapter = Dispatcher::new(Adapter::new(fs.clone()), Handle::current());
        let mut session = blocking(move || {
            let session = Session::new(adapter, &point, &settings);
            mount_point::widen_read_ahead(&point, REQUEST_BYTES);
            session.map_err(|error| mount_point::explain(error, &point))
        })
        .await?;
        fs.attach(session.notifier());
        Ok(Mount {
            fs,
            unmounter: session.unmount_callable(),
            session: spawn_blocking(|| session.run()),
        })
    }

    /// Serves until the file system is unmounted or `stop` ends, and then stores the writes that
    /// remain. Fails if any writes were lost without a program being told.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Mount { fs, mut unmounter, mut session } = self;
        let ended = tokio::select! {
            never = fs.watch_directories() => match never {},
            ended = &mut session => ended.expect("the session does not panic"),
            () = stop => {
                // Store the writes before unmounting, because a script that sees the mount gone may
                // assume that they are stored. `close` reports any losses below.
                fs.collect_mapped_writes().await;
                let _ = fs.sync_all().await;
                let unmounted = blocking(move || unmounter.unmount()).await;
                if tokio::time::timeout(LINGER, session).await.is_err() {
                    tracing::warn!("programs still have files open; their calls will fail");
                }
                unmounted
            }
        };
        fs.close().await.and(ended.map_err(Error::from))
    }
}

fn settings(options: &Options, is_shared: bool) -> fuser::Config {
    let mut settings = fuser::Config::default();
    let source = format!("keelfs:{}", options.subtree.display());
    // `MountOption::Subtype` reaches the kernel only by way of `fusermount3`.
    settings.mount_options =
        vec![MountOption::FSName(source), MountOption::CUSTOM("subtype=keelfs".into())];
    let chosen = [
        (true, MountOption::NoAtime),
        (is_shared, MountOption::DefaultPermissions),
        (options.read_only, MountOption::RO),
        (options.suid, MountOption::Suid),
        (options.dev, MountOption::Dev),
        (!options.exec, MountOption::NoExec),
    ];
    settings
        .mount_options
        .extend(chosen.into_iter().filter_map(|(on, option)| on.then_some(option)));
    settings.acl = if is_shared { SessionACL::All } else { SessionACL::Owner };
    let processors = std::thread::available_parallelism().map_or(1, usize::from);
    settings.n_threads = Some(processors.clamp(2, THREADS_MAX));
    settings
}
