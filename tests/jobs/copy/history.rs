//! Seeded random changes to a tree, and a description of a tree that two can be compared by.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use keelfs_client::{Attributes, CreateOptions, Status};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::jobs::Jobs;
use crate::support::pattern;

pub(super) struct History<'a> {
    jobs: &'a Jobs,
    top: &'a str,
    random: StdRng,
}

impl<'a> History<'a> {
    /// `KEELFS_SEED` gives other histories than `seed` does.
    pub(super) fn new(jobs: &'a Jobs, top: &'a str, seed: u64) -> History<'a> {
        let seed = std::env::var("KEELFS_SEED").map_or(seed, |seed| seed.parse().unwrap());
        println!("KEELFS_SEED={seed}");
        jobs.plant(&format!("{top}/a/a/a {top}/a/b/c/d {top}/b/a {top}/c"));
        History { jobs, top, random: StdRng::seed_from_u64(seed) }
    }

    /// Tries `count` changes, and takes a snapshot. There are few names and lengths, so that they
    /// are often used again.
    pub(super) fn advance(&mut self, count: usize, snapshot: &str) {
        for _ in 0..count {
            // Many are impossible, such as a rename of a directory into itself.
            let _ = self.change();
        }
        self.jobs.plant(&format!("{}/new-in-{snapshot}", self.top));
        self.jobs.snapshot(self.top, snapshot);
    }

    fn change(&mut self) -> keelfs_client::Result<()> {
        let (client, random, all) = (&self.jobs.client, &mut self.random, self.jobs.walk(self.top));
        let mut pick = |is_wanted: fn(&Status) -> bool| {
            let paths = Vec::from_iter(all.iter().filter(|(_, status)| is_wanted(status)));
            format!("{}{}", self.top, paths.choose(random).map_or("", |(path, _)| path))
        };
        let [any, other] = [(); 2].map(|()| pick(|_| true));
        let (file, dir) = (pick(Status::is_file), pick(Status::is_dir));
        let plain = pick(|status| status.symlink.is_none());
        let new = format!("{dir}/{}", ["a", "b", "c", "d"].choose(random).unwrap());
        let bytes = pattern(random.random(), *[0, 5, 5, 700].choose(random).unwrap());
        let aside = format!("{}/aside", self.top);
        let is_link = |path| client.symlink_stat(path).is_ok_and(|it| it.symlink.is_some());
        match random.random_range(0..20) {
            0..4 if !is_link(&new) => {
                client.write(new, bytes, &CreateOptions::new().overwrite(true))
            }
            4..7 => client.create_dir(new, 0o755),
            7..10 if any != self.top => client.rename(any, new),
            10 if ![&any, &other].contains(&&self.top.to_owned()) => {
                client.rename_no_replace(&any, &aside)?;
                client.rename_no_replace(&other, &any)?;
                client.rename_no_replace(&aside, &other)
            }
            // A directory becomes the child of its own child, or of a new directory.
            11 if dir != self.top => {
                client.rename_no_replace(&dir, &aside)?;
                if client.rename(format!("{aside}/a"), &dir).is_err() {
                    client.create_dir(&dir, 0o750)?;
                }
                client.rename(&aside, &new)
            }
            12 if any != self.top => client.remove_all(any),
            13 => client.hard_link(file, new),
            14 => client.symlink(format!("nowhere-{}", random.random::<u8>()), new),
            15 => {
                let mut writer = client.append(file)?;
                writer.write_all(&bytes)?;
                writer.close()
            }
            // Other bytes, with the length and the time of the old ones.
            16 => {
                let old = client.stat(&file)?;
                client.truncate(&file, 0)?;
                let mut writer = client.append(&file)?;
                writer.write_all(&pattern(random.random(), old.length as usize))?;
                writer.close()?;
                client.set_attributes(file, &Attributes::new().modified(old.modified)).map(drop)
            }
            17 => {
                let mode = *[0o700, 0o750, 0o755].choose(random).unwrap();
                client.set_attributes(plain, &Attributes::new().mode(mode)).map(drop)
            }
            18 => {
                let time =
                    SystemTime::UNIX_EPOCH + Duration::from_secs(random.random_range(1..9999));
                client.set_attributes(plain, &Attributes::new().modified(time)).map(drop)
            }
            19 if bytes.is_empty() => client.remove_xattr(plain, "user.k"),
            19 => client.set_xattr(plain, "user.k", bytes.slice(..5)),
            _ => Ok(()),
        }
    }
}

impl Jobs {
    /// Fails unless two trees have the same names, bytes and links, and all beneath their tops has
    /// the same modes, times and extended attributes.
    #[track_caller]
    pub(super) fn assert_same_tree(&self, copy: &str, source: &str) {
        let [copy, source] = [copy, source].map(|top| self.describe(top));
        for path in copy.keys().chain(source.keys()) {
            assert_eq!(copy.get(path), source.get(path), "{path}");
        }
    }

    fn describe(&self, top: &str) -> BTreeMap<String, String> {
        let describe = |(path, status): (String, Status)| {
            let whole = format!("{top}{path}");
            let facts = match &status.symlink {
                Some(link) => format!("{link:?}"),
                None => {
                    let hash =
                        status.is_file().then(|| blake3::hash(&self.client.read(&whole).unwrap()));
                    let xattr = self.client.xattr(&whole, "user.k").ok();
                    format!("{hash:?} {:o} {:?} {xattr:?}", status.mode, status.modified)
                }
            };
            (path, facts)
        };
        self.walk(top).into_iter().skip(1).map(describe).collect()
    }

    /// `top` and all beneath it, by their paths from there.
    fn walk(&self, top: &str) -> BTreeMap<String, Status> {
        let mut all = BTreeMap::from([(String::new(), self.client.stat(top).unwrap())]);
        let mut dirs = vec![String::new()];
        while let Some(dir) = dirs.pop() {
            for entry in self.client.list(format!("{top}{dir}")).unwrap() {
                let path = format!("{dir}/{}", Path::new(&entry.name).display());
                dirs.extend(entry.status.is_dir().then(|| path.clone()));
                all.insert(path, entry.status);
            }
        }
        all
    }
}
