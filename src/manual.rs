//! `keelfs completions` and `keelfs manual`, both generated from clap's description of the
//! commands.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use crate::output::{say, shell_word};

pub(crate) fn completions(mut command: clap::Command, shell: clap_complete::Shell) -> Result<()> {
    // Generate into memory, because `clap_complete` panics if it writes to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "keelfs", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

pub(crate) fn pages(command: clap::Command, dir: &Path) -> Result<()> {
    let write =
        || std::fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(command, dir));
    write().with_context(|| dir.display().to_string())?;
    Ok(say!("Written. Try: man -l {}", shell_word(&dir.join("keelfs.1")))?)
}
