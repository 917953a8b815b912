//! A job's status as text for people.

use std::fmt;

use bytesize::ByteSize;
use indicatif::HumanCount;
use keelfs_proto::text::printable;

use crate::status::{ENGINE, INPUT_BYTES, JobState, JobStatus, Phase};

/// The progress of the maps, and of the reduces if the job has any.
pub fn phases(JobStatus { maps, reduces, .. }: &JobStatus) -> String {
    if reduces.total == 0 { format!("map {maps}") } else { format!("map {maps}, reduce {reduces}") }
}

/// Such as `45% (3 of 8)`.
impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failed = match self.failed_attempts {
            0 => String::new(),
            count => format!("; failed attempts: {count}"),
        };
        let percent = if self.total == 0 { 100 } else { (self.progress * 100.0) as u32 };
        let backups = match self.backups {
            0 => String::new(),
            count => format!("; backups: {count}"),
        };
        write!(f, "{percent}% ({} of {}{failed}{backups})", self.succeeded, self.total)
    }
}

/// A summary of several lines, without the error.
impl fmt::Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, seconds) = (printable(&self.name), self.elapsed.as_secs_f64());
        let (verb, output) =
            (if self.state == JobState::Running { "for" } else { "in" }, &self.output);
        writeln!(f, "{} ({name}): {} {verb} {seconds:.2}s", self.id, self.state)?;
        write!(f, "  {}, output {}", phases(self), printable(output))?;
        if let Some((node, rack)) = self.locality() {
            let bytes = ByteSize(self.counter(ENGINE, INPUT_BYTES) as u64).display().iec();
            let (node, rack) = (node * 100.0, rack * 100.0);
            write!(
                f,
                "\n  read {bytes}: {node:.1}% on the task's node, {rack:.1}% elsewhere in its rack"
            )?;
        }
        if !self.blacklist.is_empty() {
            write!(f, "\n  avoids {}", printable(self.blacklist.join(", ")))?;
        }
        for note in &self.notes {
            write!(f, "\n  {}", printable(note))?;
        }
        for (group, counters) in &self.counters {
            write!(f, "\n  {}", printable(group))?;
            for (name, value) in counters {
                let digits = format!(
                    "{}{}",
                    if *value < 0 { "-" } else { "" },
                    HumanCount(value.unsigned_abs())
                );
                write!(f, "\n    {:28} {digits:>15}", printable(name))?;
            }
        }
        for attempt in &self.running {
            let (host, status) = (printable(&attempt.host), printable(&attempt.status));
            write!(f, "\n  {} on {host}: {:.0}% {status}", attempt.id, attempt.progress * 100.0)?;
        }
        Ok(())
    }
}
