//! Block reports, full and incremental: how a NameNode learns which replicas this node has.
//!
//! The edit log says which blocks exist, but only DataNodes know where the replicas are. A NameNode
//! uses that knowledge to direct readers, and to decide that a replica is missing or spare. So a
//! wrong report can lose data: if the leader believes in a replica that is gone, it may order the
//! last real one deleted.
//!
//! # Two kinds of report
//!
//! Both travel in heartbeats, and one heartbeat may carry both.
//!
//! - An *incremental block report* lists the blocks whose replicas were closed, copied here, found
//!   corrupt or deleted since the last heartbeat that the NameNode accepted. A deleted replica is
//!   listed as absent.
//! - A *full block report* lists every replica, in the order of block ids and in pages of
//!   [`REPORT_PAGE`]. When its last page arrives, the NameNode forgets each replica of this node
//!   that no heartbeat has named since the first page.
//!
//! A full report is sent when the node starts, when the NameNode asks for one, when a volume is
//! lost or comes back, and when too many changes have piled up. Unlike in HDFS, there is no
//! periodic full report. None is needed, since a change is either repeated until the NameNode
//! accepts it, or replaced by a full report.
//!
//! # Reports are states, not events
//!
//! Suppose that block 7 is copied here and then deleted, and that the reports of the two events
//! arrived in the wrong order, or the first was repeated after a timeout. The NameNode would end up
//! believing in a replica that is gone.
//!
//! So the store records only *that* block 7 has changed. What is reported for it is read from the
//! replica table when the heartbeat is composed:
//!
//! | Heartbeat | What has happened | Entry for block 7 | Reply |
//! | --- | --- | --- | --- |
//! | 41 | The copy has ended | closed, 128 MiB | lost, so block 7 stays unconfirmed |
//! | 42 | The replica has been deleted | absent | accepted, so block 7 is confirmed |
//! | 43 | Nothing | none | accepted |
//!
//! If heartbeat 41 is only late and arrives after 42, the NameNode ignores it by its sequence
//! number. If the node has restarted in between, the NameNode ignores it by its boot id.
//!
//! # Invariants
//!
//! - A changed block is in every heartbeat until one of them is accepted, unless a full report
//!   takes its place. That full report is then restarted until its last page is accepted.
//! - A NameNode gets block reports through one address, and from one call at a time. So the reports
//!   that it accepts are in the order in which they were composed.
//! - Composing a report touches no disk, so a hung volume cannot make the node look dead.
//!
//! [`super::orders`] explains how reports and the leader's orders are ordered against each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use keelfs_proto::knobs::Knob;
use keelfs_proto::{BlockId, wire};

use crate::store::{PendingReport, ReplicaStore};

/// Replicas in one page of a full report. A NameNode processes this many in a few milliseconds,
/// during which its other calls wait.
const REPORT_PAGE: usize = 4000;
/// With this many incremental entries that may not have arrived, a full report replaces them.
const UNCONFIRMED_MAX: usize = 20_000;
/// Where a full report starts. No block has a lower id.
const START: BlockId = BlockId(0);

/// Decides which replicas go into each heartbeat to one NameNode.
pub(super) struct BlockReporter {
    pending: Arc<PendingReport>,
    /// Where the next page starts, while a full report is under way.
    next_page: Option<BlockId>,
    /// Incremental changes were dropped in favour of a full report, and the NameNode has not yet
    /// accepted that report's last page.
    owes_full_report: bool,
    /// The blocks of incremental reports that the NameNode is not known to have accepted.
    unconfirmed: BTreeSet<BlockId>,
}

/// The replicas of one heartbeat: the incremental report, and then any page of a full report.
pub(super) struct BlockReport {
    pub(super) replicas: Vec<wire::Replica>,
    pub(super) starts_full_report: bool,
    pub(super) ends_full_report: bool,
}

impl BlockReporter {
    pub(super) fn new(pending: Arc<PendingReport>) -> BlockReporter {
        let unconfirmed = BTreeSet::new();
        BlockReporter { pending, next_page: None, owes_full_report: false, unconfirmed }
    }

    /// Describes the replicas as they are at this moment.
    pub(super) fn next_report(&mut self, store: &ReplicaStore) -> BlockReport {
        match self.pending.take() {
            Some(changed) if self.unconfirmed.len() < UNCONFIRMED_MAX => {
                self.unconfirmed.extend(changed)
            }
            _ => {
                (self.next_page, self.unconfirmed) = (Some(START), BTreeSet::new());
                self.owes_full_report = true;
            }
        }
        let mut replicas: Vec<_> =
            self.unconfirmed.iter().map(|block| store.report(*block)).collect();
        let page_start = self.next_page;
        if let Some(page_start) = page_start {
            let page_size = Knob::ReportPage.or(REPORT_PAGE);
            let page = store.report_from(page_start, page_size);
            self.next_page = page.get(page_size - 1).map(|last| BlockId(last.block + 1));
            replicas.extend(page);
        }
        BlockReport {
            replicas,
            starts_full_report: page_start == Some(START),
            ends_full_report: page_start.is_some() && self.next_page.is_none(),
        }
    }

    /// Notes that the NameNode has accepted the last report, and whether it asks for a full one.
    pub(super) fn on_accepted(&mut self, wants_full_report: bool) {
        self.unconfirmed.clear();
        self.owes_full_report &= self.next_page.is_some();
        if wants_full_report {
            self.next_page.get_or_insert(START);
        }
    }

    /// Notes that the last report was refused or may not have arrived. A full report that replaces
    /// dropped changes starts again. A full report that the NameNode asked for is abandoned, since
    /// the NameNode will ask again.
    pub(super) fn on_failed(&mut self) {
        self.next_page = self.owes_full_report.then_some(START);
    }

    pub(super) fn has_more_pages(&self) -> bool {
        self.next_page.is_some()
    }
}

#[cfg(test)]
mod tests {
    use keelfs_disk::{Disk, Engine};
    use keelfs_net::token::Secret;
    use keelfs_proto::Generation;

    use super::*;
    use crate::config::Config;
    use crate::volume::SpaceAllowance;

    #[test]
    fn a_full_report_comes_first_and_every_report_is_repeated_until_it_is_accepted() {
        let dir = tempfile::tempdir().unwrap();
        let config = Config::new("a:1".into(), vec![], vec![dir.path().into()], Secret::generate());
        let store = ReplicaStore::open(&Disk::new(Engine::Plain), &config).unwrap();
        let mut reporter = BlockReporter::new(store.subscribe());
        for (block, is_full) in [(1, true), (2, false)] {
            store.create(BlockId(block), Generation(1), SpaceAllowance::Ordinary).unwrap();
            store.finish(BlockId(block)).unwrap();
            for is_accepted in [false, true] {
                let report = reporter.next_report(&store);
                assert_eq!(report.replicas, [store.report(BlockId(block))]);
                assert_eq!([report.starts_full_report, report.ends_full_report], [is_full; 2]);
                if is_accepted { reporter.on_accepted(false) } else { reporter.on_failed() }
            }
            assert!(reporter.next_report(&store).replicas.is_empty());
        }
        reporter.on_accepted(true);
        assert_eq!(reporter.next_report(&store).replicas.len(), 2);
    }
}
