//! The client's side of Hadoop IPC, without SASL.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_proto::fail;
use parking_lot::Mutex;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::wire::{ConnectionContext, MethodHeader, RpcRequestHeader, RpcResponseHeader, Text};

/// Version 9 of the protocol.
const PREAMBLE: &[u8] = b"hrpc\x09\0\0";
const NAMENODE_PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
/// The kind of a call whose messages are Protocol Buffers.
const PROTOCOL_BUFFERS: u32 = 2;
/// The call id of the first frame on a connection, which names the user.
const CONTEXT_CALL_ID: i32 = -3;
const SUCCESS: u32 = 0;
/// The longest reply, as for Hadoop's own client.
const REPLY_BYTES_MAX: u32 = 128 << 20;
/// A server that is silent for this long is passed over.
pub(super) const SILENCE_MAX: Duration = Duration::from_secs(20);
/// Each NameNode is tried this often, with a pause between rounds, to outlast a failover.
const ROUNDS: usize = 10;
const PAUSE: Duration = Duration::from_secs(2);
/// A NameNode has 10 threads for all its clients by default.
const CALLS_AT_ONCE: usize = 8;

/// The NameNodes of one nameservice, of which the active one answers.
pub(super) struct NameNodes {
    addresses: Vec<String>,
    user: String,
    /// An index into `addresses`.
    active: AtomicUsize,
    idle: Mutex<Vec<(usize, Connection)>>,
    permits: Semaphore,
}

impl NameNodes {
    /// No connection is made until the first call.
    pub(super) fn new(addresses: Vec<String>, user: &str) -> NameNodes {
        let permits = Semaphore::new(CALLS_AT_ONCE);
        NameNodes {
            addresses,
            user: user.into(),
            active: 0.into(),
            idle: Mutex::default(),
            permits,
        }
    }

    /// Calls the active NameNode. After a failover the call may be made more than once.
    pub(super) async fn call<A: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
    ) -> Result<A> {
        self.call_within(SILENCE_MAX, method, request).await
    }

    pub(super) async fn call_within<A: Message + Default>(
        &self,
        time: Duration,
        method: &str,
        request: &impl Message,
    ) -> Result<A> {
        let (_permit, count) = (self.permits.acquire().await, self.addresses.len());
        let (first, mut cause) =
            (self.active.load(Ordering::Relaxed), String::from("the site files name no NameNode"));
        for attempt in 0..ROUNDS * count {
            if attempt > 0 && attempt % count == 0 {
                tokio::time::sleep(PAUSE).await;
            }
            let node = (first + attempt) % count;
            cause = match within(time, self.call_node(node, method, request)).await {
                Ok(Err(exception)) if exception.is_for_another_node() => exception.message,
                Ok(answer) => {
                    self.active.store(node, Ordering::Relaxed);
                    return answer.map_err(Error::from);
                }
                Err(error) => format!("{}: {error}", self.addresses[node]),
            };
        }
        fail!(Unavailable, "HDFS gave no answer to {method}: {cause}")
    }

    async fn call_node<A: Message + Default>(
        &self,
        node: usize,
        method: &str,
        request: &impl Message,
    ) -> io::Result<Result<A, Exception>> {
        // A connection is put back only after a whole exchange, so no call reads another's reply.
        let exchange = async |mut connection: Connection| {
            let answer = connection.call(method, request).await?;
            self.idle.lock().push((node, connection));
            Ok(answer)
        };
        let idle = self.idle.lock().pop().filter(|(peer, _)| *peer == node);
        // The server closes a connection that has long been idle, so a failure here is tried again
        // on a new one.
        if let Some((_, connection)) = idle
            && let Ok(answer) = exchange(connection).await
        {
            return Ok(answer);
        }
        exchange(Connection::open(&self.addresses[node], NAMENODE_PROTOCOL, &self.user).await?)
            .await
    }
}

pub(super) struct Connection {
    stream: TcpStream,
    protocol: &'static str,
    client: Bytes,
    calls: i32,
}

impl Connection {
    pub(super) async fn open(
        address: &str,
        protocol: &'static str,
        user: &str,
    ) -> io::Result<Connection> {
        let client = Bytes::copy_from_slice(&rand::random::<[u8; 16]>());
        let mut connection =
            Connection { stream: connect(address).await?, protocol, client, calls: 0 };
        let context =
            ConnectionContext { user: Text { text: user.into() }, protocol: protocol.into() };
        let frame = connection.frame(CONTEXT_CALL_ID, &context.encode_length_delimited_to_vec());
        connection.stream.write_all(&[PREAMBLE, &frame].concat()).await?;
        Ok(connection)
    }

    pub(super) async fn call<A: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> io::Result<Result<A, Exception>> {
        self.calls = self.calls.wrapping_add(1) & i32::MAX;
        let method =
            MethodHeader { name: method.into(), protocol: self.protocol.into(), version: 1 };
        let body =
            [method.encode_length_delimited_to_vec(), request.encode_length_delimited_to_vec()];
        self.stream.write_all(&self.frame(self.calls, &body.concat())).await?;
        let length = self.stream.read_u32().await?;
        if length > REPLY_BYTES_MAX {
            return Err(io::Error::other("the server's reply is not one of Hadoop IPC"));
        }
        let mut reply = vec![0; length as usize];
        self.stream.read_exact(&mut reply).await?;
        let mut reply = Bytes::from(reply);
        let RpcResponseHeader { status, class, message } =
            RpcResponseHeader::decode_length_delimited(&mut reply)?;
        if status != SUCCESS {
            return Ok(Err(Exception::new(&class, &message)));
        }
        Ok(Ok(A::decode_length_delimited(reply)?))
    }

    fn frame(&self, call: i32, body: &[u8]) -> Vec<u8> {
        let head = RpcRequestHeader {
            kind: PROTOCOL_BUFFERS,
            operation: 0,
            call,
            client: self.client.clone(),
        };
        let head = head.encode_length_delimited_to_vec();
        [&((head.len() + body.len()) as u32).to_be_bytes(), &head[..], body].concat()
    }
}

/// A server's refusal of a call.
pub(super) struct Exception {
    /// The Java class of the exception, without its package.
    pub(super) class: String,
    pub(super) message: String,
}

impl Exception {
    pub(super) fn new(class: &str, message: &str) -> Exception {
        let class = class.rsplit('.').next().unwrap_or_default().into();
        // The lines after the first are a Java stack trace.
        Exception { class, message: message.lines().next().unwrap_or_default().into() }
    }

    fn is_for_another_node(&self) -> bool {
        ["StandbyException", "RetriableException", "ObserverRetryOnActiveException"]
            .contains(&&*self.class)
    }
}

impl From<Exception> for Error {
    fn from(Exception { class, message }: Exception) -> Error {
        let kind = match &*class {
            "FileNotFoundException" => ErrorKind::NotFound,
            "AccessControlException" => ErrorKind::PermissionDenied,
            "InvalidPathException" | "HadoopIllegalArgumentException" => ErrorKind::InvalidInput,
            "AclException"
            | "SnapshotException"
            | "RpcNoSuchMethodException"
            | "UnsupportedOperationException" => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        };
        Error::new(kind, format!("HDFS: {message}"))
    }
}

pub(super) async fn connect(address: &str) -> io::Result<TcpStream> {
    let stream = within(SILENCE_MAX, TcpStream::connect(address)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub(super) async fn within<T>(
    time: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(time, work).await?
}
