//! Extended attributes: `getfattr` and `setfattr`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use keelfs_client::ErrorKind;
use serde_json::{Map, json};

use crate::fs::failure::{At, Failure, Result};
use crate::fs::pathname::Entry;
use crate::fs::printer::Piece;
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, JSON, MANY, ParsedArgs};
use crate::output::printable;

pub(super) const GETFATTR: Command = Command {
    name: "getfattr",
    about: "Print extended attributes",
    flags: &[
        ("-R", "Those of whole trees"),
        ("-n NAME", "Print this one"),
        ("-d", "Print all"),
        ("-e ENCODING", "Print values as text (the default), hex or base64"),
        JSON,
    ],
    operands: ("PATH...", 1..=MANY),
    run: |shell, args| Box::pin(getfattr(shell, args)),
};

async fn getfattr(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let encoding = args.values("-e").last().map_or(Ok(Encoding::Text), Encoding::named)?;
    let only = args.values("-n").last().filter(|_| !args.has("-d")).map(full_name);
    if only.is_none() && !args.has("-d") {
        return Err(Failure::usage("Give -n NAME or -d"));
    }
    let action = async |Entry { pathname, status }| {
        // Skip a symbolic link inside a tree, since a link has no extended attributes of its own.
        if status.symlink.is_some() {
            return Ok(None);
        }
        let names = match &only {
            Some(name) => vec![name.clone()],
            None => shell.client.list_xattrs(&pathname.path).await.at(&pathname)?,
        };
        let mut found = Vec::new();
        for name in names {
            match shell.client.xattr(&pathname.path, &name).await {
                // The attribute has been removed since it was listed.
                Err(error) if only.is_none() && error.kind() == ErrorKind::NoSuchAttribute => {}
                value => found.push((name, value.at(&pathname)?)),
            }
        }
        let shown = Vec::from_iter(found.iter().map(|(name, value)| encoding.line(name, value)));
        let lines = shown.iter().flat_map(|line| -> [Box<dyn Piece>; 2] {
            [Box::new(Path::new(line)), Box::new("\n")]
        });
        let json = || {
            let all = found.iter().map(|(name, value)| {
                (name.to_string_lossy().into_owned(), encoding.json(value).into())
            });
            json!({ "attributes": Map::from_iter(all) })
        };
        Ok(Some(shell.printer.row(
            &pathname,
            [&"# file: ", &pathname, &"\n", &Vec::from_iter(lines)],
            json,
        )))
    };
    shell.for_each_followed(&args.operands, args.has("-R"), action).await
}

pub(super) const SETFATTR: Command = Command {
    name: "setfattr",
    about: "Set or remove an extended attribute",
    flags: &[
        ("-n NAME", "Set this one"),
        ("-v VALUE", "To this text, which may be in double quotes, or to 0xHEX or 0sBASE64"),
        ("-x NAME", "Remove this one"),
    ],
    operands: ("PATH...", 1..=MANY),
    run: |shell, args| Box::pin(setfattr(shell, args)),
};

async fn setfattr(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let [set, value, removed] = ["-n", "-v", "-x"].map(|flag| Vec::from_iter(args.values(flag)));
    let (name, value) = match (&set[..], &value[..], &removed[..]) {
        ([name], [], []) => (full_name(name), Some(Vec::new())),
        ([name], [value], []) => (full_name(name), Some(decode(value)?)),
        ([], [], [name]) => (full_name(name), None),
        _ => return Err(Failure::usage("Give one -n NAME with its -v VALUE, or one -x NAME")),
    };
    let action = async |Entry { pathname, .. }| {
        let changed = match &value {
            Some(value) => shell.client.set_xattr(&pathname.path, &name, value.clone()).await,
            None => shell.client.remove_xattr(&pathname.path, &name).await,
        };
        changed.at(&pathname).map(|()| None)
    };
    shell.for_each(&args.operands, action).await
}

/// Hadoop takes the namespace in either case.
fn full_name(typed: &OsStr) -> OsString {
    let mut name = typed.as_bytes().to_vec();
    name.iter_mut().take_while(|byte| **byte != b'.').for_each(u8::make_ascii_lowercase);
    OsString::from_vec(name)
}

fn decode(typed: &OsStr) -> Result<Vec<u8>> {
    let invalid = |what| {
        let typed = printable(typed);
        Failure::usage(format!(
            "`{typed}' is not {what}; put it in double quotes to keep it as text"
        ))
    };
    match typed.as_bytes() {
        [b'"', text @ .., b'"'] => Ok(text.to_vec()),
        [b'0', b'x' | b'X', digits @ ..] => hex::decode(digits).map_err(|_| invalid("hex")),
        [b'0', b's' | b'S', digits @ ..] => STANDARD
            .decode(digits)
            .or_else(|_| STANDARD_NO_PAD.decode(digits))
            .map_err(|_| invalid("base64")),
        text => Ok(text.to_vec()),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Text,
    Hex,
    Base64,
}

impl Encoding {
    fn named(name: &OsStr) -> Result<Encoding> {
        match name.to_ascii_lowercase().as_bytes() {
            b"text" => Ok(Encoding::Text),
            b"hex" => Ok(Encoding::Hex),
            b"base64" => Ok(Encoding::Base64),
            _ => Err(Failure::usage("The encodings are text, hex and base64")),
        }
    }

    /// Encodes an attribute's value in a form that [`decode`] accepts.
    fn encode(self, value: &[u8]) -> Vec<u8> {
        match self {
            Encoding::Text => [b"\"", value, b"\""].concat(),
            Encoding::Hex => format!("0x{}", hex::encode(value)).into(),
            Encoding::Base64 => format!("0s{}", STANDARD.encode(value)).into(),
        }
    }

    fn line(self, name: &OsStr, value: &[u8]) -> OsString {
        match value {
            [] => name.into(),
            _ => OsString::from_vec([name.as_bytes(), b"=", &self.encode(value)].concat()),
        }
    }

    /// JSON has only text, so other bytes are given in base64.
    fn json(self, value: &[u8]) -> String {
        String::from_utf8(self.encode(value)).unwrap_or_else(|_| Encoding::Base64.json(value))
    }
}
