//! Which path a refused change with several paths blames, and what the retry cache keeps of that.

use keelfs_proto::ErrorKind::{self, *};
use keelfs_proto::Operand::{self, Destination, Source};
use keelfs_proto::wire::{CloneRange, Concat, Link, OpenMode, Rename, RenameMode, change};
use prost::Message;

use crate::testing::{World, at};

/// Anyone may change `/open`, only root may change `/fixed`, and only root may enter `/private`.
fn world() -> World {
    let mut world = World::new();
    for (path, mode) in [("/open", 0o777), ("/fixed", 0o755), ("/private", 0o700)] {
        world.mkdir(path, mode).unwrap();
        world.create(&format!("{path}/f"), 0, OpenMode::None, false).unwrap();
    }
    world.acting_as("ann");
    for path in ["/open/d", "/open/full", "/open/full/d"] {
        world.mkdir(path, 0o755).unwrap();
    }
    for path in ["/open/a", "/open/b"] {
        world.create(path, 0, OpenMode::None, false).unwrap();
    }
    world
}

fn rename(from: &str, to: &str, mode: RenameMode) -> change::Body {
    let (from, to) = (at(from), at(to));
    change::Body::Rename(Rename { from, to, mode: mode.into(), ..Rename::default() })
}

fn refusal(change: change::Body) -> (ErrorKind, Option<Operand>) {
    let error = world().change(change).unwrap_err();
    (error.kind(), error.operand())
}

#[test]
fn a_refused_rename_names_the_end_at_fault() {
    use RenameMode::{Exchange, NoReplace, Replace};
    for (from, to, mode, kind, operand) in [
        ("/open/none", "/open/new", Replace, NotFound, Source(0)),
        ("/open/a", "/none/new", Replace, NotFound, Destination),
        ("/open/f/x", "/open/new", Replace, NotADirectory, Source(0)),
        ("/open/a", "/open/f/x", Replace, NotADirectory, Destination),
        ("/private/f", "/open/new", Replace, PermissionDenied, Source(0)),
        ("/open/a", "/private/new", Replace, PermissionDenied, Destination),
        ("/fixed/f", "/open/new", Replace, PermissionDenied, Source(0)),
        ("/open/a", "/fixed/new", Replace, PermissionDenied, Destination),
        ("/open/a", "/fixed/f", Replace, PermissionDenied, Destination),
        ("/", "/open/new", Replace, InvalidInput, Source(0)),
        ("/open/d", "/open/d/new", Replace, InvalidInput, Destination),
        ("/open/a", "/open/b", NoReplace, AlreadyExists, Destination),
        ("/open/a", "/open/d", Replace, IsADirectory, Destination),
        ("/open/d", "/open/full", Replace, DirectoryNotEmpty, Destination),
        ("/open/none", "/open/a", Exchange, NotFound, Source(0)),
        ("/open/a", "/open/none", Exchange, NotFound, Destination),
    ] {
        assert_eq!(refusal(rename(from, to, mode)), (kind, Some(operand)), "{from} to {to}");
    }
}

#[test]
fn a_refused_link_clone_or_concat_names_the_path_at_fault() {
    let link = |from, to| change::Body::Link(Link { existing: at(from), target: at(to) });
    let clone = |from, to| {
        change::Body::CloneRange(CloneRange { from: at(from), to: at(to), ..Default::default() })
    };
    let concat = |last, onto| {
        let sources = ["/open/b", last].into_iter().filter_map(at).collect();
        change::Body::Concat(Concat { target: at(onto), sources })
    };
    for (change, operand) in [
        (link("/none", "/open/new"), Source(0)),
        (link("/open/a", "/none/new"), Destination),
        (clone("/none", "/open/a"), Source(0)),
        (clone("/open/a", "/none"), Destination),
        (concat("/none", "/open/a"), Source(1)),
        (concat("/open/a", "/none"), Destination),
    ] {
        assert_eq!(refusal(change), (NotFound, Some(operand)));
    }
}

#[test]
fn the_retry_cache_keeps_a_refusal_without_its_operand() {
    let mut world = world();
    let mut attempt = || {
        let change = rename("/none", "/open/new", RenameMode::Replace);
        world.change_with(change, |request| request.call = 100).unwrap_err()
    };
    let (first, retry) = (attempt(), attempt());
    assert_eq!((first.operand(), retry.operand()), (Some(Source(0)), None));
    assert_eq!((first.kind(), first.to_string()), (retry.kind(), retry.to_string()));

    let stored = world.state.retry_cache.earlier_reply(&[1; 16], 100).unwrap();
    assert_eq!(stored.encode_to_vec(), b"\x0a\x1d\x08\x01\x12\x19No such file or directory");
}
