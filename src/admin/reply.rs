//! What an administrator's command prints, and its exit status.

use serde_json::Value;

/// What a command has to say, as text and for `--json`.
pub(super) struct Reply {
    pub(super) text: String,
    pub(super) json: Value,
    /// Whether the command exits with status 0.
    pub(super) well: bool,
}

impl Reply {
    pub(super) fn well(text: String, json: Value) -> Reply {
        Reply { text, json, well: true }
    }
}
