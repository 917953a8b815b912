//! Translates between the cluster's users and groups, which are names, and the kernel's numeric
//! ids.
//!
//! An id that has no account is stored as its number. That must not happen to an id whose account
//! merely could not be looked up, as when a directory service is down: the file would keep the
//! number for good, and belong to nobody on other machines. So after a failed look-up the last
//! answer is used, and if there is none the call fails.
//!
//! Every owner whom this machine does not know shows as one fixed id. That would not do in an ACL,
//! which `setfacl` reads, edits and writes back whole, so that all unknown names would merge. In an
//! ACL each unknown name therefore has a *stand-in*: an id of its own, which this mount turns back
//! into the name.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::{Duration, Instant};

use fuser::Errno;
use keelfs_client_core::Defaults;
use keelfs_proto::acl::linux::AccountKind;
use keelfs_proto::fail;
use keelfs_proto::principals::{ADMIN_GROUP, CLUSTER_USER};
use nix::unistd::{Gid, Group, Uid, User, getgid, getuid};
use parking_lot::Mutex;

use crate::Result;

/// The id shown for a name that this machine does not know. It is not that of `nobody`, because
/// programs do run as `nobody`, and would own those files.
const UNKNOWN: u32 = u32::MAX - 1;
/// The range of stand-in ids, which an ACL shows for names that have no id of their own on this
/// machine. It lies far above the ids that systems give to accounts and containers.
const STAND_INS: Range<u32> = UNKNOWN - (1 << 24)..UNKNOWN;
/// How soon a change to the machine's accounts shows.
const LIFETIME: Duration = Duration::from_secs(60);
/// How soon an account that was not found, or could not be looked up, is asked for again.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A cache that has grown to this many entries is emptied, since files can have any number of
/// owners.
const ENTRIES_MAX: usize = 65_536;

#[derive(Default)]
pub(crate) struct Accounts {
    /// In a mount for one user: that user's uid and gid, each with the token's name for it.
    own: HashMap<AccountKind, (u32, Option<String>)>,
    numbers: LookupCache<(AccountKind, String), u32>,
    names: LookupCache<(AccountKind, u32), String>,
    stand_ins: Mutex<HashMap<u32, String>>,
}

/// An account, `None` if there is no such account, or the error of a failed look-up.
type LookupResult<V> = nix::Result<Option<V>>;

/// Each answer, with the time at which it is to be asked for again.
struct LookupCache<K, V>(Mutex<HashMap<K, (LookupResult<V>, Instant)>>);

impl Accounts {
    /// The accounts of a mount for one user. Whoever runs this process stands for the token's user,
    /// whatever their local name is.
    pub(crate) async fn for_one_user(token: &Defaults) -> keelfs_proto::Result<Accounts> {
        let (mut accounts, gid) = (Accounts::default(), getgid().as_raw());
        let Ok(local) = accounts.name(AccountKind::Group, gid).await else {
            fail!(Unavailable, "this machine cannot look up the name of group {gid}");
        };
        let group = local.filter(|name| token.admin || token.groups.contains(name));
        accounts.own = HashMap::from([
            (AccountKind::User, (getuid().as_raw(), Some(token.user.clone()))),
            (AccountKind::Group, (gid, group.or(token.groups.first().cloned()))),
        ]);
        Ok(accounts)
    }

    /// The id under which the user or group `name` shows.
    pub(crate) async fn number(&self, kind: AccountKind, name: String) -> u32 {
        match self.own.get(&kind) {
            Some((number, Some(own))) if *own == name => *number,
            // The cluster's own user shows as root. A node has a local account of the same name,
            // but that account is no administrator of the cluster.
            _ if kind == AccountKind::User && name == CLUSTER_USER => 0,
            _ => {
                let root = (kind == AccountKind::Group && name == ADMIN_GROUP).then_some(0);
                let otherwise = root.or(name.parse().ok());
                let local = self.numbers.get((kind, name), find_number).await.ok().flatten();
                local.or(otherwise).map_or(UNKNOWN, |number| number.min(UNKNOWN))
            }
        }
    }

    /// Like [`Accounts::number`], but with a stand-in for a name that has no number of its own.
    pub(crate) async fn number_in_acl(&self, kind: AccountKind, name: String) -> u32 {
        let number = self.number(kind, name.clone()).await;
        let is_meant = match self.own.is_empty() {
            // In a shared mount, the kernel checks callers against the id. The cluster's own user
            // and group only show as root, and an entry for them must not become one for root.
            true => number != 0 || ![CLUSTER_USER, ADMIN_GROUP].contains(&&name[..]),
            // In a mount for one user, the id must translate back to the same name. The local
            // user's name does not: its id comes back as the token's user.
            false => self.name(kind, number).await.is_ok_and(|back| back.as_ref() == Some(&name)),
        };
        if is_meant && number < STAND_INS.start {
            return number;
        }
        // The stand-in comes from a hash, so that a name gets the same one after the table is
        // emptied.
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        let first = STAND_INS.start + (hasher.finish() % STAND_INS.len() as u64) as u32;
        let mut taken = self.stand_ins.lock();
        if taken.len() >= ENTRIES_MAX {
            taken.clear();
        }
        let is_free = |number: &u32| taken.get(number).is_none_or(|holder| *holder == name);
        let number = (first..STAND_INS.end).chain(STAND_INS).find(is_free).expect("few are taken");
        taken.insert(number, name);
        number
    }

    /// The reverse of [`Accounts::number_in_acl`]. A stand-in that this mount has not given out is
    /// refused, and never stored as a number.
    pub(crate) async fn name_in_acl(&self, kind: AccountKind, number: u32) -> Result<String> {
        let name = match STAND_INS.contains(&number) {
            true => self.stand_ins.lock().get(&number).cloned(),
            false => self.name(kind, number).await?,
        };
        name.ok_or(Errno::EINVAL)
    }

    /// The name to store for an id. It is `None` for an id that stands for no particular name.
    pub(crate) async fn name(&self, kind: AccountKind, number: u32) -> Result<Option<String>> {
        match self.own.get(&kind) {
            Some((own, name)) if *own == number => Ok(name.clone()),
            _ if number == UNKNOWN => Ok(None),
            _ => {
                let local = self.names.get((kind, number), find_name).await.or(Err(Errno::EIO))?;
                // The files of a local account with the cluster's own name would show as root's.
                let local = local.filter(|name| kind != AccountKind::User || name != CLUSTER_USER);
                Ok(Some(local.unwrap_or_else(|| number.to_string())))
            }
        }
    }
}

fn find_number((kind, name): &(AccountKind, String)) -> LookupResult<u32> {
    Ok(match kind {
        AccountKind::User => User::from_name(name)?.map(|user| user.uid.as_raw()),
        AccountKind::Group => Group::from_name(name)?.map(|group| group.gid.as_raw()),
    })
}

fn find_name(&(kind, number): &(AccountKind, u32)) -> LookupResult<String> {
    Ok(match kind {
        AccountKind::User => User::from_uid(Uid::from_raw(number))?.map(|user| user.name),
        AccountKind::Group => Group::from_gid(Gid::from_raw(number))?.map(|group| group.name),
    })
}

impl<K, V> Default for LookupCache<K, V> {
    fn default() -> Self {
        LookupCache(Mutex::default())
    }
}

impl<K: Debug + Eq + Hash + Send + 'static, V: Clone + Send + 'static> LookupCache<K, V> {
    /// The cached answer, or else that of `find`. That runs on a blocking thread, since it may wait
    /// for a directory service.
    async fn get(&self, key: K, find: fn(&K) -> LookupResult<V>) -> LookupResult<V> {
        let earlier = match self.0.lock().get(&key) {
            Some((answer, due)) if Instant::now() < *due => return answer.clone(),
            entry => entry.map(|(answer, _)| answer.clone()),
        };
        let found = tokio::task::spawn_blocking(move || (find(&key), key)).await;
        let (answer, key) = found.expect("looking an account up does not panic");
        if let Err(error) = &answer {
            tracing::warn!(?key, %error, "cannot look an account up");
        }
        let (answer, lifetime) = match (answer, earlier) {
            (Ok(Some(found)), _) => (Ok(Some(found)), LIFETIME),
            // Some services say that an account does not exist while they are down.
            (_, Some(Ok(Some(known)))) => (Ok(Some(known)), LIFETIME),
            (answer, _) => (answer, RETRY_AFTER),
        };
        let mut entries = self.0.lock();
        if entries.len() >= ENTRIES_MAX {
            entries.clear();
        }
        entries.insert(key, (answer.clone(), Instant::now() + lifetime));
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn numbers_without_names_survive_and_unknown_names_are_nobodys() {
        let accounts = Accounts::default();
        assert_eq!(accounts.name(AccountKind::User, 0).await, Ok(Some("root".into())));
        assert_eq!(accounts.name(AccountKind::Group, 3_999_999).await, Ok(Some("3999999".into())));
        assert_eq!(accounts.name(AccountKind::User, UNKNOWN).await, Ok(None));
        for (name, number) in [("3999999", 3_999_999), ("no one", UNKNOWN), ("4294967295", UNKNOWN)]
        {
            assert_eq!(accounts.number(AccountKind::User, name.into()).await, number);
        }
    }

    #[tokio::test]
    async fn in_a_mount_for_one_user_that_user_is_the_tokens() {
        let token =
            Defaults { user: "a b".into(), groups: vec!["c d".into()], ..Defaults::default() };
        let accounts = Accounts::for_one_user(&token).await.unwrap();
        assert_eq!(accounts.number(AccountKind::User, "a b".into()).await, getuid().as_raw());
        assert_eq!(
            accounts.name(AccountKind::Group, getgid().as_raw()).await,
            Ok(Some("c d".into()))
        );
    }

    #[tokio::test]
    async fn an_account_that_was_known_outlasts_an_outage_of_its_service() {
        let cache = LookupCache::<u32, &str>::default();
        let ask = async |find| {
            cache.0.lock().values_mut().for_each(|(_, due)| *due = Instant::now());
            cache.get(7, find).await
        };
        assert_eq!(ask(|_| Err(nix::Error::EIO)).await, Err(nix::Error::EIO));
        assert_eq!(ask(|_| Ok(Some("ada"))).await, Ok(Some("ada")));
        assert_eq!(ask(|_| Err(nix::Error::EIO)).await, Ok(Some("ada")));
        assert_eq!(ask(|_| Ok(None)).await, Ok(Some("ada")));
        assert_eq!(ask(|_| Ok(Some("renamed"))).await, Ok(Some("renamed")));
    }
}
