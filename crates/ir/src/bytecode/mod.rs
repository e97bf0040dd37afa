//! MLIR's binary form, read and written. Large constants stay in the bytes that were read.
//!
//! A dialect encodes its own attributes and types through a [`Codec`]. Without one they are stored
//! as text. Every version of the format is read. Version 0 is written, since every MLIR reads it
//! and later versions add nothing that a program needs.

mod builtin;
mod decoder;
mod encoder;
mod read_ops;
mod tables;
mod wire;
mod write_ops;

use std::io::{self, Write};

pub(crate) use builtin::{BUILTIN, FUNC};
pub use decoder::Decoder;
pub use encoder::Encoder;
use thiserror::Error;

use crate::op::FieldKind;
use crate::tensor::{self, Bytes};
use crate::{Attr, Diagnostic, Diagnostics, Ir, OpDef, Registry, Type};

/// How every file of bytecode starts.
pub const MAGIC: &[u8] = b"ML\xEFR";
/// The newest version of the format.
const NEWEST: u64 = 6;

/// Why bytecode cannot be read or written.
#[derive(Debug, Error)]
#[error("{}", self.diagnostic())]
#[non_exhaustive]
pub enum Error {
    /// It does not decode.
    Corrupt(String),
    /// Its format or one of its dialects has a later version.
    TooNew {
        /// The format or dialect that is too new.
        what: &'static str,
        /// The version in the file.
        found: String,
        /// The newest that can be read.
        known: String,
    },
    /// It holds something that has no encoding here.
    Unsupported(String),
    /// It holds an op that the registry does not accept, or one in a form that is not known.
    UnknownOp(Diagnostic),
}

impl Error {
    fn diagnostic(&self) -> Diagnostic {
        match self {
            Self::Corrupt(why) => Diagnostic::invalid(why)
                .context("the bytecode is corrupt")
                .help("export the model again"),
            Self::TooNew { what, found, known } => Diagnostic::unsupported(format!(
                "{what} {found} is newer than {known}, the newest that is known here"
            ))
            .help("export the model for that version"),
            Self::Unsupported(why) => Diagnostic::unsupported(why),
            Self::UnknownOp(error) => error.clone(),
        }
    }
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        error.diagnostic()
    }
}

impl From<tensor::Error> for Error {
    fn from(error: tensor::Error) -> Self {
        match error {
            tensor::Error::Invalid(why) => Self::Corrupt(why),
            other => Self::Unsupported(other.to_string()),
        }
    }
}

/// The result of reading or writing bytecode.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An MLIR property, which is an attribute that an op stores by position: its name, and whether it
/// is optional.
pub type Property = (&'static str, bool);

/// How a dialect's attributes, types and properties are encoded in bytecode. Write one as a
/// `static` that ends in `..Codec::NONE`.
pub struct Codec {
    /// Fails if the file's producer, such as `StableHLO_v1.2.0`, is one whose files cannot be read.
    pub check_producer: fn(&str) -> Result<()>,
    /// Reads an attribute after the number of its kind.
    pub read_attr: fn(&mut Decoder<'_>, u64) -> Result<Attr>,
    /// Reads a type after the number of its kind.
    pub read_type: fn(&mut Decoder<'_>, u64) -> Result<Type>,
    /// The properties of an op, in order, given how many the file stores for it.
    pub properties: fn(&OpDef, usize) -> Vec<Property>,
    /// Turns the dialect's ops into current ones, once the program is read.
    pub upgrade: fn(&mut Ir) -> Result<()>,
    /// Writes an attribute. If this is set, it encodes every attribute on the dialect's ops,
    /// builtin ones too.
    pub write_attr: Option<fn(&mut Encoder<'_>, &Attr) -> Result<()>>,
    /// Writes a type. If this is set, it encodes every type on the dialect's ops.
    pub write_type: Option<fn(&mut Encoder<'_>, Type) -> Result<()>>,
}

impl Codec {
    /// The codec of a dialect that has no encodings of its own.
    pub const NONE: Self = Self {
        check_producer: |_| Ok(()),
        read_attr: |decoder, kind| decoder.unknown("attribute", kind),
        read_type: |decoder, kind| decoder.unknown("type", kind),
        properties: |def, _| declared_properties(def),
        upgrade: |_| Ok(()),
        write_attr: None,
        write_type: None,
    };
}

/// The attributes that the struct of `def` declares, in the order in which MLIR stores them.
pub fn declared_properties(def: &OpDef) -> Vec<Property> {
    let attributes = def.fields().iter().filter(|field| field.kind == FieldKind::Attribute);
    let mut properties: Vec<_> = attributes.map(|field| (field.name, field.optional)).collect();
    properties.sort_unstable();
    properties
}

/// Reads and verifies a program.
pub fn read(registry: &Registry, bytes: Bytes) -> Result<Ir, Diagnostics> {
    let ir = read_ops::program(registry, bytes).map_err(Diagnostic::from)?;
    ir.verify()?;
    Ok(ir)
}

/// A program in bytecode. Its large constants are not computed before they are written.
pub struct Encoded(wire::Output);

impl Encoded {
    /// Encodes a verified program. `producer` says what wrote it.
    pub fn of(ir: &Ir, producer: &str) -> Result<Self, Diagnostic> {
        write_ops::program(ir, producer).map(Self)
    }

    /// The length of the file in bytes.
    pub fn size(&self) -> u64 {
        self.0.len() as u64
    }

    /// Writes the file.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.0.write_to(out)
    }
}
