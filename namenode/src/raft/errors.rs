//! The errors that reading and writing a member's files can give.

use std::path::Path;
use std::{fmt, io};

use keelfs_proto::{Error, ErrorKind};

pub(super) fn other(error: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Other, error.to_string())
}

pub(super) fn damaged(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

pub(super) fn naming(path: &Path) -> impl FnOnce(io::Error) -> io::Error + use<> {
    let path = path.to_owned();
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

pub(super) fn too_new(what: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("{what} is from a newer release of KeelFS"))
}
