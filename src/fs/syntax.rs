//! The grammar of a command line, and the help that describes it.
//!
//! Two traditions meet here, and clap can parse only the second. Hadoop's flags are whole words
//! after one dash, such as `-skipTrash`. Unix's are letters that can be clustered, as in `-rf`.
//!
//! A word is first looked up whole, so `getmerge -nl` is always Hadoop's flag. Only a word that is
//! not a flag is read as a cluster, and then every letter must be a flag of the command. A
//! misspelling such as `rm -skiptrash` is therefore refused, and none of its letters takes effect.
//! As with `getopt`, a letter that takes a value ends the cluster: `tail -fn5` is `-f -n 5`.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use clap::builder::PossibleValue;
use clap::{Arg, ValueHint};
use futures::future::LocalBoxFuture;

use super::failure::{Failure, Result};
use super::shell::Shell;
use crate::output::printable;

/// A flag as help shows it, such as `-p` or `-t COUNT`, and what it does.
pub(super) type Flag = (&'static str, &'static str);

pub(super) const JSON: Flag = ("--json", "Print JSON");
pub(super) const HUMAN: Flag = ("-h", "Show sizes as 1.5 K, 2 M and so on");
/// Hadoop's `-p`, which may be followed by letters. It is parsed as `-p` with those as its value.
pub(super) const LETTERED_P: &str = "-p[topax]";
/// A bare count, as in `head -5`. It is parsed as `-n` with the count as its value.
pub(super) const BARE_COUNT: &str = "-COUNT";
pub(super) const MANY: usize = usize::MAX;

/// The one `-D` setting that every command takes.
const UMASK_SETTING: &[u8] = b"fs.permissions.umask-mode=";

pub(super) struct Command {
    pub(super) name: &'static str,
    pub(super) about: &'static str,
    pub(super) flags: &'static [Flag],
    /// The operands as help shows them, and how many there may be.
    pub(super) operands: (&'static str, RangeInclusive<usize>),
    pub(super) run: for<'a> fn(&'a Shell, &'a ParsedArgs) -> LocalBoxFuture<'a, Result<()>>,
}

pub(super) enum Request {
    Help(String),
    Run(ParsedArgs),
}

/// A command with its arguments.
pub(super) struct ParsedArgs {
    pub(super) command: &'static Command,
    /// In the order given. The value is empty for a flag that takes none.
    pub(super) flags: Vec<(&'static str, OsString)>,
    pub(super) operands: Vec<OsString>,
    /// The umask from `-D`, which overrides the process's.
    pub(super) umask: Option<u32>,
}

type Commands = &'static [&'static Command];

/// A failure comes with the command, if the line got as far as naming one.
pub(super) fn parse(
    commands: Commands,
    mut words: Vec<OsString>,
) -> Result<Request, (Option<&'static Command>, Failure)> {
    // Hadoop has its `-D` settings in front of the command.
    let mut start = 0;
    while let Some(word) = words.get(start).filter(|word| word.as_bytes().starts_with(b"-D")) {
        start += if word == "-D" { 2 } else { 1 };
    }
    if start >= words.len() {
        return Err((None, Failure::usage("No command")));
    }
    let name = words.remove(start);
    let find = |word: &OsStr| {
        let command = commands.iter().find(|command| undashed(word) == command.name.as_bytes());
        command.copied().ok_or_else(|| (None, unknown_command(word)))
    };
    if matches!(undashed(&name), b"help" | b"usage") {
        let topics: Result<Vec<_>, _> = words.iter().map(|word| Ok(find(word)?.help())).collect();
        let text = if words.is_empty() { overview(commands) } else { topics?.join("\n\n") };
        return Ok(Request::Help(text));
    }
    let command = find(&name)?;
    command.parse(words).map_err(|failure| (Some(command), failure))
}

fn unknown_command(word: &OsStr) -> Failure {
    let failure = Failure::usage(format!("{}: Unknown command", printable(word)));
    match undashed(word) {
        b"ln" => failure.with_advice("make links with `ln` in a mount (`keelfs mount DIR`)"),
        _ => failure,
    }
}

fn parse_umask(octal: &[u8]) -> Result<u32> {
    let umask = u32::from_str_radix(&String::from_utf8_lossy(octal), 8).ok();
    let refusal = || Failure::usage("fs.permissions.umask-mode is an octal number up to 777");
    umask.filter(|umask| *umask <= 0o777).ok_or_else(refusal)
}

pub(super) fn undashed(word: &OsStr) -> &[u8] {
    word.as_bytes().strip_prefix(b"-").unwrap_or(word.as_bytes())
}

pub(super) fn overview(commands: Commands) -> String {
    let mut text = String::from("Commands:\n");
    for Command { name, about, .. } in commands {
        text += &format!("  {name:14} {about}\n");
    }
    text + "\n`keelfs fs help COMMAND` shows the flags of a command."
}

impl Command {
    pub(super) fn usage(&self) -> String {
        let flags: String = self.flags.iter().map(|(flag, _)| format!("[{flag}] ")).collect();
        format!("Usage: keelfs fs {} {flags}{}", self.name, self.operands.0)
    }

    /// The command for completions and manual pages. clap has no flags such as `-skipTrash`, so
    /// each flag is described as a possible value of an argument.
    pub(super) fn describe(&self) -> clap::Command {
        let value = |(flag, about): &Flag| {
            let name = flag.split([' ', '[']).next().unwrap_or(flag);
            PossibleValue::new(name).help(if name == *flag {
                about.to_string()
            } else {
                format!("{flag}: {about}")
            })
        };
        // Neither a count nor an operator such as `(` is a word to complete.
        let words =
            self.flags.iter().filter(|(flag, _)| flag.starts_with('-') && *flag != BARE_COUNT);
        let flags = Arg::new("FLAG").value_parser(Vec::from_iter(words.map(value)));
        let operands = Arg::new("operands")
            .value_name(self.operands.0)
            .num_args(0..)
            .value_hint(ValueHint::AnyPath);
        let command = clap::Command::new(self.name).about(self.about);
        command
            .override_usage(self.usage().replace("Usage: ", ""))
            .args((!self.flags.is_empty()).then_some(flags))
            .args((!self.operands.0.is_empty()).then_some(operands))
    }

    fn help(&self) -> String {
        let mut text = format!("{}\n\n{}\n", self.about, self.usage());
        let width = self.flags.iter().map(|(flag, _)| flag.len()).max().unwrap_or(0);
        for (flag, about) in self.flags {
            write!(text, "\n  {flag:width$}  {about}").expect("a string takes any text");
        }
        text.trim_end().to_owned()
    }

    fn parse(&'static self, words: Vec<OsString>) -> Result<Request> {
        let mut args =
            ParsedArgs { command: self, flags: Vec::new(), operands: Vec::new(), umask: None };
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            let (name, attached) = match word.as_bytes() {
                b"--" => break,
                b"--help" => return Ok(Request::Help(self.help())),
                [b'-', b'D', setting @ ..] if !setting.is_empty() => ("-D".as_ref(), Some(setting)),
                _ => (&*word, None),
            };
            let setting = attached.or_else(|| words.peek().map(|next| next.as_bytes()));
            if name == "-D"
                && let Some(octal) = setting.and_then(|setting| setting.strip_prefix(UMASK_SETTING))
            {
                args.umask = Some(parse_umask(octal)?);
                words.next_if(|_| attached.is_none());
                continue;
            }
            let flags = match self.flag(name) {
                Some((flag, true)) => Some(vec![(flag, attached.map(OsStr::from_bytes))]),
                Some((flag, false)) => Some(vec![(flag, Some(OsStr::new("")))]),
                None => self.split_cluster(word.as_bytes()),
            };
            match flags {
                Some(flags) => {
                    for (flag, value) in flags {
                        let value = value.map(OsStr::to_owned).or_else(|| words.next());
                        let missing = || Failure::usage(format!("{flag} needs a value"));
                        args.flags.push((flag, value.ok_or_else(missing)?));
                    }
                }
                None if args.takes_as_operand(&word) => args.operands.push(word.clone()),
                None if word.as_bytes().starts_with(b"--config") => {
                    return Err(Failure::usage("--config goes in front of the command"));
                }
                None => return Err(self.illegal_option(&word)),
            }
        }
        args.operands.extend(words);
        args.check_operands()?;
        Ok(Request::Run(args))
    }

    fn illegal_option(&self, word: &OsStr) -> Failure {
        let failure = Failure::usage(format!("Illegal option {}", printable(word)));
        word.to_str()
            .and_then(|word| self.advice_on(word))
            .into_iter()
            .fold(failure, Failure::with_advice)
    }

    /// What to type in place of `word`, which is not a flag of this command.
    fn advice_on(&self, word: &str) -> Option<String> {
        if self.name == "find" && matches!(word, "-delete" | "-exec") {
            let pipe = "-print0 | xargs -0 -r keelfs fs rm";
            return Some(format!("pipe the paths to a command, as in `{pipe}`"));
        }
        let bare = |flag: &str| flag.replace(['-', '_'], "").to_ascii_lowercase();
        let names = self.flags.iter().filter_map(|(flag, _)| flag.split([' ', '[']).next());
        let (letters, words): (Vec<_>, Vec<_>) =
            names.filter(|name| *name != BARE_COUNT).partition(|name| name.len() <= 2);
        if let Some(meant) = words.iter().find(|name| bare(name) == bare(word)) {
            return Some(format!("did you mean {meant}?"));
        }
        // A word with several unknown letters is more likely a long flag than a cluster.
        let cluster =
            word.strip_prefix('-').filter(|rest| rest.len() > 1 && !rest.contains('-'))?;
        let flags = cluster.chars().map(|letter| format!("-{letter}"));
        match &flags.filter(|flag| !letters.contains(&flag.as_str())).collect::<Vec<_>>()[..] {
            [unknown] => Some(format!("{} has no {unknown}", self.name)),
            _ => None,
        }
    }

    /// The flags in a word such as `-rf` or `-n5`, each with its value. The value is empty for a
    /// flag that takes none, and `None` if it is the next word. Returns `None` unless every letter
    /// is understood.
    fn split_cluster<'w>(&self, word: &'w [u8]) -> Option<Vec<(&'static str, Option<&'w OsStr>)>> {
        let offers = |name: &str| self.flags.iter().any(|(flag, _)| *flag == name);
        let mut letters = word.strip_prefix(b"-").filter(|letters| !letters.is_empty())?;
        if offers(BARE_COUNT) && letters.iter().all(u8::is_ascii_digit) {
            return Some(vec![("-n", Some(OsStr::from_bytes(letters)))]);
        }
        let mut flags = Vec::new();
        while let [letter, rest @ ..] = letters {
            let (flag, takes_value) = match letter {
                b'p' if offers(LETTERED_P) => {
                    ("-p", !rest.is_empty() && rest.iter().all(|next| b"topax".contains(next)))
                }
                _ => self.flag(OsStr::from_bytes(&[b'-', *letter]))?,
            };
            if takes_value {
                flags.push((flag, (!rest.is_empty()).then(|| OsStr::from_bytes(rest))));
                break;
            }
            flags.push((flag, Some(OsStr::new(""))));
            letters = rest;
        }
        Some(flags)
    }

    /// The flag called `word`, and whether it takes a value.
    fn flag(&self, word: &OsStr) -> Option<(&'static str, bool)> {
        let split = |(flag, _): &Flag| flag.split_once(' ').map_or((*flag, false), |f| (f.0, true));
        let is_literal = |name: &str| name != LETTERED_P && name != BARE_COUNT;
        self.flags.iter().map(split).find(|(name, _)| word == *name && is_literal(name))
    }
}

impl ParsedArgs {
    pub(super) fn has(&self, flag: &str) -> bool {
        self.values(flag).next().is_some()
    }

    pub(super) fn values(&self, flag: &str) -> impl Iterator<Item = &OsStr> {
        self.flags.iter().filter(move |(name, _)| *name == flag).map(|(_, value)| &**value)
    }

    /// Of flags that override each other, the one that was given last, with its value.
    pub(super) fn last_of(&self, rivals: &[&str]) -> Option<(&'static str, &OsStr)> {
        let (flag, value) = self.flags.iter().rfind(|(flag, _)| rivals.contains(flag))?;
        Some((*flag, value.as_os_str()))
    }

    /// The last value of `flag`, which must be a number.
    pub(super) fn number<T: FromStr>(&self, flag: &str) -> Result<Option<T>> {
        self.values(flag).last().map(|value| number(flag, value)).transpose()
    }

    /// The operands, or `default` if there are none.
    pub(super) fn operands_or(&self, default: &str) -> Vec<OsString> {
        if self.operands.is_empty() { vec![default.into()] } else { self.operands.clone() }
    }

    /// The sources and the destination, which is `.` if there is only one operand.
    pub(super) fn sources_and_destination(&self) -> (&[OsString], &OsStr) {
        match &self.operands[..] {
            [sources @ .., destination] if !sources.is_empty() => (sources, destination),
            sources => (sources, ".".as_ref()),
        }
    }

    /// Whether the operand at `index` is one that help shows as `LOCAL`.
    pub(super) fn is_local(&self, index: usize) -> bool {
        let (synopsis, is_source) =
            (self.command.operands.0, index < self.sources_and_destination().0.len());
        match is_source {
            true => synopsis.starts_with("LOCAL"),
            false => synopsis.trim_end_matches(']').ends_with("LOCAL"),
        }
    }

    /// Whether a word that is not a flag is an operand. It may start with a dash only if it is `-`
    /// or a mode, as in `chmod -w`.
    fn takes_as_operand(&self, word: &OsStr) -> bool {
        let is_mode = self.command.operands.0.starts_with("MODE") && self.operands.is_empty();
        is_mode || word == "-" || !word.as_bytes().starts_with(b"-")
    }

    fn check_operands(&self) -> Result<()> {
        let (allowed, got) = (&self.command.operands.1, self.operands.len());
        let wrong = |how, n| Failure::usage(format!("{how} arguments: expected {n} but got {got}"));
        if got < *allowed.start() {
            Err(wrong("Not enough", allowed.start()))
        } else if got > *allowed.end() {
            Err(wrong("Too many", allowed.end()))
        } else if self.operands.iter().any(|operand| operand.is_empty()) {
            // An unset shell variable must not turn into the home directory.
            Err(Failure::usage("An argument is empty"))
        } else {
            Ok(())
        }
    }
}

pub(super) fn number<T: FromStr>(what: &str, word: &OsStr) -> Result<T> {
    let invalid = || Failure::usage(format!("`{}' is not valid for {what}", printable(word)));
    word.to_str().and_then(|word| word.parse().ok()).ok_or_else(invalid)
}
