//! The record of the tokens that people have, and of those that were revoked. It holds no secret.

use keelfs_proto::limits::{CHANGE_ITEMS_MAX, PAGE_ITEMS_MAX, TASK_LIFETIME, TOKENS_MAX};
use keelfs_proto::wire::{Claims, ListedToken, Revocations};

use crate::schema::{Meta, TokenRow};
use crate::store::{Sections, table_group};

/// How long a token's record is kept after the token ends. This covers the tokens of its jobs'
/// tasks, and clocks that are off.
const KEPT_SECONDS: u64 = 2 * TASK_LIFETIME.as_secs();

table_group! {
    /// A revoked token stays on record for as long as it could otherwise be used.
    pub struct Tokens {
        /// The number of the last edit that changed which tokens are revoked.
        revocations_version: u64,
    }
    tables {
        31 tokens: u64 => TokenRow,
    }
}

impl Tokens {
    pub(crate) fn load(header: &Meta, sections: &mut Sections) -> Tokens {
        Tokens { revocations_version: header.revocations, ..Tokens::from_sections(sections) }
    }

    pub fn revocations_version(&self) -> u64 {
        self.revocations_version
    }

    pub fn has_token(&self, id: u64) -> bool {
        self.tokens.contains(id)
    }

    pub fn has_room_for_tokens(&self) -> bool {
        self.tokens.len() < TOKENS_MAX
    }

    pub(crate) fn enrol_token(&mut self, row: &TokenRow, uptime: u64) {
        if !self.has_token(row.id) {
            self.tokens.insert(row.id, &TokenRow { enrolled: uptime, ..row.clone() });
        }
    }

    pub(crate) fn revoke_tokens(&mut self, ids: &[u64], time: i64, edit: u64) {
        let revoked = (time / 1_000_000_000).max(1) as u64;
        for id in ids {
            if let Some(row) = self.tokens.get(*id).filter(|row| row.revoked == 0) {
                self.tokens.insert(*id, &TokenRow { revoked, ..row });
                self.revocations_version = edit;
            }
        }
    }

    /// Some of the tokens that need no record any more at `now`, in seconds since 1970.
    ///
    /// The clock may be far ahead, and a revoked token that was forgotten would work again once the
    /// clock is put right. So the token's whole lifetime must also have passed in the cluster's
    /// uptime.
    pub fn spent_tokens(&self, now: u64, uptime: u64) -> Vec<u64> {
        let is_spent = |row: &TokenRow| {
            let start = if row.issued == 0 { row.revoked } else { row.issued };
            let on_record = (uptime - row.enrolled) / 1000;
            row.expires.max(row.revoked).saturating_add(KEPT_SECONDS) < now
                && row.expires.saturating_sub(start).saturating_add(KEPT_SECONDS) < on_record
        };
        let spent = self.tokens.iter().filter(|(_, row)| is_spent(row));
        spent.map(|(id, _)| id).take(CHANGE_ITEMS_MAX).collect()
    }

    pub(crate) fn forget_tokens(&mut self, ids: &[u64], edit: u64) {
        ids.iter().for_each(|id| _ = self.tokens.remove(*id));
        self.revocations_version = edit;
    }

    pub fn revocations(&self) -> Revocations {
        let tokens = self.tokens.iter().filter(|(_, row)| row.revoked != 0).map(|(id, _)| id);
        Revocations { version: self.revocations_version, tokens: tokens.collect() }
    }

    pub fn tokens_of(&self, user: &str) -> Vec<u64> {
        self.tokens.iter().filter(|(_, row)| row.user == user).map(|(id, _)| id).collect()
    }

    pub fn tokens_after(&self, after: u64) -> Vec<ListedToken> {
        self.list_tokens(self.tokens.keys_from(after).filter(|id| *id != after))
    }

    /// The first page of the tokens with these ids.
    pub fn list_tokens(&self, ids: impl Iterator<Item = u64>) -> Vec<ListedToken> {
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
