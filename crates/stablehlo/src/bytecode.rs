//! Reading StableHLO and CHLO from plain bytecode, whose layout follows the writer's release.
//! [Portable artifacts](crate::vhlo) are the stable form.

use tensorkiln_ir::bytecode::{Codec, Decoder, Error, Property, Result, declared_properties};
use tensorkiln_ir::tensor::Dim;
use tensorkiln_ir::text::List;
use tensorkiln_ir::{Attr, AttrValue, Attrs, OpDef, Type};

use crate::attrs::*;
use crate::{Future, Token};

pub(crate) static STABLEHLO: Codec = Codec { read_attr, read_type, properties, ..Codec::NONE };

pub(crate) static CHLO: Codec = Codec {
    read_attr: |d, kind| match kind {
        0 => keyword(d, Direction::VOCABULARY),
        1 => keyword(d, Order::VOCABULARY),
        _ => d.unknown("attribute", kind),
    },
    properties,
    ..Codec::NONE
};

fn properties(def: &OpDef, count: usize) -> Vec<Property> {
    const RECENT: [&str; 4] =
        ["has_dynamic_root", "is_stable", "result_tilings", "source_target_pairs"];
    let mut all = declared_properties(def);
    if all.len() > count {
        all.retain(|(name, _)| !RECENT.contains(name));
    }
    all
}

fn read_attr(d: &mut Decoder<'_>, kind: u64) -> Result<Attr> {
    match kind {
        1 => record(d, Channel::SCHEMA),
        2 => keyword(d, Direction::VOCABULARY),
        3 => keyword(d, Order::VOCABULARY),
        4 => record(d, ConvDims::SCHEMA),
        5 => record(d, DotDims::SCHEMA),
        6 => keyword(d, FftType::VOCABULARY),
        7 => record(d, GatherDims::SCHEMA),
        8 => keyword(d, Precision::VOCABULARY),
        9 => keyword(d, RngAlgorithm::VOCABULARY),
        10 => keyword(d, RngDistribution::VOCABULARY),
        11 => record(d, ScatterDims::SCHEMA),
        12 => keyword(d, Transposition::VOCABULARY),
        13 => bounds(d),
        14 => record(d, OutputOperandAlias::SCHEMA),
        15 => record(d, DotAlgorithm::SCHEMA),
        16 => keyword(d, AccuracyMode::VOCABULARY),
        17 => record(d, Accuracy::SCHEMA),
        _ => d.unknown("attribute", kind),
    }
}

fn read_type(d: &mut Decoder<'_>, kind: u64) -> Result<Type> {
    match kind {
        0 => Ok(Type::dialect(Token)),
        1 => Ok(Type::dialect(Future(d.list(Decoder::ty)?))),
        _ => d.unknown("type", kind),
    }
}

pub(crate) fn keyword(d: &mut Decoder<'_>, vocabulary: &'static Vocabulary) -> Result<Attr> {
    let number = d.number()?;
    vocabulary
        .numbered(number)
        .ok_or_else(|| Error::Corrupt(format!("{number} is not a {}", vocabulary.mnemonic)))
}

pub(crate) fn record(d: &mut Decoder<'_>, schema: &Schema) -> Result<Attr> {
    let mut fields = Attrs::new();
    for field in schema.fields {
        fields.set(
            field.name,
            match field.kind {
                "i64" => d.signed()?.into_attr(),
                "f64" => d.double()?.into_attr(),
                "bool" => Attr::Bool(d.byte()? != 0),
                "Ints" => Ints(d.list(Decoder::signed)?).into_attr(),
                "Type" => Attr::Type(d.ty()?),
                _ => d.attr()?,
            },
        );
    }
    (schema.build)(&fields)
        .ok_or_else(|| Error::Corrupt(format!("a {} has wrong fields", schema.mnemonic)))
}

pub(crate) const BOUNDS: &str = "#stablehlo.bounds<";

/// The greatest size of each axis, as the encoding of a tensor type.
pub(crate) fn bounds(d: &mut Decoder<'_>) -> Result<Attr> {
    let limits = d.list(Decoder::signed)?;
    Ok(Attr::Opaque(
        format!("{BOUNDS}{}>", List(limits.iter().copied().map(Dim::from_signed))).into(),
        None,
    ))
}
