//! The element types of quantized tensors.

mod mappings;

use std::fmt;

pub use mappings::{Mapping, Mappings};

use crate::tensor::{self, DType, Dim, Term, Unary, ensure};
use crate::text::{List, ParseResult, Parser};
use crate::{Dialect, DialectType, Op, Type, TypeKind, Value, ops};

/// The `quant` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: &[ops![StorageCast]],
    parse_type,
    allows_undeclared_ops: true,
    ..Dialect::named("quant")
};

/// The same bits, as a quantized type or as the integers that store one.
#[derive(Clone, Debug, Op)]
#[op(name = "quant.scast", dialect = DIALECT, pure)]
#[op(syntax = "{input} {attrs} : {operand_types} to {result_types}")]
pub struct StorageCast {
    /// The tensor.
    pub input: Value,
}

/// A uniform (affine) quantized type: a stored integer stands for `scale * (stored - zero_point)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Uniform {
    /// The integers.
    pub storage: Storage,
    /// The float type that they stand for.
    pub expressed: Type,
    /// For per-channel quantization, the axis along which scales and zero points vary.
    pub axis: Option<usize>,
    /// For blockwise quantization of a matrix, how each row is split. `axis` is then 0.
    pub blocks: Option<Blocks>,
    /// One mapping, or one per position along `axis`, or one per block.
    pub mappings: Mappings,
}

/// Blockwise quantization: each row of a matrix is split into blocks, each with a mapping of its
/// own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blocks {
    /// The number of elements in each.
    pub length: usize,
    /// The number of blocks in a row, which is not 0.
    pub per_row: usize,
}

/// What an op's integer kernel asks of the scales of its operands and results.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scaling {
    /// Only shapes are read, so any type does.
    Unread,
    /// Operands and results have independent scales.
    Free,
    /// Scales are independent, but the result's must not be far below the greatest operand's.
    Sum,
    /// Scales are independent, but the result's must not be far below the product of the operands'.
    Product,
    /// All share one scale, and each result element is an operand element, as in a reshape or a
    /// maximum.
    Selects,
    /// All share one scale, and result elements may lie between operand elements, as in average
    /// pooling.
    Blends,
    /// The kernel fixes the result's mapping: the first for 8 bits, and the second for 16.
    Fixed([Mapping; 2]),
}

/// The integers in which quantized values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Storage {
    /// Their width.
    pub bits: u32,
    /// Whether they are signed.
    pub signed: bool,
    /// The least and the greatest value that may be stored.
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
        uniform.apply(&stored, |stored, [scale, zero]| {
            // Floats hold the differences of narrow integers exactly, and are much faster.
            let is_exact = uniform.storage.bits <= 16 && scale.dtype().bits() >= 32;
            let exact = if is_exact { scale.dtype() } else { DType::I64 };
            stored.convert(exact)?.sub(&zero.convert(exact)?)?.convert(scale.dtype())?.mul(&scale)
        })
    }

    /// The elements that store `numbers` in a value of this type.
    pub fn quantize(self, numbers: Term) -> tensor::Result<Term> {
        self.quantize_by(Unary::Round, numbers)
    }

    /// Like [`quantize`](Self::quantize), with another `rounding` than ties to even.
    pub fn quantize_by(self, rounding: Unary, numbers: Term) -> tensor::Result<Term> {
        let Some(uniform) = self.quantization() else { return Ok(numbers) };
        uniform.apply(&numbers, |numbers, [scale, zero]| {
            let (low, high) = uniform.storage.range;
            let steps = numbers.div(&scale)?.add(&zero.convert(scale.dtype())?)?;
            steps.clamp(low as f64, high as f64)?.unary(rounding)?.convert(uniform.storage.dtype())
        })
    }
}

impl Uniform {
    /// Integers that stand for `f32`, all by the same mapping.
    pub fn new(storage: Storage, mapping: Mapping) -> Self {
        Self {
            storage,
            expressed: DType::F32.into(),
            axis: None,
            blocks: None,
            mappings: mapping.into(),
        }
    }

    /// The first mapping, which is the only one unless there is an `axis`.
    pub fn mapping(&self) -> Mapping {
        // Without any, there are no elements to map.
        self.mappings.iter().next().unwrap_or(Mapping::symmetric(1.0))
    }

    /// Calls `formula` with `x` and with the scales and zero points, shaped to broadcast against it.
    fn apply(
        &self,
        x: &Term,
        formula: impl Fn(&Term, [Term; 2]) -> tensor::Result<Term>,
    ) -> tensor::Result<Term> {
        let count = self.mappings.len();
        let blocks = self
            .blocks
            .map(|blocks| x.reshape(&[Dim::new(count), Dim::new(blocks.length)]))
            .transpose()?;
        let rows = blocks.as_ref().unwrap_or(x);
        let shaped = |values: Term| {
            let Some(axis) = self.axis else { return values.reshape(&[]) };
            let fits = rows
                .dims()?
                .get(axis)
                .is_some_and(|dim| dim.get().is_none_or(|size| size == count));
            ensure!(fits, "{count} scales do not fit axis {axis} of {}", x.shape());
            values.spread(&[axis], rows.rank()?)
        };
        let scales = shaped(self.mappings.scales(self.expressed.term()?.dtype())?)?;
        let result = formula(rows, [scales, shaped(self.mappings.zero_points()?)?])?;
        if blocks.is_some() { result.reshape(x.dims()?) } else { Ok(result) }
    }
}

impl fmt::Display for Uniform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Storage { bits, signed, range: (least, greatest) } = self.storage;
        write!(f, "!quant.uniform<{}{bits}", if signed { 'i' } else { 'u' })?;
        if self.storage != Storage::full(bits, signed) {
            write!(f, "<{least}:{greatest}>")?;
        }
        let expressed = self.expressed;
        let all = Vec::from_iter(self.mappings.iter());
        let mappings = List(&all);
        match (self.axis, self.blocks) {
            (_, Some(Blocks { length, per_row })) => {
                let rows: Vec<_> =
                    all.chunks(per_row).map(|row| format!("{{{}}}", List(row))).collect();
                write!(f, ":{expressed}:{{0:1, 1:{length}}}, {{{}}}>", List(&rows))
            }
            (Some(axis), _) => write!(f, ":{expressed}:{axis}, {{{mappings}}}>"),
            (None, _) => write!(f, ":{expressed}, {mappings}>"),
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
        true if p.sees("{") => return parse_blockwise(p, storage, expressed),
        true => Some(usize::try_from(p.integer()?).or_else(|_| p.fail("the axis is negative"))?),
        false => None,
    };
    p.expect(",")?;
    let mappings = match axis {
        Some(_) => p.delimited(["{", "}"], parse_mapping)?.into_iter().collect(),
        None => parse_mapping(p)?.into(),
    };
    p.expect(">")?;
    Ok(Some(Type::dialect(Uniform { storage, expressed, axis, blocks: None, mappings })))
}

/// Blocks other than runs within the rows of a matrix stay opaque.
fn parse_blockwise(
    p: &mut Parser<'_>,
    storage: Storage,
    expressed: Type,
) -> ParseResult<Option<Type>> {
    let sizes =
        p.delimited(["{", "}"], |p| Ok((p.integer()?, p.expect(":").and_then(|()| p.integer())?)))?;
    let [(0, 1), (1, length @ 1..)] = sizes[..] else { return Ok(None) };
    p.expect(",")?;
    let rows = p.delimited(["{", "}"], |p| p.delimited(["{", "}"], parse_mapping))?;
    p.expect(">")?;
    let per_row = rows.first().map_or(0, Vec::len);
    if per_row == 0 || rows.iter().any(|row| row.len() != per_row) {
        return p.fail("each row needs the same number of scales, and at least one");
    }
    let blocks = Some(Blocks { length: length as usize, per_row });
    Ok(Some(Type::dialect(Uniform {
        storage,
        expressed,
        axis: Some(0),
        blocks,
        mappings: rows.into_iter().flatten().collect(),
    })))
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
