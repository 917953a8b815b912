//! Asking HDFS whether a file is open for writing.
//!
//! The length of an open file leaves out its last block, even what has been flushed, so a copy of
//! that length would silently lack bytes. `hdfs-native` does not offer the NameNode's call
//! `isFileClosed`, so that one call of Hadoop IPC is made here.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_proto::fail;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use crate::distcp::access::{Access, HADOOP_FILES};
use crate::distcp::wire::{IpcCall, IpcContext, IpcFlag, IpcMethod, IpcReply, IpcText};

/// Version 9 of the protocol, without SASL.
const PREAMBLE: &[u8] = b"hrpc\x09\0\0";
const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
/// The kind of a call whose messages are Protocol Buffers.
const PROTOCOL_BUFFERS: u32 = 2;
/// Stands for the number of a call in the frame that names the user.
const CONTEXT_CALL: i32 = -3;
const SUCCESS: u32 = 0;
/// Enough for an exception with its stack trace.
const REPLY_BYTES_MAX: u32 = 1 << 20;
/// A NameNode that is silent for this long is passed over.
const TIMEOUT: Duration = Duration::from_secs(20);
/// Each NameNode is tried this often, with a pause between rounds, to outlast a failover.
const ROUNDS: usize = 10;
const PAUSE: Duration = Duration::from_millis(500);

pub(super) struct OpenFiles {
    namenodes: Vec<String>,
    user: String,
    client: Bytes,
    route: Mutex<Route>,
}

#[derive(Default)]
struct Route {
    /// An index into `namenodes`.
    current: usize,
    connection: Option<TcpStream>,
    calls: i32,
}

impl OpenFiles {
    /// `authority` is `host:port` or a nameservice. Nothing is dialled until a file is asked about.
    pub(super) fn new(authority: &str, access: &Access) -> OpenFiles {
        OpenFiles {
            namenodes: namenodes(authority, access),
            user: access.get("hadoop", "user").unwrap_or_default().into(),
            client: Bytes::copy_from_slice(&rand::random::<[u8; 16]>()),
            route: Mutex::default(),
        }
    }

    pub(super) async fn is_closed(&self, path: &str) -> Result<bool> {
        let mut route = self.route.lock().await;
        let mut cause = String::from("the site files name no NameNode");
        for attempt in 1..=ROUNDS * self.namenodes.len() {
            let asked = tokio::time::timeout(TIMEOUT, self.ask(&mut route, path)).await;
            cause = match asked.unwrap_or_else(|late| Err(late.into())) {
                Ok(Ok(is_closed)) => return Ok(is_closed),
                Ok(Err(IpcReply { class, message, .. })) => {
                    // A stack trace follows.
                    let message = message.lines().next().unwrap_or_default();
                    let kind = match class.rsplit('.').next() {
                        Some("StandbyException" | "RetriableException") => None,
                        Some("FileNotFoundException") => Some(ErrorKind::NotFound),
                        Some("AccessControlException") => Some(ErrorKind::PermissionDenied),
                        _ => Some(ErrorKind::Other),
                    };
                    if let Some(kind) = kind {
                        return Err(Error::new(kind, format!("HDFS: {message}")));
                    }
                    message.into()
                }
                Err(error) => error.to_string(),
            };
            (route.current, route.connection) = ((route.current + 1) % self.namenodes.len(), None);
            if attempt % self.namenodes.len() == 0 {
                tokio::time::sleep(PAUSE).await;
            }
        }
        fail!(Unavailable, "HDFS does not say whether the file is closed: {cause}")
    }

    /// The inner error is the head of a reply that refuses the call.
    async fn ask(&self, route: &mut Route, path: &str) -> io::Result<Result<bool, IpcReply>> {
        // It is put back only after a whole exchange, so no call reads the reply to another.
        let mut connection = match route.connection.take() {
            Some(connection) => connection,
            None => self.connect(&self.namenodes[route.current]).await?,
        };
        route.calls = route.calls.wrapping_add(1) & i32::MAX;
        let method =
            IpcMethod { name: "isFileClosed".into(), protocol: PROTOCOL.into(), version: 1 };
        let request = [
            method.encode_length_delimited_to_vec(),
            IpcText { text: path.into() }.encode_length_delimited_to_vec(),
        ];
        connection.write_all(&self.frame(route.calls, &request.concat())).await?;
        let length = connection.read_u32().await?;
        if length > REPLY_BYTES_MAX {
            return Err(io::Error::other("the server's reply is not one of Hadoop IPC"));
        }
        let mut reply = vec![0; length as usize];
        connection.read_exact(&mut reply).await?;
        route.connection = Some(connection);
        let mut reply = &reply[..];
        let head = IpcReply::decode_length_delimited(&mut reply)?;
        if head.status != SUCCESS {
            return Ok(Err(head));
        }
        Ok(Ok(IpcFlag::decode_length_delimited(reply)?.value))
    }

    async fn connect(&self, address: &str) -> io::Result<TcpStream> {
        let mut connection = TcpStream::connect(address).await?;
        connection.set_nodelay(true)?;
        let user = Some(IpcText { text: self.user.clone() });
        let context = IpcContext { user, protocol: PROTOCOL.into() };
        let frame = self.frame(CONTEXT_CALL, &context.encode_length_delimited_to_vec());
        connection.write_all(&[PREAMBLE, &frame].concat()).await?;
        Ok(connection)
    }

    fn frame(&self, call: i32, body: &[u8]) -> Vec<u8> {
        let (call, client) = (Some(call), self.client.clone());
        let head = IpcCall { kind: PROTOCOL_BUFFERS, operation: Some(0), call, client };
        let head = head.encode_length_delimited_to_vec();
        [&((head.len() + body.len()) as u32).to_be_bytes(), &head[..], body].concat()
    }
}

/// The addresses that `hdfs-native` takes `authority` for.
fn namenodes(authority: &str, access: &Access) -> Vec<String> {
    if authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) {
        return vec![authority.into()];
    }
    let mut settings = HashMap::new();
    let options = || roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    for text in HADOOP_FILES.iter().filter_map(|name| access.get("hadoop", name)) {
        // `hdfs-native` has refused a file that cannot be parsed.
        let Ok(file) = roxmltree::Document::parse_with_options(text, options()) else { continue };
        for property in file.descendants().filter(|node| node.has_tag_name("property")) {
            let part = |tag| {
                let text = property.children().find(|node| node.has_tag_name(tag))?.text()?;
                Some(text.trim().to_owned())
            };
            settings.extend(part("name").zip(part("value")));
        }
    }
    settings.extend(access.section("hdfs").map(|(key, value)| (key.into(), value.into())));
    let ids = settings.get(&format!("dfs.ha.namenodes.{authority}"));
    let address =
        |id: &str| settings.get(&format!("dfs.namenode.rpc-address.{authority}.{}", id.trim()));
    ids.into_iter().flat_map(|ids| ids.split(',')).filter_map(address).cloned().collect()
}
