//! `head` and `tail`. Each reads only from the end of the file that its count starts at, so
//! `tail -n 5` of a huge file takes as long as that of a small one.

use std::io::SeekFrom;
use std::ops::Range;
use std::time::Duration;

use keelfs_client::{Bytes, FileReader};
use tokio::io::AsyncSeekExt;

use crate::fs::excerpt::{Boundary, count_down_newlines};
use crate::fs::failure::{At, Failure, Result, reading};
use crate::fs::pathname::{Entry, Pathname};
use crate::fs::shell::Shell;
use crate::fs::syntax::{BARE_COUNT, Command, Flag, MANY, ParsedArgs};
use crate::fs::transfer::Output;
use crate::output::printable;

/// What `hdfs dfs` prints, and so what is printed without a count.
const DEFAULT_COUNT: &str = "1K";
/// A search for lines starts with a small read, since a few lines are the usual request. Each
/// further read is twice as long, up to the maximum.
const READ_BYTES_MIN: u64 = 64 << 10;
const READ_BYTES_MAX: u64 = 8 << 20;

const BARE: Flag = (BARE_COUNT, "The same as -n COUNT");
const QUIET: Flag = ("-q", "Print no heading before each of several files");

pub(super) const HEAD: Command = Command {
    name: "head",
    about: "Write the start of files to standard output, by default the first KiB",
    flags: &[
        ("-n COUNT", "Write this many lines, or with a minus sign all but the last so many"),
        ("-c COUNT", "The same in bytes; a count may end in K, M, G or T"),
        BARE,
        QUIET,
    ],
    operands: ("FILE...", 1..=MANY),
    run: |shell, args| Box::pin(head(shell, args)),
};

async fn head(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let (unit, boundary) = chosen_boundary(args, Boundary::of_head)?;
    let files = shell.all_entries(&args.operands).await?;
    let write = async |file: &mut OpenFile, output: &Output| match (unit, boundary) {
        // These lines are written while they are counted, so that none is read twice.
        (Unit::Lines, Boundary::AfterFirst(lines)) => {
            file.after_first_lines(lines, Some(output)).await.map(drop)
        }
        _ => {
            let end = file.offset_of(unit, boundary).await?;
            file.copy(0..end, output).await
        }
    };
    for_each_file(shell, args, files, write).await
}

pub(super) const TAIL: Command = Command {
    name: "tail",
    about: "Write the end of files to standard output, by default the last KiB",
    flags: &[
        ("-n COUNT", "Write this many lines, or with a plus sign all from that line on"),
        ("-c COUNT", "The same in bytes; a count may end in K, M, G or T"),
        BARE,
        QUIET,
        ("-f", "Go on to write whatever is appended to the one file"),
        ("-s MILLISECONDS", "With -f, how long to wait between checks (default 1000)"),
    ],
    operands: ("FILE...", 1..=MANY),
    run: |shell, args| Box::pin(tail(shell, args)),
};

async fn tail(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let follows = args.has("-f");
    if args.has("-s") && !follows {
        return Err(Failure::usage("-s goes only with -f"));
    }
    let pause = Duration::from_millis(args.number("-s")?.unwrap_or(1000));
    let (unit, boundary) = chosen_boundary(args, Boundary::of_tail)?;
    let files = shell.all_entries(&args.operands).await?;
    if follows && files.len() > 1 {
        return Err(Failure::new("Too many matches; -f follows only one file"));
    } else if boundary == Boundary::BeforeLast(0) && !follows {
        // GNU's `tail -n 0` prints no headings either.
        return Ok(());
    }
    let write = async |file: &mut OpenFile, output: &Output| -> Result<()> {
        let mut start = file.offset_of(unit, boundary).await?;
        loop {
            let end = file.reader.length();
            if end < start {
                shell.reporter.warn(Failure::at(&file.pathname, "File truncated"));
            }
            file.copy(start.min(end)..end, output).await?;
            if !follows {
                return Ok(());
            }
            start = end;
            tokio::time::sleep(pause).await;
            file.reader.refresh().await.at(&file.pathname)?;
        }
    };
    for_each_file(shell, args, files, write).await
}

#[derive(Clone, Copy)]
enum Unit {
    Lines,
    Bytes,
}

fn chosen_boundary(
    args: &ParsedArgs,
    parse: fn(&str) -> Option<Boundary>,
) -> Result<(Unit, Boundary)> {
    let (flag, count) = args.last_of(&["-n", "-c"]).unwrap_or(("-c", DEFAULT_COUNT.as_ref()));
    let boundary = count.to_str().and_then(parse).ok_or_else(|| {
        let count = printable(count);
        Failure::usage(format!("`{count}' is not valid for {flag}; give a count such as 10 or 4K"))
    })?;
    Ok((if flag == "-n" { Unit::Lines } else { Unit::Bytes }, boundary))
}

/// Opens the files in turn for `write`. Each of several files gets GNU's heading.
async fn for_each_file(
    shell: &Shell,
    args: &ParsedArgs,
    files: Vec<Entry>,
    write: impl AsyncFn(&mut OpenFile, &Output) -> Result<()>,
) -> Result<()> {
    let has_headings = files.len().max(args.operands.len()) > 1 && !args.has("-q");
    let (output, mut separator) = (Output::stdout()?, "");
    for Entry { pathname, .. } in files {
        let opened = shell.client.open(&pathname.path).await.at(&pathname);
        let Some(reader) = shell.check(opened)? else { continue };
        if has_headings {
            output
                .write(format!("{separator}==> {} <==\n", printable(&pathname.shown)).into())
                .await?;
            separator = "\n";
        }
        shell.check(write(&mut OpenFile { pathname, reader }, &output).await)?;
    }
    Ok(())
}

struct OpenFile {
    pathname: Pathname,
    reader: FileReader,
}

impl OpenFile {
    /// The offset of a boundary, which is at most the file's length.
    async fn offset_of(&self, unit: Unit, boundary: Boundary) -> Result<u64> {
        let length = self.reader.length();
        match (unit, boundary) {
            (Unit::Bytes, Boundary::AfterFirst(bytes)) => Ok(bytes.min(length)),
            (Unit::Bytes, Boundary::BeforeLast(bytes)) => Ok(length.saturating_sub(bytes)),
            (Unit::Lines, Boundary::AfterFirst(lines)) => self.after_first_lines(lines, None).await,
            (Unit::Lines, Boundary::BeforeLast(lines)) => self.before_last_lines(lines).await,
        }
    }

    /// The offset at which the first `lines` lines end. The lines are written to `output`, if any.
    async fn after_first_lines(&self, mut lines: u64, output: Option<&Output>) -> Result<u64> {
        let (mut offset, mut read_bytes) = (0, READ_BYTES_MIN);
        while lines > 0 {
            let mut piece = self.read(offset, read_bytes).await?;
            if piece.is_empty() {
                break;
            }
            if let Some(end) = count_down_newlines(piece.iter().enumerate(), &mut lines) {
                piece.truncate(end);
            }
            offset += piece.len() as u64;
            read_bytes = READ_BYTES_MAX.min(2 * read_bytes);
            if let Some(output) = output {
                output.write(piece).await?;
            }
        }
        Ok(offset)
    }

    /// The offset at which the last `lines` lines start, found by reading backwards.
    async fn before_last_lines(&self, mut lines: u64) -> Result<u64> {
        if lines == 0 {
            return Ok(self.reader.length());
        }
        // The final byte belongs to the last line whether or not it is a newline, so it is skipped.
        let (mut end, mut read_bytes) = (self.reader.length().saturating_sub(1), READ_BYTES_MIN);
        while end > 0 {
            let start = end.saturating_sub(read_bytes);
            let piece = self.read(start, end - start).await?;
            if let Some(index) = count_down_newlines(piece.iter().enumerate().rev(), &mut lines) {
                return Ok(start + index as u64);
            }
            (end, read_bytes) = (start, READ_BYTES_MAX.min(2 * read_bytes));
        }
        Ok(0)
    }

    /// Writes a range of the file. Only a long range is streamed, since a stream reads ahead.
    async fn copy(&mut self, range: Range<u64>, output: &Output) -> Result<()> {
        let mut remaining = range.end - range.start;
        if remaining == 0 {
            return Ok(());
        } else if remaining <= READ_BYTES_MAX {
            return output.write(self.read(range.start, remaining).await?).await;
        }
        self.reader.seek(SeekFrom::Start(range.start)).await.at(&self.pathname)?;
        while remaining > 0
            && let Some(mut piece) = reading(self.reader.next_bytes().await, &self.pathname)?
        {
            piece.truncate(remaining.try_into().unwrap_or(usize::MAX));
            remaining -= piece.len() as u64;
            output.write(piece).await?;
        }
        Ok(())
    }

    async fn read(&self, offset: u64, length: u64) -> Result<Bytes> {
        reading(self.reader.read_at(offset, length).await, &self.pathname)
    }
}
