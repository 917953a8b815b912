//! What the clients and the operator do, through the public client library where that has the call.
//!
//! Each workload keeps a model of what it may expect. The models belong to the [`Run`], and so
//! outlast a client that is killed: a call that never returned is one whose outcome is unknown.

mod files;
mod locks;
pub(crate) mod names;
pub(crate) mod operator;
mod quotas;
pub(crate) mod reads;
mod streams;
mod tree_removal;

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use keelfs_client::{Client, ErrorKind, Result};
use tokio::time::sleep;

use crate::cluster::{Cluster, Role};
use crate::model::Files;
use crate::settings::Workload;
use crate::{dice, trace};

/// What all the machines' workloads share.
pub(crate) struct Run {
    pub(crate) cluster: Rc<Cluster>,
    pub(crate) names: names::Names,
    pub(crate) files: Files,
    locks: locks::Holders,
    pub(crate) backup: RefCell<Option<operator::Backup>>,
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
        let (names, files, locks, backup, last_number, deadline, is_over) = Default::default();
        Run { cluster, names, files, locks, backup, last_number, deadline, is_over }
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
    fn next_number(&self) -> u64 {
        self.last_number.update(|last| last + 1);
        self.last_number.get()
    }

    /// Pauses before a worker's next operation, and returns whether there is to be one.
    async fn goes_on(&self) -> bool {
        sleep(dice::millis(1, self.cluster.settings.pace)).await;
        self.has_faults()
    }

    /// Connects as `user`, unless the faults end first.
    async fn connect(&self, user: &str, host: &str) -> Option<Client> {
        while self.goes_on().await {
            let connect = Client::connect(self.cluster.client_config(user, host));
            if let Ok(client) = attempt("connect", user, connect).await {
                return Some(client);
            }
        }
        None
    }
}

/// Gives the clients and the operator their programs. The operator goes on to `finish` once the
/// faults are over.
pub(crate) fn start(run: &Rc<Run>, finish: fn(&Rc<Run>) -> LocalBoxFuture<'_, ()>) {
    for machine in run.cluster.of_role(Role::Client) {
        let (run, host) = (run.clone(), machine.name());
        machine.set_program(Some(Rc::new(move |_| run_client(run.clone(), host).boxed_local())));
    }
    let (operator, run) = (run.cluster.named("operator"), run.clone());
    operator.set_program(Some(Rc::new(move |_| {
        let run = run.clone();
        Box::pin(async move {
            operator::work(&run).await;
            finish(&run).await;
            run.is_over.set(true);
            Ok(())
        })
    })));
}

async fn run_client(run: Rc<Run>, host: &'static str) -> Result<(), String> {
    // A cluster that knows of only one DataNode takes writes with one copy, as the manual says.
    while run.cluster.newest_state().datanodes().iter().count() < run.cluster.settings.datanodes
        && run.goes_on().await
    {}
    if let Some(client) = run.connect("root", host).await {
        let (run, client, settings) = (&*run, &client, &run.cluster.settings);
        let workers = FuturesUnordered::new();
        workers.push(files::work(run, client).boxed_local());
        workers.push(reads::read_at_random(run, client).boxed_local());
        for workload in &settings.workloads {
            workers.push(match workload {
                Workload::Names => names::work(run, client).boxed_local(),
                Workload::SmallFiles => files::work(run, client).boxed_local(),
                Workload::Streams => streams::work(run, client).boxed_local(),
                Workload::Locks => locks::work(run, client).boxed_local(),
                Workload::Quotas => quotas::work(run, client).boxed_local(),
                Workload::TreeRemoval => tree_removal::work(run, client, host).boxed_local(),
                _ => continue,
            });
        }
        workers.collect::<()>().await;
        drop(attempt("close", "the client", client.close()).await);
    }
    run.cluster.named(host).set_program(None);
    Ok(())
}

/// Makes a call that faults may keep from succeeding, and that has no other cause to fail.
pub(crate) async fn attempt<T>(
    name: &str,
    subject: impl Display,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    attempt_allowing(&[], name, subject, call).await
}

/// Like [`attempt`], for a call that may also be refused in one of the `allowed` ways.
pub(crate) async fn attempt_allowing<T>(
    allowed: &[ErrorKind],
    name: &str,
    subject: impl Display,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    use ErrorKind::*;
    let (began, result) = (trace::now(), call.await);
    let took = trace::now() - began;
    match &result {
        Ok(_) => {
            trace::note(&format!("{name} succeeds"), format_args!("{subject}, after {took:?}"))
        }
        Err(error) => {
            let kind = error.kind();
            trace::note(
                &format!("{name} fails"),
                format_args!("{subject}, after {took:?}: {kind:?}: {error}"),
            );
            // A grant seems to have expired to a DataNode whose clock is far ahead.
            let by_faults = [
                Unavailable,
                OutcomeUnknown,
                SessionExpired,
                NoSpace,
                Corrupt,
                Other,
                Unauthenticated,
            ];
            assert!(
                by_faults.contains(&kind) || allowed.contains(&kind),
                "{name} {subject} is wrongly refused: {kind:?}: {error}"
            );
        }
    }
    result
}
