//! Issuing and revoking users' tokens.

use std::time::Duration;

use keelfs_meta::schema::{TokenIds, edit};
use keelfs_proto::limits::{CHANGE_ITEMS_MAX, TOKENS_MAX};
use keelfs_proto::wire::{Claims, Failure, IssueToken, Revoke, TokenList, revoke};
use keelfs_proto::{Result, fail};

use crate::node::NameNode;

impl NameNode {
    /// Returns the token and its id.
    pub(super) async fn issue_token(&self, order: IssueToken) -> Result<(String, u64), Failure> {
        if !self.group.machine.read().state.tokens().has_room_for_tokens() {
            fail!(
                LimitExceeded,
                "{TOKENS_MAX} tokens are on record, until two weeks after their ends"
            );
        }
        let (secret, lifetime) = (&self.config.secret, Duration::from_secs(order.seconds));
        let token = secret.listed_token(order.claims.unwrap_or_default(), lifetime)?;
        let claims = secret.open_token(&token)?;
        self.enrol(&claims).await.map(|()| (token, claims.id))
    }

    /// Puts a token on record, unless it is there.
    pub(super) async fn enrol(&self, claims: &Claims) -> Result<(), Failure> {
        if !self.group.machine.read().state.tokens().has_token(claims.id) {
            self.group.propose(edit::Body::EnrolToken(claims.clone().into())).await?;
        }
        Ok(())
    }

    pub(super) async fn revoke(&self, order: Revoke) -> Result<TokenList, Failure> {
        let ids = match order.body {
            Some(revoke::Body::Id(id))
                if self.group.machine.read().state.tokens().has_token(id) =>
            {
                vec![id]
            }
            Some(revoke::Body::Id(id)) => fail!(NotFound, "no token {id:016x} is on record"),
            Some(revoke::Body::User(user)) => {
                let ids = self.group.machine.read().state.tokens().tokens_of(&user);
                if ids.is_empty() {
                    fail!(NotFound, "no token of user {user:?} is on record");
                }
                ids
            }
            Some(revoke::Body::Token(token)) => {
                let Ok(claims) = self.config.secret.open_token(&token) else {
                    fail!(NotFound, "that is not a token of this cluster");
                };
                self.enrol(&claims).await.map(|()| vec![claims.id])?
            }
            None => fail!(Unsupported, "this NameNode does not know what is to be revoked"),
        };
        for ids in ids.chunks(CHANGE_ITEMS_MAX).map(Vec::from) {
            self.group.propose(edit::Body::RevokeTokens(TokenIds { ids })).await?;
        }
        Ok(TokenList {
            tokens: self.group.machine.read().state.tokens().list_tokens(ids.into_iter()),
        })
    }
}
