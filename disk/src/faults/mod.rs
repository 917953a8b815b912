//! Fault injection: a disk that a test controls from outside the process.
//!
//! A process whose `KEELFS_FAULTS` names a directory follows the [`Rule`] there. It also journals
//! how to undo each operation, until that is synced. Once the process is dead, [`power_cut`] undoes
//! them. The directory must be on the same file system as the data, since the journal makes hard
//! links.

#![allow(clippy::disallowed_methods, reason = "it serves real processes only")]

mod journal;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

pub use journal::power_cut;
use parking_lot::Mutex;
use prost::Message;
use rustix::process::{Signal, getpid, kill_process};

use crate::operation::Operation;

/// The environment variable that names the directory.
pub const VARIABLE: &str = "KEELFS_FAULTS";

/// Makes the operations of one kind on matching paths go wrong.
#[derive(Clone, PartialEq, Message)]
pub struct Rule {
    #[prost(enumeration = "Op", tag = "1")]
    op: i32,
    /// `$` stands for the path's end.
    #[prost(string, tag = "2")]
    path_contains: String,
    #[prost(enumeration = "Action", tag = "3")]
    action: i32,
    #[prost(uint64, tag = "4")]
    delay_ms: u64,
}

/// The kind of operation that a rule matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Op {
    Write = 0,
    Sync = 1,
    Create = 2,
    Remove = 3,
    Rename = 4,
    SyncDir = 5,
    Read = 6,
    /// Opening a file, or asking about one.
    Inspect = 7,
    /// In a rule, every kind.
    Any = 8,
}

/// What happens to an operation that a rule matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Action {
    FailWithNoSpace = 0,
    FailWithIoError = 1,
    CrashBefore = 2,
    CrashAfter = 3,
    /// Fails with an I/O error, and lifts the rule.
    FailOnce = 4,
    /// Waits for the rule's delay first.
    Delay = 5,
    /// Waits until the rule is lifted or replaced.
    Hang = 6,
}

impl Rule {
    pub fn new(op: Op, path_contains: &str, action: Action) -> Rule {
        Rule {
            op: op.into(),
            path_contains: path_contains.into(),
            action: action.into(),
            delay_ms: 0,
        }
    }

    pub fn delay(op: Op, path_contains: &str, delay: Duration) -> Rule {
        Rule { delay_ms: delay.as_millis() as u64, ..Rule::new(op, path_contains, Action::Delay) }
    }
}

/// Sets or lifts the rule of the process that uses `dir`, from its next operation on.
pub fn set_rule(dir: &Path, rule: Option<&Rule>) -> io::Result<()> {
    fs::write(dir.join("rule.new"), rule.map_or(Vec::new(), Rule::encode_length_delimited_to_vec))?;
    fs::rename(dir.join("rule.new"), dir.join("rule"))
}

pub(crate) struct Injector {
    dir: PathBuf,
    /// Locked for a whole operation, so that the journal has the operations in their true order.
    order_lock: Mutex<()>,
}

impl Injector {
    pub(crate) fn new(dir: PathBuf) -> Arc<Injector> {
        Arc::new(Injector { dir, order_lock: Mutex::new(()) })
    }

    /// Whether the journal has given a file a second name.
    pub(crate) fn has_journal_link(&self, inode: u64) -> bool {
        self.dir.join(inode.to_string()).exists()
    }

    pub(crate) fn perform<T>(
        &self,
        operation: &Operation<'_>,
        path: &Path,
        perform: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let dir = &self.dir;
        let op = match operation {
            Operation::Remove if !path.exists() => return perform(),
            Operation::Write(..) | Operation::Resize(..) => Op::Write,
            Operation::Inspect(_) => Op::Inspect,
            Operation::Read => Op::Read,
            Operation::Sync(_) => Op::Sync,
            Operation::Create => Op::Create,
            Operation::Remove => Op::Remove,
            Operation::Rename { .. } => Op::Rename,
            Operation::SyncDir => Op::SyncDir,
        };
        let read_rule = || fs::read(dir.join("rule")).unwrap_or_default();
        let encoded = read_rule();
        let rule = Rule::decode_length_delimited(&encoded[..]).ok();
        let matches = |rule: &Rule| {
            [op, Op::Any].contains(&rule.op())
                && format!("{}$", path.display()).contains(&rule.path_contains)
        };
        let rule = rule.filter(matches);
        let action = rule.as_ref().map(Rule::action);
        match action {
            Some(Action::FailWithNoSpace) => return Err(rustix::io::Errno::NOSPC.into()),
            Some(Action::FailWithIoError) => return Err(rustix::io::Errno::IO.into()),
            Some(Action::FailOnce) => {
                return set_rule(dir, None).and(Err(rustix::io::Errno::IO.into()));
            }
            Some(Action::Delay) => {
                std::thread::sleep(Duration::from_millis(rule.unwrap_or_default().delay_ms))
            }
            Some(Action::Hang) => {
                while read_rule() == encoded {
                    std::thread::sleep(Duration::from_millis(50));
                }
            }
            Some(Action::CrashBefore) => crash(),
            Some(Action::CrashAfter) | None => {}
        }
        let _order_lock = (op != Op::Inspect).then(|| self.order_lock.lock());
        let result = journal::record(dir, operation, path, perform);
        if action == Some(Action::CrashAfter) {
            crash();
        }
        result
    }
}

fn crash() -> ! {
    kill_process(getpid(), Signal::KILL).expect("a process may kill itself");
    loop {
        std::thread::park();
    }
}
