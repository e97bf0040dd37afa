use tensorkiln_ir::{Diagnostic, Diagnostics, tensor};
use thiserror::Error;

/// Why a function could not be compiled or run.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum Error {
    /// Some ops have no machine code.
    #[error("the model cannot be compiled:{}", .0.as_slice().iter().map(|it| format!("\n  {it}")).collect::<String>())]
    Program(#[from] Diagnostics),
    /// C does not allow this name.
    #[error("{0:?} is no C identifier; use letters, digits and _, and start with a letter")]
    Name(String),
    /// The triple is not known.
    #[error(
        "the triple {0:?} is not known; try aarch64-linux-gnu, thumbv7em-none-eabihf or wasm32-unknown-unknown"
    )]
    Triple(String),
    /// The processor is not known.
    #[error("{triple} has no processor {cpu:?}; try one of {known}")]
    Cpu {
        /// The triple that it was sought for.
        triple: String,
        /// The name that was given.
        cpu: String,
        /// The processors of that triple.
        known: String,
    },
    /// The target cannot address so many bytes.
    #[error("the model needs {0} bytes of memory, more than the target can have")]
    TooLarge(u128),
    /// The input at this position has the wrong type.
    #[error("input {0} does not have the type that the function takes")]
    Input(usize),
    /// MLIR or LLVM rejected what was made for it.
    #[error("{stage} failed, which is a fault of Tensorkiln: {message}")]
    Internal {
        /// The step that failed.
        stage: &'static str,
        /// What that step said.
        message: String,
    },
}

impl Error {
    pub(crate) fn during<M: ToString>(stage: &'static str) -> impl Fn(M) -> Self {
        move |message| Self::Internal { stage, message: message.to_string() }
    }
}

impl From<Diagnostic> for Error {
    fn from(error: Diagnostic) -> Self {
        Self::Program(error.into())
    }
}

impl From<tensor::Error> for Error {
    fn from(error: tensor::Error) -> Self {
        Self::during("lowering")(error)
    }
}
