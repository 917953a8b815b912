//! Users' tokens.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use keelfs_os::clock;
use keelfs_proto::wire::{self, Claims, TokenList, command, query, revoke};
use keelfs_proto::{Error, Result, fail};

use super::Admin;

/// The id of a token or a key, which reveals nothing secret. It is written as 16 hexadecimal
/// digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CredentialId(pub(super) u64);

/// The user, groups, rights and lifetime of a new token.
#[derive(Clone, Debug)]
pub struct TokenOptions(Claims, Duration);

/// A token that the cluster has issued, or has seen in use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenRecord {
    /// The token's id, as the audit log shows it.
    pub id: CredentialId,
    /// The user that the token names.
    pub user: String,
    /// That user's groups.
    pub groups: Vec<String>,
    /// Whether the token is an administrator's, who may do anything.
    pub admin: bool,
    /// When the token was issued.
    pub issued: SystemTime,
    /// When the token expires.
    pub expires: SystemTime,
    /// The id of the key that signed the token.
    pub key: CredentialId,
    /// Whether the token has been revoked.
    pub revoked: bool,
    /// Whether the key that signed the token has been retired, which ends the token too.
    pub retired: bool,
}

impl TokenRecord {
    /// Whether the cluster accepts the token now.
    pub fn is_valid(&self) -> bool {
        !self.revoked && !self.retired && self.expires > clock::time_of_day()
    }
}

impl TokenOptions {
    /// Options for the token of an ordinary user who is in no group.
    pub fn new(user: impl Into<String>, lifetime: Duration) -> TokenOptions {
        TokenOptions(Claims { user: user.into(), ..Claims::default() }, lifetime)
    }

    /// The user's groups.
    #[must_use]
    pub fn groups(mut self, groups: impl IntoIterator<Item = impl Into<String>>) -> TokenOptions {
        self.0.groups = groups.into_iter().map(Into::into).collect();
        self
    }

    /// Whether the user may do anything.
    #[must_use]
    pub fn admin(mut self, admin: bool) -> TokenOptions {
        self.0.admin = admin;
        self
    }
}

impl Admin {
    /// Returns a new token. The cluster keeps a record of the token, but cannot show the token
    /// itself again.
    pub async fn issue_token(&self, options: &TokenOptions) -> Result<String> {
        let order =
            wire::IssueToken { claims: Some(options.0.clone()), seconds: options.1.as_secs() };
        Ok(self.order::<wire::Issued>(command::Body::IssueToken(order)).await?.token)
    }

    /// The tokens on record, by user and age. Each stays until two weeks after its end.
    pub async fn tokens(&self) -> Result<Vec<TokenRecord>> {
        let mut all = Vec::<TokenRecord>::new();
        loop {
            let after = all.last().map_or(0, |last| last.id.0);
            match records(self.leader.query(query::Body::ListTokens(after)).await?) {
                page if page.is_empty() => break,
                page => all.extend(page),
            }
        }
        all.sort_by(|a, b| (&a.user, a.issued).cmp(&(&b.user, b.issued)));
        Ok(all)
    }

    /// Ends a token, and all that was obtained with it: open connections, grants and jobs.
    /// NameNodes refuse it from now on, and DataNodes from their next heartbeat.
    pub async fn revoke_token_id(&self, id: CredentialId) -> Result<Vec<TokenRecord>> {
        self.revoke(revoke::Body::Id(id.0)).await
    }

    /// Like `revoke_token_id`, but takes the token itself, which need not be on record.
    pub async fn revoke_token(&self, token: &str) -> Result<Vec<TokenRecord>> {
        self.revoke(revoke::Body::Token(token.trim().into())).await
    }

    /// Revokes each of a user's tokens that is on record. Returns the records of the first 1,000.
    pub async fn revoke_tokens_of(&self, user: &str) -> Result<Vec<TokenRecord>> {
        self.revoke(revoke::Body::User(user.into())).await
    }

    async fn revoke(&self, body: revoke::Body) -> Result<Vec<TokenRecord>> {
        self.order(command::Body::Revoke(wire::Revoke { body: Some(body) })).await.map(records)
    }
}

fn records(list: TokenList) -> Vec<TokenRecord> {
    // Cap the time at about the year 9900, since a date after 9999 cannot be formatted.
    let time = |seconds: u64| UNIX_EPOCH + Duration::from_secs(seconds.min(250_000_000_000));
    let record = |wire::ListedToken { claims, revoked, retired }| {
        let Claims { id, user, groups, admin, issued, expires, key, .. } =
            claims.unwrap_or_default();
        let (issued, expires) = (time(issued), time(expires));
        TokenRecord {
            id: CredentialId(id),
            user,
            groups,
            admin,
            issued,
            expires,
            key: CredentialId(key),
            revoked,
            retired,
        }
    };
    list.tokens.into_iter().map(record).collect()
}

impl fmt::Display for CredentialId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for CredentialId {
    type Err = Error;

    fn from_str(text: &str) -> Result<CredentialId> {
        match u64::from_str_radix(text, 16) {
            Ok(id) if text.len() == 16 => Ok(CredentialId(id)),
            _ => fail!(InvalidInput, "an id is 16 hexadecimal digits"),
        }
    }
}
