//! Bob removes a tree while Alice moves her private directory into it. If her move comes first, his
//! removal must be refused. If his removal comes first, her move finds no target. So the two never
//! both succeed.

use keelfs_client::{Client, ErrorKind, Result};
use tokio::time::sleep;

use super::attempt::{attempt, attempt_allowing};
use super::run::Run;
use crate::dice;

pub(super) async fn work(run: &Run, root: &Client, host: &str) {
    let Some(alice) = run.connect("alice", host).await else { return };
    let Some(bob) = run.connect("bob", host).await else { return };
    while run.goes_on().await {
        // The check is made inside the edit only from feature level 2 on.
        if run.cluster.newest_state().is_at_level(2) {
            drop(race(&format!("/race/{}", run.next_number()), [root, &alice, &bob]).await);
        }
    }
}

async fn race(top: &str, [root, alice, bob]: [&Client; 3]) -> Result<()> {
    let (tree, private) = (format!("{top}/tree"), format!("{top}/private"));
    attempt("mkdir", &tree, root.create_dir_all(format!("{tree}/a/b"), 0o777)).await?;
    attempt("mkdir", &private, alice.create_dir(&private, 0o700)).await?;
    attempt("symlink", &private, alice.symlink("secret", format!("{private}/name"))).await?;
    let remove = async {
        sleep(dice::millis(1, 40)).await;
        attempt_allowing(
            &[ErrorKind::PermissionDenied],
            "remove tree",
            &tree,
            bob.remove_all(&tree),
        )
        .await
    };
    let move_in = async {
        sleep(dice::millis(1, 40)).await;
        let rename = alice.rename(&private, format!("{tree}/a/private"));
        attempt_allowing(&[ErrorKind::NotFound], "move into tree", &tree, rename).await
    };
    let (removed, moved) = tokio::join!(remove, move_in);
    assert!(
        removed.is_err() || moved.is_err(),
        "Bob has removed Alice's private directory with {tree}"
    );
    attempt("remove tree", top, root.remove_all(top)).await
}
