//! The element types of quantized tensors.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::text::{Float, List, ParseResult, Parser};
use crate::{Dialect, DialectType, Type, TypeKind};

/// The `quant` dialect.
pub static DIALECT: Dialect =
    Dialect { parse_type, allows_undeclared_ops: true, ..Dialect::named("quant") };

/// Integers that stand for the reals `scale * (stored - zero_point)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Uniform {
    /// The integers.
    pub storage: Storage,
    /// The float type that they stand for.
    pub expressed: Type,
    /// The axis along which the mapping varies, if it does.
    pub axis: Option<usize>,
    /// One mapping, or one per position along `axis`.
    pub mappings: Vec<Mapping>,
}

/// The integers in which quantized values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Storage {
    /// Their width.
    pub bits: u32,
    /// Whether they are signed.
    pub signed: bool,
    /// The least and the greatest that occur.
    pub range: (i64, i64),
}

impl Storage {
    /// Integers that use their whole range. `bits` is at most 32.
    pub fn full(bits: u32, signed: bool) -> Self {
        let least = if signed { -(1 << bits) / 2 } else { 0 };
        Self { bits, signed, range: (least, least + (1 << bits) - 1) }
    }
}

/// How stored integers map to reals.
#[derive(Clone, Copy, Debug)]
pub struct Mapping {
    /// The real distance between neighbouring integers.
    pub scale: f64,
    /// The integer that stands for zero.
    pub zero_point: i64,
}

impl PartialEq for Mapping {
    fn eq(&self, other: &Self) -> bool {
        (self.scale.to_bits(), self.zero_point) == (other.scale.to_bits(), other.zero_point)
    }
}

impl Eq for Mapping {}

impl Hash for Mapping {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.scale.to_bits(), self.zero_point).hash(state);
    }
}

impl DialectType for Uniform {}

impl fmt::Display for Uniform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Storage { bits, signed, range: (least, greatest) } = self.storage;
        write!(f, "!quant.uniform<{}{bits}", if signed { 'i' } else { 'u' })?;
        if self.storage != Storage::full(bits, signed) {
            write!(f, "<{least}:{greatest}>")?;
        }
        match self.axis {
            Some(axis) => write!(f, ":{}:{axis}, {{{}}}>", self.expressed, List(&self.mappings)),
            None => write!(f, ":{}, {}>", self.expressed, List(&self.mappings)),
        }
    }
}

impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.zero_point {
            0 => write!(f, "{}", Float::from(self.scale)),
            zero_point => write!(f, "{}:{zero_point}", Float::from(self.scale)),
        }
    }
}

fn parse_type(p: &mut Parser<'_>, mnemonic: &str) -> ParseResult<Option<Type>> {
    if mnemonic != "uniform" {
        return Ok(None);
    }
    p.expect("<")?;
    let storage = parse_storage(p)?;
    p.expect(":")?;
    let expressed = p.ty()?;
    if !matches!(expressed.kind(), TypeKind::Float(_)) {
        return p.fail(format!("quantized values stand for floats, not {expressed}"));
    }
    let axis = match p.eat(":") {
        // Blockwise quantization stays opaque.
        true if p.sees("{") => return Ok(None),
        true => Some(usize::try_from(p.integer()?).or_else(|_| p.fail("the axis is negative"))?),
        false => None,
    };
    p.expect(",")?;
    let mappings = match axis {
        Some(_) => p.delimited(["{", "}"], parse_mapping)?,
        None => vec![parse_mapping(p)?],
    };
    p.expect(">")?;
    Ok(Some(Type::dialect(Uniform { storage, expressed, axis, mappings })))
}

fn parse_storage(p: &mut Parser<'_>) -> ParseResult<Storage> {
    let word = p.word().unwrap_or_default();
    let (sign, width) = word.split_at(word.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
    let full = match (sign, width.parse()) {
        ("i" | "si", Ok(bits @ 1..=32)) => Storage::full(bits, true),
        ("u" | "ui", Ok(bits @ 1..=32)) => Storage::full(bits, false),
        _ => return p.fail("the storage must be an integer of 1 to 32 bits, such as i8 or u8"),
    };
    if !p.sees("<") {
        return Ok(full);
    }
    let range = p.angled(|p| Ok((p.integer()?, p.expect(":").and_then(|()| p.integer())?)))?;
    if !(full.range.0 <= range.0 && range.0 < range.1 && range.1 <= full.range.1) {
        return p.fail(format!("{} to {} is not a range of {word}", range.0, range.1));
    }
    Ok(Storage { range, ..full })
}

fn parse_mapping(p: &mut Parser<'_>) -> ParseResult<Mapping> {
    let scale = p.float()?;
    if !(scale > 0.0 && scale.is_finite()) {
        return p.fail(format!("a scale must be positive and finite, not {scale}"));
    }
    Ok(Mapping { scale, zero_point: if p.eat(":") { p.integer()? } else { 0 } })
}
