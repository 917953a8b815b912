//! A client that leases a new directory of the [names](super::names) workload, as a mount does, and
//! makes calls in it while the other clients come to do the same. Now and then it dies with its
//! lease, and leaves its session alive.
//!
//! With early replies, a change is promised only once it is synced. So it stays on record with an
//! unknown outcome until then, and only afterwards with the answer that it got, at the time that it
//! got it. Otherwise every answer counts at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use keelfs_client::{Client, ErrorKind, Result};
use keelfs_client_core::{
    Changed, CreationMode, DeleteMode, InodeId, InodeStatus, Rename, RenameMode, Target,
};
use keelfs_client_leases::{Leases, Replies};
use keelfs_proto::limits::RECALL_TIME_MAX;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::time::sleep;

use super::attempt::{attempt, attempt_allowing};
use super::names::{begin_call, make_call};
use super::run::Run;
use crate::name_history::{Answer, Call, Directory};
use crate::{dice, trace};

pub(super) async fn work(run: &Run, root: &Client, host: &str) {
    // A user whose lease has been broken gets no more for a while, so each life is another user's.
    while let Some(client) = run.connect(&format!("holder{}", run.next_number()), host).await {
        let has_lost = Arc::new(AtomicBool::new(false));
        let (replies, flag) =
            (dice::pick([Replies::OnceDurable, Replies::Early]), has_lost.clone());
        let leases = Leases::start(client.core().clone(), replies, move |_| {
            flag.store(true, Ordering::Relaxed)
        });
        let holder = Holder { run, client: &client, leases, replies, has_lost };
        while run.goes_on().await && holder.fill_directory(root).await.unwrap_or(true) {}
        if run.has_faults() {
            trace::note("a lease's holder dies", client.user());
            drop(holder);
            sleep(2 * RECALL_TIME_MAX).await;
        }
        drop(attempt("close", client.user(), client.close()).await);
    }
}

struct Holder<'a> {
    run: &'a Run,
    client: &'a Client,
    leases: Arc<Leases>,
    replies: Replies,
    has_lost: Arc<AtomicBool>,
}

impl Holder<'_> {
    /// Makes a directory and some rounds of calls in it. Returns whether the holder lives on.
    async fn fill_directory(&self, root: &Client) -> Result<bool> {
        let (run, namenode) = (self.run, self.client.core().namenode());
        attempt("mkdir", "/names", root.create_dir_all("/names", 0o777)).await?;
        let parent =
            attempt("stat", "/names", namenode.stat(Target::followed("/names".as_ref())?)).await?;
        run.names.borrow_mut().push(Vec::new());
        let number = run.names.borrow().len() - 1;
        let name = Target::beneath(parent.inode, number.to_string().into());
        let mkdir =
            namenode.mkdir::<Changed>(name, CreationMode::under_umask(0o777, 0), false, None);
        let made =
            attempt_allowing(&[ErrorKind::AlreadyExists], "leased mkdir", number, mkdir).await?;
        let mut inodes = made.inodes.iter().map(|touched| touched.status.inode);
        let directory = inodes.find(|inode| *inode != parent.inode).expect("it was made");

        let mut random = SmallRng::seed_from_u64(dice::number());
        for _ in 0..dice::within(1..8) {
            self.has_lost.store(false, Ordering::Relaxed);
            let mut answered = Vec::new();
            for _ in 0..dice::within(1..=3) {
                let call = Call::draw(&mut random, run.next_number() as usize);
                if self.leases.holds(directory) {
                    trace::count("calls under a lease", 1);
                }
                let begun = begin_call(run, number, call);
                answered.extend(make_call(run, begun, self.perform(directory, call)).await);
                if self.replies == Replies::OnceDurable {
                    answered.drain(..).for_each(|call| _ = call.record(run));
                }
                sleep(dice::millis(1, 30)).await;
            }
            if dice::one_in(12) {
                return Ok(false);
            }
            self.leases.sync(directory).await?;
            if self.has_lost.load(Ordering::Relaxed) {
                break;
            }
            answered.into_iter().for_each(|call| _ = call.record(run));
            sleep(dice::millis(1, run.cluster.settings.pace)).await;
        }
        Ok(true)
    }

    /// Makes a call as a mount would, by the directory's inode.
    async fn perform(&self, directory: InodeId, call: Call) -> Result<Answer> {
        let namenode = self.client.core().namenode();
        let at = |name: usize| Target::beneath(directory, name.to_string().into());
        let number = |text: &Bytes| str::from_utf8(text).unwrap().parse::<usize>().unwrap();
        let value = |status: &InodeStatus| number(&status.symlink);
        match call {
            Call::Create(name, value) => {
                namenode.symlink(at(name), value.to_string().into(), None).await?
            }
            Call::Remove(name) => namenode.delete(at(name), DeleteMode::File, None).await?,
            Call::Rename { from, to, replace } => {
                let mode = if replace { RenameMode::Replace } else { RenameMode::NoReplace };
                namenode.rename(Rename::new(at(from), at(to), mode)).await?
            }
            Call::Read(name) => return Ok(Answer::Value(value(&namenode.stat(at(name)).await?))),
            Call::List => {
                let mut listing = Directory::default();
                for entry in
                    namenode.list(Target::inode(directory), Bytes::new(), None).await?.entries
                {
                    listing[number(&entry.name)] = Some(value(&entry.status));
                }
                return Ok(Answer::Listing(listing));
            }
        }
        Ok(Answer::Done)
    }
}
