//! An op's options as attributes, by its [`Slot`]s.

use tensorkiln_ir::{Attr, AttrValue, Attrs, OpDef};
use tensorkiln_tfl::builtin::{Builtin, Slot};

use super::table::{Result, Table, entry};
use super::tensors::element_type;
use crate::schema::slot;

fn slots(builtin: &Builtin) -> impl Iterator<Item = (flatbuffers::VOffsetT, Slot)> {
    builtin
        .options
        .into_iter()
        .flat_map(|(_, slots)| slots)
        .enumerate()
        .map(|(at, &kind)| (slot(at), kind))
}

/// The subgraphs that the options name, in order.
pub(super) fn subgraphs(builtin: &Builtin, stored: Option<Table>) -> Result<Vec<i32>> {
    let mut found = Vec::new();
    for (field, kind) in slots(builtin) {
        match (kind, stored) {
            (Slot::Subgraph(_) | Slot::Function(_), _) => {
                found.push(stored.map_or(Ok(0), |it| it.number(field))?)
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
        stored.map_or(Ok(None), |it| it.scalar(field))
    }
    fn vector<T: bytemuck::Pod + AttrValue>(
        stored: Option<Table>,
        field: u16,
    ) -> Result<Option<Attr>> {
        Ok(stored.map_or(Ok(None), |it| it.vector::<T>(field))?.map(AttrValue::into_attr))
    }
    let mut attrs = Attrs::new();
    for (field, kind) in slots(builtin) {
        let Some(name) = kind.attribute() else { continue };
        let is_needed = def.declares_attr(name);
        let byte =
            || Ok::<_, super::ReadError>(scalar::<i8>(stored, field)?.or(is_needed.then_some(0)));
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
            Slot::Bool(_) => byte()?.map(|flag| Attr::Bool(flag != 0)),
            Slot::Type(_) => byte()?.map(element_type).transpose()?.map(Attr::Type),
            Slot::Choice(_, words) => byte()?
                .map(|at| entry(words, at, "choice"))
                .transpose()?
                .map(|word| Attr::from(*word)),
            Slot::Keyword(_, mnemonic, words) => {
                let word = entry(words, byte()?.unwrap_or(0), "choice")?;
                Some(Attr::Opaque(format!("#tfl<{mnemonic} {word}>").into(), None))
            }
            Slot::Ints(_) => vector::<i32>(stored, field)?.or(empty),
            Slot::Longs(_) => vector::<i64>(stored, field)?,
            Slot::Floats(_) => vector::<f32>(stored, field)?.or(empty),
            Slot::Text(_) => stored.map_or(Ok(None), |it| it.bytes(field))?.map(Attr::String),
            _ => None,
        };
        value.into_iter().for_each(|value| attrs.set(name, value));
    }
    Ok(attrs)
}
