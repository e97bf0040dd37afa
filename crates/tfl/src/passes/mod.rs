//! The passes that need no other dialect.

mod optimize;
mod recover_activations;
mod runtime_verify;

pub use optimize::OPTIMIZE;
pub use recover_activations::RECOVER_ACTIVATIONS;
pub use runtime_verify::RUNTIME_VERIFY;
