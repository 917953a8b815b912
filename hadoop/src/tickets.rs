//! What the NameNode vouches for in the fields that Hadoop's clients pass on: tickets in block tokens,
//! and a node's id and address in its UUID.

use keelfs_client_core::{DataNodeInfo, NodeId};
use keelfs_net::token::{self, Secret};
use keelfs_proto::wire::Claims;
use keelfs_proto::{Result, fail};

use crate::schema::{NodeFacts, NodeName, Ticket, Token, ticket};

const TICKET_KEY: &str = "KeelFS Hadoop ticket 1";
const NODE_KEY: &str = "KeelFS Hadoop node 1";
/// Clients would look inside a token of HDFS's own kind.
const TOKEN_KIND: &str = "KEELFS_TICKET";
/// But only with that kind do they log in to a DataNode, to ask how long an open block is.
const LOGIN_KIND: &str = "HDFS_BLOCK_TOKEN";
/// A ticket is shown whole on the data port, so it needs no secret part.
pub(crate) const PASSWORD: &[u8] = b"keelfs";

pub(crate) struct Signer(Secret);

impl Signer {
    pub(crate) fn new(secret: &Secret) -> Signer {
        Signer(secret.clone())
    }

    /// The ticket ends no later than the bearer's token.
    pub(crate) fn sign(&self, bearer: &Claims, body: ticket::Body) -> Vec<u8> {
        let ticket =
            Ticket { expires: token::derived_expiry(bearer), token: bearer.id, body: Some(body) };
        token::sign(&self.0.derive(TICKET_KEY), &ticket)
    }

    pub(crate) fn verify(&self, signed: &[u8]) -> Result<ticket::Body> {
        match self.0.derive_all(TICKET_KEY).iter().find_map(|key| token::open(key, signed)) {
            Some(Ticket { expires, token, body: Some(body) })
                if expires > token::expiry(Default::default()) =>
            {
                self.0.check_not_revoked(token).map(|()| body)
            }
            _ => fail!(
                Unauthenticated,
                "the ticket has expired, is damaged or belongs to another cluster"
            ),
        }
    }

    pub(crate) fn token(&self, bearer: &Claims, body: ticket::Body) -> Token {
        let is_open = matches!(body, ticket::Body::Read(window) if window.open);
        let (kind, password) =
            if is_open { (LOGIN_KIND, PASSWORD) } else { (TOKEN_KIND, &b""[..]) };
        let identifier = self.sign(bearer, body).into();
        Token { identifier, password: password.into(), kind: kind.into(), ..Token::default() }
    }

    pub(crate) fn describe(&self, node: &DataNodeInfo) -> NodeFacts {
        let (address, port) = node.address.rsplit_once(':').unwrap_or_default();
        let port = port.parse().unwrap_or(0);
        let name = NodeName {
            address: address.into(),
            host: node.host.clone(),
            uuid: uuid(&self.0.derive(NODE_KEY), node.id.0, &node.address),
            data_port: port,
            http_port: port,
            ipc_port: port,
        };
        NodeFacts { name, rack: Some(node.location.clone()), ..NodeFacts::default() }
    }

    /// The id and address of a node that [`Signer::describe`] named. Nodes dial no other address that
    /// a client gives them.
    pub(crate) fn recognize(&self, name: &NodeName) -> Result<(NodeId, String)> {
        let address = format!("{}:{}", name.address, name.data_port);
        let id = name.uuid.split_once('-').and_then(|(id, _)| id.parse().ok());
        // `Hash` compares in constant time.
        let is_right = |id: &u32| {
            let mut right =
                self.0.derive_all(NODE_KEY).into_iter().map(|key| uuid(&key, *id, &address));
            right.any(|right| blake3::hash(right.as_bytes()) == blake3::hash(name.uuid.as_bytes()))
        };
        match id.filter(is_right) {
            Some(id) => Ok((NodeId(id), address)),
            None => fail!(
                InvalidInput,
                "the request names a node that is not a DataNode of this cluster"
            ),
        }
    }
}

fn uuid(key: &[u8; 32], id: u32, address: &str) -> String {
    let signature = blake3::keyed_hash(key, format!("{id} {address}").as_bytes());
    format!("{id}-{}", &signature.to_hex()[..24])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::OpenBlock;

    #[test]
    fn only_what_this_cluster_signed_is_believed() {
        let [ours, theirs] = [(); 2].map(|()| Signer::new(&Secret::generate()));
        let body = ticket::Body::Write(OpenBlock { block: 7, generation: 0 });
        assert_eq!(ours.verify(&ours.sign(&Claims::of_cluster(), body.clone())).unwrap(), body);
        assert!(ours.verify(&theirs.sign(&Claims::of_cluster(), body.clone())).is_err());
        let expired = ours.sign(&Claims { expires: 1, ..Claims::default() }, body);
        assert!(ours.verify(&expired).is_err());

        let name = ours
            .describe(&DataNodeInfo {
                id: NodeId(3),
                address: "[::1]:9".into(),
                ..DataNodeInfo::default()
            })
            .name;
        assert_eq!(ours.recognize(&name).unwrap(), (NodeId(3), "[::1]:9".into()));
        assert!(theirs.recognize(&name).is_err());
        assert!(ours.recognize(&NodeName { data_port: 10, ..name.clone() }).is_err());
        assert!(
            ours.recognize(&NodeName { uuid: name.uuid.replacen('3', "4", 1), ..name }).is_err()
        );
    }
}
