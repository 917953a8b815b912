//! The rules that mounts rely on: ownership of new inodes, and the rights of an open file.

use keelfs_proto::ErrorKind;
use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{self, CloseFile, Commit, Kind, OpenMode, Ownership, SetAttrs, Target};

use super::{DENIED, kind};
use crate::testing::{World, at};

fn opened(inode: u64, session: u64) -> Option<Target> {
    Some(Target { base: inode, opened_in: Some(session), ..Target::default() })
}

fn chmod(path: &str, mode: u32) -> Body {
    Body::SetAttrs(SetAttrs { target: at(path), mode: Some(mode), ..SetAttrs::default() })
}

#[test]
fn a_new_inode_is_owned_as_in_posix_and_only_administrators_give_it_away() {
    let mut world = World::new();
    world.mkdir("/plain", 0o777).unwrap();
    world.mkdir("/shared", 0o2777).unwrap();
    let make = |world: &mut World, path: &str, owner: &str, group: &str| {
        let ownership = Some(Ownership { owner: owner.into(), group: group.into() });
        let mkdir = wire::Mkdir { target: at(path), mode: 0o755, ownership, ..Default::default() };
        let status = world.change(Body::Mkdir(mkdir)).and_then(|_| world.stat(path))?;
        Ok(format!("{}:{} {:o}", status.owner, status.group, status.mode))
    };
    assert_eq!(make(&mut world, "/plain/a", "ann", "ops").unwrap(), "ann:ops 755");
    assert_eq!(make(&mut world, "/shared/a", "ann", "ops").unwrap(), "ann:supergroup 2755");
    world.acting_as("bob");
    assert_eq!(make(&mut world, "/plain/b", "bob", "staff").unwrap(), "bob:staff 755");
    assert_eq!(make(&mut world, "/plain/c", "bob", "ops").unwrap(), "bob:supergroup 755");
    assert_eq!(kind(make(&mut world, "/plain/d", "ann", "staff")), DENIED);

    let special = |kind: Kind| {
        let target = at("/plain/special");
        Body::MakeSpecial(wire::MakeSpecial { target, kind: kind.into(), ..Default::default() })
    };
    assert_eq!(kind(world.change(special(Kind::BlockDevice))), DENIED);
    assert_eq!(kind(world.change(special(Kind::Directory))), Some(ErrorKind::InvalidInput));
    world.change(special(Kind::Fifo)).unwrap();
}

#[test]
fn an_open_reference_to_a_deleted_file_gives_no_right_to_its_bytes() {
    let mut world = World::new();
    world.mkdir("/d", 0o777).unwrap();
    let inode = world.create("/d/f", 0, OpenMode::None, false).unwrap();
    let session = world.acting_as("bob").session();
    let delete = wire::Delete { target: at("/d/f"), mode: 0, reference_in: session };
    world.change(Body::Delete(delete)).unwrap();
    let read = |world: &World, session| {
        let locate = wire::Locate { target: opened(inode, session), ..Default::default() };
        kind(world.state.extent_page(&world.state.credentials(&world.caller), &locate))
    };
    assert_eq!((read(&world, session), read(&world, 0)), (None, Some(ErrorKind::NotFound)));
    assert_eq!(read(world.acting_as("eve"), session), Some(ErrorKind::NotFound));

    let truncate = wire::Truncate { target: opened(inode, session), length: 5, shortens: false };
    assert_eq!(kind(world.acting_as("bob").change(Body::Truncate(truncate))), DENIED);
    let commit =
        Commit { session, inode, open_mode: OpenMode::Reference.into(), ..Commit::default() };
    assert_eq!(kind(world.change(Body::Commit(commit))), Some(ErrorKind::SessionExpired));

    let closes = vec![CloseFile { inode, open_mode: OpenMode::Reference.into() }; 2];
    world.change(Body::Commit(Commit { session, closes, ..Commit::default() })).unwrap();
    assert!(world.state.find(keelfs_proto::InodeId(inode)).is_none());
}

#[test]
fn an_open_for_write_outlasts_the_mode_and_another_users_write_clears_the_set_id_bits() {
    let mut world = World::new();
    let inode = world.create("/f", 0, OpenMode::None, false).unwrap();
    world.change(chmod("/f", 0o666)).unwrap();
    let admin = world.caller.clone();
    let session = world.acting_as("bob").session();
    world
        .change(Body::Open(wire::Open {
            target: at("/f"),
            session,
            open_mode: OpenMode::Write.into(),
        }))
        .unwrap();
    world.caller = admin;
    world.change(chmod("/f", 0o6755)).unwrap();

    let truncate = |target| Body::Truncate(wire::Truncate { target, length: 5, shortens: false });
    assert_eq!(kind(world.acting_as("bob").change(truncate(at("/f")))), DENIED);
    world.change(truncate(opened(inode, session))).unwrap();
    assert_eq!(world.stat("/f").unwrap().mode, 0o755);
    let attrs = Some(SetAttrs { mode: Some(0o4755), ..SetAttrs::default() });
    let commit =
        Commit { session, inode, open_mode: OpenMode::Write.into(), attrs, ..Commit::default() };
    assert_eq!(kind(world.change(Body::Commit(commit))), DENIED);
}

#[test]
fn no_other_way_leads_to_a_program_with_someone_elses_rights() {
    let mut world = World::new();
    let (admin, inode) =
        (world.caller.clone(), world.create("/f", 0, OpenMode::None, false).unwrap());
    let session = world.acting_as("bob").session();
    for change in [
        Body::Relocate(wire::Relocate { session, inode, ..Default::default() }),
        Body::Open(wire::Open { target: at("/f"), session, open_mode: OpenMode::Lease.into() }),
    ] {
        world.caller = admin.clone();
        world.change(chmod("/f", 0o6777)).unwrap();
        world.acting_as("bob").change(change).unwrap();
        assert_eq!(world.stat("/f").unwrap().mode, 0o777);
    }
    world.caller = admin;
    world.mkdir("/d", 0o777).unwrap();
    world.acting_as("bob").create("/d/own", 0, OpenMode::None, false).unwrap();
    world.change(chmod("/d/own", 0o6755)).unwrap();
    assert_eq!(world.stat("/d/own").unwrap().mode, 0o4755, "bob is not in its group");
}

#[test]
fn a_file_has_at_most_65_000_names() {
    let mut world = World::new();
    let id = keelfs_proto::InodeId(world.create("/f", 0, OpenMode::None, false).unwrap());
    let mut file = world.state.inode(id);
    file.links = 64_999;
    world.state.save(&file);
    let mut link =
        |name| kind(world.change(Body::Link(wire::Link { existing: at("/f"), target: at(name) })));
    assert_eq!([link("/a"), link("/b")], [None, Some(ErrorKind::LimitExceeded)]);
}
