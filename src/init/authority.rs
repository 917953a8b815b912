//! A cluster's own certificate authority.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, ToSpan};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};

use crate::config::{self, CA_FILE};

/// The authority's private key, which never needs to leave the machine on which `init` runs.
pub(super) const CA_KEY_FILE: &str = "ca.key";
/// How long certificates are valid. Nothing renews them automatically, and an expired one would
/// stop the cluster.
const YEARS: i16 = 10;

pub(crate) struct Authority {
    /// The authority's certificate. Certificates and keys in this module are all PEM text.
    pub(crate) certificate: String,
    key: KeyPair,
}

impl Authority {
    pub(crate) fn generate() -> Result<Authority> {
        let key = KeyPair::generate()?;
        Ok(Authority { certificate: own_params(&key)?.self_signed(&key)?.pem(), key })
    }

    /// Loads the authority in `dir`, or creates one there.
    pub(super) fn open(dir: &Path) -> Result<Authority> {
        let (certificate, key) = (dir.join(CA_FILE), dir.join(CA_KEY_FILE));
        if !certificate.exists() {
            let new = Authority::generate()?;
            config::write_private(&key, new.key.serialize_pem())?;
            config::write_new_private(&certificate, &new.certificate)?;
        }
        ensure!(
            key.exists(),
            "{} is missing; put it back, or name your own certificates with --certificates",
            key.display()
        );
        let key = KeyPair::from_pem(&fs::read_to_string(&key)?)
            .with_context(|| key.display().to_string())?;
        Ok(Authority { certificate: fs::read_to_string(certificate)?, key })
    }

    /// Issues a certificate for these host names or IP addresses, and returns it with its key.
    pub(crate) fn sign(&self, hosts: &[&str]) -> Result<(String, String)> {
        let (mut params, key) = (params(hosts, "KeelFS node")?, KeyPair::generate()?);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::new(own_params(&self.key)?, &self.key);
        Ok((params.signed_by(&key, &issuer)?.pem(), key.serialize_pem()))
    }
}

/// The parameters of the authority's own certificate. Its name is derived from the key, so a later
/// run can sign more certificates from the key file alone.
fn own_params(key: &KeyPair) -> Result<CertificateParams> {
    let mut params = params(
        &[],
        &format!("KeelFS cluster {:.16}", blake3::hash(key.public_key_raw()).to_hex()),
    )?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn params(hosts: &[&str], name: &str) -> Result<CertificateParams> {
    let hosts = hosts.iter().map(|host| host.trim_matches(['[', ']']).to_owned());
    let mut params = CertificateParams::new(Vec::from_iter(hosts))?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    // Validity starts three days ago, for machines whose clocks are behind.
    let today = Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).date();
    [params.not_before, params.not_after] = [today - 3.days(), today + YEARS.years()]
        .map(|day| rcgen::date_time_ymd(day.year().into(), day.month() as u8, day.day() as u8));
    Ok(params)
}
