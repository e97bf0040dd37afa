//! An op's options as attributes, by its [`Slot`]s.

use tensorkiln_ir::{Attr, AttrValue, Attrs, Op, OpDef};
use tensorkiln_tfl::builtin::{Builtin, Slot};
use tensorkiln_tfl::{Custom, Reshape};

use super::tensors::element_type;
use crate::flatbuffer::{Result, Table, unsupported};
use crate::schema::{operator, slot};

/// The two fields that may hold an op's options, each after the one that says their kind.
const UNIONS: [(u16, u16); 2] = [
    (operator::BUILTIN_OPTIONS_TYPE, operator::BUILTIN_OPTIONS),
    (operator::BUILTIN_OPTIONS_2_TYPE, operator::BUILTIN_OPTIONS_2),
];

/// The position among the [`UNIONS`] of the one for `builtin`.
fn union_of(builtin: &Builtin) -> usize {
    builtin.options.map_or(0, |(kind, _)| kind.is_in_second_union().into())
}

fn slots(builtin: &Builtin) -> impl Iterator<Item = (flatbuffers::VOffsetT, Slot)> {
    builtin
        .options
        .into_iter()
        .flat_map(|(_, slots)| slots)
        .enumerate()
        .map(|(at, &kind)| (slot(at), kind))
}

/// The table of `op` that its kernel reads. The runtime passes over one of another kind.
pub(super) fn table<'a>(builtin: &Builtin, op: Table<'a>) -> Result<Option<Table<'a>>> {
    let (tag, field) = UNIONS[union_of(builtin)];
    let is_own = op.scalar::<u8>(tag)? == builtin.options.map(|(kind, _)| kind.tag());
    if is_own && builtin.options.is_some() { op.table(field) } else { Ok(None) }
}

/// The `new_shape` of a reshape, which counts only if it has no operand for that.
pub(super) fn new_shape(op: Table) -> Result<Vec<i32>> {
    op.table(operator::BUILTIN_OPTIONS)?.map_or(Ok(Vec::new()), |options| options.list(slot(0)))
}

/// Fails if `op` has options that no attribute would hold.
pub(super) fn check(def: &OpDef, builtin: &Builtin, op: Table) -> Result<()> {
    let name = def.short_name().to_uppercase();
    for (union, (_, field)) in UNIONS.into_iter().enumerate() {
        let Some(stored) = op.table(field)? else { continue };
        let is_own = union == union_of(builtin);
        let known = if is_own && table(builtin, op)?.is_some() {
            slots(builtin).count()
        } else {
            usize::from(is_own && def == Reshape::def())
        };
        if let Some(number) = stored.first_field_from(known)? {
            return unsupported(format!("the newer field {number} of the options of {name}"));
        }
    }
    let has_bytes = op.bytes(operator::CUSTOM_OPTIONS)?.is_some_and(|bytes| !bytes.is_empty())
        || op.number::<u64>(operator::LARGE_OPTIONS_SIZE)? > 1;
    match op.number::<i8>(operator::CUSTOM_OPTIONS_FORMAT)? {
        0 if has_bytes && def != Custom::def() => {
            unsupported(format!("{name} with custom options"))
        }
        0 => Ok(()),
        format => unsupported(format!("the format {format} of custom options")),
    }
}

/// The subgraphs that the options name, in order.
pub(super) fn subgraphs(builtin: &Builtin, stored: Option<Table>) -> Result<Vec<i32>> {
    let mut found = Vec::new();
    for (field, kind) in slots(builtin) {
        match (kind, stored) {
            (Slot::Subgraph(_) | Slot::Function(_), _) => {
                found.push(stored.map_or(Ok(0), |table| table.number(field))?)
            }
            (Slot::Subgraphs, Some(stored)) => found.extend(stored.list::<i32>(field)?),
            _ => {}
        }
    }
    Ok(found)
}

/// A field that is absent gives an attribute only if the op declares that.
pub(super) fn attributes(def: &OpDef, builtin: &Builtin, stored: Option<Table>) -> Result<Attrs> {
    fn scalar<T: bytemuck::Pod>(stored: Option<Table>, field: u16) -> Result<Option<T>> {
        stored.map_or(Ok(None), |table| table.scalar(field))
    }
    fn vector<T: bytemuck::Pod + AttrValue>(
        stored: Option<Table>,
        field: u16,
    ) -> Result<Option<Attr>> {
        Ok(stored.map_or(Ok(None), |table| table.vector::<T>(field))?.map(AttrValue::into_attr))
    }
    let mut attrs = Attrs::new();
    for (field, kind) in slots(builtin) {
        let Some(name) = kind.attribute() else { continue };
        let is_needed = def.declares_attr(name);
        let byte =
            || Ok::<_, super::ReadError>(scalar::<i8>(stored, field)?.or(is_needed.then_some(0)));
        let word = |words: &[&'static str], at: i8| match words.get(at as usize) {
            Some(&word) => Ok(word),
            None => unsupported(format!(
                "the value {at} for the {name} of {}",
                def.short_name().to_uppercase()
            )),
        };
        let empty = is_needed.then(|| Vec::<i32>::new().into_attr());
        let value = match kind {
            Slot::Int(_) => {
                scalar::<i32>(stored, field)?.or(is_needed.then_some(0)).map(i32::into_attr)
            }
            Slot::IntOr(_, default) => Some(scalar(stored, field)?.unwrap_or(default).into_attr()),
            Slot::Long(_) => scalar::<i64>(stored, field)?.map(i64::into_attr),
            Slot::Float(_) => {
                scalar::<f32>(stored, field)?.or(is_needed.then_some(0.0)).map(f32::into_attr)
            }
            // Without a table, the runtime takes zeros in place of the schema's defaults.
            Slot::Bool(_) | Slot::BoolOr(..) if stored.is_none() => Some(Attr::Bool(false)),
            Slot::BoolOr(_, default) => {
                Some(Attr::Bool(scalar::<i8>(stored, field)?.map_or(default, |flag| flag != 0)))
            }
            Slot::Bool(_) => byte()?.map(|flag| Attr::Bool(flag != 0)),
            Slot::Type(_) => byte()?.map(element_type).transpose()?.map(Attr::Type),
            Slot::Choice(_, words) => {
                byte()?.map(|at| word(words, at)).transpose()?.map(Attr::from)
            }
            Slot::Keyword(_, mnemonic, words) => {
                let word = word(words, byte()?.unwrap_or(0))?;
                Some(Attr::Opaque(format!("#tfl<{mnemonic} {word}>").into(), None))
            }
            Slot::Ints(_) => vector::<i32>(stored, field)?.or(empty),
            Slot::Longs(_) => vector::<i64>(stored, field)?,
            Slot::Floats(_) => vector::<f32>(stored, field)?.or(empty),
            Slot::Text(_) => stored.map_or(Ok(None), |table| table.bytes(field))?.map(Attr::String),
            _ => None,
        };
        value.into_iter().for_each(|value| attrs.set(name, value));
    }
    Ok(attrs)
}
