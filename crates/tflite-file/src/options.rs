//! The values of an op's options, as its [`Slot`]s describe them.

use tensorkiln_ir::{Diagnostic, Ir, OpId, Value};
use tensorkiln_tfl::builtin::Slot;

use crate::schema::tensor_type;

/// The value of one field of an options table.
pub(crate) enum Field {
    Byte(i8),
    Int(i32),
    Float(f32),
    Ints(Vec<i32>),
    Default,
}

/// `subgraphs` are the numbers of the op's regions.
pub(crate) fn field(ir: &Ir, op: OpId, slot: Slot, subgraphs: &[i32]) -> Result<Field, Diagnostic> {
    let attrs = ir.attrs(op);
    let type_of = |values: &[Value]| tensor_type(ir.ty(*values.first()?).dtype()?).map(Field::Byte);
    let field = match slot {
        // An op may leave out only an attribute whose default is the schema's.
        Slot::Int(name) | Slot::Bool(name) | Slot::Ints(name) if !attrs.contains(name) => {
            Some(Field::Default)
        }
        Slot::Int(name) => attrs.get(name).map(Field::Int),
        Slot::Bool(name) => attrs.get(name).map(|value: bool| Field::Byte(value.into())),
        Slot::Float(name) => attrs.get(name).map(Field::Float),
        Slot::Ints(name) => attrs.get(name).map(Field::Ints),
        Slot::Choice(name, words) => attrs.attr(name).and_then(|attr| {
            let text = attr.to_string();
            let word = text.trim_end_matches(['"', '>']).rsplit(['"', ' ']).next()?;
            words.iter().position(|&known| known == word).map(|at| Field::Byte(at as i8))
        }),
        Slot::OperandType => type_of(ir.operands(op)),
        Slot::ResultType => type_of(ir.results(op)),
        Slot::Subgraph(region) => subgraphs.get(region).copied().map(Field::Int),
        Slot::Unused => Some(Field::Default),
        _ => None,
    };
    field.ok_or_else(|| ir.fault(op, format!("has no value that a file can store for {slot:?}")))
}
