//! Audit records: what was changed or refused, and for whom. They are `tracing` events with the
//! target [`TARGET`], and the executable decides where they are written.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use keelfs_os::clock;
use keelfs_proto::wire::Claims;
use keelfs_proto::{Error, ErrorKind};

use crate::rate_limiter::RateLimiter;

/// The target of the events.
pub const TARGET: &str = "audit";
/// The most users for whom a shared mount makes one change. Each gets a line.
pub const CALLERS_MAX: usize = 16;
const UNAUTHENTICATED_PER_SECOND: u64 = 50;
const TEXT_CHARS_MAX: usize = 300;
/// An error may repeat whatever its caller sent.
const ERROR_CHARS_MAX: usize = 1024;

/// Limits the audit records of unauthenticated peers. Anyone who can reach a port could otherwise
/// push every other record out of the log.
static UNAUTHENTICATED_LIMITER: RateLimiter =
    RateLimiter::new(UNAUTHENTICATED_PER_SECOND).with_burst(Duration::from_secs(1));
/// How many of those records were dropped since the last that was kept.
static LEFT_OUT: AtomicU64 = AtomicU64::new(0);

/// Whether an error is one that the log records even of an operation that changes nothing.
pub fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unauthenticated | ErrorKind::PermissionDenied)
}

/// Records what an authenticated user did, or failed to do. The caller keeps `subject` short.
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

/// Records the refusal of an unauthenticated peer. Beyond 50 a second such records are dropped, and
/// the next one that is kept says how many.
pub fn refuse_unauthenticated(peer: IpAddr, op: &str, error: impl Display) {
    if UNAUTHENTICATED_LIMITER.reserve(1, Duration::ZERO, clock::now()).is_none() {
        LEFT_OUT.fetch_add(1, Ordering::Relaxed);
        return;
    }
    let left_out = Some(LEFT_OUT.swap(0, Ordering::Relaxed)).filter(|count| *count > 0);
    let [op, error] = [op, &error.to_string()].map(|text| format!("{text:.TEXT_CHARS_MAX$}"));
    tracing::info!(target: TARGET, %peer, op, result = "refused", error, left_out);
}
