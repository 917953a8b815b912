//! A worker that writes, overwrites, appends to, clones, truncates and removes files of its own,
//! and changes their replication. What it leaves half dead is compacted.

use std::path::Path;

use bytes::Bytes;
use keelfs_client::{Client, CreateOptions, ErrorKind, Result};
use keelfs_client_core::Target;

use super::attempt::attempt_allowing;
use super::run::Run;
use crate::checks::replicas::check_durable;
use crate::dice::{self, choose, one_in, within};
use crate::model::{Change, SharedFile, Version};
use crate::settings::{Settings, Workload};

/// A worker that has this many files replaces them instead of making more.
const FILES_MAX: usize = 6;

#[derive(Clone, Copy, Debug)]
enum Operation {
    Write,
    Remove,
    Append,
    Overwrite,
    Truncate,
    Clone,
    SetReplication,
}

pub(super) async fn work(run: &Run, client: &Client) {
    use Operation::*;
    let (settings, mut own) = (&run.cluster.settings, Vec::<SharedFile>::new());
    let mut operations = vec![Write, Write, Remove, Append];
    for workload in &settings.workloads {
        operations.extend_from_slice(match workload {
            Workload::Overwrites => &[Overwrite, Overwrite, Truncate],
            Workload::Clones => &[Clone, Clone],
            Workload::SetReplication => &[SetReplication, SetReplication],
            _ => &[],
        });
    }
    while run.goes_on().await {
        own.retain(|file| file.borrow().settled().is_some());
        let operation = *choose(&operations).expect("there are some");
        match choose(&own).filter(|_| !matches!(operation, Write) || own.len() >= FILES_MAX) {
            Some(file) => {
                let source = choose(&own).expect("there is one");
                drop(perform(run, client, operation, file, source).await);
            }
            None => {
                let path = format!("/files/{}", run.next_number());
                let file = run.files.add(path, u32::MAX);
                drop(perform(run, client, Write, &file, &file).await);
                own.push(file);
            }
        }
    }
}

/// The replication of a new file.
pub(super) fn replication(settings: &Settings) -> u32 {
    match within(0..6) {
        0 if settings.has_single_copies => 1,
        0 | 1 => within(2..=3),
        _ => settings.replication,
    }
}

/// Mostly a size that goes into a pack, and sometimes a few blocks.
fn some_bytes(settings: &Settings) -> Bytes {
    dice::bytes(dice::skewed(16, settings.block_size * 2) as usize)
}

/// `source` is another file of the worker's, or the same.
async fn perform(
    run: &Run,
    client: &Client,
    operation: Operation,
    file: &SharedFile,
    source: &SharedFile,
) -> Result<()> {
    let (settings, path) = (&run.cluster.settings, &file.borrow().path.clone());
    let old = file.borrow().settled().unwrap_or_default();
    let lower_replication = |replication| {
        let mut file = file.borrow_mut();
        file.replication_min = file.replication_min.min(replication);
    };
    match operation {
        Operation::Write => {
            let (data, replication) = (some_bytes(settings), replication(settings));
            lower_replication(replication);
            file.borrow_mut().replication.iter_mut().for_each(|own| *own = replication);
            let options = CreateOptions::new().parents(true).replication(replication);
            let options = options.overwrite(file.borrow().acknowledged > 0);
            let write = client.write(path, data.clone(), &options);
            change(run, "write", file, Version::exactly(Change::Name, Some(data)), write).await
        }
        Operation::Remove => {
            change(
                run,
                "remove",
                file,
                Version::exactly(Change::Name, None),
                client.remove_file(path),
            )
            .await
        }
        Operation::Append => {
            let data = some_bytes(settings);
            let bytes = Some([&old[..], &data].concat().into());
            let append = async {
                let mut writer = client.append(path).await?;
                writer.write_bytes(data).await?;
                writer.close().await
            };
            change(
                run,
                "append",
                file,
                Version { bytes, length_min: old.len(), change: Change::Append },
                append,
            )
            .await
        }
        Operation::Overwrite => {
            let write =
                |_| (within(0..=old.len() + 600), dice::bytes(dice::skewed(1, 3000) as usize));
            let writes = Vec::from_iter((0..within(1..=4)).map(write));
            let new =
                writes.iter().fold(old.clone(), |bytes, (at, data)| splice(&bytes, *at, data));
            let update = async {
                let mut updater = client.open_for_update(path).await?;
                for (offset, data) in &writes {
                    updater.write_at(*offset as u64, data).await?;
                }
                updater.close().await
            };
            change(run, "overwrite", file, Version::exactly(Change::InPlace, Some(new)), update)
                .await
        }
        Operation::Truncate => {
            let length = within(0..=old.len() + 600);
            let new = splice(&old, length, &[]).slice(..length);
            let truncate = client.truncate(path, length as u64);
            change(run, "truncate", file, Version::exactly(Change::InPlace, Some(new)), truncate)
                .await
        }
        Operation::Clone => {
            let (from, bytes) = (source.borrow().path.clone(), source.borrow().settled());
            // A clone may not ask for more replicas than its source.
            let replications = file.borrow().replication.zip(source.borrow().replication);
            let is_allowed = from != *path && replications.is_some_and(|(own, its)| own <= its);
            let Some(bytes) = bytes.filter(|bytes| is_allowed && !bytes.is_empty()) else {
                return Ok(());
            };
            lower_replication(source.borrow().replication_min);
            let start = if one_in(2) { 0 } else { within(0..bytes.len()) };
            let (length, offset) = (within(1..=bytes.len() - start), within(0..=old.len()));
            let new = splice(&old, offset, &bytes[start..][..length]);
            let [from, to] = [&from, path].map(|path| Target::followed(Path::new(path)));
            let (from, to) = ((from?, start as u64), (to?, offset as u64));
            let clone = client.core().namenode().clone_range(from, to, length as u64);
            change(run, "clone", file, Version::exactly(Change::InPlace, Some(new)), async {
                clone.await.map(drop)
            })
            .await
        }
        Operation::SetReplication => {
            let replication = if one_in(3) { within(3..=5) } else { replication(settings) };
            lower_replication(replication);
            // The checker of replicas knows the file's replication only from the state, and must
            // not miss a lower one that lasts for a moment.
            file.borrow_mut().resets += u64::from(replication < 3);
            let known = file.borrow_mut().replication.take();
            let set = client.set_replication(path, replication);
            attempt_allowing(&[], "setrep", format_args!("{path} to {replication}"), set).await?;
            file.borrow_mut().replication = known.and(Some(replication));
            Ok(())
        }
    }
}

/// Makes the call that turns the file into `version`.
async fn change(
    run: &Run,
    name: &str,
    file: &SharedFile,
    version: Version,
    call: impl Future<Output = Result<()>>,
) -> Result<()> {
    let subject =
        format!("{}, to {:?} bytes", file.borrow().path, version.bytes.as_ref().map(Bytes::len));
    file.borrow_mut().versions.push(version);
    file.borrow_mut().resets += 1;
    // After a session has expired, its lease is busy until it has been recovered.
    attempt_allowing(&[ErrorKind::Busy], name, subject, call).await?;
    file.borrow_mut().acknowledge();
    check_durable(&run.cluster, &file.borrow());
    Ok(())
}

/// `bytes` with `data` written at `offset`, and zeros in any gap.
fn splice(bytes: &[u8], offset: usize, data: &[u8]) -> Bytes {
    let mut bytes = bytes.to_vec();
    bytes.resize(bytes.len().max(offset + data.len()), 0);
    bytes[offset..][..data.len()].copy_from_slice(data);
    bytes.into()
}
