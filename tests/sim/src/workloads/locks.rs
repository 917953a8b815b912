//! Clients that contend for one exclusive lock. Two may think that they have it only if the session
//! of one has ended.

use std::path::Path;

use keelfs_client::{Client, CreateOptions, ErrorKind, Result};
use keelfs_client_core::{Lock, LockMode, SessionId, Target};
use tokio::time::sleep;

use super::attempt::{attempt, attempt_allowing};
use super::run::Run;
use crate::{dice, trace};

const PATH: &str = "/lock";

pub(super) async fn work(run: &Run, client: &Client) {
    let (mut exists, options) = (false, CreateOptions::new());
    while run.goes_on().await {
        if exists {
            drop(hold_lock(run, client).await);
        } else {
            let create = client.write(PATH, "", &options);
            let created =
                attempt_allowing(&[ErrorKind::AlreadyExists], "write", PATH, create).await;
            exists = created.err().is_none_or(|error| error.kind() == ErrorKind::AlreadyExists);
        }
    }
}

async fn hold_lock(run: &Run, client: &Client) -> Result<()> {
    let session = attempt("open session", PATH, client.core().session()).await?;
    let (id, file) = (session.id(), Target::followed(Path::new(PATH))?);
    let set = |mode| {
        let lock = Lock { session: id, owner: 1, flock: false, mode, range: 0..100, pid: 1 };
        session.namenode().set_lock(file.clone(), lock)
    };
    let subject = format!("session {id}");
    if attempt("lock", &subject, set(LockMode::Exclusive)).await?.conflict.is_some() {
        trace::note("the lock is taken", &subject);
        return Ok(());
    }
    let state = run.cluster.newest_state();
    let is_alive = |holder: &SessionId| state.sessions().ids().any(|id| id == *holder);
    run.lock_holders.borrow_mut().push(id);
    run.lock_holders.borrow_mut().retain(is_alive);
    let holders = run.lock_holders.borrow().clone();
    assert!(holders.len() <= 1, "the live sessions {holders:?} all have the exclusive lock");
    sleep(dice::millis(10, 3000)).await;
    run.lock_holders.borrow_mut().retain(|holder| *holder != id);
    attempt("unlock", &subject, set(LockMode::Unlocked)).await.map(drop)
}
