//! Making a call under faults.

use std::fmt::Display;

use keelfs_client::{ErrorKind, Result};

use crate::trace;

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
