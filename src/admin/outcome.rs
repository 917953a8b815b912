//! What an administrator's command prints, and its exit status.

use serde_json::Value;

/// The result of a command, both as text and in the form for `--json`.
pub(super) struct Outcome {
    pub(super) text: String,
    pub(super) json: Value,
    /// Whether the command exits with status 0.
    pub(super) succeeded: bool,
}

impl Outcome {
    pub(super) fn success(text: String, json: Value) -> Outcome {
        Outcome { text, json, succeeded: true }
    }
}
