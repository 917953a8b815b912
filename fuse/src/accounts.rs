//! The cluster's users and groups are names, and the kernel's are numbers.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use keelfs_proto::token::{ADMIN_GROUP, CLUSTER_USER};
use keelfs_proto::wire::Defaults;
use nix::unistd::{Gid, Group, Uid, User, getgid, getuid};
use parking_lot::Mutex;

/// For a name that this machine does not know. It is not `nobody`, under which programs do run.
const UNKNOWN: u32 = u32::MAX - 1;
/// How soon a change to the machine's accounts shows.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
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
}

struct Cache<K, V>(Mutex<(Instant, HashMap<K, V>)>);

impl Accounts {
    /// Whoever runs this process is the token's user, whatever they are called here.
    pub(crate) async fn for_one_user(token: &Defaults) -> Accounts {
        let (mut accounts, gid) = (Accounts::default(), getgid().as_raw());
        let local = accounts.name(Sort::Group, gid).await;
        let group = local.filter(|name| token.admin || token.groups.contains(name));
        accounts.own = HashMap::from([
            (Sort::User, (getuid().as_raw(), Some(token.user.clone()))),
            (Sort::Group, (gid, group.or(token.groups.first().cloned()))),
        ]);
        accounts
    }

    pub(crate) async fn number(&self, sort: Sort, name: String) -> u32 {
        match self.own.get(&sort) {
            Some((number, Some(own))) if *own == name => *number,
            _ => self.numbers.get((sort, name), find_number).await,
        }
    }

    /// `None` for a number that stands for no one name.
    pub(crate) async fn name(&self, sort: Sort, number: u32) -> Option<String> {
        match self.own.get(&sort) {
            Some((own, name)) if *own == number => name.clone(),
            _ if number == UNKNOWN => None,
            _ => Some(self.names.get((sort, number), find_name).await),
        }
    }
}

fn find_number((sort, name): &(Sort, String)) -> u32 {
    let (local, built_in) = match sort {
        Sort::User => {
            (User::from_name(name).ok().flatten().map(|user| user.uid.as_raw()), CLUSTER_USER)
        }
        Sort::Group => {
            (Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw()), ADMIN_GROUP)
        }
    };
    // The root directory's first owner and group stand for the administrators.
    let root = (name == built_in).then_some(0);
    local.or(root).or(name.parse().ok()).map_or(UNKNOWN, |number| number.min(UNKNOWN))
}

fn find_name(&(sort, number): &(Sort, u32)) -> String {
    let local = match sort {
        Sort::User => User::from_uid(Uid::from_raw(number)).ok().flatten().map(|user| user.name),
        Sort::Group => {
            Group::from_gid(Gid::from_raw(number)).ok().flatten().map(|group| group.name)
        }
    };
    local.unwrap_or_else(|| number.to_string())
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Cache(Mutex::new((Instant::now(), HashMap::new())))
    }
}

impl<K: Eq + Hash + Send + 'static, V: Clone + Send + 'static> Cache<K, V> {
    /// `find` may wait for a directory service.
    async fn get(&self, key: K, find: fn(&K) -> V) -> V {
        {
            let (since, known) = &mut *self.0.lock();
            if since.elapsed() > LIFETIME {
                (*since, *known) = (Instant::now(), HashMap::new());
            }
            if let Some(value) = known.get(&key) {
                return value.clone();
            }
        }
        let found = tokio::task::spawn_blocking(move || (find(&key), key)).await;
        let (value, key) = found.expect("looking an account up does not panic");
        self.0.lock().1.insert(key, value.clone());
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn numbers_without_names_survive_and_unknown_names_are_nobodys() {
        let accounts = Accounts::default();
        assert_eq!(accounts.name(Sort::User, 0).await.as_deref(), Some("root"));
        assert_eq!(accounts.name(Sort::Group, 3_999_999).await.as_deref(), Some("3999999"));
        assert_eq!(accounts.name(Sort::User, UNKNOWN).await, None);
        for (name, number) in [("3999999", 3_999_999), ("no one", UNKNOWN), ("4294967295", UNKNOWN)]
        {
            assert_eq!(accounts.number(Sort::User, name.into()).await, number);
        }
    }

    #[tokio::test]
    async fn in_a_mount_for_one_user_that_user_is_the_tokens() {
        let token =
            Defaults { user: "a b".into(), groups: vec!["c d".into()], ..Defaults::default() };
        let accounts = Accounts::for_one_user(&token).await;
        assert_eq!(accounts.number(Sort::User, "a b".into()).await, getuid().as_raw());
        assert_eq!(accounts.name(Sort::Group, getgid().as_raw()).await.as_deref(), Some("c d"));
    }
}
