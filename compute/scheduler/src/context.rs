//! What the scheduler has in every term: its settings, and the means to act for a job's submitter.

use keelfs_client::Config;
use keelfs_client_core::config::acting_as;
use keelfs_net::token::{Secret, expiry};
use keelfs_proto::limits::TASK_LIFETIME;
use keelfs_proto::wire::Claims;

use crate::config::SchedulerConfig;

/// The part of the scheduler that outlasts a term of leadership.
pub(crate) struct SchedulerContext {
    pub(crate) cluster: Config,
    pub(crate) secret: Secret,
    pub(crate) config: SchedulerConfig,
}

impl SchedulerContext {
    /// A token with the submitter's rights, for one attempt. Revoking the token that submitted the
    /// job also revokes this token, but the expiry of that token does not end it.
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

    /// A client configuration with the user and groups of `claims`. It does not depend on the
    /// submitter's token, so the scheduler can clean up after a job whose token has been revoked.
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
