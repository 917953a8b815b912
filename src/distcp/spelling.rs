//! Hadoop writes long options with one dash, and the letters of `-p` without a separator.

use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::Args as _;

/// Hadoop's options that change what a copy does, and have no equal here.
const REFUSED: [&str; 11] = [
    "async",
    "conf",
    "direct",
    "files",
    "fs",
    "libjars",
    "log",
    "rdiff",
    "sizelimit",
    "filelimit",
    "xtrack",
];

/// Rewrites the options of a `distcp` command in the parser's spelling. Other commands pass
/// unchanged.
pub(crate) fn respell(mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut at = 1;
    while let Some(flag) = words.get(at).and_then(|word| word.to_str()?.strip_prefix("--config")) {
        at += if flag.is_empty() { 2 } else { 1 };
    }
    if words.get(at).is_none_or(|word| word != "distcp") {
        return Ok(words);
    }
    let command = super::Args::augment_args(clap::Command::new("distcp"));
    let options = command.get_arguments().flat_map(|arg| {
        arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default())
    });
    let known = Vec::from_iter(options.chain(["help"]));
    for word in words[at + 1..].iter_mut().take_while(|word| *word != "--") {
        let Some(name) = word.to_str().and_then(|word| word.strip_prefix('-')) else { continue };
        let long = name.strip_prefix('-').unwrap_or(name).to_ascii_lowercase();
        if REFUSED.contains(&&*long) {
            bail!("the option {} is not supported", word.display());
        } else if known.contains(&&*long) {
            *word = format!("--{long}").into();
        } else if let Some(letters) = name.strip_prefix('p') {
            *word = format!("--preserve={letters}").into();
        }
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn respelt(line: &str) -> Result<String> {
        let words = respell(line.split(' ').map(Into::into).collect())?;
        Ok(words.join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn hadoops_options_are_rewritten_and_nothing_else() {
        assert_eq!(
            respelt("k --config c distcp -update -pugp -p -updateRoot -m 3 -Da=B -numListstatusThreads 4 -- -delete").unwrap(),
            "k --config c distcp --update --preserve=ugp --preserve= --updateroot -m 3 -Da=B --numliststatusthreads 4 -- -delete"
        );
        assert_eq!(respelt("k fs mkdir -p distcp").unwrap(), "k fs mkdir -p distcp");
        assert!(respelt("k distcp -rdiff a b").unwrap_err().to_string().contains("-rdiff"));
    }
}
