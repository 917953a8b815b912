//! The cluster's users and groups are names, and the kernel's are numbers.
//!
//! An id without an account is stored as its number. That must not happen to one whose account only
//! could not be looked up, as when a directory service is down: the file would keep the number for
//! good, and belong to nobody on other machines. So the last answer is used, and without one the
//! call fails.
//!
//! An owner whom this machine does not know shows as one fixed number. That would not do in an ACL,
//! which `setfacl` reads, edits and writes back whole. There each unknown name has a *stand-in*: a
//! number of its own, which this mount turns back into the name.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::{Duration, Instant};

use fuser::Errno;
use keelfs_client_core::Defaults;
use keelfs_proto::fail;
use keelfs_proto::principals::{ADMIN_GROUP, CLUSTER_USER};
use nix::unistd::{Gid, Group, Uid, User, getgid, getuid};
use parking_lot::Mutex;

use crate::Result;

/// For a name that this machine does not know. It is not `nobody`, under which programs do run.
const UNKNOWN: u32 = u32::MAX - 1;
/// The stand-ins, far above the numbers that systems give to accounts and containers.
const STAND_INS: Range<u32> = UNKNOWN - (1 << 24)..UNKNOWN;
/// How soon a change to the machine's accounts shows.
const LIFETIME: Duration = Duration::from_secs(60);
/// How soon an account that was not found, or could not be looked up, is asked for again.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A cache that has grown to this starts again, since files can have any number of owners.
const ENTRIES_MAX: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sort {
    User,
    Group,
}

#[derive(Default)]
pub(crate) struct Accounts {
    /// In a mount for one user: that user's numbers, and what the token calls them.
    own: HashMap<Sort, (u32, Option<String>)>,
    numbers: Cache<(Sort, String), u32>,
    names: Cache<(Sort, u32), String>,
    stand_ins: Mutex<HashMap<u32, String>>,
}

/// An account, that there is none, or why that is not known.
type Answer<V> = nix::Result<Option<V>>;

/// Each answer, with the time at which it is to be asked for again.
struct Cache<K, V>(Mutex<HashMap<K, (Answer<V>, Instant)>>);

impl Accounts {
    /// Whoever runs this process is the token's user, whatever they are called here.
    pub(crate) async fn for_one_user(token: &Defaults) -> keelfs_proto::Result<Accounts> {
        let (mut accounts, gid) = (Accounts::default(), getgid().as_raw());
        let Ok(local) = accounts.name(Sort::Group, gid).await else {
            fail!(Unavailable, "this machine cannot look up the name of group {gid}");
        };
        let group = local.filter(|name| token.admin || token.groups.contains(name));
        accounts.own = HashMap::from([
            (Sort::User, (getuid().as_raw(), Some(token.user.clone()))),
            (Sort::Group, (gid, group.or(token.groups.first().cloned()))),
        ]);
        Ok(accounts)
    }

    pub(crate) async fn number(&self, sort: Sort, name: String) -> u32 {
        match self.own.get(&sort) {
            Some((number, Some(own))) if *own == name => *number,
            // A node has an account of this name too, which is no administrator of the cluster.
            _ if sort == Sort::User && name == CLUSTER_USER => 0,
            _ => {
                let root = (sort == Sort::Group && name == ADMIN_GROUP).then_some(0);
                let otherwise = root.or(name.parse().ok());
                let local = self.numbers.get((sort, name), find_number).await.ok().flatten();
                local.or(otherwise).map_or(UNKNOWN, |number| number.min(UNKNOWN))
            }
        }
    }

    /// Like [`Accounts::number`], but with a stand-in for a name that has no number of its own.
    pub(crate) async fn number_in_acl(&self, sort: Sort, name: String) -> u32 {
        let number = self.number(sort, name.clone()).await;
        let is_meant = match self.own.is_empty() {
            // The kernel checks callers against the number. Those two names only show as root.
            true => number != 0 || ![CLUSTER_USER, ADMIN_GROUP].contains(&&name[..]),
            // The local user's own name, say, would come back as that of the token.
            false => self.name(sort, number).await.is_ok_and(|back| back.as_ref() == Some(&name)),
        };
        if is_meant && number < STAND_INS.start {
            return number;
        }
        // By a hash, so that a name keeps its stand-in when the table starts again.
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

    /// The reverse. A stand-in that this mount has not given out is refused, never stored as a number.
    pub(crate) async fn name_in_acl(&self, sort: Sort, number: u32) -> Result<String> {
        let name = match STAND_INS.contains(&number) {
            true => self.stand_ins.lock().get(&number).cloned(),
            false => self.name(sort, number).await?,
        };
        name.ok_or(Errno::EINVAL)
    }

    /// `None` for a number that stands for no one name.
    pub(crate) async fn name(&self, sort: Sort, number: u32) -> Result<Option<String>> {
        match self.own.get(&sort) {
            Some((own, name)) if *own == number => Ok(name.clone()),
            _ if number == UNKNOWN => Ok(None),
            _ => {
                let local = self.names.get((sort, number), find_name).await.or(Err(Errno::EIO))?;
                // The files of a local account with the cluster's own name would show as root's.
                let local = local.filter(|name| sort != Sort::User || name != CLUSTER_USER);
                Ok(Some(local.unwrap_or_else(|| number.to_string())))
            }
        }
    }
}

fn find_number((sort, name): &(Sort, String)) -> Answer<u32> {
    Ok(match sort {
        Sort::User => User::from_name(name)?.map(|user| user.uid.as_raw()),
        Sort::Group => Group::from_name(name)?.map(|group| group.gid.as_raw()),
    })
}

fn find_name(&(sort, number): &(Sort, u32)) -> Answer<String> {
    Ok(match sort {
        Sort::User => User::from_uid(Uid::from_raw(number))?.map(|user| user.name),
        Sort::Group => Group::from_gid(Gid::from_raw(number))?.map(|group| group.name),
    })
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Cache(Mutex::default())
    }
}

impl<K: Debug + Eq + Hash + Send + 'static, V: Clone + Send + 'static> Cache<K, V> {
    /// `find` may wait for a directory service.
    async fn get(&self, key: K, find: fn(&K) -> Answer<V>) -> Answer<V> {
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
        assert_eq!(accounts.name(Sort::User, 0).await, Ok(Some("root".into())));
        assert_eq!(accounts.name(Sort::Group, 3_999_999).await, Ok(Some("3999999".into())));
        assert_eq!(accounts.name(Sort::User, UNKNOWN).await, Ok(None));
        for (name, number) in [("3999999", 3_999_999), ("no one", UNKNOWN), ("4294967295", UNKNOWN)]
        {
            assert_eq!(accounts.number(Sort::User, name.into()).await, number);
        }
    }

    #[tokio::test]
    async fn in_a_mount_for_one_user_that_user_is_the_tokens() {
        let token =
            Defaults { user: "a b".into(), groups: vec!["c d".into()], ..Defaults::default() };
        let accounts = Accounts::for_one_user(&token).await.unwrap();
        assert_eq!(accounts.number(Sort::User, "a b".into()).await, getuid().as_raw());
        assert_eq!(accounts.name(Sort::Group, getgid().as_raw()).await, Ok(Some("c d".into())));
    }

    #[tokio::test]
    async fn an_account_that_was_known_outlasts_an_outage_of_its_service() {
        let cache = Cache::<u32, &str>::default();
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
