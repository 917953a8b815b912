//! The trace of a run: what the workloads and the nemesis did, and what the product logged. Its
//! digest also covers the time and size of every write to a socket, so two runs with one digest
//! took the same course.
//!
//! Each kind of line is counted, which shows whether runs reach the product's rare branches.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::{self, Display, Write as _};
use std::io::Write as _;
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

/// How many of the last lines a failure shows, if the trace is not being printed.
const LINES_KEPT: usize = 40;
const DAMAGE: [&str; 3] = [
    "a replica is damaged",
    "passing over a damaged checkpoint",
    "this NameNode's files are damaged",
];

/// How much of a run is printed.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) enum Detail {
    /// The counters, and after a failure the last lines.
    #[default]
    Summary,
    Trace,
    /// The trace, with `openraft`'s log, the audit log and the files that come and go. Those are not part of the digest.
    Everything,
}

#[derive(Default)]
struct Trace {
    detail: Detail,
    now: Duration,
    /// The machine that is running.
    actor: &'static str,
    last_lines: VecDeque<String>,
    digest: blake3::Hasher,
    counters: BTreeMap<String, u64>,
    /// The DataNodes that a NameNode has counted as dead.
    written_off: Vec<String>,
    /// The machines that have found stored bytes damaged.
    damaged: BTreeSet<&'static str>,
}

thread_local! {
    static TRACE: RefCell<Trace> = RefCell::default();
}

/// Starts to collect the product's log. From here on any panic, whether of the product or of a
/// checker, ends the process as a failure of `seed`.
pub(crate) fn start(seed: u64, detail: Detail) {
    TRACE.with_borrow_mut(|trace| trace.detail = detail);
    tracing::subscriber::set_global_default(ProductLog(detail)).expect("this is the only log");
    std::panic::set_hook(Box::new(move |panic| {
        let last_lines = TRACE.with_borrow_mut(|trace| std::mem::take(&mut trace.last_lines));
        last_lines.iter().for_each(print);
        let backtrace = std::backtrace::Backtrace::capture();
        if backtrace.status() == std::backtrace::BacktraceStatus::Captured {
            print(backtrace);
        }
        let (cause, place) = (panic.payload(), panic.location().expect("a panic has a place"));
        let cause =
            cause.downcast_ref::<String>().map(String::as_str).or(cause.downcast_ref().copied());
        note("FAILED", format_args!("{} ({place})", cause.unwrap_or("a panic")));
        TRACE.with_borrow(|trace| trace.last_lines.iter().for_each(print));
        print(format_args!("replay it with: tests/sim/run --seed {seed}"));
        print_digest();
        std::process::exit(1);
    }));
}

/// Prints the counters, and then the digest.
pub(crate) fn finish() {
    TRACE.with_borrow(|trace| {
        trace.counters.iter().for_each(|(name, count)| print(format_args!("count {count} {name}")));
    });
    print_digest();
}

fn print_digest() {
    print(TRACE.with_borrow(|trace| trace.digest.finalize()));
}

fn print(line: impl Display) {
    // The reader may be `head`, and gone.
    if writeln!(std::io::stdout(), "{line}").is_err() {
        std::process::exit(1);
    }
}

/// The simulated time since the run began.
pub(crate) fn now() -> Duration {
    TRACE.with_borrow(|trace| trace.now)
}

pub(crate) fn set_now(now: Duration) {
    TRACE.with_borrow_mut(|trace| trace.now = now);
}

pub(crate) fn set_actor(actor: &'static str) {
    TRACE.with_borrow_mut(|trace| trace.actor = actor);
}

/// Adds a line, and counts it under `kind`.
pub(crate) fn note(kind: &str, details: impl Display) {
    let line = line(kind, details);
    count(kind, 1);
    TRACE.with_borrow_mut(|trace| {
        trace.digest.update(line.as_bytes());
        if trace.detail >= Detail::Trace {
            return print(line);
        }
        if trace.last_lines.len() == LINES_KEPT {
            trace.last_lines.pop_front();
        }
        trace.last_lines.push_back(line);
    });
}

/// Prints a line if everything is to be printed. The line is not part of the digest.
pub(crate) fn note_detail(kind: &str, details: impl Display) {
    if TRACE.with_borrow(|trace| trace.detail == Detail::Everything) {
        print(line(kind, details));
    }
}

fn line(kind: &str, details: impl Display) -> String {
    let (now, actor) = TRACE.with_borrow(|trace| (trace.now, trace.actor));
    format!("{:>4}.{:03} {actor:<8} {kind}: {details}", now.as_secs(), now.subsec_millis())
}

pub(crate) fn count(name: &str, amount: u64) {
    TRACE.with_borrow_mut(|trace| match trace.counters.get_mut(name) {
        Some(count) => *count += amount,
        None if amount == 0 => {}
        None => drop(trace.counters.insert(name.into(), amount)),
    });
}

/// Adds to the digest something that is too frequent for a line.
pub(crate) fn absorb(number: u64) {
    TRACE.with_borrow_mut(|trace| {
        let stamped = number ^ (trace.now.as_millis() as u64) << 32;
        trace.digest.update(&stamped.to_le_bytes());
    });
}

/// Whether any NameNode has ever logged that the DataNode counts as dead.
pub(crate) fn was_written_off(datanode: &str) -> bool {
    TRACE.with_borrow(|trace| trace.written_off.iter().any(|name| name == datanode))
}

/// Whether the machine has ever logged that its log, a checkpoint or a replica is damaged.
pub(crate) fn has_found_damage(machine: &str) -> bool {
    TRACE.with_borrow(|trace| trace.damaged.contains(machine))
}

struct ProductLog(Detail);

#[derive(Default)]
struct Fields {
    message: String,
    node: String,
    others: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "node" {
            self.node = value.into();
        }
        self.record_debug(field, &value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let written = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.others, "{name}={value:?} "),
        };
        written.expect("a string grows as needed");
    }
}

impl Subscriber for ProductLog {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let is_extra = || self.0 == Detail::Everything && *metadata.level() <= Level::INFO;
        metadata.is_event() && (metadata.target().starts_with("keelfs") || is_extra())
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn event(&self, event: &Event<'_>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let Fields { message, node, others } = fields;
        if !event.metadata().target().starts_with("keelfs") {
            return note_detail(event.metadata().target(), format_args!("{message} {others}"));
        }
        note(&message, others.trim_end());
        if message == "a DataNode counts as dead" && !was_written_off(&node) {
            TRACE.with_borrow_mut(|trace| trace.written_off.push(node));
        }
        // A power cut may leave one of a replica's two files, while they are made or removed.
        if DAMAGE.contains(&message.as_str()) && !others.contains("entity not found") {
            TRACE.with_borrow_mut(|trace| trace.damaged.insert(trace.actor));
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
