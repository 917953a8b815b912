//! Directory leases: what they hold back, what their holder may queue, and that its shadow agrees
//! with the state.

use bytes::Bytes;
use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{
    self, Change, DeleteMode, OpenMode, QueuedChange, QueuedChanges, QueuedOutcome, Status, Target,
    outcome, query,
};
use keelfs_proto::{ErrorKind, InodeId, Result, SessionId};
use rand::prelude::*;

use super::{DENIED, kind};
use crate::schema::{ScheduledSnapshot, edit};
use crate::testing::{World, at};
use crate::{Grant, Shadow};

/// Ada has leased `/top/new`. `/top` has a default ACL, the set-group-id bit and a schedule.
struct Leased {
    world: World,
    shadow: Shadow,
    session: u64,
    directory: u64,
}

fn name(base: u64, name: &str) -> Option<Target> {
    Some(Target { base, path: Bytes::copy_from_slice(name.as_bytes()), ..Target::default() })
}

fn mkdir(target: Option<Target>) -> Body {
    Body::Mkdir(wire::Mkdir { target, mode: 0o755, ..Default::default() })
}

fn chmod(target: Option<Target>, mode: u32) -> Body {
    Body::SetAttrs(wire::SetAttrs { target, mode: Some(mode), ..Default::default() })
}

fn ask_for_lease(
    world: &mut World,
    target: Option<Target>,
    session: u64,
) -> Option<wire::InodeNumbers> {
    let mkdir = wire::Mkdir { target, mode: 0o755, lease_in: session, ..Default::default() };
    let Ok(outcome::Body::Changed(changed)) = world.change(Body::Mkdir(mkdir)) else { panic!() };
    changed.lease
}

impl Leased {
    fn new() -> Leased {
        let mut world = World::new();
        world.mkdir("/top", 0o2777).unwrap();
        world.modify_acl("/top", "default:user:bob:r-x").unwrap();
        let schedule =
            Some(wire::SnapshotSchedule { every_ms: 60_000, keep: 3, ..Default::default() });
        world
            .change(Body::ScheduleSnapshots(wire::ScheduleSnapshots {
                target: at("/top"),
                schedule,
            }))
            .unwrap();
        let place = name(world.stat("/top").unwrap().inode, "new");
        let session = world.acting_as("ada").session();
        let numbers = ask_for_lease(&mut world, place.clone(), session).unwrap();
        let status = world.stat("/top/new").unwrap();
        let (caller, directory, place) = (world.caller.clone(), status.inode, place.unwrap());
        let grant = Grant { caller, session: SessionId(session), level: 2, place, status, numbers };
        Leased { world, shadow: Shadow::new(grant), session, directory }
    }

    fn send(&mut self, changes: Vec<(i64, Body)>, reserve: u32) -> Result<QueuedOutcome> {
        let queued = |(time, body)| QueuedChange {
            time,
            change: Some(Change { body: Some(body), ..Change::default() }),
        };
        let changes = changes.into_iter().map(queued).collect();
        let call = QueuedChanges { directory: self.directory, changes, reserve, gives_back: false };
        let outcome::Body::Queued(outcome) = self.world.change(Body::Queued(call))? else {
            panic!()
        };
        Ok(outcome)
    }

    fn is_leased(&self) -> bool {
        self.world.state.directory_leases().contains(InodeId(self.directory))
    }
}

fn random_change(random: &mut StdRng, inodes: &[u64], session: u64, block: u64) -> Body {
    let mut inode = || *inodes[inodes.len().saturating_sub(12)..].choose(random).unwrap();
    let (one, other) = (inode(), if inodes.len().is_multiple_of(3) { inodes[0] } else { inode() });
    let mut entry = |base| name(base, ["a", "b", "c"].choose(random).unwrap());
    let (here, there, itself) = (entry(other), entry(one), name(one, ""));
    let (open_mode, reference_in) = (OpenMode::Write.into(), session);
    let commit = wire::Commit { session, inode: one, open_mode, ..Default::default() };
    match random.random_range(0..14) {
        0..2 => mkdir(here),
        2..5 => Body::Create(wire::Create {
            naming: Some(wire::NewFileName {
                target: here,
                overwrite: random.random(),
                ..Default::default()
            }),
            session,
            open_mode,
            mode: 0o640,
            replication: 3,
            block_size: 1 << 20,
            unnamed: random.random_ratio(1, 5),
            ..Default::default()
        }),
        5 => {
            Body::Symlink(wire::Symlink { target: here, points_to: "/top".into(), ownership: None })
        }
        6 => Body::Link(wire::Link { existing: itself, target: here }),
        7 => Body::Rename(wire::Rename {
            from: there,
            to: here,
            mode: wire::RenameMode::Replace.into(),
            reference_in,
            ..Default::default()
        }),
        8 => Body::Delete(wire::Delete {
            target: here,
            mode: DeleteMode::FileOrEmptyDirectory.into(),
            reference_in,
        }),
        9 => chmod(itself, *[0o700, 0o2775, 0o1777].choose(random).unwrap()),
        10 => Body::SetXattr(wire::SetXattr {
            target: itself,
            name: "user.x".into(),
            value: Some("y".into()),
            exists: None,
        }),
        11 => Body::Truncate(wire::Truncate {
            target: itself,
            length: random.random_range(0..900),
            shortens: false,
        }),
        12 => Body::Commit(wire::Commit { close: true, ..commit }),
        _ => {
            let extent = wire::Extent {
                offset: random.random_range(0..900),
                length: 100,
                block,
                block_offset: 0,
            };
            Body::Commit(wire::Commit { extents: vec![extent], ..commit })
        }
    }
}

#[test]
fn a_shadow_agrees_with_the_state_and_snapshots_taken_meanwhile_stay_as_they_were() {
    for seed in 0..20 {
        let (mut random, mut leased) = (StdRng::seed_from_u64(seed), Leased::new());
        let block = leased.world.allocate(leased.session, 0, &[1]);
        let (mut inodes, mut made, mut snapshots) = (vec![leased.directory], 0, Vec::new());
        for round in 0..30 {
            let (mut changes, mut reserve, time) =
                (Vec::new(), 0, leased.world.state.edits() as i64);
            for _ in 0..random.random_range(0..40) {
                let change = random_change(&mut random, &inodes, leased.session, block);
                if leased.shadow.lacks_number_for(&change) {
                    reserve = 20;
                } else if let Some(Ok(done)) = leased.shadow.change(&change, true, time) {
                    let last = inodes[inodes.len() - 1];
                    inodes.extend(done.touched.iter().map(|id| id.0).filter(|id| *id > last));
                    changes.push((time, change));
                }
            }
            let outcome = leased.send(changes, reserve).unwrap();
            assert_eq!(outcome.refusal, None, "seed {seed}");
            made += outcome.made;
            outcome.reserved.inspect(|numbers| leased.shadow.add_numbers(*numbers));
            let Leased { world, shadow, .. } = &mut leased;
            for target in inodes.iter().flat_map(|inode| name(*inode, "")) {
                let real =
                    world.state.stat(&world.state.credentials(&world.caller), target.clone());
                match (shadow.query(&query::Body::Stat(target)).unwrap(), real) {
                    (Ok(outcome::Body::Status(own)), Ok(real)) => {
                        assert!(own.as_of <= real.as_of);
                        assert_eq!(Status { as_of: real.as_of, ..own }, real, "seed {seed}");
                    }
                    (own, real) => assert_eq!(
                        (kind(own), kind(real)),
                        (Some(ErrorKind::NotFound), Some(ErrorKind::NotFound))
                    ),
                }
            }
            // Other clients take inode numbers too.
            world.mkdir(&format!("/top/other{round}"), 0o755).unwrap();
            let top = world.stat("/top").unwrap().inode;
            if round % 10 == 3 {
                let due = ScheduledSnapshot { root: top, uptime: round * 60_000 };
                world.edit(edit::Body::TakeScheduledSnapshot(due));
                let all = tree(world, "/top/.snapshot");
                assert!(
                    all.len() > snapshots.len()
                        && snapshots.iter().all(|entry| all.contains(entry))
                );
                snapshots = all;
            }
            assert_eq!(tree(world, "/top/.snapshot"), snapshots, "seed {seed}");
            world.assert_sound();
        }
        assert!(made > 30, "seed {seed} made only {made} changes");
    }
}

/// The path, length, mode and time of all that is beneath `path`.
fn tree(world: &World, path: &str) -> Vec<(String, u64, u32, i64)> {
    let list = wire::List { target: at(path), ..Default::default() };
    let listing = world.state.list(&world.state.credentials(&world.caller), &list);
    let mut all = Vec::new();
    for wire::Entry { name, status } in listing.map_or(Vec::new(), |listing| listing.entries) {
        let (path, status) = (format!("{path}/{}", name.escape_ascii()), status.unwrap());
        if status.kind() == wire::Kind::Directory {
            all.extend(tree(world, &path));
        }
        all.push((path, status.length, status.mode, status.modified));
    }
    all
}

#[test]
fn a_lease_holds_back_what_reaches_into_it_or_takes_in_the_tree_above_it() {
    let Leased { mut world, directory, .. } = Leased::new();
    let link = wire::Symlink { target: at("/top/link"), points_to: "new".into(), ownership: None };
    world.change(Body::Symlink(link)).unwrap();
    let list = |path| query::Body::List(wire::List { target: at(path), ..Default::default() });
    let locate =
        query::Body::Locate(wire::Locate { target: at("/top/new/f"), ..Default::default() });
    let is_held = |query: &query::Body, client| {
        !world.state.leases_against_query((&world.caller, &[client; 16]), query).is_empty()
    };
    for (query, expected) in [
        (query::Body::Stat(at("/top").unwrap()), false),
        (query::Body::Stat(at("/top/link").unwrap()), false),
        (query::Body::Stat(at("/top/link/missing").unwrap()), true),
        (query::Body::Stat(name(directory, "").unwrap()), true),
        (list("/"), false),
        (list("/top"), true),
        (query::Body::Summarize(at("/").unwrap()), true),
        (locate.clone(), true),
    ] {
        assert_eq!(is_held(&query, 2), expected, "{query:?}");
    }
    assert!(!is_held(&locate, 1) && is_held(&list("/top/new"), 1));

    let rename = wire::Rename { from: at("/top"), to: at("/moved"), ..Default::default() };
    let quota = wire::SetQuota { target: at("/"), ..Default::default() };
    let snapshot = wire::CreateSnapshot { target: at("/top"), ..Default::default() };
    let held = outcome::Body::Leased(wire::LeasedDirectories { inodes: vec![directory] });
    for change in [
        mkdir(at("/top/new/a")),
        chmod(at("/"), 0o700),
        Body::Rename(rename),
        Body::SetQuota(quota),
        Body::CreateSnapshot(snapshot),
    ] {
        assert_eq!(world.change(change).unwrap(), held);
    }
    assert_eq!(world.edit(edit::Body::SafeMode(true)), held);
    assert_eq!(kind(world.stat("/top/new/a")), Some(ErrorKind::NotFound));
    world.edit(edit::Body::BreakLease(directory));
    world.mkdir("/top/new/a", 0o755).unwrap();
    world.stat("/top/new/a").unwrap();
    world.assert_sound();
}

#[test]
fn a_queued_change_that_leaves_the_tree_or_lacks_a_number_ends_the_lease() {
    let Leased { directory, world, .. } = Leased::new();
    let top = world.stat("/top").unwrap().inode;
    let rename = wire::Rename { from: name(top, "new"), to: name(top, "x"), ..Default::default() };
    let many = (0..40).map(|number| mkdir(name(directory, &number.to_string())));
    for (changes, made) in [
        (vec![mkdir(name(directory, "a")), mkdir(name(top, "x")), mkdir(name(directory, "b"))], 1),
        (vec![mkdir(name(directory, "../x"))], 0),
        (vec![mkdir(name(directory, "/top/x"))], 0),
        (vec![chmod(name(directory, ".."), 0)], 0),
        (vec![Body::Rename(rename)], 0),
        (vec![Body::Queued(QueuedChanges::default())], 0),
        (many.collect(), 32),
    ] {
        let mut leased = Leased::new();
        let outcome =
            leased.send(changes.into_iter().map(|change| (0, change)).collect(), 0).unwrap();
        assert_eq!(
            (outcome.made, outcome.refusal.is_some(), leased.is_leased()),
            (made, true, false)
        );
        assert_eq!(leased.world.stat("/top").unwrap().entries, 1);
        assert_eq!(kind(leased.send(Vec::new(), 0)), Some(ErrorKind::SessionExpired));
        leased.world.assert_sound();
    }
}

#[test]
fn a_lease_is_its_users_alone_forges_no_time_and_ends_with_its_session() {
    let mut leased = Leased::new();
    let (granted, directory) = (leased.world.stat("/top/new").unwrap().changed, leased.directory);
    leased.world.acting_as("bob");
    assert_eq!(kind(leased.send(vec![(0, mkdir(name(directory, "a")))], 0)), DENIED);
    leased.world.acting_as("ada");
    let now = leased.world.state.edits() as i64;
    let changes = [(-5, "a"), (i64::MAX, "b")].map(|(time, it)| (time, mkdir(name(directory, it))));
    leased.send(changes.into(), 0).unwrap();
    let times = ["/top/new/a", "/top/new/b"].map(|path| leased.world.stat(path).unwrap().changed);
    assert_eq!(times, [granted, now]);
    leased.world.edit(edit::Body::ExpireSession(leased.session));
    assert!(!leased.is_leased());
    leased.world.assert_sound();
}

#[test]
fn a_directory_under_a_quota_or_in_an_ended_session_is_made_without_a_lease() {
    let mut world = World::new();
    world.mkdir("/limited", 0o755).unwrap();
    let names = Some(wire::Limit { most: Some(9) });
    world
        .change(Body::SetQuota(wire::SetQuota { target: at("/limited"), names, space: None }))
        .unwrap();
    let session = world.session();
    for (path, session) in [("/limited/a", session), ("/b", session + 1)] {
        assert_eq!(ask_for_lease(&mut world, at(path), session), None);
        world.stat(path).unwrap();
    }
    assert!(ask_for_lease(&mut world, at("/c"), session).is_some());
}

#[test]
fn a_cluster_grants_no_more_leases_than_one_call_can_recall_at_once() {
    let mut world = World::new();
    let mut granted = 0;
    for number in 0..260 {
        let session = world.session();
        for directory in 0..16 {
            let target = name(InodeId::ROOT.0, &format!("{number}-{directory}"));
            granted += ask_for_lease(&mut world, target, session).iter().count();
        }
    }
    let list = query::Body::List(wire::List { target: at("/"), ..Default::default() });
    let recalled = world.state.leases_against_query((&world.caller, b""), &list);
    assert_eq!((granted, recalled.len()), (4096, 4096));
}
