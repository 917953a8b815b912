//! The start of a connection, in which the client proves that it has a token or just gives a name.

use keelfs_net::audit;
use keelfs_net::transport::{Peer, Stream};
use prost::Message;
use tokio::io::{AsyncWriteExt, WriteHalf};

use super::frames::{Frames, Stop};
use super::{Service, success};
use crate::exception::{Class, Result};
use crate::login::digest::{Challenge, REALM};
use crate::schema::{CallHead, Greeting, SaslOffer, SaslState, SaslStep};

/// Numbers that are not those of calls.
const GREETING: i32 = -3;
const SASL: i32 = -33;
const TOKEN: &str = "TOKEN";

/// A bad token ends the connection. The refusal of a name is returned.
pub(super) async fn greet<S: Service>(
    frames: &mut Frames<'_>,
    output: &mut WriteHalf<Stream>,
    service: &S,
    peer: Peer,
) -> Result<Result<S::Caller>, Stop> {
    frames.check_preamble().await?;
    let (mut challenge, mut proven) = (None, None);
    loop {
        let mut frame = frames.next_greeting().await?;
        let head = CallHead::decode_length_delimited(&mut frame)?;
        if head.call == GREETING {
            let user = Greeting::decode_length_delimited(frame)?.login.unwrap_or_default().user;
            return Ok(match proven {
                Some(caller) => Ok(caller),
                None => service.admit_by_name(user, peer).await,
            });
        } else if head.call != SASL {
            return Err(Class::BadFrame.says("a connection starts with its context").into());
        }
        let step = SaslStep::decode_length_delimited(frame)?;
        let reply = match (step.state(), challenge.take()) {
            (SaslState::Offer, None) => offer(challenge.insert(Challenge::new())),
            (SaslState::Choice, Some(challenge))
                if step.offers.iter().any(|one| one.method == TOKEN) =>
            {
                let mut proof = None;
                let caller = challenge.read(step.token()).and_then(|response| {
                    service.admit_by_proof(&response.identifier, peer.address, |password| {
                        proof = response.verify(password);
                        proof.is_some()
                    })
                });
                proven = Some(caller.inspect_err(|refusal| {
                    audit::refuse_unauthenticated(peer.address, "hadoop login", &refusal.message);
                })?);
                SaslStep { token: proof.map(Into::into), ..SaslStep::default() }
            }
            // The choice of a simple login gets no answer.
            (SaslState::Choice, Some(_)) => continue,
            _ => return Err(Class::BadFrame.says("a step of SASL came out of turn").into()),
        };
        output.write_all(&success(&head, &reply.encode_to_vec())).await?;
    }
}

/// A simple login is offered even where it is refused, since that refusal says what to do.
fn offer(challenge: &Challenge) -> SaslStep {
    let token = SaslOffer {
        method: TOKEN.into(),
        mechanism: "DIGEST-MD5".into(),
        protocol: Some(String::new()),
        server: Some(REALM.into()),
        challenge: Some(challenge.text().into()),
    };
    let simple = SaslOffer { method: "SIMPLE".into(), ..SaslOffer::default() };
    SaslStep { state: SaslState::Offer.into(), token: None, offers: vec![token, simple] }
}
