//! `keelfs completions` and `keelfs manual`, both made from the command line's own description.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::output::{say, shell_word};

fn described() -> clap::Command {
    crate::Cli::command().mut_subcommand("fs", crate::fs::describe)
}

pub(crate) fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The library would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut described(), "keelfs", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

pub(crate) fn pages(dir: &Path) -> Result<()> {
    let write =
        || std::fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(described(), dir));
    write().with_context(|| dir.display().to_string())?;
    Ok(say!("Written. Try: man -l {}", shell_word(&dir.join("keelfs.1")))?)
}
