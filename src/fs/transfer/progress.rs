//! The counts of a transfer, and their bar. It is drawn only if standard error is a terminal.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use super::Totals;
use crate::output::count;

const TEMPLATE: &str = "{wide_bar} {bytes}/{total_bytes}  {files}  {bytes_per_sec}";

/// Clones share the counts. The bar is cleared when the last one goes.
#[derive(Clone)]
pub(in crate::fs) struct Progress {
    bar: ProgressBar,
    files: Arc<AtomicU64>,
}

impl Progress {
    pub(in crate::fs) fn new() -> Progress {
        let files = Arc::<AtomicU64>::default();
        let counter = files.clone();
        let show_files = move |_: &ProgressState, out: &mut dyn std::fmt::Write| {
            // It is a string that is written to.
            let _ = out.write_str(&count(counter.load(Ordering::Relaxed), "file"));
        };
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::new(0).with_style(style.with_key("files", show_files));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Progress { bar, files }
    }

    /// For output that may itself go to the terminal.
    pub(in crate::fs) fn hidden() -> Progress {
        Progress { bar: ProgressBar::hidden(), files: Arc::default() }
    }

    /// Adds to the total, which grows as a tree is discovered.
    pub(in crate::fs) fn expect(&self, bytes: u64) {
        self.bar.inc_length(bytes);
    }

    pub(super) fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    pub(in crate::fs) fn file_done(&self) {
        self.files.fetch_add(1, Ordering::Relaxed);
    }

    /// Takes the bar off the screen while `print` runs.
    pub(in crate::fs) fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }

    pub(super) fn totals(&self) -> Totals {
        Totals { files: self.files.load(Ordering::Relaxed), bytes: self.bar.position() }
    }
}
