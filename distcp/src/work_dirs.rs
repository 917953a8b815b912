//! The two hidden directories of a copy, by which a rerun finds what an earlier run has left.
//!
//! ```text
//! TARGET/.distcp-COPY/RUN/         files that are not yet verified
//!                     parts/       verified parts of large files
//!                     tree/        the whole target of an atomic copy
//!                     unfinished   the target was absent when the first run began
//! /user/NAME/.keelfs/distcp/COPY/RUN/   the job's settings, plan and output
//! ```
//!
//! A bucket gets no hidden directory, since its policy may forbid deletes. Its `unfinished` mark
//! lies in the cluster, beside the job's directory. So does all of `.distcp-COPY` for a KeelFS
//! target under a quota, where a file that replaces another would otherwise count twice.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use keelfs_client::{Client, Result};
use keelfs_client_core::Target;
use keelfs_job_protocol::error::unless_gone;
use keelfs_job_protocol::ids::{as_path, home, path_bytes};
use keelfs_proto::fail;

use crate::address::System;
use crate::modes::DEFAULT_DIR_MODE;
use crate::request::Request;
use crate::rights::OWNER_BITS;
use crate::source_listing::SourceListing;
use crate::store::Stores;
use crate::target_path::Placement;
use crate::temp_names::temp_name;
use crate::wire::{Existing, Settings};

const UNFINISHED: &str = "unfinished";
const PARTS: &str = "parts";
const TREE: &str = "tree";
/// How many names a quota must have left for the hidden files of a small copy.
const NAMES_TO_SPARE: i64 = 100;

pub(crate) struct WorkDirs {
    pub(crate) placement: Placement,
    /// Whether the `unfinished` mark is needed. The first run of `distcp /a /b` makes `/b`. Without
    /// the mark, a rerun would find that `/b` exists, and copy to `/b/a`.
    pub(crate) needs_mark: bool,
    is_staged: bool,
    temp: PathBuf,
    /// The usual place of `temp`. The two differ if a quota leaves too little room there.
    default_temp: PathBuf,
    pub(crate) scratch: PathBuf,
    /// The directory for all runs of this copy, in the cluster that runs the job. `work` is this
    /// run's directory within it.
    pub(crate) runs: PathBuf,
    pub(crate) work: PathBuf,
}

impl WorkDirs {
    pub(crate) async fn choose(
        request: &Request,
        source_listing: &SourceListing,
        stores: &Stores,
        here: &Client,
    ) -> Result<WorkDirs> {
        let (target, existing) = (&source_listing.target, request.existing());
        if request.atomic && stores.system(0).is_bucket() {
            fail!(Unsupported, "-atomic: S3 cannot rename a tree");
        }
        if request.atomic && source_listing.present.is_some() {
            fail!(
                AlreadyExists,
                "-atomic: the target {:?} exists already",
                stores.system(0).address(target)
            );
        }
        let mut placement =
            Placement::of(&source_listing.sources, source_listing.present.as_ref(), existing)?;
        let if_absent = Placement::of(&source_listing.sources, None, existing)?;
        let mut needs_mark =
            if_absent == Placement::Contents && existing == Existing::Keep && !request.atomic;
        let is_bucket = stores.system(0).is_bucket();
        if needs_mark && source_listing.present.is_some() {
            let name = temp_name(identify(stores, source_listing, if_absent));
            needs_mark = match is_bucket {
                true => here.exists(copies_dir(here).join(name).join(UNFINISHED)).await?,
                false => stores
                    .target()
                    .stat(&target.join(name).join(UNFINISHED), false)
                    .await?
                    .is_some(),
            };
            placement = if needs_mark { if_absent } else { placement };
        }

        let (id, run) = (
            identify(stores, source_listing, placement),
            format!("{:016x}", rand::random::<u64>()),
        );
        let beside = target.parent().filter(|_| request.atomic || placement == Placement::File);
        let default_temp =
            source_listing.tmp.as_deref().or(beside).unwrap_or(target).join(temp_name(id));
        let may_move =
            existing != Existing::Keep && source_listing.present.is_some() && !request.dry_run;
        let temp = match stores.target().keelfs_client() {
            Some(client) if may_move && home_has_more_room(client, &default_temp).await => {
                copies_dir(client).join(temp_name(id))
            }
            _ if is_bucket => copies_dir(here).join(temp_name(id)),
            _ => default_temp.clone(),
        };
        let runs = copies_dir(here).join(format!("{id:016x}"));
        let is_staged = request.atomic && placement != Placement::File;
        Ok(WorkDirs {
            placement,
            needs_mark,
            is_staged,
            scratch: temp.join(&run),
            temp,
            default_temp,
            work: runs.join(run),
            runs,
        })
    }

    /// Adds the settings that depend on paths.
    pub(crate) fn describe(
        &self,
        source_listing: &SourceListing,
        stores: &Stores,
        settings: &mut Settings,
    ) {
        settings.systems = stores.0.iter().map(|(system, _)| system.to_string()).collect();
        settings.target = path_bytes(&source_listing.target);
        settings.stage =
            if self.is_staged { path_bytes(self.temp.join(TREE)) } else { settings.target.clone() };
        settings.scratch = path_bytes(&self.scratch);
        settings.parts = path_bytes(self.temp.join(PARTS));
        let local = source_listing
            .sources
            .iter()
            .map(|source| &source.origin)
            .filter(|origin| *stores.system(origin.system) == System::Local);
        settings.sample_source = local.max_by_key(|origin| origin.entry().is_dir()).cloned();
        if self.is_staged {
            // An earlier run may have left outdated files in the staged tree, so update them.
            settings.set_existing(Existing::Update);
        } else if self.placement == Placement::File
            && source_listing.present.is_some()
            && settings.existing() == Existing::Keep
        {
            settings.set_existing(Existing::Overwrite);
        }
    }

    /// Makes this run's directory on the target, and fences earlier runs by removing theirs. If the
    /// target has to be made, it asks for `mode`.
    pub(crate) async fn create_work_dirs(
        &self,
        stores: &Stores,
        here: &Client,
        source_listing: &SourceListing,
        mode: u32,
    ) -> Result<()> {
        let (target, mark) = (stores.target(), self.temp.join(UNFINISHED));
        unless_gone(here.remove_all(&self.runs).await)?;
        if stores.system(0).is_bucket() {
            return if self.needs_mark { here.create_dir_all(&mark, 0o755).await } else { Ok(()) };
        }
        if self.temp != self.default_temp {
            target.remove_all(&self.default_temp).await?;
        }
        // With `-tmp`, the tree is built away from its target. Its top must still pass on what a
        // directory made at the target would inherit.
        if let Some(tmp) = &source_listing.tmp
            && target.stat(&self.temp, false).await?.is_none()
        {
            target.make_dir(tmp, DEFAULT_DIR_MODE).await?;
            stores
                .make_dir_like(stores.nearest_dir(&source_listing.target).await?, &self.temp)
                .await?;
        }
        // The directories above the target are not copies, and so get the default mode.
        if let Some(above) = self.temp.ancestors().nth(2).filter(|_| mode != DEFAULT_DIR_MODE) {
            target.make_dir(above, DEFAULT_DIR_MODE).await?;
        }
        target.make_dir(if self.needs_mark { &mark } else { &self.temp }, mode).await?;
        let left: Vec<_> = target.list(&self.temp).try_collect().await?;
        for (name, _) in left
            .iter()
            .filter(|(name, _)| ![UNFINISHED, PARTS, TREE].iter().any(|kept| name == kept))
        {
            target.remove_all(&self.temp.join(name)).await?;
        }
        target.make_dir(&self.temp.join(PARTS), OWNER_BITS).await?;
        target.make_dir(&self.scratch, OWNER_BITS).await?;
        stores.remove_inherited_acl(&self.scratch).await
    }

    /// Removes this run's directory on the target, and keeps what a rerun can use.
    pub(crate) async fn remove_scratch(&self, stores: &Stores) -> Result<()> {
        if stores.system(0).is_bucket() {
            Ok(())
        } else {
            stores.target().remove_all(&self.scratch).await
        }
    }

    /// Removes what any run has left, once a rerun has no use for it.
    pub(crate) async fn clear(&self, stores: &Stores, here: &Client) -> Result<()> {
        match stores.system(0).is_bucket() {
            true => unless_gone(here.remove_all(&self.temp).await).map(drop),
            false => stores.target().remove_all(&self.temp).await,
        }
    }

    pub(crate) async fn remove_work(&self, here: &Client) {
        // The next run clears what is left, and another run may be using the parent.
        let _ = here.remove_all(&self.work).await;
        let _ = here.remove_dir(&self.runs).await;
    }
}

fn copies_dir(client: &Client) -> PathBuf {
    home(client.user()).join(".keelfs/distcp")
}

/// Whether hidden files are better kept in the user's home than at `usual`. A quota that covers
/// both places makes no difference.
async fn home_has_more_room(client: &Client, usual: &Path) -> bool {
    let own_limits = async |dir: &Path, other: &Path| {
        let Ok(target) = Target::followed(dir) else { return Vec::new() };
        let usage = client.core().namenode().quota_headroom(target).await;
        let limits = usage.map(|usage| usage.headroom).unwrap_or_default().into_iter();
        Vec::from_iter(limits.filter(|limit| !other.starts_with(as_path(&limit.path))))
    };
    let (home, dir) = (copies_dir(client), usual.parent().unwrap_or(usual));
    let at_target = own_limits(dir, &home).await;
    !at_target.is_empty()
        && client.create_dir_all(&home, 0o755).await.is_ok()
        && (at_target.iter().any(|limit| limit.of_names && limit.left < NAMES_TO_SPARE)
            || own_limits(&home, dir).await.is_empty())
}

/// The id of a copy, which is the same for each of its runs.
fn identify(stores: &Stores, source_listing: &SourceListing, placement: Placement) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for address in
        source_listing.asked.iter().chain([&stores.system(0).address(&source_listing.target)])
    {
        hasher.update(address.as_bytes()).update(&[0]);
    }
    u64::from_be_bytes(
        *hasher
            .update(&[placement as u8])
            .finalize()
            .as_bytes()
            .first_chunk()
            .expect("a hash is longer"),
    )
}
