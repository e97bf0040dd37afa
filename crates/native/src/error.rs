use tensorkiln_ir::{Diagnostic, Diagnostics, tensor};
use thiserror::Error;

/// Why a function could not be compiled or run.
#[derive(Debug, Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it all")]
pub enum Error {
    #[error("the model cannot be compiled:{}", .0.faults().iter().map(|it| format!("\n  {it}")).collect::<String>())]
    Program(#[from] Diagnostics),
    #[error("{0:?} is no C identifier; use letters, digits and _, and start with a letter")]
    Name(String),
    #[error(
        "the triple {0:?} is not known; try aarch64-linux-gnu, thumbv7em-none-eabihf or wasm32-unknown-unknown"
    )]
    Triple(String),
    #[error("{triple} has no processor {cpu:?}; try one of {known}")]
    Cpu { triple: String, cpu: String, known: String },
    #[error("the model needs {0} bytes of memory, more than the target can have")]
    TooLarge(u128),
    #[error("input {0} does not have the type that the function takes")]
    Input(usize),
    #[error("{stage} failed, which is a fault of Tensorkiln: {message}")]
    Internal { stage: &'static str, message: String },
}

impl Error {
    pub(crate) fn during<M: ToString>(stage: &'static str) -> impl Fn(M) -> Self {
        move |message| Self::Internal { stage, message: message.to_string() }
    }
}

impl From<Diagnostic> for Error {
    fn from(fault: Diagnostic) -> Self {
        Self::Program(fault.into())
    }
}

impl From<tensor::Error> for Error {
    fn from(error: tensor::Error) -> Self {
        Self::during("lowering")(error)
    }
}
