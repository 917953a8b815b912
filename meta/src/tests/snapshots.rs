//! The rules of snapshots. `random.rs` checks what they show.

use keelfs_proto::ErrorKind::*;
use keelfs_proto::limits::DIRECTORY_SNAPSHOTS_MAX;
use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{self, DeleteMode, OpenMode, SnapshotChangeKind, Target};
use keelfs_proto::{BlockId, InodeId, Result};
use prost::Message;

use super::{DENIED, kind};
use crate::schema::{Edit, ScheduledSnapshot, edit};
use crate::testing::{World, at};

const HOUR_MS: u64 = 3600 * 1000;

/// Ada owns `/d`, with the file `f` of 1,000 bytes, which the session has open.
fn adas_directory() -> (World, u64, u64) {
    let mut world = World::new();
    world.change(set_mode("/", 0o777)).unwrap();
    world.acting_as("ada").mkdir("/d", 0o755).unwrap();
    let session = world.session();
    let file = world.create("/d/f", session, OpenMode::Write, false).unwrap();
    world.write(session, file, &[(0, 1000)]);
    (world, session, file)
}

fn set_mode(path: &str, mode: u32) -> Body {
    Body::SetAttrs(wire::SetAttrs { target: at(path), mode: Some(mode), ..Default::default() })
}

fn rename(from: &str, to: &str) -> wire::Rename {
    let mode = wire::RenameMode::Replace.into();
    wire::Rename { from: at(from), to: at(to), mode, ..Default::default() }
}

impl World {
    fn acting_as_admin(&mut self) -> &mut World {
        self.caller = World::new().caller;
        self
    }

    fn snapshot_names(&self, path: &str) -> Vec<String> {
        let list = wire::ListSnapshots { target: at(path), with_space: false };
        let listed = self.state.list_snapshots(&self.state.credentials(&self.caller), &list);
        listed.unwrap().snapshots.into_iter().map(|snapshot| snapshot.name).collect()
    }

    /// The changes since a snapshot, as `hdfs snapshotDiff` would label them.
    fn changes_since(&self, path: &str, from: &str) -> Result<Vec<String>> {
        let diff =
            wire::DiffSnapshots { target: at(path), from: from.into(), ..Default::default() };
        let changes =
            self.state.diff_snapshots(&self.state.credentials(&self.caller), &diff)?.changes;
        let describe = |change: wire::SnapshotChange| {
            let (path, to) = (change.path.escape_ascii(), change.to.clone().unwrap_or_default());
            match change.kind() {
                SnapshotChangeKind::Modified => format!("M {path}"),
                SnapshotChangeKind::Deleted => format!("- {path}"),
                SnapshotChangeKind::Created => format!("+ {path}"),
                SnapshotChangeKind::Renamed => format!("R {path} {}", to.escape_ascii()),
            }
        };
        Ok(changes.into_iter().map(describe).collect())
    }

    fn stat_number(&self, base: u64) -> Result<wire::Status> {
        self.state.stat(&self.state.credentials(&self.caller), Target { base, ..Target::default() })
    }
}

#[test]
fn every_change_in_a_snapshot_is_refused_and_a_clone_out_of_one_is_not() {
    let (mut world, session, _) = adas_directory();
    world.snapshot("/d", "s").unwrap();
    let (file, new) = ("/d/.snapshot/s/f", "/d/.snapshot/s/new");
    let (target, inode) = (at(file), world.stat(file).unwrap().inode);
    let by_number = Some(Target { base: inode, ..Target::default() });
    let clone =
        |from, to| wire::CloneRange { from: at(from), to: at(to), length: 9, ..Default::default() };
    world.acting_as_admin();
    let own_session = world.session();
    for change in [
        set_mode(file, 0o600),
        set_mode("/d/.snapshot", 0o700),
        Body::Rename(rename(file, "/d/g")),
        Body::Rename(rename("/d/f", new)),
        Body::Rename(rename("/d/.snapshot/s", "/d/.snapshot/t")),
        Body::Link(wire::Link { existing: at(file), target: at("/d/g") }),
        Body::Delete(wire::Delete { target: at("/d/.snapshot"), mode: 2, reference_in: 0 }),
        Body::Mkdir(wire::Mkdir {
            target: at("/d/.snapshot/t/u"),
            parents: true,
            ..Default::default()
        }),
        Body::Symlink(wire::Symlink { target: at(new), points_to: "x".into(), ownership: None }),
        Body::Open(wire::Open { target: target.clone(), session: own_session, open_mode: 1 }),
        Body::Truncate(wire::Truncate { target: by_number, length: 0, shortens: false }),
        Body::Punch(wire::Punch { target: target.clone(), length: 1, ..Default::default() }),
        Body::CloneRange(clone("/d/f", file)),
        Body::Concat(wire::Concat { target: at("/d/f"), sources: Vec::from_iter(at(file)) }),
        Body::SetReplication(wire::SetReplication { target: target.clone(), replication: 1 }),
        Body::SetXattr(wire::SetXattr { target, name: "user.a".into(), ..Default::default() }),
        Body::SetQuota(wire::SetQuota { target: at("/d/.snapshot/s"), ..Default::default() }),
        Body::Relocate(wire::Relocate { session: own_session, inode, ..Default::default() }),
        Body::CreateSnapshot(wire::CreateSnapshot {
            target: at("/d/.snapshot/s"),
            ..Default::default()
        }),
    ] {
        assert_eq!(kind(world.change(change.clone())), Some(ReadOnlySnapshot), "{change:?}");
    }
    world.acting_as("ada");
    assert_eq!(kind(world.create(new, session, OpenMode::Write, true)), Some(ReadOnlySnapshot));
    let copy = world.clone_file(file, "/d/copy");
    let extents = |id| Vec::from_iter(world.state.extents_from(InodeId(id), 0));
    assert_eq!((extents(copy), extents(copy).len()), (extents(inode), 1));
}

#[test]
fn bad_names_missing_snapshots_and_too_many_are_refused() {
    let (mut world, ..) = adas_directory();
    world.snapshot("/d", "s").unwrap();
    for name in [".", "..", ".snapshot", "a/b", "a\nb"] {
        assert_eq!(kind(world.snapshot("/d", name)), Some(InvalidInput), "{name}");
    }
    assert_eq!(kind(world.snapshot("/d", &"n".repeat(256))), Some(NameTooLong));
    assert_eq!(kind(world.snapshot("/d", "s")), Some(AlreadyExists));
    assert_eq!(kind(world.snapshot("/d/f", "s")), Some(NotADirectory));
    assert_eq!(kind(world.delete_snapshot("/d", "t")), Some(NotFound));
    assert_eq!(kind(world.delete_snapshot("/d", &"\x01".repeat(1 << 19))), Some(NameTooLong));
    assert_eq!(kind(world.changes_since("/d", "t")), Some(NotFound));
    assert_eq!(kind(world.clone().acting_as("bob").snapshot("/d", "t")), DENIED);
    assert_eq!(kind(world.clone().acting_as("bob").delete_snapshot("/d", "s")), DENIED);
    (1..DIRECTORY_SNAPSHOTS_MAX).for_each(|_| world.snapshot("/d", "").unwrap());
    assert_eq!(kind(world.snapshot("/d", "")), Some(LimitExceeded));
    assert_eq!(world.snapshot_names("/d")[1..3], ["s19700101-000000.001", "s19700101-000000.002"]);
}

#[test]
fn a_tree_with_snapshots_can_be_moved_but_not_deleted_trashed_or_replaced() {
    let (mut world, ..) = adas_directory();
    for path in ["/d/e", "/empty"] {
        world.mkdir(path, 0o755).unwrap();
    }
    world.snapshot("/d/e", "s").unwrap();
    let trash = wire::Rename { to_trash: true, ..rename("/d", "/trashed") };
    assert_eq!(kind(world.delete("/d", DeleteMode::Tree)), Some(HasSnapshots));
    assert_eq!(kind(world.delete("/d/e", DeleteMode::EmptyDirectory)), Some(HasSnapshots));
    assert_eq!(kind(world.change(Body::Rename(trash))), Some(HasSnapshots));
    assert_eq!(kind(world.change(Body::Rename(rename("/empty", "/d/e")))), Some(HasSnapshots));
    world.change(Body::Rename(rename("/d/e", "/e"))).unwrap();
    world.delete("/d", DeleteMode::Tree).unwrap();
    world.delete_snapshot("/e", "s").unwrap();
    world.delete("/e", DeleteMode::Tree).unwrap();
}

#[test]
fn a_real_entry_named_snapshot_stays_its_owners() {
    let (mut world, ..) = adas_directory();
    world.mkdir("/d/.snapshot", 0o700).unwrap();
    assert_eq!(kind(world.snapshot("/d", "s")), Some(AlreadyExists));
    world.acting_as_admin().snapshot("/", "s").unwrap();
    world.acting_as("ada").mkdir("/d/.snapshot/mine", 0o700).unwrap();
    assert_eq!(world.stat("/.snapshot/s/d/.snapshot").unwrap().entries, 0);
}

#[test]
fn reading_takes_the_recorded_rights_and_the_right_to_reach_the_root_today() {
    let (mut world, ..) = adas_directory();
    world.mkdir("/d/private", 0o700).unwrap();
    world.create("/d/private/g", 0, OpenMode::None, false).unwrap();
    world.snapshot("/d", "s").unwrap();
    let paths = ["/d/.snapshot/s/f", "/d/.snapshot/s/private/g"];
    let numbers = paths.map(|path| world.stat(path).unwrap().inode);
    let as_bob = |world: &World| {
        let bob = world.clone().acting_as("bob").clone();
        let by_path = paths.map(|path| kind(bob.stat(path)));
        assert_eq!(by_path, numbers.map(|number| kind(bob.stat_number(number))));
        (by_path, kind(bob.changes_since("/d", "s")))
    };
    assert_eq!(as_bob(&world), ([None, DENIED], None));
    world.change(set_mode("/d/private", 0o755)).unwrap();
    world.delete("/d/private/g", DeleteMode::File).unwrap();
    assert_eq!(as_bob(&world), ([None, DENIED], DENIED));
    world.change(set_mode("/d", 0o700)).unwrap();
    assert_eq!(as_bob(&world), ([DENIED, DENIED], DENIED));
    world.delete_snapshot("/d", "s").unwrap();
    assert_eq!(kind(world.stat_number(numbers[0])), Some(NotFound));
}

#[test]
fn a_backups_snapshot_is_for_administrators_and_none_has_the_clusters_own_files() {
    let (mut world, ..) = adas_directory();
    world.acting_as_admin().mkdir("/.keelfs", 0o700).unwrap();
    let session = world.session();
    let job = world.create("/.keelfs/job", session, OpenMode::Write, false).unwrap();
    world.write(session, job, &[(0, 500)]);
    world.edit(edit::Body::TakeBackupSnapshot(5));
    world.write(session, job, &[(0, 500)]);
    let top = format!("/.snapshot/{}", world.snapshot_names("/")[0]);
    let file = world.stat(&format!("{top}/d/f")).unwrap().inode;
    assert_eq!(kind(world.stat(&format!("{top}/.keelfs"))), Some(NotFound));
    assert_eq!(
        kind(world.stat_number(InodeId(job).in_slot(InodeId(file).slot()).0)),
        Some(NotFound)
    );
    assert_eq!(world.state.snapshot_totals(), (1, 0));
    assert_eq!(kind(world.delete_snapshot("/", &world.snapshot_names("/")[0])), Some(InvalidInput));

    world.acting_as("ada");
    assert_eq!([kind(world.stat(&top)), kind(world.stat_number(file))], [Some(NotFound); 2]);
    assert!(world.snapshot_names("/").is_empty());
    assert!(!world.state.has_expired_backups(4) && world.state.has_expired_backups(5));
    world.edit(edit::Body::ExpireBackups(5));
    assert_eq!(kind(world.stat("/.snapshot")), Some(NotFound));
}

#[test]
fn what_only_a_snapshot_holds_counts_against_its_roots_quota() {
    let (mut world, session, file) = adas_directory();
    let space = Some(wire::Limit { most: Some(3 * 1500) });
    let set = wire::SetQuota { target: at("/d"), names: None, space };
    world.acting_as_admin().change(Body::SetQuota(set)).unwrap();
    world.acting_as("ada").snapshot("/d", "s").unwrap();
    let used = |world: &World| {
        let quota = world.state.quota(&world.state.credentials(&world.caller), at("/d").unwrap());
        quota.map(|quota| (quota.names, quota.space / 3, quota.snapshot_space / 3)).unwrap()
    };
    let overwrite = |world: &mut World, length| {
        let block = world.allocate(session, 0, &[1]);
        let extents = vec![wire::Extent { offset: 0, length, block, block_offset: 0 }];
        let commit =
            wire::Commit { session, inode: file, extents, open_mode: 1, ..Default::default() };
        kind(world.change(Body::Commit(commit)))
    };
    assert_eq!(overwrite(&mut world, 501), Some(SpaceQuotaExceeded));
    // The second overwrite replaces only bytes that the snapshot never had.
    assert_eq!([overwrite(&mut world, 500), overwrite(&mut world, 500)], [None; 2]);
    assert_eq!(used(&world), (2, 1500, 500));
    world.change(Body::CloseSession(session)).unwrap();
    world.delete("/d/f", DeleteMode::File).unwrap();
    world.settle();
    assert_eq!(used(&world), (2, 1000, 1000));
    world.delete_snapshot("/d", "s").unwrap();
    assert_eq!(used(&world), (1, 0, 0));
}

#[test]
fn a_user_takes_neither_copies_nor_bytes_from_a_snapshot() {
    let (mut world, session, file) = adas_directory();
    let old = world.state.extents_from(InodeId(file), 0).next().unwrap();
    world.acting_as_admin().snapshot("/", "s").unwrap();
    world.acting_as("ada").set_replication("/d/f", 1).unwrap();
    assert_eq!(world.state.block(BlockId(old.block)).replication, 3);

    let block = world.allocate(session, 0, &[1]);
    let moves = vec![wire::Move { from: Some(old), block, block_offset: 0 }];
    let in_version = wire::Relocate { session, inode: file, version: 1, ..Default::default() };
    assert_eq!(kind(world.change(Body::Relocate(in_version))), DENIED);
    world.relocate(session, (block, 1000), [(file, moves)]);
    let kept = InodeId(world.stat("/.snapshot/s/d/f").unwrap().inode);
    assert_eq!(Vec::from_iter(world.state.extents_from(kept, 0)), [old]);
}

#[test]
fn a_diff_has_old_paths_and_one_change_for_a_tree() {
    let (mut world, session, file) = adas_directory();
    for path in ["/d/a", "/d/gone", "/d/gone/x", "/d/same"] {
        world.mkdir(path, 0o755).unwrap();
    }
    world.change(Body::Rename(rename("/d/f", "/d/a/f"))).unwrap();
    world.snapshot("/d", "s").unwrap();
    for path in ["/d/new", "/d/new/y", "/d/a/z", "/d/same/temporary"] {
        world.mkdir(path, 0o755).unwrap();
    }
    world.change(Body::Rename(rename("/d/a", "/d/new/b"))).unwrap();
    world.write(session, file, &[(5, 5)]);
    for path in ["/d/gone", "/d/same/temporary"] {
        world.delete(path, DeleteMode::Tree).unwrap();
    }
    assert_eq!(
        world.changes_since("/d", "s").unwrap(),
        ["M ", "M a", "R a new/b", "M a/f", "+ a/z", "- gone", "+ new"]
    );
}

#[test]
fn a_schedule_keeps_its_newest_snapshots_and_a_racing_clock_cannot_use_them_up() {
    let (mut world, ..) = adas_directory();
    let root = world.stat("/d").unwrap().inode;
    let schedule =
        Some(wire::SnapshotSchedule { every_ms: HOUR_MS, keep: 2, ..Default::default() });
    world.snapshot("/d", "mine").unwrap();
    world
        .change(Body::ScheduleSnapshots(wire::ScheduleSnapshots { target: at("/d"), schedule }))
        .unwrap();
    let run = |world: &mut World, uptime_minutes: u64, clock_hours: i64| {
        let body = edit::Body::TakeScheduledSnapshot(ScheduledSnapshot {
            root,
            uptime: uptime_minutes * 60_000,
        });
        let edit = Edit { time: clock_hours * 3600 * 1_000_000_000, body: Some(body) };
        world.state.apply(&edit.encode_to_vec()[..]).unwrap();
        Vec::from_iter(world.snapshot_names("/d").iter().map(|name| name.replace("s1970010", "")))
    };
    assert_eq!(run(&mut world, 0, 1), ["mine", "1-010000.000"]);
    assert_eq!(run(&mut world, 5, 9000).len(), 2);
    assert_eq!(run(&mut world, 6, 24), ["mine", "1-010000.000", "2-000000.000"]);
    // A clock that was set back stops nothing, and the names stay in order.
    assert_eq!(run(&mut world, 66, 2), ["mine", "2-000000.000", "2-000000.001"]);

    let (from, to) = ("s19700102-000000.000".into(), "pinned".into());
    world
        .change(Body::RenameSnapshot(wire::RenameSnapshot { target: at("/d"), from, to }))
        .unwrap();
    run(&mut world, 126, 25);
    assert_eq!(run(&mut world, 186, 26), ["mine", "pinned", "2-010000.000", "2-020000.000"]);
    world.assert_sound();
}
