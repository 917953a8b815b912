//! `keelfs admin token`: issuing, listing and revoking users' tokens, and exporting one for Hadoop.

use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Subcommand;
use keelfs_client::{Admin, Attributes, Client, Config, ErrorKind, TokenOptions, TokenRecord};
use keelfs_client_core::config::client_file;
use keelfs_net::token::Token;
use keelfs_proto::paths;
use keelfs_proto::wire::Claims;
use serde_json::{Value, json};

use super::hadoop::service_name;
use super::outcome::Outcome;
use super::timing::parse_duration;
use crate::config::{check_account_name, read_secret, write_private};
use crate::output::{count, printable, shell_word, table};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a token for a user, and their home directory
    Issue(Issue),
    /// Show the tokens that were issued or have been used
    List {
        /// Include tokens that have expired or were revoked
        #[arg(long)]
        all: bool,
    },
    /// Revoke a token at once, which also ends its connections and its jobs
    Revoke {
        /// A token's id, or the token itself
        #[arg(required_unless_present = "user", conflicts_with = "user", value_name = "ID|TOKEN")]
        token: Option<String>,
        /// Revoke every listed token of this user
        #[arg(long)]
        user: Option<String>,
    },
    /// Write your own token in Hadoop's form; this needs no admin rights and no running cluster
    Hadoop {
        /// The file for HADOOP_TOKEN_FILE_LOCATION
        file: PathBuf,
        /// The NAME in hdfs://NAME/, as given to hadoop-config
        #[arg(long, default_value = "keelfs", value_name = "NAME", value_parser = service_name)]
        nameservice: String,
    },
}

#[derive(clap::Args)]
pub(crate) struct Issue {
    /// The user whom the token names
    #[arg(value_parser = check_account_name)]
    user: String,
    /// A group of the user; may be repeated
    #[arg(long, value_parser = check_account_name)]
    group: Vec<String>,
    /// Let the user do anything
    #[arg(long)]
    admin: bool,
    /// How long the token is valid, such as 12h or 90d
    #[arg(long, default_value = "30d", value_name = "DURATION", value_parser = parse_duration)]
    lifetime: Duration,
    /// Write a whole client.toml for the user, instead of printing the token
    #[arg(long, value_name = "FILE")]
    client_file: Option<PathBuf>,
    /// Sign the token with the cluster's secret, which needs no token and no running cluster
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

pub(super) async fn run(
    command: Command,
    config: impl FnOnce() -> Result<Config>,
) -> Result<Outcome> {
    match command {
        Command::Issue(order) => issue(order, config).await,
        Command::List { all } => {
            let mut tokens = Admin::new(config()?)?.tokens().await?;
            tokens.retain(|token| all || token.is_valid());
            Ok(listing(&tokens, ""))
        }
        Command::Revoke { token, user } => {
            let (admin, token) = (Admin::new(config()?)?, token.unwrap_or_default());
            let revoked = match (user, token.trim().parse()) {
                (Some(user), _) => admin.revoke_tokens_of(&user).await?,
                (None, Ok(id)) => admin.revoke_token_id(id).await?,
                (None, Err(_)) => {
                    ensure!(
                        Token::parse(token.trim()).is_ok(),
                        "that is neither a token nor an id of 16 hexadecimal digits; for all of a user's, write --user NAME"
                    );
                    admin.revoke_token(&token).await?
                }
            };
            Ok(listing(&revoked, &format!("Revoked {}.\n", count(revoked.len() as u64, "token"))))
        }
        Command::Hadoop { file, nameservice } => for_hadoop(&config()?, &file, &nameservice),
    }
}

async fn issue(order: Issue, config: impl FnOnce() -> Result<Config>) -> Result<Outcome> {
    let Issue { user, group: groups, admin, lifetime, client_file: file, secret_file } = order;
    let config = (file.is_some() || secret_file.is_none()).then(config).transpose()?;
    let token = match (secret_file, &config) {
        (Some(path), _) => read_secret(&path)?
            .listed_token(Claims { user, groups, admin, ..Claims::default() }, lifetime)?,
        (None, config) => {
            let config =
                config.as_ref().expect("without --secret-file, the configuration is loaded");
            let options = TokenOptions::new(&user, lifetime).groups(&groups).admin(admin);
            let token = Admin::new(config.clone())?.issue_token(&options).await?;
            if let Err(error) = make_home(config, &user, groups.first()).await {
                eprintln!(
                    "keelfs: the token is valid, but its user has no home directory: {error}"
                );
            }
            token
        }
    };
    let id = format!("{:016x}", Token::parse(&token)?.unverified_claims()?.id);
    let Some((file, config)) = file.zip(config) else {
        return Ok(Outcome::success(token.clone(), json!({ "token": token, "id": id })));
    };
    write_private(&file, with_own_settings(&client_file(&config, &token, None), &file)?)?;
    let text = format!("Token {id} is in {}, for KEELFS_CONFIG or --config.", printable(&file));
    Ok(Outcome::success(text, json!({ "id": id, "client_file": file.to_string_lossy() })))
}

/// Carries `timeout`, `host` and `location` over from the client file that `text` will replace.
/// They describe the user's machine, and a new token should not reset them.
fn with_own_settings(text: &str, replaced: &Path) -> Result<String> {
    let mut table: toml::Table = text.parse()?;
    let mut old: toml::Table = crate::config::read(replaced).unwrap_or_default();
    table.extend(["timeout", "host", "location"].into_iter().flat_map(|key| old.remove_entry(key)));
    Ok(table.to_string())
}

/// Creates the user's home directory, which jobs and the trash need. An existing one is left as it
/// is.
async fn make_home(
    config: &Config,
    user: &str,
    group: Option<&String>,
) -> keelfs_client::Result<()> {
    let (client, home) = (Client::connect(config.clone()).await?, paths::home(user));
    client.create_dir_all(paths::HOMES, 0o755).await?;
    match client.create_dir(&home, 0o700).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => {
            made?;
            let owned = group.into_iter().fold(Attributes::new().owner(user), Attributes::group);
            client.set_attributes(home, &owned).await
        }
    }
}

fn for_hadoop(config: &Config, file: &Path, nameservice: &str) -> Result<Outcome> {
    // By default a Java client looks a token up by the NameNode's IP address, so list each NameNode
    // both by name and by address.
    let resolved = config
        .namenodes()
        .iter()
        .flat_map(|address| address.to_socket_addrs().into_iter().flatten());
    let addresses =
        resolved.map(|address| address.to_string()).chain(config.namenodes().iter().cloned());
    let addresses = Vec::from_iter(std::collections::BTreeSet::from_iter(addresses));
    write_private(file, keelfs_hadoop::token_file(config.token(), nameservice, &addresses)?)?;
    let (file, delegation) =
        (std::path::absolute(file)?, keelfs_hadoop::delegation(config.token())?);
    let text = format!(
        "For Hadoop and Spark:\n  export HADOOP_TOKEN_FILE_LOCATION={}\nFor WebHDFS:\n  delegation={delegation}",
        shell_word(&file)
    );
    Ok(Outcome::success(text, json!({ "file": file.to_string_lossy(), "delegation": delegation })))
}

fn state(token: &TokenRecord) -> &'static str {
    match token.revoked {
        true => "revoked",
        false if token.is_valid() => "valid",
        false if token.retired => "retired",
        false => "expired",
    }
}

pub(super) fn listing(tokens: &[TokenRecord], heading: &str) -> Outcome {
    let time = |time| humantime::format_rfc3339_seconds(time).to_string();
    let row = |token: &TokenRecord| {
        let role = if token.admin { "admin" } else { "user" };
        let (id, key) = (token.id.to_string(), token.key.to_string());
        [
            id,
            token.user.clone(),
            token.groups.join(","),
            role.into(),
            time(token.expires),
            key,
            state(token).into(),
        ]
    };
    let entry = |token: &TokenRecord| {
        json!({
            "id": token.id.to_string(),
            "user": token.user,
            "groups": token.groups,
            "admin": token.admin,
            "issued": time(token.issued),
            "expires": time(token.expires),
            "key": token.key.to_string(),
            "state": state(token),
        })
    };
    let rows =
        table(["ID", "USER", "GROUPS", "ROLE", "EXPIRES", "KEY", "STATE"], tokens.iter().map(row));
    Outcome::success(
        format!("{heading}{rows}"),
        json!({ "tokens": Value::from_iter(tokens.iter().map(entry)) }),
    )
}
