//! The replicated state machine of the KeelFS NameNode.
