//! The progress bar of a copy, which is drawn only if standard error is a terminal.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use keelfs_distcp::CopyProgress;

use crate::output::count;

const TEMPLATE: &str = "{wide_bar} {bytes}/{total_bytes}  {files}  {bytes_per_sec}";

/// What a copy has copied.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) files: u64,
    pub(crate) bytes: u64,
}

/// The counts of a copy. Dropping them clears the bar.
pub(in crate::fs) struct Progress {
    bar: ProgressBar,
    files: Arc<AtomicU64>,
}

impl Progress {
    pub(in crate::fs) fn new() -> Arc<Progress> {
        let files = Arc::<AtomicU64>::default();
        let counter = files.clone();
        let show_files = move |_: &ProgressState, out: &mut dyn std::fmt::Write| {
            // `out` is a string, so writing cannot fail.
            let _ = out.write_str(&count(counter.load(Ordering::Relaxed), "file"));
        };
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::new(0).with_style(style.with_key("files", show_files));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Arc::new(Progress { bar, files })
    }

    /// Counts without a bar, for a command whose output may itself go to the terminal.
    pub(in crate::fs) fn hidden() -> Arc<Progress> {
        Arc::new(Progress { bar: ProgressBar::hidden(), files: Arc::default() })
    }

    /// Takes the bar off the screen while `print` runs.
    pub(in crate::fs) fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }

    pub(super) fn totals(&self) -> Totals {
        Totals { files: self.files.load(Ordering::Relaxed), bytes: self.bar.position() }
    }
}

impl CopyProgress for Progress {
    fn expect(&self, bytes: u64) {
        self.bar.inc_length(bytes);
    }

    fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    fn file_done(&self) {
        self.files.fetch_add(1, Ordering::Relaxed);
    }
}
