//! Clients that write, overwrite, rename, read and remove files, and what each file must then hold.
//!
//! A worker takes a file out of the ledger while it uses it. A file whose change failed is from then
//! on only read, and may hold anything from what was acknowledged to what was tried.

use std::sync::Mutex;
use std::time::Duration;

use keelfs_client::{Bytes, Client, CreateOptions, Error, ErrorKind};
use rand::Rng;
use rand::rngs::StdRng;
use tokio::process::Command;
use tokio::time::sleep;

use super::Run;
use crate::support::mount::Mount;
use crate::support::pattern;

/// Above this many files, workers also remove files.
const FILES_MAX: usize = 100;

#[derive(Clone)]
struct Expected {
    path: String,
    /// The file's contents are a prefix of these bytes.
    whole: Bytes,
    acknowledged: usize,
    /// Set after an overwrite has failed: each byte of the file may also be the one at that offset
    /// here.
    other: Option<Bytes>,
    is_settled: bool,
}

#[derive(Default)]
pub(super) struct Files {
    ledger: Mutex<Vec<Expected>>,
    /// The stream that was last synced.
    growing: Mutex<Option<Expected>>,
}

impl Expected {
    fn new(path: String, whole: Bytes) -> Expected {
        Expected { path, whole, acknowledged: 0, other: None, is_settled: false }
    }

    fn settle(&mut self) {
        (self.acknowledged, self.other, self.is_settled) = (self.whole.len(), None, true);
    }

    fn begin_overwrite(&mut self, random: &mut StdRng) -> (usize, Bytes) {
        let offset = random.random_range(0..self.whole.len());
        let patch = pattern(
            random.random(),
            random.random_range(1..=(self.whole.len() - offset).min(20_000)),
        );
        let new = [&self.whole[..offset], &patch, &self.whole[offset + patch.len()..]].concat();
        (self.other, self.is_settled) =
            (Some(std::mem::replace(&mut self.whole, new.into())), false);
        (offset, patch)
    }

    fn check(&self, found: &[u8]) {
        let (path, length) = (&self.path, found.len());
        assert!(
            (self.acknowledged..=self.whole.len()).contains(&length),
            "{path} has {length} bytes; {} were acknowledged",
            self.acknowledged
        );
        if !self.whole.starts_with(found) {
            let is_wrong = |at: &usize| {
                found[*at] != self.whole[*at]
                    && self.other.as_ref().is_none_or(|other| found[*at] != other[*at])
            };
            assert_eq!((0..length).find(is_wrong), None, "{path} has a wrong byte");
        }
    }

    /// Reads and checks the file, and returns its length. The read may fail, but must never return
    /// wrong bytes.
    async fn read(&self, client: &Client) -> Result<usize, Error> {
        match client.read(&self.path).await {
            Ok(found) => {
                self.check(&found);
                Ok(found.len())
            }
            Err(error) if error.kind() == ErrorKind::NotFound && self.acknowledged == 0 => Ok(0),
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            Err(error) => panic!("{error}"),
        }
    }
}

impl Files {
    pub(super) async fn work(&self, run: &Run, client: &Client, worker: u64) {
        let random = &mut run.random(worker);
        for number in (0..).take_while(|_| run.goes_on()) {
            sleep(Duration::from_millis(random.random_range(0..200))).await;
            let (fresh, action) = (format!("/{worker}-{number}"), random.random_range(0..10));
            let (file, is_full) = self.take(action > 2, random);
            let step = async {
                let Some(mut file) = file else {
                    let length = random.random_range(1..[3000, 200_000, 2_500_000][action % 3]);
                    let mut file = Expected::new(fresh, pattern(random.random(), length));
                    let result = match action % 3 {
                        0 => {
                            client
                                .write(&file.path, file.whole.clone(), &CreateOptions::new())
                                .await
                        }
                        _ => self.stream(client, &mut file, random).await,
                    };
                    result.iter().for_each(|()| file.settle());
                    return ("wrote", result, Some(file));
                };
                let (kind, result) = match action {
                    3..6 | 9 if is_full => {
                        // Read the file one last time, since its contents cannot be predicted
                        // afterwards.
                        let read = file.read(client).await.map(drop);
                        let removed = client.remove_file(&file.path).await;
                        return (
                            "removed",
                            read.and(removed.or_else(|error| {
                                (file.acknowledged == 0).then_some(()).ok_or(error)
                            })),
                            None,
                        );
                    }
                    6 if file.is_settled => {
                        let result = client.rename_no_replace(&file.path, &fresh).await;
                        // This is the only call that can safely be repeated until it gets an
                        // answer.
                        while result.is_err()
                            && client
                                .rename_no_replace(&file.path, &fresh)
                                .await
                                .is_err_and(|error| error.kind() != ErrorKind::NotFound)
                        {
                        }
                        run.note("renaming", format_args!("{} to {fresh}", file.path));
                        file.path = fresh;
                        ("renamed", result)
                    }
                    7 if file.is_settled => {
                        let (offset, patch) = file.begin_overwrite(random);
                        let overwrite = async {
                            let mut updater = client.open_for_update(&file.path).await?;
                            updater.write_at(offset as u64, &patch).await?;
                            updater.close().await
                        };
                        ("wrote over", overwrite.await.inspect(|()| file.settle()))
                    }
                    8 if file.is_settled => {
                        let more = pattern(random.random(), random.random_range(1..100_000));
                        (file.whole, file.is_settled) = ([file.whole, more].concat().into(), false);
                        (
                            "wrote more",
                            self.stream(client, &mut file, random)
                                .await
                                .inspect(|()| file.settle()),
                        )
                    }
                    _ => ("read", file.read(client).await.map(drop)),
                };
                (kind, result, Some(file))
            };
            let (kind, result, file) = run.step("a call on a file", step).await;
            self.put_back(run, kind, result.map_err(|error| error.to_string()), file);
        }
    }

    /// Reads files while they are being written.
    pub(super) async fn follow(&self, run: &Run, client: &Client, worker: u64) {
        let mut random = run.random(worker);
        while run.goes_on() {
            sleep(Duration::from_millis(random.random_range(0..50))).await;
            let Some(file) = self.growing.lock().unwrap().clone() else { continue };
            let found = run.step("a read", client.read(&file.path)).await;
            // Once the file is closed, other workers may change it.
            if self
                .growing
                .lock()
                .unwrap()
                .as_ref()
                .is_some_and(|still| still.whole.as_ptr() == file.whole.as_ptr())
            {
                match found {
                    Ok(found) => {
                        file.check(&found);
                        run.note(
                            "read while written",
                            format_args!("{} {}", file.path, found.len()),
                        );
                    }
                    Err(error) => run.note("failed read while written", error),
                }
            }
        }
    }

    /// Works on the mount through child processes. If this process opened files there, the nodes
    /// that it starts would inherit them.
    pub(super) async fn work_on_mount(&self, run: &Run, mount: &Mount, worker: u64) {
        let random = &mut run.random(worker);
        let dd = async |path: &str, offset: usize, data: &[u8]| {
            std::fs::write(mount.home.path().join("input"), data).unwrap();
            shell(mount, &format!("dd if=../input of=.{path} bs=64K oflag=seek_bytes seek={offset} conv=notrunc status=none")).await.map(drop)
        };
        for number in (0..).take_while(|_| run.goes_on()) {
            sleep(Duration::from_millis(random.random_range(0..200))).await;
            let action = random.random_range(0..4);
            let step = async {
                match self.take(action > 0, random).0 {
                    None => {
                        let mut file = Expected::new(
                            format!("/{worker}-{number}"),
                            pattern(random.random(), random.random_range(1..600_000)),
                        );
                        (
                            "mount wrote",
                            dd(&file.path, 0, &file.whole).await.inspect(|()| file.settle()),
                            file,
                        )
                    }
                    Some(mut file) if action == 1 && file.is_settled => {
                        let (offset, patch) = file.begin_overwrite(random);
                        (
                            "mount wrote over",
                            dd(&file.path, offset, &patch).await.inspect(|()| file.settle()),
                            file,
                        )
                    }
                    Some(file) => (
                        "read by mount",
                        shell(mount, &format!("cat .{}", file.path))
                            .await
                            .map(|found| file.check(&found)),
                        file,
                    ),
                }
            };
            let (kind, result, file) = run.step("a call on the mount", step).await;
            self.put_back(run, kind, result, Some(file));
        }
    }

    /// Returns the bytes that were read.
    pub(super) async fn check_all(&self, client: &Client) -> usize {
        let (files, mut bytes) = (self.ledger.lock().unwrap().clone(), 0);
        for file in files {
            bytes += file.read(client).await.unwrap();
        }
        bytes
    }

    /// Writes what the file lacks of `whole`, with syncs and flushes on the way.
    async fn stream(
        &self,
        client: &Client,
        file: &mut Expected,
        random: &mut StdRng,
    ) -> Result<(), Error> {
        let mut writer = match file.acknowledged {
            0 => client.create(&file.path, &CreateOptions::new()).await?,
            _ => client.append(&file.path).await?,
        };
        let write = async {
            while let at = writer.position() as usize
                && at < file.whole.len()
            {
                let end = file.whole.len().min(at + random.random_range(1..400_000));
                writer.write_bytes(file.whole.slice(at..end)).await?;
                if random.random() {
                    writer.sync().await?;
                    file.acknowledged = end;
                    *self.growing.lock().unwrap() = Some(file.clone());
                } else {
                    writer.flush().await?;
                }
                sleep(Duration::from_millis(random.random_range(0..100))).await;
            }
            writer.close().await
        };
        let result = write.await;
        self.growing.lock().unwrap().take_if(|growing| growing.path == file.path);
        result
    }

    /// Takes a file out of the ledger if one is `wanted`, and says whether there are too many
    /// files.
    fn take(&self, wanted: bool, random: &mut StdRng) -> (Option<Expected>, bool) {
        let mut ledger = self.ledger.lock().unwrap();
        let (count, draw) = (ledger.len(), random.random::<u32>() as usize);
        ((wanted && count > 0).then(|| ledger.swap_remove(draw % count)), count > FILES_MAX)
    }

    fn put_back(&self, run: &Run, kind: &str, result: Result<(), String>, file: Option<Expected>) {
        let about = file.as_ref().map_or(String::new(), |file| {
            format!("{} {}/{}", file.path, file.acknowledged, file.whole.len())
        });
        match result {
            Ok(()) => run.note(kind, about),
            Err(error) => run.note(&format!("failed {kind}"), format_args!("{about} {error}")),
        }
        self.ledger.lock().unwrap().extend(file);
    }
}

async fn shell(mount: &Mount, script: &str) -> Result<Vec<u8>, String> {
    let output = Command::from(mount.sh(script)).kill_on_drop(true).output().await.unwrap();
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(String::from_utf8_lossy(&output.stderr).trim().into())
    }
}
