//! Showing a job's progress on standard error while it runs, and its summary at the end.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use keelfs_job_protocol::status::{JobState, JobStatus};
use keelfs_job_protocol::summary::phases;

/// How often a line of progress is written when standard error is not a terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

/// The display of one job's progress.
pub struct Progress {
    shown: bool,
    has_summary: bool,
    /// The bar draws itself only on a terminal.
    bar: Option<ProgressBar>,
    last_line: Instant,
}

impl Progress {
    pub fn new(shown: bool) -> Progress {
        Progress { shown, has_summary: true, bar: None, last_line: Instant::now() }
    }

    /// For a caller that prints a summary of its own.
    pub fn without_summary(self) -> Progress {
        Progress { has_summary: false, ..self }
    }

    pub fn show(&mut self, status: &JobStatus) {
        // The job goes on even if nobody reads standard error.
        let say = |text: fmt::Arguments<'_>| _ = writeln!(io::stderr(), "{text}");
        if !self.shown {
            return;
        } else if status.state != JobState::Running {
            self.bar.take().inspect(|bar| bar.finish_and_clear());
            return if self.has_summary {
                say(format_args!("{status}"))
            };
        }
        let bar = self.bar.get_or_insert_with(|| {
            say(format_args!("{} is running", status.id));
            let style =
                ProgressStyle::with_template("{bar:30} {wide_msg}").expect("it is well formed");
            ProgressBar::new(1000).with_style(style)
        });
        let (maps, reduces) = (status.maps, status.reduces);
        let done = if reduces.total == 0 {
            maps.progress
        } else {
            (maps.progress + reduces.progress) / 2.0
        };
        let line = format!("{}, {}s", phases(status), status.elapsed.as_secs());
        if !io::stderr().is_terminal() && self.last_line.elapsed() > LINE_INTERVAL {
            self.last_line = Instant::now();
            say(format_args!("{line}"));
        }
        bar.set_position((done * 1000.0) as u64);
        bar.set_message(line);
    }
}
