//! An operator who drains DataNodes, changes the group of NameNodes, takes backups and finalizes
//! the upgrade, all during the faults. The operator acts on what the cluster says: a DataNode that
//! is reported safe to stop is erased.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use keelfs_client::{Admin, ClusterReport, Duty, ErrorKind, MemberState, NodeState, Result};
use tokio::time::sleep;

use super::attempt::{attempt, attempt_allowing};
use super::run::Run;
use crate::cluster::{Role, address};
use crate::dice::{self, choose, one_in};
use crate::model::{Backup, SharedFile};
use crate::settings::Workload;
use crate::trace;

/// A command may be refused because of what the cluster is like at that moment.
const REFUSALS: [ErrorKind; 4] =
    [ErrorKind::InvalidInput, ErrorKind::NotFound, ErrorKind::Busy, ErrorKind::ReadOnly];
const DRAIN_POLLS: u32 = 16;

struct Operator<'a> {
    run: &'a Rc<Run>,
    admin: Admin,
    /// The DataNodes that were ever ordered back into service, or into maintenance. Such an order
    /// may arrive late and undo a drain, so these are never erased.
    recalled: BTreeSet<String>,
    /// The NameNode that is being removed. A late order may yet remove it, so no other is chosen.
    leaving: Option<u64>,
    /// The number of the last NameNode that has joined the group.
    last_joined: usize,
}

pub(super) async fn work(run: &Rc<Run>) {
    let (settings, config) = (&run.cluster.settings, run.cluster.client_config("root", "operator"));
    let admin = Admin::new(config).expect("the configuration is valid");
    let (recalled, leaving, last_joined) = (BTreeSet::new(), None, settings.namenodes);
    let mut operator = Operator { run, admin, recalled, leaving, last_joined };
    while run.has_faults() {
        sleep(dice::millis(250, 4000)).await;
        let Ok(report) = attempt("report", "", operator.admin.report()).await else { continue };
        if !report.upgrade.is_finalized() && one_in(6) {
            drop(command("finalize", "", operator.admin.finalize_upgrade()).await);
        } else {
            drop(operator.act(&report).await);
        }
    }
}

async fn command<T>(
    name: &str,
    subject: impl std::fmt::Display,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    attempt_allowing(&REFUSALS, name, subject, call).await
}

impl Operator<'_> {
    async fn act(&mut self, report: &ClusterReport) -> Result<()> {
        let tasks =
            [Workload::Drains, Workload::Maintenance, Workload::Membership, Workload::Backups];
        let tasks = tasks.into_iter().filter(|task| self.run.cluster.settings.has(*task));
        match choose(tasks.map(Some).chain([None])).flatten() {
            Some(Workload::Drains) => self.drain(report).await,
            Some(Workload::Maintenance) => self.maintain(report).await,
            Some(Workload::Membership) => self.change_group(report).await,
            Some(Workload::Backups) if report.upgrade.is_finalized() => self.back_up().await,
            _ => {
                let member = choose(&report.namenodes).expect("a group has members");
                command("checkpoint", &member.address, self.admin.checkpoint(&member.address))
                    .await
                    .map(drop)
            }
        }
    }

    async fn drain(&mut self, report: &ClusterReport) -> Result<()> {
        let live = report.datanodes.iter().filter(|node| node.state == NodeState::Live);
        let in_service = Vec::from_iter(live.filter(|node| node.duty == Duty::InService));
        let Some(node) = choose(&in_service).filter(|_| in_service.len() > 2) else {
            return command("balance", "", self.admin.balance(1)).await.map(drop);
        };
        let name = node.node.name.clone();
        command("decommission", &name, self.admin.decommission(node)).await?;
        for _ in 0..DRAIN_POLLS {
            sleep(Duration::from_millis(500)).await;
            let report = attempt("report", "", self.admin.report()).await?;
            let mut same = report.datanodes.iter().filter(|node| node.node.name == name);
            let is_safe =
                same.all(|node| node.duty == Duty::Decommission && node.is_safe_to_stop());
            if is_safe && !self.recalled.contains(&name) {
                trace::note("a drained DataNode is erased", &name);
                self.run.cluster.after_tick(move |cluster| cluster.wipe(cluster.named(&name)));
                return Ok(());
            } else if is_safe || !self.run.has_faults() {
                break;
            }
        }
        self.recalled.insert(name.clone());
        command("recommission", &name, self.admin.recommission(node)).await
    }

    async fn maintain(&mut self, report: &ClusterReport) -> Result<()> {
        let Some(node) = choose(&report.datanodes) else { return Ok(()) };
        self.recalled.insert(node.node.name.clone());
        let time = dice::millis(2000, 16_000);
        let subject = format!("{} for {time:?}", node.node.name);
        command("maintenance", subject, self.admin.begin_maintenance(node, time)).await
    }

    /// Takes the next step of replacing a NameNode: adding a spare one, and then removing any.
    async fn change_group(&mut self, report: &ClusterReport) -> Result<()> {
        let (cluster, members) = (&self.run.cluster, &report.namenodes);
        let is_member = |id| members.iter().any(|member| member.id == id);
        let machine = |id: u64| cluster.of_role(Role::NameNode).nth(id as usize - 1);
        let any_member = choose(members).expect("a group has members").id;
        if let Some(gone) = self.leaving.take_if(|id| !is_member(*id)) {
            // A NameNode that was removed must do no harm if it is left running.
            if one_in(2) {
                let name = machine(gone).expect("it was a member").name();
                cluster.named(name).set_program(None);
                cluster.after_tick(move |cluster| cluster.end(cluster.named(name)));
            }
        }
        self.last_joined += usize::from(is_member(self.last_joined as u64 + 1));
        let all_vote = members.iter().all(|member| member.state == MemberState::Voting);
        let is_larger = members.len() > cluster.settings.namenodes;
        if self.leaving.is_some() || (is_larger && all_vote) {
            let id = *self.leaving.get_or_insert(any_member);
            return command("remove NameNode", id, self.admin.remove_namenode(id)).await;
        }
        let id = self.last_joined as u64 + 1;
        match machine(id).filter(|_| !is_larger && !one_in(3)) {
            Some(spare) => {
                spare.set_program(Some(cluster.namenode(spare, None)));
                sleep(Duration::from_millis(300)).await;
                command("add NameNode", id, self.admin.add_namenode(id, &address(spare))).await
            }
            None => {
                command("transfer", any_member, self.admin.transfer_leadership(any_member)).await
            }
        }
    }

    async fn back_up(&self) -> Result<()> {
        let settled =
            self.run.files.all().into_iter().filter(|file| file.borrow().settled().is_some());
        let before = Vec::from_iter(settled.map(|file| (file.clone(), file.borrow().clone())));
        let mut image = Vec::new();
        attempt("backup", "", self.admin.backup(&mut image)).await?;
        let unchanged = before
            .into_iter()
            .filter(|(now, then)| now.borrow().versions.len() == then.versions.len());
        let files = unchanged.map(|(_, then)| SharedFile::new(then.into())).collect();
        // An early backup must outlast more compaction.
        let backup = &mut *self.run.backup.borrow_mut();
        if backup.is_none() || one_in(3) {
            *backup = Some(Backup { image: image.into(), files });
        }
        Ok(())
    }
}
