//! What the scheduler has in every term: its settings, and the means to act for a job's submitter.

use keelfs_client::Config;
use keelfs_client_core::config::acting_as;
use keelfs_net::token::{Secret, expiry};
use keelfs_proto::limits::TASK_LIFETIME;
use keelfs_proto::wire::Claims;

use crate::config::SchedulerConfig;

/// What is the same in every term.
pub(crate) struct SchedulerContext {
    pub(crate) cluster: Config,
    pub(crate) secret: Secret,
    pub(crate) config: SchedulerConfig,
}

impl SchedulerContext {
    /// A task's token is revoked with the one that submitted its job, and may outlive it.
    pub(crate) fn task_token(&self, submitter: &Claims) -> String {
        let Claims { user, groups, admin, id, parent_expires, .. } = submitter.clone();
        let expires = expiry(TASK_LIFETIME);
        self.secret.token(Claims {
            user,
            groups,
            admin,
            id,
            parent_expires,
            expires,
            ..Claims::default()
        })
    }

    /// It can clean up after a job whatever has become of the submitter's token.
    pub(crate) fn acting_as(&self, claims: &Claims) -> Config {
        let Claims { user, groups, admin, .. } = claims.clone();
        acting_as(
            &self.cluster,
            &self.secret,
            &Claims { user, groups, admin, ..Claims::of_cluster() },
        )
    }

    pub(crate) fn acting_as_itself(&self) -> Config {
        self.acting_as(&Claims::of_cluster())
    }
}
