//! The errors of compiling and running machine code.

use tensorkiln_ir::{Diagnostic, Diagnostics, ErrorKind, tensor};
use thiserror::Error;

/// Why a call of compiled code has failed. The number is what the C function returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum Status {
    /// Nothing has run.
    #[error("the workspace or the state is not aligned to 64 bytes")]
    Misaligned = 1,
    /// Nothing has run.
    #[error("the processor lacks a feature that the code needs")]
    UnsupportedProcessor = 2,
    /// The outputs and the state are of no use.
    #[error("an index is out of range")]
    IndexOutOfRange = 3,
    /// The outputs and the state are of no use.
    #[error("an integer is divided by 0, or a negative one is an exponent or under a root")]
    DomainError = 4,
}

impl Status {
    pub(crate) const ALL: [Self; 4] =
        [Self::Misaligned, Self::UnsupportedProcessor, Self::IndexOutOfRange, Self::DomainError];

    /// What the header calls it, after `TENSORKILN_`.
    pub(crate) fn c_name(self) -> &'static str {
        match self {
            Self::Misaligned => "MISALIGNED",
            Self::UnsupportedProcessor => "UNSUPPORTED_PROCESSOR",
            Self::IndexOutOfRange => "INDEX_OUT_OF_RANGE",
            Self::DomainError => "DOMAIN_ERROR",
        }
    }
}

/// Why a function could not be compiled or run.
#[derive(Debug, Error)]
#[error("{}", self.diagnostic())]
#[non_exhaustive]
pub enum Error {
    /// Some ops have no machine code.
    Program(#[from] Diagnostics),
    /// C does not allow this name.
    Name(String),
    /// The triple is not known.
    Triple(String),
    /// The processor is not known.
    Cpu {
        /// The triple that it was sought for.
        triple: String,
        /// The name that was given.
        cpu: String,
        /// The processors that the triple has.
        known: String,
    },
    /// The target cannot address so many bytes.
    TooLarge(u128),
    /// The input at this position has the wrong type.
    Input(usize),
    /// The code has run, and failed.
    Failed(Status),
    /// MLIR or LLVM rejected what was made for it.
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

    fn diagnostic(&self) -> Diagnostic {
        match self {
            Self::Program(errors) => {
                let lines: String =
                    errors.as_slice().iter().map(|error| format!("\n  {error}")).collect();
                Diagnostic::unsupported(format!("the model cannot be compiled:{lines}"))
            }
            Self::Name(name) => Diagnostic::options(format!("{name:?} is no C identifier"))
                .help("use letters, digits and _, and start with a letter"),
            Self::Triple(triple) => {
                Diagnostic::options(format!("the triple {triple:?} is not known"))
                    .help("try aarch64-linux-gnu, thumbv7em-none-eabihf, riscv32imc-unknown-elf or wasm32-unknown-unknown")
            }
            Self::Cpu { triple, cpu, known } => {
                Diagnostic::options(format!("{triple} has no processor {cpu:?}"))
                    .help(format!("try one of {known}"))
            }
            Self::TooLarge(bytes) => Diagnostic::unsupported(format!(
                "the model needs {bytes} bytes of memory, more than the target can have"
            )),
            Self::Input(position) => Diagnostic::invalid(format!(
                "input {position} does not have the type that the function takes"
            )),
            Self::Failed(status) => Diagnostic::new(ErrorKind::Execution, status)
                .help("run the model on the interpreter, which names the node"),
            Self::Internal { stage, message } => Diagnostic::unsupported(message)
                .context(format!("{stage} failed, which is a fault of Tensorkiln")),
        }
    }
}

/// The errors of [`Error::Program`] stay apart, each with its own kind and place.
impl From<Error> for Diagnostics {
    fn from(error: Error) -> Self {
        match error {
            Error::Program(errors) => errors,
            other => other.diagnostic().into(),
        }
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
