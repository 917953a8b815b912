//! The start of an IPC connection, in which the client proves that it has a token or just states a
//! user's name.
//!
//! ```text
//! client                                 server
//! preamble                           ->
//! SASL NEGOTIATE                     ->
//!                                    <-  NEGOTIATE: TOKEN with a challenge, or SIMPLE
//! SASL INITIATE: TOKEN and a digest  ->
//!                                    <-  SUCCESS, with the server's own digest
//! connection context                 ->
//! ```
//!
//! A client with a simple login skips SASL or chooses SIMPLE, and names its user in the connection
//! context. After a token login that name is ignored.

use keelfs_net::audit;
use keelfs_net::transport::{Peer, Stream};
use prost::Message;
use tokio::io::{AsyncWriteExt, WriteHalf};

use super::frames::{Disconnect, Frames};
use super::response::success;
use super::service::Service;
use crate::exception::{Class, Result};
use crate::login::digest_md5::{Challenge, REALM};
use crate::schema::{ConnectionContext, RpcRequestHeader, SaslAuth, SaslMessage, SaslState};

/// The call ids that mark the handshake's frames.
const CONNECTION_CONTEXT: i32 = -3;
const SASL: i32 = -33;
const TOKEN: &str = "TOKEN";

/// Performs the handshake. The outer error, which includes a bad token, ends the connection. The
/// inner error is the refusal of a simple login, with which the caller answers each call.
pub(super) async fn accept<S: Service>(
    frames: &mut Frames<'_>,
    output: &mut WriteHalf<Stream>,
    service: &S,
    peer: Peer,
) -> Result<Result<S::Caller>, Disconnect> {
    frames.check_preamble().await?;
    let (mut challenge, mut proven) = (None, None);
    loop {
        let mut frame = frames.next_handshake_frame().await?;
        let header = RpcRequestHeader::decode_length_delimited(&mut frame)?;
        if header.call == CONNECTION_CONTEXT {
            let user =
                ConnectionContext::decode_length_delimited(frame)?.login.unwrap_or_default().user;
            return Ok(match proven {
                Some(caller) => Ok(caller),
                None => service.authenticate_simple(user, peer).await,
            });
        } else if header.call != SASL {
            return Err(Class::RpcServer
                .with_message("a connection starts with its context")
                .into());
        }
        let step = SaslMessage::decode_length_delimited(frame)?;
        let reply = match (step.state(), challenge.take()) {
            (SaslState::Negotiate, None) => offer(challenge.insert(Challenge::new())),
            (SaslState::Initiate, Some(challenge))
                if step.auths.iter().any(|auth| auth.method == TOKEN) =>
            {
                let mut proof = None;
                let caller = challenge.read(step.token()).and_then(|response| {
                    service.authenticate_token(&response.identifier, peer.address, |password| {
                        proof = response.verify(password);
                        proof.is_some()
                    })
                });
                proven = Some(caller.inspect_err(|refusal| {
                    audit::refuse_unauthenticated(peer.address, "hadoop login", &refusal.message);
                })?);
                SaslMessage { token: proof.map(Into::into), ..SaslMessage::default() }
            }
            // The client has chosen SIMPLE, and expects no answer.
            (SaslState::Initiate, Some(_)) => continue,
            _ => {
                return Err(Class::RpcServer
                    .with_message("a step of SASL came out of turn")
                    .into());
            }
        };
        output.write_all(&success(&header, &reply.encode_to_vec())).await?;
    }
}

/// Lists the ways to log in. SIMPLE is listed even on a node that refuses it, so that a client
/// without a token goes on to hear the refusal, which says how to get one.
fn offer(challenge: &Challenge) -> SaslMessage {
    let token = SaslAuth {
        method: TOKEN.into(),
        mechanism: "DIGEST-MD5".into(),
        protocol: Some(String::new()),
        server: Some(REALM.into()),
        challenge: Some(challenge.text().into()),
    };
    let simple = SaslAuth { method: "SIMPLE".into(), ..SaslAuth::default() };
    SaslMessage { state: SaslState::Negotiate.into(), token: None, auths: vec![token, simple] }
}
