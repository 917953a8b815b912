//! What the readers of settings share, so that they find, accept and explain things alike.

use std::env;
use std::path::PathBuf;
use std::str::FromStr;

/// The file that marks the folder of a local cluster, and says what nodes it has.
pub const LOCAL_PLAN_FILE: &str = "local.toml";

/// The `client.toml` that `KEELFS_CONFIG` names, if any.
pub fn chosen_client_file() -> Option<PathBuf> {
    env::var_os("KEELFS_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Where `keelfs local start` keeps its cluster unless told otherwise: `~/.keelfs/local`.
pub fn default_local_dir() -> crate::Result<PathBuf> {
    match env::home_dir() {
        Some(home) => Ok(home.join(".keelfs/local")),
        None => crate::fail!(NotFound, "this user has no home directory; set HOME"),
    }
}

/// Says where a TOML file is wrong, given the offset of the fault. The parser would quote the whole
/// line, which may hold a secret.
pub fn explain_toml(text: &str, offset: usize, message: &str) -> String {
    let number = text.as_bytes()[..offset].iter().filter(|byte| **byte == b'\n').count();
    let line = text.lines().nth(number).unwrap_or_default();
    let is_key = |key: &&str| !key.contains(|c: char| c.is_control() || c == '#');
    let key = line.split_once('=').map(|(key, _)| key.trim()).filter(is_key);
    let key = key.map_or(String::new(), |key| format!(" ({key})"));
    match line.chars().find(|c| c.is_whitespace() && !c.is_ascii()) {
        Some(space) => {
            let space = u32::from(space);
            format!("line {}{key}: it has the unusual space U+{space:04X}; {message}", number + 1)
        }
        None => format!("line {}{key}: {message}", number + 1),
    }
}

/// Bytes, or as in `128m`, where Hadoop counts in powers of 1,024.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HadoopSize(pub u64);

impl FromStr for HadoopSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<HadoopSize, &'static str> {
        let text = text.to_ascii_lowercase();
        let unit = |(letter, shift)| Some((text.strip_suffix(letter)?, shift));
        let units = [('k', 10), ('m', 20), ('g', 30)];
        let (digits, shift) = units.into_iter().find_map(unit).unwrap_or((&text, 0));
        let bytes = digits.parse::<u64>().ok().and_then(|number| number.checked_mul(1 << shift));
        bytes.map(HadoopSize).ok_or("write a number of bytes, or a size such as 64m")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary() {
        let size = |text: &str| text.parse().ok().map(|HadoopSize(bytes)| bytes);
        let sizes = ["4096", "64k", "128M", "m", "1.5g", "99999999999999g"].map(size);
        assert_eq!(sizes, [Some(4096), Some(64 << 10), Some(128 << 20), None, None, None]);
    }

    #[test]
    fn a_fault_names_its_key_and_what_cannot_be_seen() {
        let explained = explain_toml("a = 1\nid =\u{a0}1\n", 10, "bad");
        assert_eq!(explained, "line 2 (id): it has the unusual space U+00A0; bad");
        assert_eq!(explain_toml("# note\rid = 1\r", 6, "bad"), "line 1: bad");
    }
}
