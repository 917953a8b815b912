//! The settings of Hadoop's protocols on one node.

use keelfs_net::token::Secret;

/// What the protocols need to know, on a NameNode or on a DataNode.
pub struct Config {
    /// How to reach the NameNodes. The token in this configuration is not used.
    pub cluster: keelfs_client::Config,
    /// The cluster's secret, with which the node verifies tokens and acts for their users.
    pub secret: Secret,
    pub logins: Logins,
}

/// Which of Hadoop's clients a node admits: the setting `hadoop_login`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Logins {
    /// No IPC client of a NameNode. Requests over HTTP that carry a token are still served.
    None,
    /// Clients that prove that they have a token.
    Token,
    /// Also clients that only state a user's name, as in HDFS without Kerberos.
    Simple,
}
