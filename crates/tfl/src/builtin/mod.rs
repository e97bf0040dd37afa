//! How files encode a built-in op: its code, and the layout of its options. What its kernel does is in
//! [`kernels`](crate::kernels).

mod codes;

use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::{Ir, OpId};

pub use codes::{Opcode, OptionsTable};

/// An op as a file holds it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Builtin {
    /// Its op code.
    pub code: Opcode,
    /// The table of its options, and that table's fields in order.
    pub options: Option<(OptionsTable, &'static [Slot])>,
}

/// One field of an op's options.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Slot {
    /// An integer attribute.
    Int(&'static str),
    /// An integer attribute whose field has this default.
    IntOr(&'static str, i32),
    /// An integer attribute of 64 bits.
    Long(&'static str),
    /// An array of those.
    Longs(&'static str),
    /// An array of floats.
    Floats(&'static str),
    /// A string attribute, stored as a string or as bytes.
    Text(&'static str),
    /// An attribute that is an element type.
    Type(&'static str),
    /// A boolean attribute.
    Bool(&'static str),
    /// A boolean attribute whose field has this default.
    BoolOr(&'static str, bool),
    /// A float attribute.
    Float(&'static str),
    /// An attribute that is an array of integers.
    Ints(&'static str),
    /// A string attribute that is one of these words, stored as that word's position.
    Choice(&'static str, &'static [&'static str]),
    /// The same, but spelled `#tfl<mnemonic WORD>` with this mnemonic.
    Keyword(&'static str, &'static str, &'static [&'static str]),
    /// The element type of the first operand.
    OperandType,
    /// The element type of the last result.
    ResultType,
    /// The number of the subgraph that this region becomes.
    Subgraph(usize),
    /// Those numbers for all regions.
    Subgraphs,
    /// The number of the subgraph that the function which this attribute names becomes.
    Function(&'static str),
    /// A field that keeps its default.
    Unused,
}

impl Slot {
    /// The attribute that holds the field's value, if one does.
    pub fn attribute(self) -> Option<&'static str> {
        use Slot::*;
        match self {
            Int(name)
            | IntOr(name, _)
            | Long(name)
            | Bool(name)
            | BoolOr(name, _)
            | Float(name)
            | Text(name)
            | Type(name) => Some(name),
            Ints(name) | Longs(name) | Floats(name) | Choice(name, _) | Keyword(name, ..) => {
                Some(name)
            }
            OperandType | ResultType | Subgraph(_) | Subgraphs | Function(_) | Unused => None,
        }
    }
}

impl Builtin {
    pub(crate) const fn new(code: Opcode) -> Self {
        Self { code, options: None }
    }

    pub(crate) const fn options(self, table: OptionsTable, slots: &'static [Slot]) -> Self {
        Self { options: Some((table, slots)), ..self }
    }

    /// The description of `op`, if it is a built-in op.
    pub fn of(ir: &Ir, op: OpId) -> Option<&'static Self> {
        ir.def(op).get()
    }
}

/// A tensor of strings as files and kernels hold it: their count, the offset of each one's start and of the end, and
/// then their bytes.
pub fn string_buffer(strings: &[Bytes]) -> Bytes {
    let mut bytes = (strings.len() as u32).to_le_bytes().to_vec();
    let mut end = (strings.len() + 2) * size_of::<u32>();
    for length in [0].into_iter().chain(strings.iter().map(Bytes::len)) {
        end += length;
        bytes.extend((end as u32).to_le_bytes());
    }
    strings.iter().for_each(|string| bytes.extend_from_slice(string));
    bytes.into()
}
