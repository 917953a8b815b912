//! Hadoop's generic options, which a program's command line and Streaming's share.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;

use crate::job::{Job, Shipment};

/// Takes the word that follows `flag`.
pub fn value_of(flag: &OsStr, words: &mut dyn Iterator<Item = OsString>) -> Result<OsString> {
    Ok(words.next().ok_or_else(|| format!("{} needs a value", flag.display()))?)
}

/// Takes `KEY=VALUE` apart.
pub fn assignment(word: &OsStr) -> Result<(&str, &str)> {
    let pair = word.to_str().and_then(|word| word.split_once('='));
    let pair = pair.map(|(key, value)| (key.trim(), value)).filter(|(key, _)| !key.is_empty());
    Ok(pair.ok_or_else(|| format!("{word:?} is not of the form KEY=VALUE"))?)
}

/// If `word` is one of Hadoop's generic options, applies it to `job` and returns true.
pub fn take_generic(
    job: &mut Job,
    word: &OsStr,
    words: &mut dyn Iterator<Item = OsString>,
) -> Result<bool> {
    match word.as_bytes() {
        [b'-', b'D', joined @ ..] => {
            let own = OsStr::from_bytes(joined).to_owned();
            let word = if own.is_empty() { value_of(word, words)? } else { own };
            let (key, value) = assignment(&word)?;
            job.properties.set(key, value);
        }
        flag @ (b"-files" | b"-archives") => {
            let list = value_of(word, words)?;
            for source in list.as_bytes().split(|byte| *byte == b',').filter(|one| !one.is_empty())
            {
                let (source, unpack) =
                    (OsStr::from_bytes(source.trim_ascii()).into(), flag != b"-files");
                job.shipments.push(Shipment { source, unpack });
            }
        }
        b"-conf" | b"-fs" | b"-jt" | b"-libjars" | b"-tokenCacheFile" => {
            fatal!("the option {} is not supported", word.display())
        }
        _ => return Ok(false),
    }
    Ok(true)
}
