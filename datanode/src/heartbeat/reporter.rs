//! What one NameNode has been told, and what to tell it next.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bytes::Bytes;
use keelfs_proto::wire::{Beat, Fenced, Identity, Orders, Replica, VolumeCondition};
use keelfs_proto::{BlockId, Result};

use super::Shared;
use crate::Node;
use crate::store::Changes;

/// A NameNode takes in this many in a few milliseconds, during which its calls wait.
const REPORT_PAGE: usize = 4000;
/// With more changes than this that may not have arrived, a full report is the shorter way.
const UNCONFIRMED_MAX: usize = 20_000;

pub(super) struct Reporter {
    pub(super) shared: Arc<Shared>,
    pub(super) address: String,
    pub(super) changes: Arc<Changes>,
    /// The NameNode that last answered at the address, or 0.
    member: u64,
    /// The start of this process that it last said it knew.
    known_boot: u64,
    /// Where the next page of a full report starts.
    full_report: Option<BlockId>,
    /// Changes were dropped in favour of a full report, whose end is not known to have arrived.
    owes_full_report: bool,
    /// Reported, but not known to have arrived.
    unconfirmed: BTreeSet<BlockId>,
    fenced: Vec<Fenced>,
}

impl Reporter {
    pub(super) fn new(shared: Arc<Shared>, address: String) -> Reporter {
        Reporter {
            changes: shared.node.store.subscribe(),
            shared,
            address,
            member: 0,
            known_boot: 0,
            full_report: None,
            owes_full_report: false,
            unconfirmed: BTreeSet::new(),
            fenced: Vec::new(),
        }
    }

    /// The next call, and the version of the store that it describes.
    pub(super) fn compose(&mut self) -> (Beat, u64) {
        if !self.claim_route() {
            return (Beat::default(), 0);
        }
        // Read first: whatever earlier terms' orders did is then among the changes.
        let term = *self.shared.work.term.lock();
        let (version, used, writers) = self.shared.node.store.totals();
        let (replicas, first) = self.next_replicas();
        let Node { config, store, .. } = &*self.shared.node;
        let (label, (failed_copies, copy_failure)) =
            (store.volumes.label(), self.changes.take_failed_copies());
        let (slow, slow_peers) = self.shared.node.stalls.findings(Instant::now());
        let beat = Beat {
            identity: Some(Identity {
                uuid: Bytes::copy_from_slice(&label.node),
                name: config.name.clone(),
                address: config.advertise.clone(),
                host: config.host.clone(),
                location: config.location.as_ref().map_or(String::new(), ToString::to_string),
            }),
            namespace: label.namespace.iter().flatten().copied().collect(),
            member: self.member,
            boot: self.shared.boot,
            follows_boot: self.known_boot,
            sequence: self.shared.sequence.fetch_add(1, Ordering::Relaxed),
            term,
            space: Some(store.volumes.space(used)),
            load: writers + self.shared.work.copies.lock().running(),
            io_engine: store.volumes.engine().into(),
            failed_volumes: store.volumes.failed(),
            misses_volume: store
                .volumes
                .all()
                .iter()
                .any(|volume| volume.is_out() && !volume.is_lost()),
            compaction_room: store.volumes.compaction_room(),
            troubled_volumes: store.volumes.troubled(),
            is_hung: store.volumes.best_condition() == VolumeCondition::Hung,
            replicas,
            full_report_starts: first == Some(BlockId(0)),
            full_report_ends: first.is_some() && self.full_report.is_none(),
            slow,
            slow_peers,
            fenced: std::mem::take(&mut self.fenced),
            revocations: config.secret.revocations_version(),
            traffic: Some(self.shared.node.traffic()),
            failed_copies,
            copy_failure,
            level_max: keelfs_proto::level::LEVEL_MAX,
        };
        (beat, version)
    }

    /// The changes, and any page of a full report with where that starts.
    fn next_replicas(&mut self) -> (Vec<Replica>, Option<BlockId>) {
        let store = &self.shared.node.store;
        match self.changes.take() {
            Some(changed) if self.unconfirmed.len() < UNCONFIRMED_MAX => {
                self.unconfirmed.extend(changed)
            }
            _ => {
                (self.full_report, self.unconfirmed) = (Some(BlockId(0)), BTreeSet::new());
                self.owes_full_report = true;
            }
        }
        let mut replicas: Vec<_> =
            self.unconfirmed.iter().map(|block| store.report(*block)).collect();
        let first = self.full_report;
        if let Some(first) = first {
            let page = store.report_from(first, REPORT_PAGE);
            self.full_report = page.get(REPORT_PAGE - 1).map(|last| BlockId(last.block + 1));
            replicas.extend(page);
        }
        (replicas, first)
    }

    /// After a call that may not have arrived. A NameNode that lacks the end of a full report asks
    /// for a new one, and orders again whatever it has no answer to.
    pub(super) fn start_over(&mut self) {
        self.full_report = self.owes_full_report.then_some(BlockId(0));
        self.release_route();
    }

    /// Returns whether the NameNode took the call in.
    pub(super) fn take_in(&mut self, mut orders: Orders, version: u64) -> Result<bool> {
        if !orders.namespace.is_empty() {
            self.shared.node.store.volumes.join(&orders.namespace)?;
        }
        if let Some(revocations) = orders.revocations.take() {
            self.shared.node.config.secret.set_revocations(revocations);
        }
        self.shared.member_list.learn(orders.added_members.take());
        (self.member, self.known_boot) = (orders.member, orders.known_boot);
        if !orders.accepted {
            return Ok(false);
        }
        self.shared.node.downstream.cut(&orders.silent_peers);
        self.unconfirmed.clear();
        self.owes_full_report &= self.full_report.is_some();
        if orders.wants_full_report {
            self.full_report.get_or_insert(BlockId(0));
        }
        self.fenced = self.shared.obey(orders, version, &self.changes);
        if self.full_report.is_some() || !self.fenced.is_empty() {
            self.changes.news.notify_one();
        }
        Ok(true)
    }

    fn claim_route(&self) -> bool {
        let mut routes = self.shared.routes.lock();
        self.member != 0
            && *routes.entry(self.member).or_insert_with(|| self.address.clone()) == self.address
    }

    fn release_route(&self) {
        self.shared.routes.lock().retain(|_, address| *address != self.address);
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.release_route();
    }
}
