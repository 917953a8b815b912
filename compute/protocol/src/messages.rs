//! Methods of the schema's messages that more than one side of the protocol needs.

use std::ops::Range;

use crate::wire::{AttemptResult, BadRecordSearch, Load, LogReceipt, RunningAttempt, Span};

impl AttemptResult {
    /// The error, preceded by the position in the input at which it happened.
    pub fn error_with_position(&self) -> String {
        if self.place.is_empty() {
            self.error.clone()
        } else {
            format!("{}: {}", self.place, self.error)
        }
    }
}

impl Load {
    /// Counts one more attempt, whose memory limit is `memory`.
    pub fn add(&mut self, reduce: bool, memory: u64) {
        let (count, bytes) = match reduce {
            true => (&mut self.reduces, &mut self.reduce_memory),
            false => (&mut self.maps, &mut self.map_memory),
        };
        (*count, *bytes) = (*count + 1, *bytes + memory);
    }
}

impl RunningAttempt {
    /// What this heartbeat says about the attempt's log, or `None` from an older runner.
    pub fn log_receipt(&self) -> Option<LogReceipt> {
        Some(LogReceipt { bytes: self.log_bytes?, end: self.log.clone(), ..LogReceipt::default() })
    }
}

impl BadRecordSearch {
    pub fn new(
        Range { start, end }: Range<u64>,
        needs_earlier: bool,
        is_confirmed: bool,
    ) -> BadRecordSearch {
        BadRecordSearch { records: Some(Span { start, end }), is_confirmed, needs_earlier }
    }

    pub fn span(&self) -> Range<u64> {
        self.records.map_or(0..1, |span| span.start..span.end)
    }
}
