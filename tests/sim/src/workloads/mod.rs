//! What the clients and the operator do, through the public client library where that has the call.
//!
//! Each workload keeps a model of what it may expect. The models belong to the [`Run`], and so
//! outlast a client that is killed: a call that never returned is one whose outcome is unknown.

mod attempt;
mod directory_leases;
mod files;
mod locks;
pub(crate) mod names;
mod operator;
mod quotas;
pub(crate) mod reads;
mod run;
pub(crate) mod snapshots;
mod streams;
mod tree_removal;

use std::rc::Rc;

use futures::future::{LocalBoxFuture, join};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

pub(crate) use self::attempt::attempt;
pub(crate) use self::run::Run;
use crate::cluster::Role;
use crate::settings::Workload;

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
                Workload::Names => {
                    join(names::work(run, client), names::watch(run, host)).map(drop).boxed_local()
                }
                Workload::DirectoryLeases => {
                    let others = join(names::work(run, client), names::watch(run, host));
                    join(directory_leases::work(run, client, host), others).map(drop).boxed_local()
                }
                Workload::SmallFiles => files::work(run, client).boxed_local(),
                Workload::Streams => streams::work(run, client).boxed_local(),
                Workload::Snapshots => snapshots::work(run, client).boxed_local(),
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
