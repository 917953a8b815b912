//! The state machine, driven by edits alone.

mod acls;
mod backups;
mod bounds;
mod directory_leases;
mod locks;
mod mounts;
mod operands;
mod quotas;
mod random;
mod removal;
mod rules;
mod sections;
mod snapshots;
mod verify;

use keelfs_proto::{ErrorKind, Result};

use crate::schema::Caller;
use crate::testing::World;

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

const DENIED: Option<ErrorKind> = Some(ErrorKind::PermissionDenied);

impl World {
    fn acting_as(&mut self, user: &str) -> &mut World {
        self.caller = Caller {
            user: user.into(),
            groups: vec!["staff".into()],
            admin: false,
            unproven: false,
        };
        self
    }
}
