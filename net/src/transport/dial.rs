//! Whether a process uses TLS, whom it trusts, and dialling accordingly.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use keelfs_os::tcp::{self, TcpSocket, TcpStream};
use parking_lot::RwLock;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, cipher_suite};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig};
use tokio_rustls::TlsConnector;

use super::stream::Io;
use super::tls_error::tls_failure;
use super::{Socket, Stream, loopback};
use keelfs_proto::settings::LOCAL_PLAN_FILE;
use keelfs_proto::{Error, ErrorKind, Result, fail};

/// The ALPN names by which a TLS handshake chooses the protocol.
pub(super) const GRPC: &[u8] = b"h2";
pub(super) const DATA: &[u8] = b"keelfs-data";
/// A server prefers HTTP/1.1. So a browser, which offers both, gets that, and only a caller that
/// offers nothing but HTTP/2 gets gRPC.
const HTTP: &[u8] = b"http/1.1";
/// The peer's kernel accepts a connection however busy its process is, so this need only allow for
/// lost packets. A machine without power then delays a writer by much less than `io_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How a process dials and accepts connections. The default has no TLS. Clones share their
/// certificates.
#[derive(Clone, Default)]
pub struct Transport {
    tls: Option<Arc<RwLock<TlsConfigs>>>,
    /// The uid under which the nodes of a local cluster run.
    local_owner: Option<u32>,
}

#[derive(Clone)]
struct TlsConfigs {
    authorities: String,
    verifier: Arc<WebPkiServerVerifier>,
    grpc: Arc<ClientConfig>,
    data: Arc<ClientConfig>,
    server: Option<Arc<ServerConfig>>,
}

impl Transport {
    /// A transport that dials with TLS, and trusts the certificates that these `authorities` have
    /// signed. All certificates and keys in this module are PEM text.
    pub fn trusting(authorities: &str) -> Result<Transport> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(authorities)? {
            roots.add(certificate).map_err(invalid)?;
        }
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider());
        let verifier = verifier.build().map_err(invalid)?;
        let builder = ClientConfig::builder_with_provider(provider());
        let builder =
            builder.with_protocol_versions(&[&rustls::version::TLS13]).map_err(invalid)?;
        let client = builder.with_webpki_verifier(verifier.clone()).with_no_client_auth();
        let [grpc, data] = [GRPC, DATA].map(|protocol| {
            let mut client = client.clone();
            client.alpn_protocols = vec![protocol.into()];
            Arc::new(client)
        });
        let tls =
            TlsConfigs { authorities: authorities.into(), verifier, grpc, data, server: None };
        Ok(Transport { tls: Some(Arc::new(tls.into())), local_owner: None })
    }

    /// For credentials that were read from `folder`. If that holds a local cluster, a node must run
    /// as the cluster's owner: another user could listen on its port while it is down, and so be
    /// sent a token.
    #[must_use]
    pub fn for_folder(self, folder: &Path) -> Transport {
        let plan = folder.join(LOCAL_PLAN_FILE).metadata();
        Transport { local_owner: plan.ok().map(|plan| plan.uid()), ..self }
    }

    /// Checks who runs the server of a local cluster. With TLS there is no need, since the
    /// certificate shows who the server is.
    fn check_server(&self, tcp: impl AsFd) -> io::Result<()> {
        let owner = self.local_owner.filter(|_| !self.is_encrypted());
        owner.map_or(Ok(()), |owner| loopback::require_server_uid(tcp, owner))
    }

    /// Adds the certificate with which a node accepts connections at `address`. It fails if other
    /// nodes would not trust that certificate.
    pub fn serving(self, chain: &str, key: &str, address: &str) -> Result<Transport> {
        let Some(mut tls) = self.tls.as_ref().map(|tls| tls.write()) else {
            fail!(InvalidInput, "a certificate needs its authority");
        };
        let (chain, name) = (certificates(chain)?, server_name(address)?);
        let Ok(key) = PrivateKeyDer::from_pem_slice(without_bom(key)) else {
            fail!(InvalidInput, "there is no private key in PEM form, or it has a passphrase");
        };
        let verified =
            tls.verifier.verify_server_cert(&chain[0], &chain[1..], &name, &[], UnixTime::now());
        verified.map_err(|error| invalid(error).context("other nodes would not trust it"))?;
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(invalid)?;
        let server = builder.with_no_client_auth().with_single_cert(chain, key);
        let mut server = server.map_err(|error| invalid(error).context("its key does not fit"))?;
        server.alpn_protocols = [HTTP, GRPC, DATA].map(Vec::from).into();
        tls.server = Some(server.into());
        drop(tls);
        Ok(self)
    }

    /// Makes new connections use the certificates of `other`.
    pub fn renew(&self, other: &Transport) {
        if let (Some(own), Some(other)) = (&self.tls, &other.tls) {
            let other = other.read().clone();
            *own.write() = other;
        }
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub fn authorities(&self) -> Option<String> {
        self.tls.as_ref().map(|tls| tls.read().authorities.clone())
    }

    pub(super) fn server(&self) -> Option<Arc<ServerConfig>> {
        self.tls.as_ref()?.read().server.clone()
    }

    /// Connects to a data port.
    pub(crate) async fn dial(&self, address: &str) -> io::Result<Stream> {
        self.connect(address, |tls| &tls.data).await
    }

    pub(crate) async fn dial_grpc(&self, address: &str) -> io::Result<Stream> {
        self.connect(address, |tls| &tls.grpc).await
    }

    async fn connect(
        &self,
        address: &str,
        choose: fn(&TlsConfigs) -> &Arc<ClientConfig>,
    ) -> io::Result<Stream> {
        let mut attempt = Err(io::Error::other("the name has no address"));
        for resolved in tcp::resolve(address).await? {
            if attempt.is_err() {
                let tried = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(resolved));
                attempt = tried.await.unwrap_or_else(|late| Err(late.into()));
            }
        }
        let tcp = attempt?;
        self.check_server(&tcp)?;
        tcp.set_nodelay()?;
        let io = match self.tls.as_ref().map(|tls| choose(&tls.read()).clone()) {
            None => Io::Plain(tcp),
            Some(config) => {
                let tls = TlsConnector::from(config).connect(server_name(address)?, tcp).await;
                Io::Tls(Box::new(tls.map_err(handshake_failure)?.into()))
            }
        };
        Ok(Stream { io, accepted: None })
    }

    /// Connects a thread to a data port. Each address of the name gets `connect_timeout`, and at
    /// most five seconds. `timeout` then bounds each read and write.
    pub fn dial_blocking(
        &self,
        address: &str,
        connect_timeout: Duration,
        timeout: Duration,
    ) -> io::Result<Socket> {
        let patience = connect_timeout.min(CONNECT_TIMEOUT);
        let mut attempt = Err(io::Error::other("the name has no address"));
        for resolved in tcp::resolve_blocking(address)? {
            attempt = attempt.or_else(|_| TcpSocket::connect(resolved, patience));
        }
        let tcp = attempt?;
        self.check_server(&tcp)?;
        tcp.set_read_timeout(Some(timeout))?;
        tcp.set_write_timeout(Some(timeout))?;
        let Some(config) = self.tls.as_ref().map(|tls| tls.read().data.clone()) else {
            return Ok(Socket::new(tcp, None, None));
        };
        let mut session = ClientConnection::new(config, server_name(address)?).map_err(invalid)?;
        while session.is_handshaking() {
            session.complete_io(&mut &tcp).map_err(handshake_failure)?;
        }
        Ok(Socket::new(tcp, Some(session.into()), None))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_encrypted() { "Tls" } else { "Plain" })
    }
}

/// The cipher suites, with AES-128 first since it is the fastest for bulk data.
fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, as the threat model says")]
    let mut provider = ring::default_provider();
    provider.cipher_suites.sort_by_key(|suite| *suite != cipher_suite::TLS13_AES_128_GCM_SHA256);
    provider.into()
}

fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(without_bom(text)).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => fail!(InvalidInput, "there is no whole certificate in PEM form"),
    }
}

fn without_bom(text: &str) -> &[u8] {
    text.trim_start_matches('\u{feff}').as_bytes()
}

/// The host of `host` or `host:port`, without the brackets of an IPv6 address.
pub fn host_of(address: &str) -> &str {
    let with_port = address.rsplit_once(':').filter(|_| !address.ends_with(']'));
    with_port.map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

fn server_name(address: &str) -> Result<ServerName<'static>> {
    let host = host_of(address);
    ServerName::try_from(host.to_owned()).map_err(|error| invalid(error).context(host))
}

fn invalid(error: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidInput, error.to_string())
}

fn handshake_failure(error: io::Error) -> io::Error {
    use io::ErrorKind::{ConnectionReset, UnexpectedEof};
    match error.kind() {
        kind @ (ConnectionReset | UnexpectedEof) => {
            io::Error::new(kind, "it hung up on the TLS handshake; it may have no TLS, or be full")
        }
        _ => tls_failure(error),
    }
}
