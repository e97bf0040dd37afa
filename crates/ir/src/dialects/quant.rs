//! The element types of quantized tensors.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::tensor::{self, DType, Tensor, Term, Unary, ensure};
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
    /// Integers that use their whole range. `bits` is at most 64.
    pub fn full(bits: u32, signed: bool) -> Self {
        let least = if signed { -(1_i128 << bits) / 2 } else { 0 };
        let greatest = (least + (1 << bits) - 1).min(i64::MAX.into());
        Self { bits, signed, range: (least as i64, greatest as i64) }
    }

    /// The narrowest element type that holds them.
    pub fn dtype(self) -> DType {
        let of_width = if self.signed { DType::signed } else { DType::unsigned };
        of_width(self.bits.next_power_of_two().max(2) as usize).unwrap_or(DType::I64)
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

impl Type {
    /// How the elements are quantized, if they are.
    pub fn quantization(self) -> Option<&'static Uniform> {
        self.element().downcast()
    }

    /// This type with quantized elements as the integers that store them.
    pub fn stored(self) -> Self {
        self.quantization().map_or(self, |uniform| self.with_element(uniform.storage.dtype()))
    }

    /// This type with quantized elements as the floats that they stand for.
    pub fn expressed(self) -> Self {
        self.quantization().map_or(self, |uniform| self.with_element(uniform.expressed))
    }

    /// The numbers that the stored elements of a value of this type stand for.
    pub fn dequantize(self, stored: Term) -> tensor::Result<Term> {
        let Some(uniform) = self.quantization() else { return Ok(stored) };
        let [scale, zero] = uniform.parameters(&stored)?;
        stored.convert(DType::I64)?.sub(&zero)?.convert(scale.dtype())?.mul(&scale)
    }

    /// The elements that store `numbers` in a value of this type.
    pub fn quantize(self, numbers: Term) -> tensor::Result<Term> {
        let Some(uniform) = self.quantization() else { return Ok(numbers) };
        let ([scale, zero], (low, high)) = (uniform.parameters(&numbers)?, uniform.storage.range);
        let steps = numbers.div(&scale)?.add(&zero.convert(scale.dtype())?)?;
        steps.clamp(low as f64, high as f64)?.unary(Unary::Round)?.convert(uniform.storage.dtype())
    }
}

impl Uniform {
    /// The scales and the zero points, shaped to broadcast against `x`.
    fn parameters(&self, x: &Term) -> tensor::Result<[Term; 2]> {
        let (scales, zeros): (Vec<f64>, Vec<i64>) =
            self.mappings.iter().map(|mapping| (mapping.scale, mapping.zero_point)).unzip();
        let shaped = |values: Tensor| {
            let Some(axis) = self.axis else { return Term::from(values).reshape(&[]) };
            let fits = x
                .dims()?
                .get(axis)
                .is_some_and(|dim| dim.get().is_none_or(|size| size == values.len()));
            ensure!(fits, "{} scales do not fit axis {axis} of {}", values.len(), x.shape());
            Term::from(values).spread(&[axis], x.rank()?)
        };
        let scales = Tensor::vector(self.expressed.term()?.dtype(), scales);
        Ok([shaped(scales)?, shaped(Tensor::vector(DType::I64, zeros))?])
    }
}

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
        // LiteRT keeps the biases of 16-bit activations in 64 bits.
        ("i" | "si", Ok(bits @ (1..=32 | 64))) => Storage::full(bits, true),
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
