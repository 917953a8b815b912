//! Giving TLS failures an error kind that callers cannot take for damaged data.

/// TLS reports its failures as invalid data, which elsewhere means a damaged replica.
pub(super) fn tls_failure(error: std::io::Error) -> std::io::Error {
    match error.kind() {
        std::io::ErrorKind::InvalidData => {
            std::io::Error::new(std::io::ErrorKind::ConnectionAborted, format!("TLS: {error}"))
        }
        _ => error,
    }
}
