//! The audit record of each call: its time for the metrics, and a line of the audit log if it
//! changes something or is refused.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;
use std::time::Instant;

use bytes::Bytes;
use keelfs_net::audit;
use keelfs_os::clock;
use keelfs_proto::acl::AclEdit;
use keelfs_proto::limits::{PATH_BYTES_MAX, QUEUED_CHANGES_MAX, is_principal_name};
use keelfs_proto::wire::{
    Attribution, Change, Claims, Code, Failure, Query, Target, call, change, command, outcome,
    query, revoke,
};
use keelfs_proto::{Error, Result, text};
use prometheus::{HistogramVec, IntCounterVec, register_histogram_vec, register_int_counter_vec};

use super::rights::{self, Audit};

/// The most characters of one detail in an audit line. This fits the longest name of an extended
/// attribute with every byte escaped.
const DETAIL_CHARS_MAX: usize = 1024;
/// The bytes allowed for the arrow and the inode number that precede a path in an audit line.
const TARGET_OVERHEAD_BYTES: usize = 32;

static SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let buckets = vec![0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];
    register_histogram_vec!("keelfs_call_seconds", "How long calls took.", &["op"], buckets)
        .expect("the name is its own")
});
static FAILURES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!("keelfs_call_failures_total", "Calls that failed.", &["code"])
        .expect("the name is its own")
});

/// The audit record of a call that is being answered.
pub(super) struct AuditRecord {
    op: &'static str,
    subject: Subject,
    /// The local users for whom a shared mount says that it calls.
    callers: Vec<String>,
    /// The call is logged even if it is not refused.
    is_audited: bool,
    started: Instant,
    /// For the changes that the holder of a directory lease has queued: the record of each.
    queued: Vec<AuditRecord>,
}

#[derive(Default)]
struct Subject {
    targets: Vec<Target>,
    detail: String,
    /// Where a mount last saw the inodes from which the targets start.
    paths: HashMap<u64, Bytes>,
}

impl AuditRecord {
    pub(super) fn open(call: &Option<call::Body>, attribution: Option<Attribution>) -> AuditRecord {
        let attribution = attribution.unwrap_or_default();
        let (about, audit) = match call {
            Some(call::Body::Change(Change { body: Some(body), .. })) => {
                return AuditRecord::of_change(body, attribution);
            }
            Some(call::Body::Query(Query { body: Some(body), control: None, .. })) => {
                (of_query(body), rights::of_query(body).audit)
            }
            Some(call::Body::Query(Query { body: None, control: Some(control), .. })) => {
                (of_control(control), rights::of_control(control).audit)
            }
            // The call is malformed or of a newer release, and is refused without being made.
            Some(call::Body::Change(_) | call::Body::Query(_) | call::Body::Cancel(_)) | None => {
                (("unknown", Subject::default()), Audit::IfRefused)
            }
        };
        AuditRecord::new(about, audit, attribution)
    }

    fn of_change(change: &change::Body, mut attribution: Attribution) -> AuditRecord {
        let mut attributions = std::mem::take(&mut attribution.queued).into_iter();
        let of_one = |change, attribution| {
            AuditRecord::new(describe_change(change), rights::of_change(change).audit, attribution)
        };
        let mut record = of_one(change, attribution);
        if let change::Body::Queued(op) = change {
            let changes = op.changes.iter().take(QUEUED_CHANGES_MAX);
            for change in changes.flat_map(|queued| queued.change.as_ref()?.body.as_ref()) {
                record.queued.push(of_one(change, attributions.next().unwrap_or_default()));
            }
        }
        record
    }

    fn new(
        (op, subject): (&'static str, Subject),
        audit: Audit,
        Attribution { callers, paths, .. }: Attribution,
    ) -> AuditRecord {
        AuditRecord {
            op,
            subject: Subject { paths, ..subject },
            callers,
            is_audited: audit == Audit::Always,
            started: clock::now(),
            queued: Vec::new(),
        }
    }

    /// Whether the call names a file. Only such calls count as activity, because nodes and open
    /// writers make other calls all the time.
    pub(super) fn is_about_files(&self) -> bool {
        !self.subject.targets.is_empty()
    }

    pub(super) fn close(mut self, who: &Claims, answer: &Result<outcome::Body, Failure>) {
        for (index, record) in std::mem::take(&mut self.queued).into_iter().enumerate() {
            match answer {
                Ok(outcome::Body::Queued(queued)) if index >= queued.made as usize => {
                    record.close(who, &Err(queued.refusal.clone().unwrap_or_default()))
                }
                answer => record.close(who, answer),
            }
        }
        let failure = match answer {
            Ok(outcome::Body::Failure(failure)) | Err(failure) => Some(failure),
            // Log the new token's id, so that later audit lines can be traced to this one.
            Ok(outcome::Body::Issued(issued)) => {
                self.subject.detail += &format!(" token={:016x}", issued.id);
                None
            }
            // The leader may have chosen the name.
            Ok(outcome::Body::Snapshot(snapshot)) => {
                self.subject =
                    std::mem::take(&mut self.subject).with_snapshot("snapshot", &snapshot.name);
                None
            }
            Ok(outcome::Body::Status(status)) if self.is_audited => {
                self.subject.detail += &format!(" inode={}", status.inode);
                None
            }
            Ok(_) => None,
        };
        if failure.is_some_and(|failure| failure.code() == Code::NotLeader) {
            return;
        }
        SECONDS.with_label_values(&[self.op]).observe(clock::since(self.started).as_secs_f64());
        if let Some(failure) = failure {
            let code = failure.code().as_str_name().trim_start_matches("CODE_").to_lowercase();
            FAILURES.with_label_values(&[code]).inc();
        }
        let error = failure.cloned().map(Error::from);
        if self.is_audited || error.as_ref().is_some_and(audit::is_refusal) {
            // Only an administrator may act for others. One commit can hold several users' writes.
            self.callers.retain(|caller| who.admin && is_principal_name(caller));
            if self.callers.is_empty() {
                audit::record(who, self.op, &self.subject, error.as_ref());
            }
            for caller in self.callers.iter().take(audit::CALLERS_MAX) {
                audit::record_for(Some(caller), who, self.op, &self.subject, error.as_ref());
            }
        }
    }
}

/// The subject of a call on `targets`. A call can name more paths than fit in an audit line, so
/// only the first two are sure to be listed, and any that do not fit are counted.
fn on<'a>(targets: impl IntoIterator<Item = &'a Target>) -> Subject {
    let (mut targets, mut named, mut bytes) = (targets.into_iter(), Vec::new(), 0);
    while bytes < 2 * PATH_BYTES_MAX
        && let Some(target) = targets.next()
    {
        let path = target.path.slice(..target.path.len().min(PATH_BYTES_MAX));
        bytes += path.len() + TARGET_OVERHEAD_BYTES;
        named.push(Target { base: target.base, path, ..Target::default() });
    }
    let more = Some(targets.count()).filter(|count| *count > 0);
    Subject { targets: named, ..Subject::default() }.with("more", more)
}

fn on_inode(base: u64) -> Subject {
    on(&[Target { base, ..Target::default() }])
}

impl Subject {
    fn with(mut self, name: &str, value: Option<impl fmt::Display>) -> Subject {
        self.detail
            .extend(value.map(|value| format!(" {name}={:.DETAIL_CHARS_MAX$}", value.to_string())));
        self
    }

    fn with_snapshot(self, label: &str, name: &str) -> Subject {
        self.with(label, Some(text::printable(name)))
    }
}

fn describe_change(change: &change::Body) -> (&'static str, Subject) {
    use change::Body as Op;
    let (none, octal) = (Subject::default(), |mode: u32| format!("{mode:04o}"));
    match change {
        Op::OpenSession(_) | Op::OpenNamedSession(_) => ("open_session", none),
        Op::CloseSession(_) => ("close_session", none),
        Op::Allocate(op) => ("allocate", on_inode(op.inode)),
        Op::Reroute(_) => ("reroute", none),
        Op::Queued(op) => ("queued_changes", on_inode(op.directory)),
        Op::Abandon(op) => ("abandon", on_inode(op.inode)),
        Op::SetLock(op) => ("lock", on(&op.target)),
        Op::Mkdir(op) => ("mkdir", on(&op.target)),
        Op::Create(op) => ("create", on(op.naming.iter().flat_map(|naming| &naming.target))),
        Op::Open(op) => ("open_for_writing", on(&op.target)),
        Op::Commit(op) => match &op.publish {
            Some(naming) => ("publish", on(&naming.target).with("inode", Some(op.inode))),
            None => ("write", on_inode(op.inode)),
        },
        Op::Relocate(op) => ("rewrite", on_inode(op.inode)),
        Op::Rename(op) => ("rename", on(op.from.iter().chain(&op.to))),
        Op::Delete(op) => ("delete", on(&op.target)),
        Op::Symlink(op) => ("symlink", on(&op.target)),
        Op::Link(op) => ("link", on(op.existing.iter().chain(&op.target))),
        Op::MakeSpecial(op) => ("make_special", on(&op.target)),
        Op::SetAttrs(op) => (
            "set_attributes",
            on(&op.target)
                .with("mode", op.mode.map(octal))
                .with("owner", op.owner.as_ref())
                .with("group", op.group.as_ref())
                .with("acl", op.acl.as_ref().and_then(|edit| AclEdit::try_from(edit).ok())),
        ),
        Op::SetXattr(op) => {
            ("set_xattr", on(&op.target).with("name", Some(op.name.escape_ascii())))
        }
        Op::Truncate(op) => ("truncate", on(&op.target).with("length", Some(op.length))),
        Op::Punch(op) => ("punch", on(&op.target)),
        Op::CloneRange(op) => ("clone", on(op.from.iter().chain(&op.to))),
        Op::Concat(op) => ("concat", on(op.target.iter().chain(&op.sources))),
        Op::SetReplication(op) => {
            ("set_replication", on(&op.target).with("replication", Some(op.replication)))
        }
        Op::RecoverLease(target) => ("recover_lease", on([target])),
        Op::CreateSnapshot(op) => ("create_snapshot", on(&op.target)),
        Op::DeleteSnapshot(op) => {
            ("delete_snapshot", on(&op.target).with_snapshot("snapshot", &op.name))
        }
        Op::RenameSnapshot(op) => (
            "rename_snapshot",
            on(&op.target).with_snapshot("snapshot", &op.from).with_snapshot("to", &op.to),
        ),
        Op::ScheduleSnapshots(op) => {
            let every =
                op.schedule.as_ref().map_or("never".into(), |one| format!("{}ms", one.every_ms));
            let keep = op.schedule.as_ref().map(|schedule| schedule.keep);
            ("schedule_snapshots", on(&op.target).with("every", Some(every)).with("keep", keep))
        }
        Op::AllowSnapshots(op) => {
            ("allow_snapshots", on(&op.target).with("allowed", Some(op.is_allowed)))
        }
        Op::SetQuota(op) => {
            let [names, space] = [op.names, op.space].map(|limit| {
                limit.map(|limit| limit.most.map_or("none".into(), |most| most.to_string()))
            });
            ("set_quota", on(&op.target).with("names", names).with("space", space))
        }
    }
}

fn of_query(query: &query::Body) -> (&'static str, Subject) {
    use query::Body as Op;
    let none = Subject::default();
    match query {
        Op::Stat(target) => ("stat", on([target])),
        Op::List(op) => ("list", on(&op.target)),
        Op::Locate(op) => ("locate", on(&op.target)),
        Op::Summarize(target) => ("summarize", on([target])),
        Op::Quota(target) => ("quota", on([target])),
        Op::Check(target) => ("fsck", on([target])),
        Op::GetXattrs(op) => ("get_xattrs", on(&op.target)),
        Op::Access(op) => ("access", on(&op.target)),
        Op::TestLock(op) => ("test_lock", on(&op.target)),
        Op::Stream(op) => ("stream", on(&op.target)),
        Op::Defaults(_) => ("defaults", none),
        Op::Space(_) => ("space", none),
        Op::Report(_) => ("report", none),
        Op::Member(_) => ("member", none),
        Op::Clocks(_) => ("clocks", none),
        Op::Replication(_) => ("replication", none),
        Op::Suggest(_) => ("suggest", none),
        Op::ListUsage(op) => ("list_usage", on(&op.target)),
        Op::ListQuotas(_) => ("list_quotas", none),
        Op::ListOpenFiles(op) => ("list_open_files", on(&op.target)),
        Op::ListSnapshots(op) => ("list_snapshots", on(&op.target)),
        Op::ListSnapshotRoots(_) => ("list_snapshot_roots", none),
        Op::DiffSnapshots(op) => ("diff_snapshots", on(&op.target)),
        Op::ListTokens(_) => ("list_tokens", none),
    }
}

fn of_control(control: &query::Control) -> (&'static str, Subject) {
    use query::Control as Op;
    let none = Subject::default();
    match control {
        Op::RenewSession(_) | Op::FindSession(_) => ("renew_session", none),
        Op::Checkpoint(_) => ("checkpoint", none),
        Op::ClaimRewrite(_) => ("claim_rewrite", none),
        Op::AwaitRecall(_) => ("await_recall", none),
        Op::WatchDirectories(_) => ("watch_directories", none),
        Op::Keys(order) => ("keys", none.with("step", Some(order))),
        Op::Command(command) => command.body.as_ref().map_or(("unknown", none), of_command),
    }
}

fn of_command(command: &command::Body) -> (&'static str, Subject) {
    use command::Body as Op;
    let none = Subject::default();
    match command {
        Op::SetAdminState(op) => (
            "set_duty",
            none.with("node", Some(op.node)).with("duty", Some(op.admin_state().as_str_name())),
        ),
        Op::ForgetNode(node) => ("forget_node", none.with("node", Some(node))),
        Op::SafeMode(op) => (
            "safe_mode",
            none.with("on", Some(op.on)).with("discard", op.discard_unknown_blocks.then_some(true)),
        ),
        Op::AddMember(member) => (
            "add_namenode",
            none.with("id", Some(member.id)).with("address", Some(&member.address)),
        ),
        Op::RemoveMember(id) => ("remove_namenode", none.with("id", Some(id))),
        Op::TransferLeader(id) => ("transfer_leadership", none.with("id", Some(id))),
        Op::Balance(_) => ("balance", none),
        Op::FinalizeUpgrade(_) => ("finalize_upgrade", none),
        Op::ShowBackups(_) => ("show_backups", none),
        Op::ReleaseBackups(_) => ("release_backups", none),
        Op::IssueToken(op) => {
            let Claims { user, admin, .. } = op.claims.clone().unwrap_or_default();
            ("issue_token", none.with("user", Some(user)).with("admin", Some(admin)))
        }
        Op::Revoke(op) => match &op.body {
            Some(revoke::Body::Id(id)) => {
                ("revoke", none.with("token", Some(format!("{id:016x}"))))
            }
            Some(revoke::Body::User(user)) => ("revoke", none.with("user", Some(user))),
            Some(revoke::Body::Token(text)) => {
                let claims = keelfs_net::token::Token::parse(text)
                    .and_then(|token| token.unverified_claims());
                (
                    "revoke",
                    none.with("token", claims.ok().map(|claims| format!("{:016x}", claims.id))),
                )
            }
            None => ("revoke", none),
        },
    }
}

/// A path that starts at an inode, as a mount's paths do, is shown as `#12/name`, which is what the
/// change acted on. The full path that the mount reported follows, unverified, as in `#12/name
/// path=/data/name`.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let printable = |path: &[u8]| {
            text::printable(OsStr::from_bytes(&path[..path.len().min(PATH_BYTES_MAX)]))
        };
        let by_inode = |Target { base, path, .. }: &Target| match (base, &printable(path)[..]) {
            (0, path) => path.into(),
            (base, "") => format!("#{base}"),
            (base, path) => format!("#{base}/{path}"),
        };
        let by_path = |Target { base, path, .. }: &Target| {
            let start = self.paths.get(base)?;
            let slash: &[u8] = if path.is_empty() || start.ends_with(b"/") { b"" } else { b"/" };
            Some(printable(&[start, slash, path].concat()))
        };
        let mut line = Vec::from_iter(self.targets.iter().map(by_inode)).join(" -> ");
        // No change of a mount has more than two targets.
        let paths: Option<Vec<_>> = self.targets.iter().take(2).map(by_path).collect();
        if let Some(paths) = paths.filter(|paths| !paths.is_empty()) {
            line += &format!(" path={}", paths.join(" -> "));
        }
        f.write_str((line + &self.detail).trim_start())
    }
}

#[cfg(test)]
mod tests {
    use keelfs_proto::wire::{Concat, Rename, SetAttrs};

    use super::*;

    fn target(letter: &str, length: usize) -> Option<Target> {
        Some(Target { path: letter.repeat(length).into(), ..Target::default() })
    }

    #[test]
    fn a_subject_has_two_whole_paths_and_stays_short_however_long_the_call() {
        let subject = |change| describe_change(&change).1.to_string();
        let both = format!("{} -> {}", "a".repeat(8192), "b".repeat(8192));
        let (from, to) = (target("a", 1 << 19), target("b", 8192));
        assert_eq!(subject(change::Body::Rename(Rename { from, to, ..Rename::default() })), both);

        let concat = |length, count| {
            let sources = vec![target("b", length).unwrap(); count];
            subject(change::Body::Concat(Concat { target: target("a", length), sources }))
        };
        assert_eq!(concat(1, 2), "a -> b -> b");
        assert!(concat(0, 100_000).ends_with("more=99489"));
        assert_eq!(concat(8192, 127), both + " more=126");

        let owner = SetAttrs { owner: Some("é".repeat(1 << 18)), ..SetAttrs::default() };
        assert_eq!(subject(change::Body::SetAttrs(owner)), format!("owner={}", "é".repeat(1024)));
    }
}
