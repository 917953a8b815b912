//! What the workloads of one run share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use keelfs_client::Client;
use keelfs_client_core::SessionId;
use tokio::time::sleep;

use super::attempt::attempt;
use crate::cluster::Cluster;
use crate::model::{Backup, Files, Snapshot};
use crate::name_history::Event;
use crate::{dice, trace};

/// The calls in one directory. `None` is a call that had no effect and no answer.
pub(super) type NameCalls = Vec<Option<Event>>;

/// What all the machines' workloads share.
pub(crate) struct Run {
    pub(crate) cluster: Rc<Cluster>,
    /// For each directory in which clients race over names.
    pub(super) names: RefCell<Vec<NameCalls>>,
    pub(crate) files: Files,
    /// The sessions that were granted the lock, and have not begun to give it up.
    pub(super) lock_holders: RefCell<Vec<SessionId>>,
    pub(crate) backup: RefCell<Option<Backup>>,
    /// Those that nobody has begun to delete.
    pub(crate) snapshots: RefCell<Vec<Rc<Snapshot>>>,
    last_number: Cell<u64>,
    /// Once the faults are over: by when the present step of the last phase must end, and what it
    /// waits for.
    deadline: RefCell<Option<(Duration, String)>>,
    pub(crate) is_over: Cell<bool>,
}

impl Run {
    /// How long the cluster gets for each step of the last phase. It allows for a connection that
    /// has lost traffic to reach its longest timeout, which is two minutes.
    const STEP_TIME_MAX: Duration = Duration::from_secs(180);

    pub(crate) fn new(cluster: Rc<Cluster>) -> Run {
        let (names, files, lock_holders, backup, snapshots, last_number, deadline, is_over) =
            Default::default();
        Run {
            cluster,
            names,
            files,
            lock_holders,
            backup,
            snapshots,
            last_number,
            deadline,
            is_over,
        }
    }

    /// Has the workers stop after their present operation.
    pub(crate) fn end_faults(&self) {
        trace::note("the faults are over", "");
        self.begin_step("every call of the clients and the operator to return");
    }

    pub(crate) fn has_faults(&self) -> bool {
        self.deadline.borrow().is_none()
    }

    /// Starts the time for a step of the last phase.
    pub(crate) fn begin_step(&self, awaited: &str) {
        trace::note("waiting for", awaited);
        self.deadline.replace(Some((trace::now() + Run::STEP_TIME_MAX, awaited.into())));
    }

    /// Says what the present step still waits for.
    pub(crate) fn set_awaited(&self, awaited: String) {
        if let Some((_, last)) = &mut *self.deadline.borrow_mut()
            && *last != awaited
        {
            trace::note("waiting for", &awaited);
            *last = awaited;
        }
    }

    pub(crate) fn check_deadline(&self) {
        if let Some((deadline, awaited)) = &*self.deadline.borrow() {
            let limit = Run::STEP_TIME_MAX;
            assert!(
                trace::now() < *deadline,
                "after {limit:?} without faults, still waiting for {awaited}"
            );
        }
    }

    /// A number that no earlier call has returned.
    pub(super) fn next_number(&self) -> u64 {
        self.last_number.update(|last| last + 1);
        self.last_number.get()
    }

    /// Pauses before a worker's next operation, and returns whether there is to be one.
    pub(super) async fn goes_on(&self) -> bool {
        sleep(dice::millis(1, self.cluster.settings.pace)).await;
        self.has_faults()
    }

    /// Connects as `user`, unless the faults end first.
    pub(super) async fn connect(&self, user: &str, host: &str) -> Option<Client> {
        while self.goes_on().await {
            let connect = Client::connect(self.cluster.client_config(user, host));
            if let Ok(client) = attempt("connect", user, connect).await {
                return Some(client);
            }
        }
        None
    }
}
