//! A minimal client for Hadoop's protocols and HTTP, with which a test can send any bytes it likes.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use md5::{Digest, Md5};
use prost::encoding::{WireType, bytes, decode_key, decode_varint, sint32, uint64};

use super::PATIENCE;

pub(crate) const PREAMBLE: &[u8] = b"hrpc\x09\0\0";
pub(crate) const NAMENODE: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";

/// Encodes a protobuf message of length-delimited fields, numbered from `first`.
pub(crate) fn message(first: u32, fields: &[&[u8]]) -> Vec<u8> {
    let mut out = Vec::new();
    (first..)
        .zip(fields)
        .for_each(|(number, field)| bytes::encode(number, &field.to_vec(), &mut out));
    out
}

/// Encodes a protobuf message of varint fields, numbered from `first`.
pub(crate) fn numbers(first: u32, fields: &[u64]) -> Vec<u8> {
    let mut out = Vec::new();
    (first..).zip(fields).for_each(|(number, field)| uint64::encode(number, field, &mut out));
    out
}

/// Descends into nested protobuf messages, taking the first field with each number in `path`.
pub(crate) fn field<'a>(message: &'a [u8], path: &[u32]) -> &'a [u8] {
    path.iter().fold(message, |outer, number| fields(outer, *number).next().unwrap())
}

/// Every length-delimited field with the number `wanted`.
pub(crate) fn fields(mut rest: &[u8], wanted: u32) -> impl Iterator<Item = &[u8]> {
    let all = std::iter::from_fn(move || {
        let ((number, kind), value) =
            (decode_key(&mut rest).ok()?, decode_varint(&mut rest).unwrap());
        let length = if kind == WireType::Varint { 0 } else { value as usize };
        Some((number, rest.split_off(..length).unwrap()))
    });
    all.filter(move |(number, _)| *number == wanted).map(|(_, body)| body)
}

pub(crate) fn frame(call: i32, parts: &[&[u8]]) -> Vec<u8> {
    let mut head = message(4, &[&[7; 16]]);
    sint32::encode(3, &call, &mut head);
    let mut body = Vec::new();
    for part in [&head[..]].iter().chain(parts) {
        prost::encode_length_delimiter(part.len(), &mut body).unwrap();
        body.extend_from_slice(part);
    }
    [&(body.len() as u32).to_be_bytes(), &body[..]].concat()
}

pub(crate) fn dial(address: &str, first: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(first).unwrap();
    socket
}

/// The start of a connection with a simple login.
pub(crate) fn greeting(user: &str) -> Vec<u8> {
    [PREAMBLE, &frame(-3, &[&message(2, &[&message(1, &[user.as_bytes()])])])].concat()
}

/// Sends a frame, and returns the reply's body. A failure has no body, and its header is returned
/// as the error.
fn exchange(socket: &mut TcpStream, frame: &[u8]) -> Result<Vec<u8>, String> {
    socket.write_all(frame).unwrap();
    let mut length = [0; 4];
    socket.read_exact(&mut length).unwrap();
    let mut reply = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut reply).unwrap();
    let part = |rest: &mut &[u8]| {
        let length = decode_varint(rest).ok()?;
        Some(rest.split_off(..length as usize)?.to_vec())
    };
    let rest = &mut &reply[..];
    let head = part(rest).unwrap();
    part(rest).ok_or_else(|| String::from_utf8_lossy(&head).into_owned())
}

pub(crate) fn call(
    socket: &mut TcpStream,
    (protocol, number): (&str, i32),
    method: &str,
    request: &[u8],
) -> Result<Vec<u8>, String> {
    exchange(
        socket,
        &frame(number, &[&message(1, &[method.as_bytes(), protocol.as_bytes()]), request]),
    )
}

/// The identifier and the password of a token in Hadoop's form.
pub(crate) fn credentials(token: &str) -> (Vec<u8>, Vec<u8>) {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(keelfs_hadoop::delegation(token).unwrap()).unwrap();
    let (length, rest) = (usize::from(bytes[0]), &bytes[1..]);
    assert!(length < 128, "a longer one has a longer length");
    (rest[..length].into(), rest[length + 1..][..32].into())
}

/// Logs in by DIGEST-MD5, as RFC 2831 has it.
pub(crate) fn log_in(
    address: &str,
    (identifier, password): &(Vec<u8>, Vec<u8>),
) -> Result<TcpStream, String> {
    let mut socket = dial(address, b"hrpc\x09\0\xdf");
    let offer = exchange(&mut socket, &frame(-33, &[&numbers(2, &[1])]))?;
    let challenge = str::from_utf8(field(&offer, &[4, 5])).unwrap();
    let nonce = challenge.split("nonce=\"").nth(1).unwrap().split('"').next().unwrap();
    let [name, password] = [identifier, password].map(|part| BASE64_STANDARD.encode(part));
    let hex = |bytes: &[u8]| format!("{:x}", Md5::digest(bytes));
    let first = hex(&[
        &Md5::digest(format!("{name}:default:{password}"))[..],
        format!(":{nonce}:ours").as_bytes(),
    ]
    .concat());
    let proof =
        hex(format!("{first}:{nonce}:00000001:ours:auth:{}", hex(b"AUTHENTICATE:/default"))
            .as_bytes());
    let response = format!(
        r#"username="{name}",realm="default",nonce="{nonce}",nc=00000001,cnonce="ours",digest-uri="/default",response={proof},qop=auth"#
    );
    let choice = message(3, &[response.as_bytes(), &message(1, &[b"TOKEN", b"DIGEST-MD5"])]);
    exchange(&mut socket, &frame(-33, &[&[numbers(2, &[2]), choice].concat()]))?;
    socket.write_all(&frame(-3, &[&[]])).unwrap();
    Ok(socket)
}

/// Reads everything that a node sends until it closes the connection.
pub(crate) fn hear_out(mut socket: TcpStream) -> String {
    let mut answer = Vec::new();
    if let Err(error) = socket.read_to_end(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&answer).into_owned()
}

pub(crate) fn http(address: &str, request: &str) -> String {
    http_with(address, request, &[])
}

pub(crate) fn http_with(address: &str, request: &str, headers: &[&str]) -> String {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    hear_out(dial(
        address,
        format!("{request} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n").as_bytes(),
    ))
}

pub(crate) fn status_of(response: &str) -> u16 {
    response["HTTP/1.1 ".len()..][..3].parse().unwrap()
}

/// The address and the path to which a response redirects.
pub(crate) fn location(response: &str) -> (String, String) {
    let url = response.lines().find_map(|line| line.strip_prefix("location: http://"));
    let (address, path) = url.unwrap_or_else(|| panic!("{response}")).split_once('/').unwrap();
    (address.into(), format!("/{path}"))
}
