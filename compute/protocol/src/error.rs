//! Errors in a job's own code, which can be of any type.

/// An error of any type. `?` converts most errors to this type, and `.into()` converts a string.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What the code in a task returns. An error fails the attempt, and the task is tried again.
pub type Result<T, E = BoxError> = std::result::Result<T, E>;

/// An error that fails the job at once, without a retry of the task. Return it when another attempt
/// would meet the same error.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(String);

impl Fatal {
    /// Whether `error` is a `Fatal`, or was caused by a `Fatal`.
    #[doc(hidden)]
    pub fn is_cause_of(error: &BoxError) -> bool {
        let first: &(dyn std::error::Error + 'static) = &**error;
        // An `io::Error` leaves what it wraps out of its sources.
        let wraps =
            |error: &std::io::Error| error.get_ref().is_some_and(|inner| inner.is::<Fatal>());
        std::iter::successors(Some(first), |error| error.source())
            .any(|error| error.is::<Fatal>() || error.downcast_ref().is_some_and(wraps))
    }

    /// An error that shows `message`.
    pub fn new(message: impl Into<String>) -> Fatal {
        Fatal(message.into())
    }
}

/// Returns early with a [`Fatal`] and a formatted message.
#[macro_export]
macro_rules! fatal {
    ($($message:tt)+) => {
        return Err($crate::error::Fatal::new(format!($($message)+)).into())
    };
}

/// Converts an error from a job's own code to the type that the driver reports.
pub fn typed(error: BoxError) -> keelfs_client::Error {
    match error.downcast() {
        Ok(typed) => *typed,
        Err(other) => {
            keelfs_client::Error::new(keelfs_client::ErrorKind::InvalidInput, other.to_string())
        }
    }
}

/// Turns the error `NotFound` into `None`.
pub fn unless_gone<T>(result: keelfs_client::Result<T>) -> keelfs_client::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == keelfs_client::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
