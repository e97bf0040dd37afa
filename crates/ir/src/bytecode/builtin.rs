//! The encodings of MLIR's own attributes, types and locations.

use super::tables::lookup;
use super::wire::corrupt;
use super::{Codec, Decoder, Encoder, Property, Result};
use crate::tensor::{DType, Shape, Tensor};
use crate::{Attr, Dense, Location, LocationKind, OpDef, Signedness, Symbol, Type, TypeKind};

pub(crate) static BUILTIN: Codec = Codec {
    read_attr,
    read_type,
    properties: |_, _| vec![("sym_name", true), ("sym_visibility", true)],
    ..Codec::NONE
};

pub(crate) static FUNC: Codec = Codec { properties: func_properties, ..Codec::NONE };

/// The properties of `func` ops. LLVM's releases have added some, and only their count tells which
/// release wrote the file.
fn func_properties(def: &OpDef, count: usize) -> Vec<Property> {
    let names: &[&str] = match (def.short_name(), count) {
        ("func", 5) => &["arg_attrs", "function_type", "res_attrs", "sym_name", "sym_visibility"],
        ("func", _) => {
            &["arg_attrs", "function_type", "no_inline", "res_attrs", "sym_name", "sym_visibility"]
        }
        (_, 1) => &["callee"],
        (_, 2) => &["callee", "no_inline"],
        _ => &["arg_attrs", "callee", "no_inline", "res_attrs"],
    };
    names
        .iter()
        .map(|&name| (name, !["function_type", "sym_name", "callee"].contains(&name)))
        .collect()
}

const ARRAY: u64 = 0;
pub(super) const DICTIONARY: u64 = 1;
const STRING: u64 = 2;
const TYPED_STRING: u64 = 3;
const SYMBOL: u64 = 4;
const SYMBOL_PATH: u64 = 5;
const TYPE: u64 = 6;
const UNIT: u64 = 7;
const INTEGER: u64 = 8;
const FLOAT: u64 = 9;
const CALL_SITE: u64 = 10;
const POSITION: u64 = 11;
const FUSED: u64 = 12;
const FUSED_WITH_METADATA: u64 = 13;
const NAME: u64 = 14;
const UNKNOWN: u64 = 15;
const RESOURCE: u64 = 16;
const DENSE_ARRAY: u64 = 17;
const DENSE: u64 = 18;
const DENSE_STRINGS: u64 = 19;
const RANGE: u64 = 22;

fn read_attr(d: &mut Decoder<'_>, kind: u64) -> Result<Attr> {
    Ok(match kind {
        ARRAY => Attr::Array(d.list(Decoder::attr)?.into()),
        DICTIONARY => Attr::Dict(d.dictionary()?),
        STRING | TYPED_STRING => Attr::String(d.string()?),
        SYMBOL => Attr::Symbol([Symbol::new(&d.name()?)].into()),
        SYMBOL_PATH => {
            let root = Symbol::new(&d.name()?);
            let nested = d.list(|d| {
                if let Attr::Symbol(path) = d.attr()? {
                    Ok(path[0])
                } else {
                    corrupt("a symbol is not one")
                }
            })?;
            Attr::Symbol(std::iter::once(root).chain(nested).collect())
        }
        TYPE => Attr::Type(d.ty()?),
        UNIT => Attr::Unit,
        INTEGER | FLOAT => d.scalar()?,
        RESOURCE => {
            let ty = d.ty()?;
            let mut blob = lookup(&d.tables().resources, d.number()?, "resource")?.clone();
            if blob.is_empty() {
                return Ok(Attr::Opaque("dense_resource<__elided__>".into(), Some(ty)));
            }
            let alignment = blob.number()?;
            let size = blob.number()?;
            blob.align(alignment)?;
            Attr::Dense(Dense::from_raw(ty, blob.take(size)?.rest().clone())?)
        }
        DENSE_ARRAY => {
            let dtype = d.ty()?.term()?.dtype();
            let length = d.number()?;
            Attr::DenseArray(Tensor::from_bytes(dtype, &[length as usize], d.blob()?)?.into())
        }
        DENSE => d.dense()?,
        DENSE_STRINGS => {
            let sizes = d.ty()?.shape().and_then(Shape::sizes).unwrap_or_default();
            let is_splat = d.number()? != 0;
            let strings = std::iter::from_fn(|| (!d.input.is_empty()).then(|| d.string()))
                .collect::<Result<_>>()?;
            let tensor = if is_splat {
                Tensor::from_strings(&[], strings)?.splat(&sizes)
            } else {
                Tensor::from_strings(&sizes, strings)
            };
            Attr::Dense(tensor?.into())
        }
        _ => return d.unknown("attribute", kind),
    })
}

/// Writes nothing for an attribute that is better left as text.
pub(super) fn write_attr(e: &mut Encoder<'_>, attr: &Attr) -> Result<()> {
    match attr {
        Attr::String(text) => e.number(STRING).string(text),
        Attr::Dense(dense) if dense.tensor().dtype() != DType::String => {
            e.number(DENSE).dense(dense)?
        }
        _ => e,
    };
    Ok(())
}

pub(super) fn read_location(d: &mut Decoder<'_>, kind: u64) -> Result<Option<Location>> {
    let position = |file: String, numbers: &[u64]| {
        let number =
            |at: usize| numbers.get(at).map_or(0, |&number| number.try_into().unwrap_or(u32::MAX));
        Location::file(&file, number(0), number(1))
    };
    Ok(Some(match kind {
        CALL_SITE => LocationKind::CallSite { callee: d.location()?, caller: d.location()? }.into(),
        POSITION => position(d.name()?, &[d.number()?, d.number()?]),
        RANGE => position(d.name()?, &d.list(Decoder::number)?),
        FUSED => LocationKind::Fused { parts: d.list(Decoder::location)?, metadata: None }.into(),
        FUSED_WITH_METADATA => {
            LocationKind::Fused { parts: d.list(Decoder::location)?, metadata: Some(d.attr()?) }
                .into()
        }
        NAME => LocationKind::Name { name: d.name()?.into(), within: d.location()? }.into(),
        UNKNOWN => Location::UNKNOWN,
        _ => return Ok(None),
    }))
}

pub(super) fn write_location(e: &mut Encoder<'_>, location: &Location) -> Result<()> {
    match location.kind() {
        None => e.number(UNKNOWN),
        Some(&LocationKind::File { file, line, column }) => {
            let file = Location::without_folders(file);
            e.number(POSITION).attr(&file.into())?.number(line.into()).number(column.into())
        }
        Some(LocationKind::Name { name, within }) => {
            e.number(NAME).attr(&(**name).into())?.location(within)?
        }
        Some(LocationKind::CallSite { callee, caller }) => {
            e.number(CALL_SITE).location(callee)?.location(caller)?
        }
        Some(LocationKind::Fused { parts, metadata: None }) => {
            e.number(FUSED).list(parts, Encoder::location)?
        }
        Some(LocationKind::Fused { parts, metadata: Some(metadata) }) => {
            e.number(FUSED_WITH_METADATA).list(parts, Encoder::location)?.attr(metadata)?
        }
    };
    Ok(())
}

fn read_type(d: &mut Decoder<'_>, kind: u64) -> Result<Type> {
    const FLOATS: [&str; 6] = ["bf16", "f16", "f32", "f64", "f80", "f128"];
    Ok(match kind {
        0 => {
            let number = d.number()?;
            let signedness = *lookup(
                &[Signedness::Signless, Signedness::Signed, Signedness::Unsigned],
                number & 3,
                "signedness",
            )?;
            TypeKind::Integer { width: (number >> 2) as u32, signedness }.into()
        }
        1 => TypeKind::Index.into(),
        2 => Type::function(d.list(Decoder::ty)?, d.list(Decoder::ty)?),
        3..=8 => TypeKind::Float(FLOATS[kind as usize - 3]).into(),
        9 => TypeKind::Complex(d.ty()?).into(),
        12 => Type::none(),
        13 | 14 => d.tensor_type(kind == 14)?,
        15 => TypeKind::Tuple(d.list(Decoder::ty)?).into(),
        18 => Type::tensor(Shape::UNRANKED, d.element()?),
        _ => return d.unknown("type", kind),
    })
}
