//! VHLO's encodings of attributes.

use std::fmt;

use tensorkiln_ir::bytecode::{Decoder, Encoder, Error, Result};
use tensorkiln_ir::text::{List, Quoted};
use tensorkiln_ir::{Attr, AttrValue, DialectAttr, Symbol};

use crate::attrs::*;
use crate::bytecode::{BOUNDS, bounds, keyword, record};

const ARRAY: u64 = 1;
const BOOLEAN: u64 = 2;
const API_VERSION: u64 = 5;
const DICTIONARY: u64 = 6;
const FLOAT: u64 = 8;
const INTEGER: u64 = 9;
const ALIAS: u64 = 10;
const STRING: u64 = 14;
const TENSOR: u64 = 15;
const TYPE: u64 = 17;
const TYPE_BOUNDS: u64 = 18;
const ACCURACY: u64 = 20;
const SUB_AXIS: u64 = 21;
const AXIS: u64 = 22;
const MESH_GROUPS: u64 = 23;
const MESH_AXIS: u64 = 24;
const MESH: u64 = 25;

const KEYWORDS: [(u64, &Vocabulary); 8] = [
    (3, Direction::VOCABULARY),
    (4, Order::VOCABULARY),
    (7, FftType::VOCABULARY),
    (11, Precision::VOCABULARY),
    (12, RngAlgorithm::VOCABULARY),
    (13, RngDistribution::VOCABULARY),
    (16, Transposition::VOCABULARY),
    (19, AccuracyMode::VOCABULARY),
];

/// A custom call's `api_version`, which is an integer in StableHLO and a kind of its own in VHLO.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct ApiVersion(pub(super) i32);

impl DialectAttr for ApiVersion {}

impl fmt::Display for ApiVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#vhlo<api_version_v1 {}>", self.0)
    }
}

pub(super) fn read(d: &mut Decoder<'_>, kind: u64) -> Result<Attr> {
    Ok(match kind {
        ARRAY => Attr::Array(d.list(Decoder::attr)?.into()),
        BOOLEAN => Attr::Bool(d.number()? != 0),
        API_VERSION => (d.number()? as i32).into_attr(),
        DICTIONARY => Attr::Dict(d.dictionary()?),
        FLOAT | INTEGER => d.scalar()?,
        ALIAS => record(d, OutputOperandAlias::SCHEMA)?,
        STRING => Attr::String(d.string()?),
        TENSOR => d.dense()?,
        TYPE => Attr::Type(d.ty()?),
        TYPE_BOUNDS => bounds(d)?,
        ACCURACY => record(d, Accuracy::SCHEMA)?,
        SUB_AXIS..=MESH => Attr::Opaque(spell_mesh_part(d, kind)?.into(), None),
        _ => match KEYWORDS.iter().find(|(own, _)| *own == kind) {
            Some((_, vocabulary)) => keyword(d, vocabulary)?,
            None => d.unknown("attribute", kind)?,
        },
    })
}

/// Nothing here looks into a mesh of devices, so it is kept as StableHLO's text.
fn spell_mesh_part(d: &mut Decoder<'_>, kind: u64) -> Result<String> {
    Ok(match kind {
        SUB_AXIS => format!("({}){}", d.signed()?, d.signed()?),
        AXIS => match (Quoted(d.name()?), d.number()?) {
            (name, 0) => format!("#stablehlo.axis_ref<name = {name}>"),
            (name, _) => {
                format!("#stablehlo.axis_ref<name = {name}, sub_axis_info = {}>", d.attr()?)
            }
        },
        MESH_GROUPS => {
            let mesh = d.attr()?;
            let mesh = mesh
                .as_str()
                .map_or_else(|| mesh.to_string(), |name| Symbol::new(name).to_string());
            format!("#stablehlo.replica_group_mesh_axes<mesh = {mesh}, axes = {}>", d.attr()?)
        }
        MESH_AXIS => format!("<name = {}, size = {}>", Quoted(d.name()?), d.signed()?),
        _ => {
            let axes = Vec::<Attr>::from_attr(&d.attr()?).unwrap_or_default();
            let devices =
                d.optional_attr()?.map_or(String::new(), |ids| format!(", device_ids={ids}"));
            format!("#stablehlo.mesh<axes=[{}]{devices}>", List(&axes))
        }
    })
}

pub(super) fn write(e: &mut Encoder<'_>, attr: &Attr) -> Result<()> {
    match attr {
        Attr::Array(items) => e.number(ARRAY).list(items, Encoder::attr)?,
        &Attr::Bool(value) => e.number(BOOLEAN).number(value.into()),
        Attr::Dict(entries) => e.number(DICTIONARY).dictionary(entries)?,
        Attr::Float(..) => e.number(FLOAT).scalar(attr)?,
        Attr::Int(..) => e.number(INTEGER).scalar(attr)?,
        Attr::String(text) => e.number(STRING).string(text),
        Attr::Symbol(path) if path.len() == 1 => {
            e.number(STRING).string(path[0].as_str().as_bytes())
        }
        Attr::Dense(dense) | Attr::DenseArray(dense) => e.number(TENSOR).dense(dense)?,
        &Attr::Type(ty) => e.number(TYPE).ty(ty)?,
        Attr::Opaque(text, None) if let Some(limits) = text.strip_prefix(BOUNDS) => {
            let limits = limits
                .trim_end_matches('>')
                .split(',')
                .map(|limit| limit.trim().parse().unwrap_or(i64::MIN));
            e.number(TYPE_BOUNDS).signed_list(&limits.collect::<Vec<_>>())
        }
        _ if let Some(&ApiVersion(number)) = attr.downcast() => {
            e.number(API_VERSION).number(number as u64)
        }
        _ if let Some(word) = attr.downcast::<Keyword>()
            && let Some(&(kind, _)) = KEYWORDS.iter().find(|(_, own)| *own == word.vocabulary) =>
        {
            e.number(kind).number(word.number())
        }
        _ if let Some(alias) = OutputOperandAlias::from_attr(attr) => e
            .number(ALIAS)
            .signed_list(&alias.output_tuple_indices)
            .signed(alias.operand_index)
            .signed_list(&alias.operand_tuple_indices),
        _ if let Some(Accuracy { atol, rtol, ulps, mode }) = Accuracy::from_attr(attr) => {
            e.number(ACCURACY).double(atol).double(rtol).signed(ulps).attr(&mode.into_attr())?
        }
        _ => {
            return Err(Error::Unsupported(format!(
                "an artifact cannot hold {attr}; write text instead"
            )));
        }
    };
    Ok(())
}
