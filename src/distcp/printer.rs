//! Prints a copy's report, as lines or as JSON. Each file is printed as it comes, so memory does
//! not grow with their number.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Stdout, Write};

use keelfs_distcp::{Action, Amount, Event, Summary};
use serde_json::json;

use crate::output::{count, printable, printable_lines, size};

/// How often one warning is printed. A group that the target lacks would otherwise take a line for
/// every file.
const REPEATS_MAX: u64 = 20;
const COUNTED_WARNINGS_MAX: usize = 10_000;

pub(super) struct ReportPrinter {
    json: bool,
    verbose: bool,
    quiet: bool,
    dry_run: bool,
    out: BufWriter<Stdout>,
    has_entries: bool,
    /// How often each warning has come.
    warnings: BTreeMap<String, u64>,
    /// The first error in writing the report. It is kept for the end, so that a closed pipe does
    /// not stop the copy.
    written: io::Result<()>,
}

impl ReportPrinter {
    pub(super) fn new(json: bool, verbose: bool, quiet: bool, dry_run: bool) -> ReportPrinter {
        ReportPrinter {
            json,
            verbose,
            quiet,
            dry_run,
            out: BufWriter::new(io::stdout()),
            has_entries: false,
            warnings: BTreeMap::new(),
            written: Ok(()),
        }
    }

    pub(super) fn event(&mut self, event: &Event) {
        if self.written.is_ok() {
            self.written = if self.json { self.entry(event) } else { self.line(event) };
        }
    }

    pub(super) fn finish(mut self, summary: &Summary) -> io::Result<()> {
        for (warning, times) in self.warnings.iter().filter(|(_, times)| **times > REPEATS_MAX) {
            if !self.verbose {
                let more = count(times - REPEATS_MAX, "more path");
                eprintln!("keelfs: {more}, which -v names: warning: {}", printable(warning));
            }
        }
        if let Some(error) = &summary.error {
            eprintln!("keelfs: {}", printable_lines(error));
        }
        std::mem::replace(&mut self.written, Ok(()))?;
        if self.json {
            self.close_json(summary)?;
        } else if !self.quiet {
            self.totals(summary)?;
        }
        self.out.flush()
    }

    fn line(&mut self, event: &Event) -> io::Result<()> {
        let source = event.source.as_ref().map(|source| format!("{} -> ", printable(source)));
        let names = source.unwrap_or_default() + &printable(&event.target);
        let is_shown = self.verbose || (self.dry_run && event.action != Action::Skipped);
        match &event.error {
            Some(error) => eprintln!("keelfs: {names}: {}", printable(error)),
            None if is_shown => writeln!(self.out, "{} {names}", self.verb(event.action))?,
            None => {}
        }
        if event.is_open {
            eprintln!(
                "keelfs: {names}: warning: it is open for writing; the copy has what could be read"
            );
        }
        for warning in &event.warnings {
            let times = self.warnings.get(warning).map_or(1, |times| times + 1);
            if times > 1 || self.warnings.len() < COUNTED_WARNINGS_MAX {
                self.warnings.insert(warning.into(), times);
            }
            if times <= REPEATS_MAX || self.verbose {
                eprintln!("keelfs: {names}: warning: {}", printable(warning));
            }
        }
        Ok(())
    }

    fn verb(&self, action: Action) -> &'static str {
        match action {
            Action::Copied if self.dry_run => "would copy",
            Action::Skipped if self.dry_run => "would skip",
            Action::Deleted if self.dry_run => "would delete",
            Action::Renamed if self.dry_run => "would rename",
            action => name(action),
        }
    }

    fn totals(&mut self, Summary { totals, snapshot, .. }: &Summary) -> io::Result<()> {
        let amount =
            |amount: Amount| format!("{}, {}", count(amount.files, "file"), size(amount.bytes));
        let mut rows = vec![
            ("found", amount(totals.found)),
            (self.verb(Action::Copied), amount(totals.copied)),
            (self.verb(Action::Skipped), amount(totals.skipped)),
        ];
        let unusual = [("failed", totals.failed), ("unconfirmed", totals.unconfirmed())];
        rows.extend(
            unusual
                .into_iter()
                .filter(|(_, some)| some.files > 0)
                .map(|(name, some)| (name, amount(some))),
        );
        let others = [
            (self.verb(Action::Renamed), totals.renamed),
            (self.verb(Action::Deleted), totals.deleted),
            ("other failures", totals.other_failures),
            ("still open", totals.open),
            ("with warnings", totals.warned),
        ];
        rows.extend(
            others
                .into_iter()
                .filter(|(_, some)| *some > 0)
                .map(|(name, some)| (name, count(some, "path"))),
        );
        rows.extend(
            snapshot
                .iter()
                .map(|name| ("took snapshot", format!("{} of the target", printable(name)))),
        );
        rows.iter().try_for_each(|(name, figure)| writeln!(self.out, "{name:15} {figure}"))
    }

    fn entry(&mut self, event: &Event) -> io::Result<()> {
        let entry = json!({
            "action": name(event.action),
            "source": event.source.as_ref().map(|source| source.to_string_lossy()),
            "target": event.target.to_string_lossy(),
            "bytes": event.bytes,
            "error": event.error,
            "open": event.is_open,
            "warnings": event.warnings,
            "trash": event.trash.as_ref().map(|trash| trash.to_string_lossy()),
        });
        let lead =
            if std::mem::replace(&mut self.has_entries, true) { "," } else { r#"{"entries": ["# };
        write!(self.out, "{lead}\n{entry}")
    }

    fn close_json(&mut self, Summary { totals, job, snapshot, error }: &Summary) -> io::Result<()> {
        let amount = |amount: Amount| json!({ "files": amount.files, "bytes": amount.bytes });
        let totals = json!({
            "found": amount(totals.found),
            "copied": amount(totals.copied),
            "skipped": amount(totals.skipped),
            "failed": amount(totals.failed),
            "unconfirmed": amount(totals.unconfirmed()),
            "directories": totals.directories,
            "renamed": totals.renamed,
            "deleted": totals.deleted,
            "other_failures": totals.other_failures,
            "open": totals.open,
            "warned": totals.warned,
        });
        let (lead, dry_run) =
            (if self.has_entries { "" } else { r#"{"entries": ["# }, self.dry_run);
        let (job, error) = (json!(job.as_ref().map(crate::job::json::status)), json!(error));
        let snapshot = json!(snapshot);
        writeln!(
            self.out,
            "{lead}\n],\n\"totals\": {totals},\n\"dry_run\": {dry_run},\n\"snapshot\": {snapshot},\n\"error\": {error},\n\"job\": {job}}}"
        )
    }
}

fn name(action: Action) -> &'static str {
    match action {
        Action::Copied => "copied",
        Action::Skipped => "skipped",
        Action::Failed => "failed",
        Action::Deleted => "deleted",
        Action::Renamed => "renamed",
        Action::Warned => "warned",
    }
}
