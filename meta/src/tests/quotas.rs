//! Quotas: each way of growing is refused at the limit, and each way of shrinking gives room back.

use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{self, DeleteMode, Limit, OpenMode, RenameMode};
use keelfs_proto::{ErrorKind, InodeId, Result};

use super::kind;
use crate::query::usage::WalkBudget;
use crate::testing::{World, at};

const NAMES: Option<ErrorKind> = Some(ErrorKind::NameQuotaExceeded);
const SPACE: Option<ErrorKind> = Some(ErrorKind::SpaceQuotaExceeded);

impl World {
    fn limit(&mut self, path: &str, names: Option<u64>, space: Option<u64>) -> Result<()> {
        let [names, space] = [names, space].map(|most| Some(Limit { most }));
        self.change(Body::SetQuota(wire::SetQuota { target: at(path), names, space })).map(drop)
    }

    fn used(&self, path: &str) -> (u64, u64) {
        let quota =
            self.state.quota(&self.state.credentials(&self.caller), at(path).unwrap()).unwrap();
        (quota.names, quota.space)
    }

    fn mkdirs(&mut self, path: &str, mode: u32) -> Result<()> {
        let mkdir = wire::Mkdir { target: at(path), mode, parents: true, ..Default::default() };
        self.change(Body::Mkdir(mkdir)).map(drop)
    }

    /// A sparse file with one replica.
    fn file(&mut self, path: &str, length: u64) -> Result<()> {
        self.mkdirs(&path[..path.rfind('/').unwrap().max(1)], 0o755)?;
        self.create(path, 0, OpenMode::None, false)?;
        self.change(Body::SetReplication(wire::SetReplication {
            target: at(path),
            replication: 1,
        }))?;
        self.change(Body::Truncate(wire::Truncate { target: at(path), length, shortens: false }))
            .map(drop)
    }

    fn moved(&mut self, from: &str, to: &str, mode: RenameMode) -> Option<ErrorKind> {
        let (from, to, mode) = (at(from), at(to), mode.into());
        kind(self.change(Body::Rename(wire::Rename { from, to, mode, ..Default::default() })))
    }

    fn linked(&mut self, from: &str, to: &str) -> Option<ErrorKind> {
        kind(self.change(Body::Link(wire::Link { existing: at(from), target: at(to) })))
    }
}

#[test]
fn names_are_limited_by_every_quota_above_them() {
    let mut world = World::new();
    world.mkdirs("/q/inner", 0o777).unwrap();
    world.limit("/q", Some(4), None).unwrap();
    world.limit("/q/inner", Some(100), None).unwrap();
    let refusal = world.mkdirs("/q/inner/a/b/c", 0o755).unwrap_err();
    assert_eq!(refusal.to_string(), "the name quota of \"/q\" is 4, and this would make 5");
    world.file("/q/inner/a/f", 0).unwrap();
    assert_eq!(world.used("/q"), (4, 0));

    assert_eq!(kind(world.file("/q/g", 0)), NAMES);
    assert_eq!(world.linked("/q/inner/a/f", "/q/inner/g"), NAMES);
    let (target, points_to) = (at("/q/link"), "x".into());
    assert_eq!(
        kind(world.change(Body::Symlink(wire::Symlink { target, points_to, ownership: None }))),
        NAMES
    );
    let fifo = wire::MakeSpecial {
        target: at("/q/p"),
        kind: wire::Kind::Fifo.into(),
        ..Default::default()
    };
    assert_eq!(kind(world.change(Body::MakeSpecial(fifo))), NAMES);
    world.file("/out/f", 0).unwrap();
    assert_eq!(world.moved("/out/f", "/q/f", RenameMode::NoReplace), NAMES);
    assert_eq!(world.moved("/out", "/q/inner/a/f", RenameMode::Exchange), NAMES);

    // What adds nothing is allowed even past the limit.
    world.limit("/q", Some(1), None).unwrap();
    assert_eq!(world.moved("/q/inner/a", "/q/a", RenameMode::NoReplace), None);
    assert_eq!(world.moved("/out/f", "/q/a/f", RenameMode::Replace), None);
    world.delete("/q/a", DeleteMode::Tree).unwrap();
    assert_eq!(world.used("/q"), (2, 0));
    world.limit("/q", None, None).unwrap();
    world.file("/q/g", 0).unwrap();

    assert_eq!(kind(world.limit("/q", Some(0), None)), Some(ErrorKind::InvalidInput));
    assert_eq!(kind(world.limit("/q/g", Some(9), None)), Some(ErrorKind::NotADirectory));
    assert_eq!(world.state.list_quotas(InodeId(0))[0].path, "/q/inner");
    world.delete("/q", DeleteMode::Tree).unwrap();
    assert!(world.state.list_quotas(InodeId(0)).is_empty());
    assert_eq!(
        kind(world.acting_as("ann").limit("/", None, None)),
        Some(ErrorKind::PermissionDenied)
    );
}

#[test]
fn space_is_length_times_replication_however_it_grows() {
    let mut world = World::new();
    world.file("/q/f", 60).and(world.file("/out", 50)).unwrap();
    world.limit("/q", None, Some(100)).unwrap();
    let target = || at("/q/f");
    for change in [
        Body::Truncate(wire::Truncate { target: target(), length: 101, shortens: false }),
        Body::Punch(wire::Punch { target: target(), length_min: 101, ..Default::default() }),
        Body::SetReplication(wire::SetReplication { target: target(), replication: 2 }),
        Body::Concat(wire::Concat { target: target(), sources: at("/out").into_iter().collect() }),
        Body::CloneRange(wire::CloneRange {
            from: at("/out"),
            to: target(),
            to_offset: 51,
            length: 50,
            from_offset: 0,
        }),
        Body::Rename(wire::Rename { from: at("/out"), to: at("/q/g"), ..Default::default() }),
    ] {
        assert_eq!(kind(world.change(change.clone())), SPACE, "{change:?}");
    }
    assert_eq!(world.linked("/out", "/q/g"), Some(ErrorKind::CrossesQuotas));
    assert_eq!(world.linked("/q/f", "/g"), Some(ErrorKind::CrossesQuotas));
    assert_eq!(world.linked("/q/f", "/q/second"), None);
    world.file("/q/rest", 40).unwrap();
    let sources = at("/q/rest").into_iter().collect();
    world.change(Body::Concat(wire::Concat { target: target(), sources })).unwrap();
    world.delete("/q/f", DeleteMode::File).unwrap();
    assert_eq!(world.used("/q"), (2, 100));
    assert_eq!(world.moved("/out", "/q/second", RenameMode::Replace), None);
    assert_eq!(world.used("/"), (3, 50));
}

#[test]
fn totals_survive_lengths_that_add_up_to_more_than_64_bits() {
    let mut world = World::new();
    (0..5).for_each(|n| world.file(&format!("/d/{n}"), i64::MAX as u64).unwrap());
    assert_eq!(world.used("/d"), (6, u64::MAX));
    (1..5).for_each(|n| drop(world.delete(&format!("/d/{n}"), DeleteMode::File).unwrap()));
    assert_eq!(world.used("/d"), (2, i64::MAX as u64));
}

#[test]
fn a_listing_with_sizes_stays_within_its_budget_and_its_order_tells_nothing_private() {
    let mut world = World::new();
    for (path, length) in [
        ("/t/a/1", 5),
        ("/t/a/2", 5),
        ("/t/a/3", 5),
        ("/t/b/x/1", 99),
        ("/t/c", 20),
        ("/t/d/e/f/1", 7),
    ] {
        world.file(path, length).unwrap();
    }
    world.mkdirs("/t/b/x/private", 0o700).unwrap();
    world.limit("/t", None, Some(100)).unwrap();
    (world.caller.user, world.caller.admin) = ("bob".into(), false);
    let list = |op: wire::ListUsage, added, checked| {
        let op = wire::ListUsage { target: at("/t"), ..op };
        let who = world.state.credentials(&world.caller);
        world.state.list_usage_within(&who, &op, WalkBudget { added, checked }).unwrap()
    };
    let shown = |page: &wire::UsageListing| {
        let show = |entry: &wire::UsageEntry| {
            let wire::TreeSize { length, space, denied, .. } = entry.size.unwrap();
            let [length, space] =
                [length, space].map(|total| total.map_or("?".into(), |n| n.to_string()));
            format!("{}={length}/{space}{}", entry.name[0] as char, if denied { "!" } else { "" })
        };
        Vec::from_iter(page.entries.iter().map(show)).join(" ")
    };
    let by_size =
        |skip, limit| wire::ListUsage { by_size: true, skip, limit, ..Default::default() };

    let all = list(by_size(0, 9), 99, 99);
    assert_eq!(shown(&all), "c=20/20 a=15/15 d=7/7 b=?/?!");
    assert_eq!(all.size, Some(wire::TreeSize { denied: true, ..Default::default() }));
    assert_eq!((all.headroom[0].left, all.headroom[0].limit), (-41, None));
    assert_eq!(
        [0, 1, 3].map(|skip| shown(&list(by_size(skip, 1), 99, 99))),
        ["c=20/20", "a=15/15", "b=?/?!"]
    );
    let short = list(by_size(0, 9), 4, 99);
    assert!(short.sorted_by_space);
    assert_eq!(shown(&short), "c=20/20 a=15/15 d=?/7 b=?/?!");
    assert_eq!(shown(&list(by_size(0, 9), 99, 0)), "c=20/20 a=15/15 b=?/? d=?/?");
    let found = list(wire::ListUsage { start: "c".into(), limit: 1, ..Default::default() }, 99, 99);
    assert_eq!((shown(&found), found.next), ("c=20/20".into(), "d".into()));

    let who = world.state.credentials(&world.caller);
    let quotas_only = world.state.quota_headroom(&who, &at("/t")).unwrap();
    assert_eq!((quotas_only.entries, quotas_only.headroom), (Vec::new(), all.headroom));
    // Only a walk would have found the closed directory, and so set `denied`.
    assert_eq!(quotas_only.size, Some(wire::TreeSize::default()));
}
