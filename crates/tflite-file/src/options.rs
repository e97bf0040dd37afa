//! The values of an op's options, as its [`Slot`]s describe them.

use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::{Attr, Diagnostic, Ir, OpId, Value};
use tensorkiln_tfl::builtin::Slot;

use crate::schema::tensor_type;

/// The value of one field of an options table.
pub(crate) enum Field {
    Byte(i8),
    Int(i32),
    Long(i64),
    Float(f32),
    Ints(Vec<i32>),
    Longs(Vec<i64>),
    Floats(Vec<f32>),
    Text(Bytes),
    Default,
}

/// `subgraphs` are the numbers of the op's regions, or of the function that it names.
pub(crate) fn field(ir: &Ir, op: OpId, slot: Slot, subgraphs: &[i32]) -> Result<Field, Diagnostic> {
    let attrs = ir.attrs(op);
    let type_of = |value: Option<&Value>| tensor_type(ir.ty(*value?).element()).map(Field::Byte);
    let field = match slot {
        // An op may leave out only an attribute whose default is the schema's.
        _ if slot.attribute().is_some_and(|name| !attrs.contains(name)) => Some(Field::Default),
        Slot::Int(name) | Slot::IntOr(name, _) => attrs.get(name).map(Field::Int),
        Slot::Long(name) => attrs.get(name).map(Field::Long),
        Slot::Bool(name) | Slot::BoolOr(name, _) => {
            attrs.get(name).map(|value: bool| Field::Byte(value.into()))
        }
        Slot::Float(name) => attrs.get(name).map(Field::Float),
        Slot::Ints(name) => attrs.get(name).map(Field::Ints),
        Slot::Longs(name) => attrs.get(name).map(Field::Longs),
        Slot::Floats(name) => attrs.get(name).map(Field::Floats),
        Slot::Text(name) => attrs.attr(name).and_then(|attr| match attr {
            Attr::String(bytes) => Some(Field::Text(bytes.clone())),
            _ => None,
        }),
        Slot::Type(name) => attrs.get(name).and_then(tensor_type).map(Field::Byte),
        Slot::Choice(name, words) | Slot::Keyword(name, _, words) => {
            attrs.attr(name).and_then(|attr| {
                let text = attr.to_string();
                let word = text.trim_end_matches(['"', '>']).rsplit(['"', ' ']).next()?;
                words.iter().position(|&known| known == word).map(|at| Field::Byte(at as i8))
            })
        }
        Slot::OperandType => type_of(ir.operands(op).first()),
        Slot::ResultType => type_of(ir.results(op).last()),
        Slot::Subgraph(region) => subgraphs.get(region).copied().map(Field::Int),
        Slot::Function(_) => subgraphs.first().copied().map(Field::Int),
        Slot::Subgraphs => Some(Field::Ints(subgraphs.to_vec())),
        Slot::Unused => Some(Field::Default),
        _ => None,
    };
    field.ok_or_else(|| {
        Diagnostic::unsupported(format!("has no value that a file can store for {slot:?}"))
            .of(ir, op)
    })
}
