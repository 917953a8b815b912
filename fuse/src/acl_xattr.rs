//! Translates ACLs to and from the extended attributes in which Linux passes them.
//!
//! [`LinuxAcl`] has the format. This module supplies the ids for the names and the names for the
//! ids. It looks them all up before it calls the codec, because a look-up may have to wait.

use std::collections::HashMap;
use std::convert::Infallible;

use fuser::Errno;
use keelfs_proto::acl::linux::{LinuxAcl, account_of};
use keelfs_proto::acl::{AclEntry, AclScope};

use crate::Result;
use crate::accounts::Accounts;

pub(crate) async fn encode(entries: Vec<AclEntry>, accounts: &Accounts) -> Vec<u8> {
    let mut ids = HashMap::new();
    for entry in &entries {
        if let Some((kind, name)) = account_of(&entry.tag) {
            ids.insert((kind, name.to_owned()), accounts.number_in_acl(kind, name.into()).await);
        }
    }
    let id_of = |kind, name: &str| Ok::<_, Infallible>(ids[&(kind, name.to_owned())]);
    let Ok(acl) = LinuxAcl::from_entries(entries, id_of);
    acl.encode()
}

pub(crate) async fn decode(
    value: &[u8],
    scope: AclScope,
    accounts: &Accounts,
) -> Result<Vec<AclEntry>> {
    let acl = LinuxAcl::decode(value).ok_or(Errno::EINVAL)?;
    let mut names = HashMap::new();
    for (kind, id) in Vec::from_iter(acl.account_ids()) {
        names.insert((kind, id), accounts.name_in_acl(kind, id).await?);
    }
    acl.to_entries(scope, |kind, id| Ok(names[&(kind, id)].clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn names_that_this_machine_does_not_know_survive_reading_and_writing_back() {
        let accounts = Accounts::default();
        let text = "u::6,u:root:4,u:no one:6,u:keelfs:2,g::0,g:supergroup:4,g:no one:1,m::7,o::0";
        let mut entries = AclEntry::parse_list(text).unwrap();
        let value = encode(entries.clone(), &accounts).await;
        assert_eq!(
            value[..20],
            [2, 0, 0, 0, 1, 0, 6, 0, 255, 255, 255, 255, 2, 0, 4, 0, 0, 0, 0, 0]
        );
        let mut read = decode(&value, AclScope::Access, &accounts).await.unwrap();
        [&mut entries, &mut read].into_iter().for_each(|entries| entries.sort());
        assert_eq!(read, entries);
        let elsewhere = decode(&value, AclScope::Access, &Accounts::default()).await;
        assert_eq!(elsewhere, Err(Errno::EINVAL));
    }
}
