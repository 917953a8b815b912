//! ACLs in the state: whom they allow, what inherits them, and that equal ones share a row.

use keelfs_proto::ErrorKind;
use keelfs_proto::acl::Acl;
use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{self, DeleteMode, OpenMode};
use prost::Message;

use super::{DENIED, kind};
use crate::store::VALUE_BYTES_MAX;
use crate::testing::{World, at};

impl World {
    #[track_caller]
    fn assert_acl(&self, path: &str, expected: &str) {
        let status = self.stat(path).unwrap();
        assert_eq!(Acl::from_stored(status.mode, status.acl.as_deref()), expected.parse().unwrap());
    }
}

#[test]
fn an_acl_allows_and_refuses_and_chmod_moves_its_mask() {
    let mut world = World::new();
    world.mkdir("/d", 0o755).unwrap();
    world.modify_acl("/d", "user:ann:rwx,user:bob:---").unwrap();
    world.acting_as("ann").create("/d/f", 0, OpenMode::None, false).unwrap();
    assert_eq!(kind(world.modify_acl("/d", "user:bob:rwx")), DENIED);
    assert_eq!(kind(world.modify_acl("/d/f", "default:user:bob:r")), Some(ErrorKind::InvalidInput));
    assert_eq!(kind(world.acting_as("bob").stat("/d/f")), DENIED);
    assert!(world.acting_as("eve").stat("/d/f").is_ok());
    assert_eq!(kind(world.delete("/d/f", DeleteMode::File)), DENIED);

    world.caller.admin = true;
    let chmod = wire::SetAttrs { target: at("/d"), mode: Some(0o755), ..Default::default() };
    world.change(Body::SetAttrs(chmod)).unwrap();
    world.assert_acl("/d", "u::7,u:ann:7,u:bob:0,g::5,m::5,o::5");
    assert_eq!(kind(world.acting_as("ann").delete("/d/f", DeleteMode::File)), DENIED);
}

#[test]
fn a_default_acl_takes_the_place_of_the_umask_and_is_stored_once() {
    let mut world = World::new();
    world.mkdir("/d", 0o750).unwrap();
    world.modify_acl("/d", "default:group:staff:rwx").unwrap();
    let mkdir = wire::Mkdir {
        target: at("/d/a/b"),
        mode: 0o700,
        unmasked_mode: Some(0o777),
        parents: true,
        ..Default::default()
    };
    world.change(Body::Mkdir(mkdir)).unwrap();
    for path in ["/d/a", "/d/a/b"] {
        world.assert_acl(path, "u::7,g::5,g:staff:7,m::7,o::0,d:u::7,d:g::5,d:g:staff:7,d:o::0");
    }
    for file in 0..100 {
        world.create(&format!("/d/a/{file}"), 0, OpenMode::None, false).unwrap();
    }
    world.assert_acl("/d/a/7", "u::6,g::5,g:staff:7,m::4,o::0");
    let link = wire::Symlink { target: at("/d/link"), points_to: "a".into(), ownership: None };
    world.change(Body::Symlink(link)).unwrap();
    world.assert_acl("/d/link", "u::7,g::7,o::7");
    assert_eq!(world.state.acls.acls.len(), 3);
    world.assert_sound();

    world.delete("/d", DeleteMode::Tree).unwrap();
    world.settle();
    assert_eq!(world.state.acls.acls.len(), 0);
    world.assert_sound();
}

#[test]
fn the_largest_acls_fit_into_a_reply_and_shorten_a_page() {
    let mut world = World::new();
    world.mkdir("/d", 0o755).unwrap();
    let entries = Vec::from_iter((0..28).map(|user| format!("default:user:{user:0146}:rwx")));
    world.modify_acl("/d", &entries.join(",")).unwrap();
    (0..200).for_each(|name| drop(world.mkdir(&format!("/d/{name}"), 0o755).unwrap()));
    assert!(16 * (world.stat("/d/0").unwrap().encoded_len() + 600) < VALUE_BYTES_MAX);
    let list = wire::List { target: at("/d"), ..Default::default() };
    let page = world.state.list(&world.state.credentials(&world.caller), &list).unwrap();
    assert!(page.more && (100..200).contains(&page.entries.len()));
}
