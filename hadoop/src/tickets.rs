//! What the NameNode vouches for in the fields that Hadoop's clients pass on: tickets in block tokens,
//! and a node's id and address in its UUID.

use keelfs_proto::token::{self, INTERNAL_LIFETIME, Secret};
use keelfs_proto::wire::Node;
use keelfs_proto::{Result, fail};

use crate::schema::{NodeFacts, NodeName, Ticket, Token, ticket};

/// Clients would look inside a token of HDFS's own kind.
const TOKEN_KIND: &str = "KEELFS_TICKET";

pub(crate) struct Signer {
    ticket_key: [u8; 32],
    node_key: [u8; 32],
}

impl Signer {
    pub(crate) fn new(secret: &Secret) -> Signer {
        Signer {
            ticket_key: secret.derive("KeelFS Hadoop ticket 1"),
            node_key: secret.derive("KeelFS Hadoop node 1"),
        }
    }

    pub(crate) fn sign(&self, body: ticket::Body) -> Vec<u8> {
        token::sign(
            &self.ticket_key,
            &Ticket { expires: token::expiry(INTERNAL_LIFETIME), body: Some(body) },
        )
    }

    pub(crate) fn verify(&self, signed: &[u8]) -> Result<ticket::Body> {
        match token::open(&self.ticket_key, signed) {
            Some(Ticket { expires, body: Some(body) })
                if expires > token::expiry(Default::default()) =>
            {
                Ok(body)
            }
            _ => fail!(
                Unauthenticated,
                "the ticket has expired, is damaged or belongs to another cluster"
            ),
        }
    }

    pub(crate) fn token(&self, body: ticket::Body) -> Token {
        Token { identifier: self.sign(body).into(), kind: TOKEN_KIND.into(), ..Token::default() }
    }

    pub(crate) fn describe(&self, node: &Node) -> NodeFacts {
        let (address, port) = node.address.rsplit_once(':').unwrap_or_default();
        let port = port.parse().unwrap_or(0);
        let name = NodeName {
            address: address.into(),
            host: node.host.clone(),
            uuid: self.uuid(node.id, &node.address),
            data_port: port,
            http_port: port,
            ipc_port: port,
        };
        NodeFacts { name, rack: Some(node.location.clone()), ..NodeFacts::default() }
    }

    /// The id and address of a node that [`Signer::describe`] named. Nodes dial no other address that
    /// a client gives them.
    pub(crate) fn recognize(&self, name: &NodeName) -> Result<(u32, String)> {
        let address = format!("{}:{}", name.address, name.data_port);
        let id = name.uuid.split_once('-').and_then(|(id, _)| id.parse().ok());
        // `Hash` compares in constant time.
        let is_right = |id: &u32| {
            blake3::hash(self.uuid(*id, &address).as_bytes()) == blake3::hash(name.uuid.as_bytes())
        };
        match id.filter(is_right) {
            Some(id) => Ok((id, address)),
            None => fail!(
                InvalidInput,
                "the request names a node that is not a DataNode of this cluster"
            ),
        }
    }

    fn uuid(&self, id: u32, address: &str) -> String {
        let signature = blake3::keyed_hash(&self.node_key, format!("{id} {address}").as_bytes());
        format!("{id}-{}", &signature.to_hex()[..24])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::OpenBlock;

    #[test]
    fn only_what_this_cluster_signed_is_believed() {
        let [ours, theirs] = [(); 2].map(|()| Signer::new(&Secret::generate()));
        let body = ticket::Body::Write(OpenBlock { block: 7, generation: 0 });
        assert_eq!(ours.verify(&ours.sign(body.clone())).unwrap(), body);
        assert!(ours.verify(&theirs.sign(body.clone())).is_err());
        let expired = token::sign(&ours.ticket_key, &Ticket { expires: 1, body: Some(body) });
        assert!(ours.verify(&expired).is_err());

        let name =
            ours.describe(&Node { id: 3, address: "[::1]:9".into(), ..Node::default() }).name;
        assert_eq!(ours.recognize(&name).unwrap(), (3, "[::1]:9".into()));
        assert!(theirs.recognize(&name).is_err());
        assert!(ours.recognize(&NodeName { data_port: 10, ..name.clone() }).is_err());
        assert!(
            ours.recognize(&NodeName { uuid: name.uuid.replacen('3', "4", 1), ..name }).is_err()
        );
    }
}
