//! Small codes that are packed into words, with the lowest bits first.

use super::prelude::*;

const BYTES: Gives = Gives(&[Element::Is(DType::U8)]);

string_enum! {
    /// The block formats of GGUF that are one scale, perhaps a minimum, and 32 codes.
    pub enum PackedFormat { Q40 = "gguf:q4_0", Q41 = "gguf:q4_1", Q50 = "gguf:q5_0", Q51 = "gguf:q5_1", Q80 = "gguf:q8_0" }
}

operators! { OPS, "onnx.", op, m, #[op(pure)];
    #[op(with = BYTES)] Pack(x) { axis: i64 = -1, bits: Option<i64>, group_size: Option<i64>, radix: Option<i64> } = {
        let code = Code::of(bits, radix, group_size)?;
        let word = m.result_dtype()?.bits().min(32);
        along_last(x, axis, |codes| {
            let bits = digits(&number(codes, code.radix, code.group)?, 2, code.width)?;
            number(&bits, 2, word)
        })
    };
    #[op(with = BYTES)] Unpack(x, count) { axis: i64 = -1, bits: Option<i64>, group_size: Option<i64>, radix: Option<i64> } = {
        let code = Code::of(bits, radix, group_size)?;
        let word = x.dtype().bits().min(32);
        let count = self::count(m, count)?.known()?;
        let needed = count.div_ceil(code.group).saturating_mul(code.width).div_ceil(word);
        ensure!(x.dim(axis)?.known()? >= needed, "{count} codes need {needed} words");
        along_last(x, axis, |words| {
            let groups = match word % code.width {
                0 => digits(words, 1 << code.width, word / code.width)?,
                _ => number(&digits(words, 2, word)?, 2, code.width)?,
            };
            let codes = if code.group == 1 { groups } else { digits(&groups, code.radix, code.group)? };
            codes.with_last_sizes(&[count])
        })
    };
    #[op(with = FLOATS)] DequantizePacked(x) { format: PackedFormat, shape: Vec<i64> } = {
        ensure!(x.dtype() == DType::U8 && shape.iter().all(|&size| size >= 0), "it takes bytes and sizes");
        decoded(x, format)?.reshape(&Vec::from_iter(shape.into_iter().map(Dim::from_signed)))
    };
}

/// `group` digits to the base `radix` are a number of `width` bits.
struct Code {
    radix: i64,
    group: usize,
    width: usize,
}

impl Code {
    fn of(bits: Option<i64>, radix: Option<i64>, group_size: Option<i64>) -> Result<Self> {
        let (radix, group) = match (bits, radix, group_size) {
            (Some(bits @ 1..=8), None, None) => (1_i64 << bits, 1),
            (None, Some(radix @ 2..=256), Some(group @ 1..=62)) => (radix, group as u32),
            _ => {
                return Err(Error::Invalid(
                    "it needs 1 to 8 bits, or else a radix and a group size".into(),
                ));
            }
        };
        let values = radix
            .checked_pow(group)
            .ok_or_else(|| Error::Invalid("a group does not fit in 63 bits".into()))?;
        Ok(Self { radix, group: group as usize, width: (values - 1).ilog2() as usize + 1 })
    }
}

fn along_last(x: &Term, axis: i64, change: impl FnOnce(&Term) -> Result<Term>) -> Result<Term> {
    let axis = x.axis(axis)?;
    let last = x.axis(-1)?;
    change(&x.move_axis(axis, last)?)?.move_axis(last, axis)
}

/// The first `count` powers of `base`, in a type that also holds the next.
fn powers(base: i64, count: usize) -> Term {
    let dtype = if base.checked_pow(count as u32).is_some_and(|next| next <= i32::MAX.into()) {
        DType::I32
    } else {
        DType::I64
    };
    Tensor::vector(dtype, Vec::from_iter((0..count as u32).map(|power| base.pow(power)))).into()
}

/// Each element along the last axis as its `count` lowest digits.
fn digits(x: &Term, base: i64, count: usize) -> Result<Term> {
    let powers = powers(base, count);
    let shifted = x.convert(powers.dtype())?.expand_dims(-1)?.div(&powers)?;
    shifted.binary(Binary::FloorMod, &powers.integer(base))?.merged(x.axis(-1)?..x.rank()? + 1)
}

/// The inverse of [`digits`]. Zeros fill up the last number.
fn number(digits: &Term, base: i64, count: usize) -> Result<Term> {
    let powers = powers(base, count);
    let last = digits.axis(-1)?;
    let numbers = digits.dim(-1)?.known()?.div_ceil(count);
    let filled = digits.convert(powers.dtype())?.with_last_sizes(&[numbers * count])?;
    filled
        .regrouped(last..last + 1, &[numbers, count].map(Dim::new))?
        .mul(&powers)?
        .sum(&[last + 1], false)
}

fn decoded(bytes: &Term, format: PackedFormat) -> Result<Term> {
    use PackedFormat::*;
    // The bytes of the scale, the minimum, the fifth bits and the codes, and the code for zero.
    let (fields, zero) = match format {
        Q40 => ([2, 0, 0, 16], 8.0),
        Q41 => ([2, 2, 0, 16], 0.0),
        Q50 => ([2, 0, 4, 16], 16.0),
        Q51 => ([2, 2, 4, 16], 0.0),
        Q80 => ([2, 0, 0, 32], 0.0),
    };
    let size = fields.iter().sum::<i64>() as usize;
    let blocks = bytes
        .reshape(&[bytes.dims_array::<1>()?[0].divide(size)?, Dim::new(size)])?
        .split(1, &fields)?;
    let half = |field: &Term| field.bitcast(DType::F16)?.convert(DType::F32)?.expand_dims(1);
    let mut codes = match format {
        Q80 => blocks[3].convert(DType::I8)?.convert(DType::I32)?,
        _ => digits(&blocks[3], 16, 2)?
            .regrouped(1..2, &[16, 2].map(Dim::new))?
            .swapped(1, 2)?
            .merged(1..3)?,
    };
    if fields[2] > 0 {
        codes = codes.add(&digits(&blocks[2], 2, 8)?.scale(16.0)?)?;
    }
    let minimum = (fields[1] > 0).then(|| half(&blocks[1])).transpose()?;
    codes.convert(DType::F32)?.offset(-zero)?.mul(&half(&blocks[0])?)?.plus(&minimum)
}
