//! Clients that keep one directory at its quotas, which it must never exceed.

use keelfs_client::{Client, CreateOptions, ErrorKind, QuotaLimits, Result};

use super::attempt::{attempt, attempt_allowing};
use super::run::Run;
use crate::dice::{self, within};

const DIRECTORY: &str = "/quota";
/// The directory itself is one of the names.
const NAMES_MAX: u64 = 5;
const SPACE_MAX: u64 = 12_000;
const REPLICATION: u32 = 2;

pub(super) async fn work(run: &Run, client: &Client) {
    let limits = QuotaLimits::new().names(Some(NAMES_MAX)).space(Some(SPACE_MAX));
    let set_up = async || {
        attempt("mkdir", DIRECTORY, client.create_dir_all(DIRECTORY, 0o777)).await?;
        attempt("set quota", DIRECTORY, client.set_quota(DIRECTORY, &limits)).await
    };
    while run.goes_on().await && set_up().await.is_err() {}
    while run.goes_on().await {
        drop(operate(client).await);
    }
}

async fn operate(client: &Client) -> Result<()> {
    use ErrorKind::{NameQuotaExceeded, NotFound, SpaceQuotaExceeded};
    let path = format!("{DIRECTORY}/{}", within(0..2 * NAMES_MAX));
    match within(0..4) {
        0 => {
            attempt_allowing(&[NotFound], "remove under quota", &path, client.remove_file(&path))
                .await
        }
        1 => {
            let entries = attempt("list", DIRECTORY, client.list(DIRECTORY)).await?;
            let names = 1 + entries.len() as u64;
            let space: u64 =
                entries.iter().map(|entry| entry.status.length * u64::from(REPLICATION)).sum();
            assert!(
                names <= NAMES_MAX && space <= SPACE_MAX,
                "{DIRECTORY} is over its quotas, with {names} names and {space} bytes"
            );
            Ok(())
        }
        _ => {
            let options = CreateOptions::new().overwrite(true).replication(REPLICATION);
            let write = client.write(&path, dice::bytes(within(0..3000)), &options);
            attempt_allowing(
                &[NameQuotaExceeded, SpaceQuotaExceeded],
                "write under quota",
                &path,
                write,
            )
            .await
        }
    }
}
