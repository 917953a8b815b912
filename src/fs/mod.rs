//! `keelfs fs`: the file shell, with the flags, columns and exit codes of `hdfs dfs`.
//!
//! The flags of the GNU tools are accepted too, wherever `hdfs dfs` gives them no other meaning.
//!
//! This module runs one command line from start to end. `syntax` parses the line, `commands` holds
//! what each command does, `shell` is what the commands work with, and `transfer` copies trees.

mod commands;
mod excerpt;
mod expand;
mod failure;
mod find_expression;
mod format;
mod home_advice;
mod mode;
mod pathname;
mod printer;
mod real_usage;
mod reporter;
mod shell;
mod syntax;
mod transfer;
mod uri;
mod uri_check;
mod walk;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use failure::{Failure, Result, Severity};
use keelfs_client::Config;
use printer::Printer;
use reporter::Reporter;
use shell::Shell;
use syntax::{ParsedArgs, Request};
pub(crate) use transfer::upload_tree;

use crate::signals::stop_requested;

/// How long the exit waits for the session to close and for temporary files to be removed. No
/// acknowledged write depends on either, so a dead cluster or disk is not waited for any longer.
const TIDYING_MAX: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(arg_required_else_help = true, after_help = syntax::overview(commands::ALL))]
pub(crate) struct Args {
    /// A command, with or without a leading dash, and then its flags and paths
    #[arg(value_name = "COMMAND", trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

/// The shell's commands as clap would have them, for completions and manual pages.
pub(crate) fn describe(fs: clap::Command) -> clap::Command {
    let commands = commands::ALL.iter().map(|command| command.describe());
    clap::Command::new("fs")
        .about(fs.get_about().cloned().unwrap_or_default())
        .subcommands(commands)
}

/// The name of the shell's command that `word` spells, with or without a leading dash.
pub(crate) fn command_named(word: &OsStr) -> Option<&'static str> {
    let mut names = commands::ALL.iter().map(|command| command.name);
    names.find(|name| name.as_bytes() == syntax::undashed(word))
}

pub(crate) async fn run(args: Args, config: impl FnOnce() -> anyhow::Result<Config>) -> ExitCode {
    ExitCode::from(match syntax::parse(commands::ALL, args.words) {
        Ok(Request::Help(text)) => u8::from(writeln!(io::stdout(), "{text}").is_err()),
        Ok(Request::Run(mut parsed)) => execute(&mut parsed, config)
            .await
            .unwrap_or_else(|failure| end(Some(parsed.command), &failure)),
        Err((command, failure)) => end(command, &failure),
    })
}

async fn execute(
    args: &mut ParsedArgs,
    config: impl FnOnce() -> anyhow::Result<Config>,
) -> Result<u8> {
    uri_check::check_schemes(args)?;
    let config = config().map_err(|error| Failure::new(format!("{error:#}")))?;
    let config = args.umask.into_iter().fold(config, Config::with_umask);
    let printer = Printer::new(args.has("--json"), args.has("-q"))?;
    let shell = Shell::connect(config, printer, Reporter::new(args.command.name)).await?;
    uri_check::check_authorities(args, &keelfs_client_core::config::addresses(&shell.config))
        .await?;
    let stop = stop_requested().map_err(Failure::new)?;
    let work = async {
        let outcome = (args.command.run)(&shell, args).await;
        // What was found before a failure is still printed, and the JSON is still closed.
        let outcome = outcome.and(shell.printer.finish().await);
        shell.check(outcome)?;
        home_advice::explain_missing_operands(&shell, args).await;
        Ok::<_, Failure>(())
    };
    let outcome = tokio::select! {
        outcome = work => outcome.map(|()| u8::from(shell.reporter.has_failed())),
        signal = stop => Ok(128 + signal),
    };
    let tidy = async { tokio::join!(shell.client.close(), transfer::drafts_gone()) };
    // If the session cannot be closed, it expires, to the same effect.
    let _ = tokio::time::timeout(TIDYING_MAX, tidy).await;
    outcome
}

/// Shows the failure that ended a command, and returns the exit code.
fn end(command: Option<&syntax::Command>, failure: &Failure) -> u8 {
    let reporter = Reporter::new(command.map_or("fs", |command| command.name));
    if failure.severity == Severity::Usage {
        let hint = command.map_or("`keelfs fs help` lists the commands.".into(), |c| c.usage());
        reporter.warn(format_args!("{failure}\n{hint}"));
    } else if failure.severity != Severity::ClosedPipe {
        reporter.warn(failure);
    }
    match failure.severity {
        Severity::Usage => 255,
        Severity::ClosedPipe => crate::output::EXIT_BROKEN_PIPE,
        Severity::Item | Severity::Fatal => 1,
    }
}
