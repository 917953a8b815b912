//! The local users on whose behalf a shared mount makes a change, for the audit log.
//!
//! The users are kept in a task-local variable, so that they reach the client's RPC layer without
//! being passed through every call. A write is committed later by another task, so its batch
//! remembers them.

use keelfs_net::audit::CALLERS_MAX;

tokio::task_local! {
    static CALLERS: Callers;
}

/// The local users behind a change. There are none in a mount for one user, who is the token's.
#[derive(Clone, Default)]
pub(crate) struct Callers(Vec<String>);

impl Callers {
    pub(crate) fn one(name: String) -> Callers {
        Callers(vec![name])
    }

    pub(crate) fn into_names(self) -> Vec<String> {
        self.0
    }

    /// The local users on whose behalf the current Tokio task works.
    pub(crate) fn current() -> Callers {
        CALLERS.try_with(Callers::clone).unwrap_or_default()
    }

    pub(crate) fn add(&mut self, others: &Callers) {
        for caller in &others.0 {
            if self.0.len() < CALLERS_MAX && !self.0.contains(caller) {
                self.0.push(caller.clone());
            }
        }
    }

    /// Runs `work`, whose changes are logged as these users'.
    pub(crate) fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CALLERS.scope(self, work)
    }
}
