//! The record of the tokens that people have, and of those that were revoked. It holds no secret.

use keelfs_proto::limits::{CHANGE_ITEMS_MAX, PAGE_ITEMS_MAX, TASK_LIFETIME, TOKENS_MAX};
use keelfs_proto::wire::{Claims, ListedToken, Revocations};

use super::State;
use crate::stored::TokenRow;

/// A row outlasts its token by this much: for the tokens of its jobs' tasks, and for clocks that are off.
const KEPT_SECONDS: u64 = 2 * TASK_LIFETIME.as_secs();

impl State {
    pub(crate) fn has_token(&self, id: u64) -> bool {
        self.tokens.contains(id)
    }

    pub(crate) fn has_room_for_tokens(&self) -> bool {
        self.tokens.len() < TOKENS_MAX
    }

    pub(super) fn enrol_token(&mut self, row: &TokenRow) {
        if !self.has_token(row.id) {
            self.tokens.insert(row.id, &TokenRow { enrolled: self.meta.uptime, ..row.clone() });
        }
    }

    pub(super) fn revoke_tokens(&mut self, ids: &[u64], time: i64) {
        let revoked = (time / 1_000_000_000).max(1) as u64;
        for id in ids {
            if let Some(row) = self.tokens.get(*id).filter(|row| row.revoked == 0) {
                self.tokens.insert(*id, &TokenRow { revoked, ..row });
                self.meta.revocations = self.meta.edits;
            }
        }
    }

    /// Some of the tokens that need no record any more at `now`, in seconds since 1970.
    ///
    /// The clock may be far ahead, and a revoked token that was forgotten would work again once the
    /// clock is put right. So the token's whole lifetime must also have passed in the cluster's uptime.
    pub(crate) fn spent_tokens(&self, now: u64) -> Vec<u64> {
        let is_spent = |row: &TokenRow| {
            let start = if row.issued == 0 { row.revoked } else { row.issued };
            let on_record = (self.meta.uptime - row.enrolled) / 1000;
            row.expires.max(row.revoked).saturating_add(KEPT_SECONDS) < now
                && row.expires.saturating_sub(start).saturating_add(KEPT_SECONDS) < on_record
        };
        let spent = self.tokens.iter().filter(|(_, row)| is_spent(row));
        spent.map(|(id, _)| id).take(CHANGE_ITEMS_MAX).collect()
    }

    pub(super) fn forget_tokens(&mut self, ids: &[u64]) {
        ids.iter().for_each(|id| _ = self.tokens.remove(*id));
        self.meta.revocations = self.meta.edits;
    }

    pub(crate) fn revocations(&self) -> Revocations {
        let tokens = self.tokens.iter().filter(|(_, row)| row.revoked != 0).map(|(id, _)| id);
        Revocations { version: self.meta.revocations, tokens: tokens.collect() }
    }

    pub(crate) fn tokens_of(&self, user: &str) -> Vec<u64> {
        self.tokens.iter().filter(|(_, row)| row.user == user).map(|(id, _)| id).collect()
    }

    pub(crate) fn tokens_after(&self, after: u64) -> Vec<ListedToken> {
        self.list_tokens(self.tokens.keys_from(after).filter(|id| *id != after))
    }

    /// The first page of them.
    pub(crate) fn list_tokens(&self, ids: impl Iterator<Item = u64>) -> Vec<ListedToken> {
        let listed =
            |TokenRow { id, user, groups, admin, issued, expires, key, revoked, .. }| {
                let claims =
                    Claims { id, user, groups, admin, issued, expires, key, ..Claims::default() };
                ListedToken { claims: Some(claims), revoked: revoked != 0, retired: false }
            };
        ids.filter_map(|id| self.tokens.get(id)).take(PAGE_ITEMS_MAX).map(listed).collect()
    }
}

impl From<Claims> for TokenRow {
    fn from(Claims { id, user, groups, admin, issued, expires, key, .. }: Claims) -> TokenRow {
        TokenRow { id, user, groups, admin, issued, expires, key, revoked: 0, enrolled: 0 }
    }
}
