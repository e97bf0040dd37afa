//! The errors of shape inference and of kernels.

/// Why an operation has no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operands may be fine, but the named fact about them is needed and not known.
    #[error("{0} is not known before the model runs")]
    Unknown(&'static str),
    /// The operands break the operation's rules.
    #[error("{0}")]
    Invalid(String),
    /// The operation is valid, but no kernel here computes it.
    #[error("{0} is not supported")]
    Unsupported(String),
}

/// The result of a tensor operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)+)).into());
        }
    }};
}
