//! Events for the audit log: what was changed or refused, and for whom. The process decides where
//! they go.

use std::fmt::Display;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use keelfs_proto::wire::Claims;
use keelfs_proto::{Error, ErrorKind};

/// The target of the events.
pub const TARGET: &str = "audit";
/// The most users for whom a shared mount makes one change. Each gets a line.
pub const CALLERS_MAX: usize = 16;
/// Whoever can reach a port could otherwise push everything else out of the log.
const STRANGERS_PER_SECOND: u32 = 50;
const TEXT_CHARS_MAX: usize = 300;
/// An error may repeat whatever its caller sent.
const ERROR_CHARS_MAX: usize = 1024;

/// When the present second began, the strangers' events in it, and those left out since the last.
static STRANGERS: Mutex<Option<(Instant, u32, u64)>> = Mutex::new(None);

/// Whether an error is one that the log records even of an operation that changes nothing.
pub fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unauthenticated | ErrorKind::PermissionDenied)
}

/// Records what a known user did, or was not allowed to. The caller keeps `subject` short.
pub fn record(who: &Claims, op: &str, subject: impl Display, failure: Option<&Error>) {
    record_for(None, who, op, subject, failure);
}

/// Like [`record`]. With a `caller`, the line is that user's, and names `who` as their proxy.
pub fn record_for(
    caller: Option<&str>,
    who: &Claims,
    op: &str,
    subject: impl Display,
    failure: Option<&Error>,
) {
    let result = match failure {
        None => "done",
        Some(error) if is_refusal(error) => "refused",
        Some(error) if error.kind() == ErrorKind::OutcomeUnknown => "unknown",
        Some(_) => "failed",
    };
    let token = format_args!("{:016x}", who.id);
    tracing::info!(
        target: TARGET,
        user = caller.unwrap_or(&who.user),
        via = caller.map(|_| &who.user[..]),
        token = (!who.unproven).then_some(token),
        peer = who.peer,
        op,
        %subject,
        result,
        error = failure.map(|error| format!("{:.ERROR_CHARS_MAX$}", error.to_string())),
    );
}

/// Records the refusal of a caller who has not shown who they are.
pub fn refuse_unauthenticated(peer: IpAddr, op: &str, error: impl Display) {
    let (now, mut strangers) = (Instant::now(), STRANGERS.lock());
    let (since, count, left_out) = strangers.get_or_insert((now, 0, 0));
    if now - *since >= Duration::from_secs(1) {
        (*since, *count) = (now, 0);
    }
    if *count == STRANGERS_PER_SECOND {
        *left_out += 1;
        return;
    }
    *count += 1;
    let left_out = Some(std::mem::take(left_out)).filter(|count| *count > 0);
    drop(strangers);
    let [op, error] = [op, &error.to_string()].map(|text| format!("{text:.TEXT_CHARS_MAX$}"));
    tracing::info!(target: TARGET, %peer, op, result = "refused", error, left_out);
}
