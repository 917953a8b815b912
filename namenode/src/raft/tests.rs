//! The log and the state machine under `openraft`'s own suite, and images.

use std::io;
use std::io::ErrorKind::{InvalidData, Unsupported};
use std::sync::Arc;

use keelfs_disk::{Disk, Engine};
use keelfs_meta::testing::World;
use keelfs_meta::{Effect, State};
use keelfs_net::token::Secret;
use keelfs_proto::Result;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::image::Applied;
use super::log;
use super::machine::{StateMachine, StateObserver};
use super::start::open;
use super::types::Types;
use crate::config::Config;

struct Unobserved;

impl StateObserver for Unobserved {
    fn load(&self) {}
    fn opened(&self, _: &State) {}
    fn applied(&self, _: &State, _: Vec<Effect>) {}
    fn replaced(&self, _: &State) -> Box<dyn Send> {
        Box::new(())
    }
    fn checkpointed(&self) {}
}

struct Fresh;

impl StoreBuilder<Types, log::Log, StateMachine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, log::Log, StateMachine), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let config = Config::new(1, Default::default(), dir.path().into(), Secret::generate());
        let (log, machine, _) =
            open(&Disk::new(Engine::Plain), &config, Arc::new(Unobserved)).unwrap();
        Ok((dir, log, machine))
    }
}

#[tokio::test]
async fn the_storage_passes_openrafts_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

#[test]
fn an_image_gives_the_same_state_back_or_is_refused() {
    let applied =
        Applied { state: World::after_random_changes(5, 300).state, ..Applied::default() };
    let mut image = Vec::new();
    let digest = applied.write(&mut image).unwrap();
    assert_eq!(Applied::read(&image[..]).unwrap().write(io::sink()).unwrap(), digest);
    for at in (0..image.len()).step_by(7) {
        assert!(Applied::read(&image[..at]).is_err(), "cut at {at}");
        image[at] ^= 0x10;
        assert!(Applied::read(&image[..]).is_err(), "flipped at {at}");
        image[at] ^= 0x10;
    }
    *image.last_mut().unwrap() ^= 1;
    assert_eq!(Applied::read(&image[..]).err().unwrap().kind(), InvalidData);
    image[11] = 3;
    assert_eq!(Applied::read(&image[..]).err().unwrap().kind(), InvalidData);
    image.truncate(image.len() - 32);
    image.extend(*blake3::hash(&image).as_bytes());
    let error = Applied::read(&image[..]).err().unwrap();
    assert!(error.kind() == Unsupported && error.to_string().contains("format 3"), "{error}");
}
