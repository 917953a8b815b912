//! The reply to an edit, as it is sent to the client and stored in the retry cache.

use keelfs_proto::wire::{Code, Empty, Outcome, outcome};
use keelfs_proto::{Error, Result};

/// The answer to a call that returns nothing.
pub const DONE: outcome::Body = outcome::Body::Done(Empty {});

/// A result as it is sent.
pub(crate) fn to_outcome(result: Result<outcome::Body>) -> Outcome {
    Outcome {
        body: Some(result.unwrap_or_else(|error: Error| outcome::Body::Failure(error.into()))),
    }
}

/// Whether a change was refused only for now. Such a refusal is not kept, so the retry is applied.
pub fn asks_for_retry(reply: &Outcome) -> bool {
    matches!(&reply.body, Some(outcome::Body::Failure(failure)) if failure.code() == Code::Unavailable)
}
