//! Granting a directory lease, and making the changes that its holder has queued.
//! [`crate::sessions::DirectoryLeases`] has the design.

use keelfs_proto::limits::{LEASED_NUMBERS_MAX, QUEUED_CHANGES_MAX};
use keelfs_proto::wire::{
    Changed, InodeNumbers, Mkdir, QueuedChange, QueuedChanges, QueuedOutcome, change,
};
use keelfs_proto::{InodeId, Result, SessionId, fail};

use super::context::EditContext;
use crate::schema::{DirectoryLease, Request};
use crate::state::State;

/// The inode numbers that come with a lease. They are few, since many directories stay nearly
/// empty, and a number that is set aside is never given out again.
const FIRST_NUMBERS: u32 = 32;
/// Any call recalls all the leases in its way at once, so silent holders delay it only one time.
const CLUSTER_LEASES_MAX: u64 = 4096;
/// These bound the rows that ending a session removes.
const SESSION_LEASES_MAX: usize = 16;
const DEPTH_MAX: usize = 64;

impl State {
    /// Makes a directory, and leases it if that is possible.
    pub(crate) fn mkdir_leased(
        &mut self,
        context: &EditContext,
        request: &Request,
        op: Mkdir,
    ) -> Result<Changed> {
        let (session, last) = (self.own_session(&context.who, op.lease_in), self.inodes.last_id());
        self.mkdir(context, op)?;
        let directory = InodeId(last.0 + 1);
        let may_lease = |session: &SessionId| {
            self.inodes.last_id() == directory
                && self.directory_leases.count() < CLUSTER_LEASES_MAX
                && self.directory_leases.of_session(*session).count() < SESSION_LEASES_MAX
                && self.inodes.upwards(Some(directory)).nth(DEPTH_MAX).is_none()
                && self.quotas.roots(&self.inodes, directory).next().is_none()
        };
        let Some(session) = session.ok().filter(may_lease) else { return Ok(Changed::default()) };
        let numbers = self.reserve_numbers(FIRST_NUMBERS);
        let lease = DirectoryLease {
            session: session.0,
            client: request.client.clone(),
            next_inode: numbers.first,
            end_inode: numbers.end,
            time: context.time,
        };
        self.directory_leases.grant(&self.inodes, directory, &lease);
        Ok(Changed { lease: Some(numbers), ..Changed::default() })
    }

    /// Makes a holder's changes in order, each as an edit of its own. The holder has seen each of
    /// them succeed. So if one is refused here, its shadow is wrong, and the lease ends.
    pub(crate) fn apply_queued(
        &mut self,
        context: &EditContext,
        request: &Request,
        op: QueuedChanges,
    ) -> Result<QueuedOutcome> {
        let directory = InodeId(op.directory);
        if op.changes.len() > QUEUED_CHANGES_MAX || op.reserve > LEASED_NUMBERS_MAX {
            fail!(
                LimitExceeded,
                "one call sends at most {QUEUED_CHANGES_MAX} queued changes, and reserves at most \
                 {LEASED_NUMBERS_MAX} inode numbers"
            );
        }
        let Some(mut lease) = self.directory_leases.get(directory) else {
            fail!(SessionExpired, "the directory's lease has ended");
        };
        self.own_session(&context.who, lease.session)?;
        self.touched = None;
        let mut outcome = QueuedOutcome::default();
        for QueuedChange { time, change } in op.changes {
            lease.time = time.min(context.time).max(lease.time);
            let change = change.and_then(|change| change.body);
            if let Err(refusal) = self.apply_one_queued(request, (directory, &mut lease), change) {
                outcome.refusal = Some(refusal.into());
                break;
            }
            outcome.made += 1;
        }
        if op.gives_back || outcome.refusal.is_some() {
            self.directory_leases.end(&self.inodes, directory);
            return Ok(outcome);
        }
        if op.reserve > 0 {
            let numbers = *outcome.reserved.insert(self.reserve_numbers(op.reserve));
            (lease.next_inode, lease.end_inode) = (numbers.first, numbers.end);
        }
        self.directory_leases.advance(directory, &lease);
        Ok(outcome)
    }

    fn apply_one_queued(
        &mut self,
        request: &Request,
        (directory, lease): (InodeId, &mut DirectoryLease),
        change: Option<change::Body>,
    ) -> Result<()> {
        // An inode without a name is in no other tree either, and so counts as inside.
        let is_inside = |id| {
            let mut above = self.inodes.upwards(Some(id)).take_while(|above| *above != directory);
            above.all(|above| above != InodeId::ROOT)
        };
        let session = SessionId(lease.session);
        let Some(change) = change.filter(|it| self.may_be_queued(it, session, is_inside)) else {
            fail!(InvalidInput, "the change cannot be made under a directory's lease");
        };
        if makes_inode(&change) && lease.next_inode == lease.end_inode {
            fail!(InvalidInput, "the directory's lease has no inode number left");
        }
        self.begin_edit();
        let last = self.inodes.number_after(lease.next_inode - 1);
        let made = self.change(request, change, lease.time);
        lease.next_inode = self.inodes.number_after(last) + 1;
        made.map(|_| self.finish_change())
    }

    /// Sets aside `count` inode numbers, or none if the cluster is running out of them.
    fn reserve_numbers(&mut self, count: u32) -> InodeNumbers {
        let first = self.inodes.last_id().0 + 1;
        if first < InodeId::LIVE_MAX.0 / 2 {
            self.inodes.skip_ids(count.into());
        }
        InodeNumbers { first, end: self.inodes.last_id().0 + 1 }
    }
}

/// Whether a change that may be queued takes an inode number.
pub(crate) fn makes_inode(change: &change::Body) -> bool {
    use change::Body::{Create, MakeSpecial, Mkdir, Symlink};
    matches!(change, Create(_) | MakeSpecial(_) | Mkdir(_) | Symlink(_))
}
