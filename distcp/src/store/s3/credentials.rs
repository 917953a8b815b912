//! Who signs the requests: the first provider of `fs.s3a.aws.credentials.provider` that has keys.
//!
//! A machine's own role is asked for only if the chain names a provider of that kind. Otherwise a
//! user who forgot their keys would act as the DataNode.

use std::sync::Arc;

use Provider::*;
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_proto::fail;
use object_store::aws::{
    AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, AwsCredentialProvider,
};
use object_store::{RetryConfig, StaticCredentialProvider};

use super::config::Lookup;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Provider {
    /// Keys from the `fs.s3a.` properties, with a session token.
    Temporary,
    /// Keys from the `fs.s3a.` properties, without a session token.
    Simple,
    Environment,
    /// The shared credentials file of Amazon's tools.
    Profile,
    Anonymous,
    WebIdentity,
    Container,
    Instance,
}

const DEFAULT_CHAIN: [Provider; 4] = [Temporary, Simple, Environment, Profile];

/// Picks the provider for a bucket. `None` means that requests are not signed.
pub(super) async fn choose(lookup: Lookup<'_>) -> Result<Option<AwsCredentialProvider>> {
    let mut refusals = String::new();
    for class in classes(lookup) {
        for &provider in providers(class)? {
            if provider == Anonymous {
                return Ok(None);
            }
            let Some(found) = provider.open(lookup)? else { continue };
            match found.get_credential().await {
                Ok(_) => return Ok(Some(found)),
                Err(error) => refusals += &format!("; the provider {provider:?} failed: {error}"),
            }
        }
    }
    match lookup.property("aws.credentials.provider") {
        Some(_) => fail!(
            Unauthenticated,
            "no provider in fs.s3a.aws.credentials.provider has credentials{refusals}"
        ),
        None => fail!(
            Unauthenticated,
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or fs.s3a.access.key and \
             fs.s3a.secret.key, or AWS_SKIP_SIGNATURE=true for a public bucket"
        ),
    }
}

/// The chain's Java classes, without their packages. `None` stands for the default chain.
fn classes(lookup: Lookup<'_>) -> Vec<Option<&str>> {
    match lookup.property("aws.credentials.provider") {
        _ if lookup.is_on("skip_signature") => vec![Some("Anonymous")],
        None => vec![None],
        Some(chain) => {
            let names = chain.split(',').map(str::trim).filter(|name| !name.is_empty());
            names.map(|name| name.rsplit('.').next()).collect()
        }
    }
}

fn providers(class: Option<&str>) -> Result<&'static [Provider]> {
    let known: [(&str, &[Provider]); 10] = [
        ("Temporary", &[Temporary]),
        ("Simple", &[Simple]),
        ("Environment", &[Environment]),
        ("Profile", &[Profile]),
        ("Anonymous", &[Anonymous]),
        ("WebIdentity", &[WebIdentity]),
        ("Container", &[Container]),
        ("Instance", &[Instance]),
        ("Default", &[Environment, WebIdentity, Profile, Container, Instance]),
        // This provider reads a JVM's system properties, and there is no JVM.
        ("SystemPropert", &[]),
    ];
    let Some(class) = class else { return Ok(&DEFAULT_CHAIN) };
    if class.starts_with("IAMInstance") || class.starts_with("EC2Container") {
        return Ok(&[Container, Instance]);
    }
    match known.iter().find(|(start, _)| class.starts_with(start)) {
        Some((_, providers)) => Ok(providers),
        None => fail!(Unsupported, "the credentials provider {class} is not supported"),
    }
}

impl Provider {
    /// Returns `None` if this provider is not configured.
    fn open(self, lookup: Lookup<'_>) -> Result<Option<AwsCredentialProvider>> {
        let variable = |name| lookup.variable(name);
        match self {
            Temporary | Simple => {
                let [id, secret, token] =
                    ["access.key", "secret.key", "session.token"].map(|key| lookup.property(key));
                let token = token.filter(|_| self == Temporary);
                if (self == Temporary && token.is_none()) || id.or(secret).or(token).is_none() {
                    return Ok(None);
                }
                // A missing half comes from the variables, so that the secret can stay off the
                // command line.
                let secret = secret.or(variable("secret_access_key"));
                fixed([id.or(variable("access_key_id")), secret, token])
            }
            Environment => fixed(KEY_NAMES.map(variable)),
            Profile => fixed(KEY_NAMES.map(|name| lookup.access.get("aws-profile", name))),
            Anonymous => Ok(None),
            WebIdentity | Container | Instance => self.role(lookup).map(role).transpose(),
        }
    }

    /// The settings that make `object_store` ask this provider, and no other. Given only some of
    /// them, it would go on to the instance's metadata service.
    fn role(self, lookup: Lookup<'_>) -> Option<Vec<(Key, &str)>> {
        let given = |key, name| Some((key, lookup.variable(name)?));
        let mut settings = match self {
            WebIdentity => vec![
                given(Key::WebIdentityTokenFile, "web_identity_token_file")?,
                given(Key::RoleArn, "role_arn")?,
            ],
            Container => {
                let relative = "container_credentials_relative_uri";
                let token = lookup.variable("container_authorization_token_file");
                match given(Key::ContainerCredentialsRelativeUri, relative) {
                    Some(relative) => vec![relative],
                    None => vec![
                        given(Key::ContainerCredentialsFullUri, "container_credentials_full_uri")?,
                        (Key::ContainerAuthorizationTokenFile, token.unwrap_or("/dev/null")),
                    ],
                }
            }
            _ if lookup.is_on("ec2_metadata_disabled") => return None,
            _ => {
                let names = ["ec2_metadata_service_endpoint", "metadata_endpoint"];
                let endpoint = names.iter().find_map(|name| lookup.variable(name));
                Vec::from_iter(
                    endpoint.map(|url| (Key::MetadataEndpoint, url.trim_end_matches('/'))),
                )
            }
        };
        let optional = [
            given(Key::Region, "region"),
            given(Key::RoleSessionName, "role_session_name"),
            given(Key::StsEndpoint, "endpoint_url_sts"),
            given(Key::ImdsV1Fallback, "imdsv1_fallback"),
        ];
        settings.extend(optional.into_iter().flatten());
        Some(settings)
    }
}

/// The names of the keys in the variables and in the shared credentials file, without `aws_`.
const KEY_NAMES: [&str; 3] = ["access_key_id", "secret_access_key", "session_token"];

/// The keys of one profile in the text of a shared credentials file, under [`KEY_NAMES`].
pub(crate) fn profile_keys<'a>(text: &'a str, profile: &str) -> Vec<(&'a str, &'a str)> {
    let heading = format!("[{profile}]");
    let lines = text.lines().map(str::trim).skip_while(|line| *line != heading).skip(1);
    let pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| {
        let (name, value) = line.split_once('=')?;
        Some((name.trim().strip_prefix("aws_")?, value.trim()))
    });
    pairs.filter(|(name, _)| KEY_NAMES.contains(name)).collect()
}

fn fixed([id, secret, token]: [Option<&str>; 3]) -> Result<Option<AwsCredentialProvider>> {
    let Some((id, secret)) = id.zip(secret) else { return Ok(None) };
    if id.chars().chain(token.unwrap_or_default().chars()).any(|c| !c.is_ascii_graphic()) {
        fail!(InvalidInput, "the access key or the session token is not printable ASCII");
    }
    let (key_id, secret_key, token) = (id.into(), secret.into(), token.map(Into::into));
    Ok(Some(Arc::new(StaticCredentialProvider::new(AwsCredential { key_id, secret_key, token }))))
}

/// The provider renews its keys before they expire.
fn role(settings: Vec<(Key, &str)>) -> Result<AwsCredentialProvider> {
    // Outside a cloud nothing answers, and the next provider should not have to wait long.
    let builder = AmazonS3Builder::new()
        .with_bucket_name("unused")
        .with_retry(RetryConfig { max_retries: 2, ..RetryConfig::default() });
    let builder =
        settings.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let store = builder.build().map_err(|error| Error::new(ErrorKind::Other, error.to_string()))?;
    Ok(store.credentials().clone())
}
