//! The typed core beneath the KeelFS client library.
