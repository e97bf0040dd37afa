//! VHLO's encodings of types.

use tensorkiln_ir::bytecode::{Decoder, Encoder, Error, Result};
use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};
use tensorkiln_ir::tensor::DType::{self, *};
use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::{Attr, Signedness, Type, TypeKind};

use super::Version;
use crate::{Future, Token};

const COMPLEX: u64 = 1;
const FUNCTION: u64 = 8;
const INDEX: u64 = 9;
const TENSOR: u64 = 20;
const ENCODED_TENSOR: u64 = 21;
const TOKEN: u64 = 22;
const TUPLE: u64 = 23;
const QUANTIZED: u64 = 24;
const UNRANKED_TENSOR: u64 = 25;
const QUANTIZED_PER_AXIS: u64 = 30;
const NONE: u64 = 33;
const TF32: u64 = 34;
const BUFFER: u64 = 41;
const FUTURE: u64 = 42;

#[rustfmt::skip]
const NUMBERS: [(u64, DType); 28] = [
    (0, Bool), (2, BF16), (3, F16), (4, F32), (5, F64), (6, F8E4M3FN), (7, F8E5M2),
    (10, I4), (11, I8), (12, I16), (13, I32), (14, I64), (15, U4), (16, U8), (17, U16), (18, U32), (19, U64),
    (27, F8E4M3FNUZ), (28, F8E5M2FNUZ), (29, F8E4M3B11FNUZ), (31, I2), (32, U2),
    (35, F8E4M3), (36, F8E3M4), (37, F4E2M1FN), (38, F6E2M3FN), (39, F6E3M2FN), (40, F8E8M0FNU),
];

/// The first version that has `ty`.
pub(super) fn since(ty: Type) -> Version {
    match (ty.element().kind(), ty.stored().dtype()) {
        (TypeKind::Tuple(members), _) => {
            members.iter().copied().map(since).fold(Version::OLDEST, Version::max)
        }
        (_, Some(F8E4M3FNUZ | F8E5M2FNUZ)) => Version(0, 10),
        (_, Some(F8E4M3B11FNUZ)) => Version(0, 11),
        (_, Some(I2 | U2)) => Version(1, 2),
        (_, Some(F8E4M3 | F8E3M4)) => Version(1, 7),
        (_, Some(F4E2M1FN | F6E2M3FN | F6E3M2FN | F8E8M0FNU)) => Version(1, 8),
        _ if ty.quantization().is_some_and(|uniform| uniform.axis.is_some()) => Version(0, 18),
        _ if ty.downcast::<Future>().is_some() => Version(1, 15),
        _ => Version::OLDEST,
    }
}

pub(super) fn read(d: &mut Decoder<'_>, kind: u64) -> Result<Type> {
    Ok(match kind {
        COMPLEX => TypeKind::Complex(d.ty()?).into(),
        FUNCTION => Type::function(d.list(Decoder::ty)?, d.list(Decoder::ty)?),
        INDEX => TypeKind::Index.into(),
        TENSOR | ENCODED_TENSOR => d.tensor_type(kind == ENCODED_TENSOR)?,
        TOKEN => Type::dialect(Token),
        TUPLE => TypeKind::Tuple(d.list(Decoder::ty)?).into(),
        QUANTIZED | QUANTIZED_PER_AXIS => {
            Type::dialect(read_quantized(d, kind == QUANTIZED_PER_AXIS)?)
        }
        UNRANKED_TENSOR => Type::tensor(Shape::UNRANKED, d.element()?),
        NONE => Type::none(),
        TF32 => TypeKind::Float("tf32").into(),
        BUFFER => TypeKind::Opaque(
            d.tensor_type(false)?.to_string().replacen("tensor", "memref", 1).into(),
        )
        .into(),
        FUTURE => Type::dialect(Future(d.list(Decoder::ty)?)),
        _ => match NUMBERS.iter().find(|(own, _)| *own == kind) {
            Some(&(_, dtype)) => dtype.into(),
            None => d.unknown("type", kind)?,
        },
    })
}

fn read_quantized(d: &mut Decoder<'_>, is_per_axis: bool) -> Result<Uniform> {
    let signed = d.number()? & 1 == 1;
    let stored = d.ty()?;
    let expressed = d.ty()?;
    let (axis, range, scales, zero_points) = if is_per_axis {
        (
            Some(d.number()? as usize),
            (d.signed()?, d.signed()?),
            d.list(Decoder::double)?,
            d.list(Decoder::signed)?,
        )
    } else {
        let scale = d.double()?;
        let zero_point = d.signed()?;
        (None, (d.signed()?, d.signed()?), vec![scale], vec![zero_point])
    };
    let bits =
        stored.dtype().filter(|dtype| dtype.is_integer() && dtype.bits() <= 32).map(DType::bits);
    let is_sound =
        scales.len() == zero_points.len() && expressed.dtype().is_some_and(DType::is_float);
    let bits = bits
        .filter(|_| is_sound)
        .ok_or_else(|| Error::Corrupt("a quantized type has wrong parts".into()))?;
    let mappings = scales
        .into_iter()
        .zip(zero_points)
        .map(|(scale, zero_point)| Mapping { scale, zero_point });
    Ok(Uniform {
        storage: Storage { bits: bits as u32, signed, range },
        expressed,
        axis,
        blocks: None,
        mappings: mappings.collect(),
    })
}

pub(super) fn write(e: &mut Encoder<'_>, ty: Type) -> Result<()> {
    match ty.kind() {
        &TypeKind::Complex(part) => e.number(COMPLEX).ty(part)?,
        TypeKind::Function { inputs, results } => {
            e.number(FUNCTION).types(inputs)?.types(results)?
        }
        TypeKind::Index => e.number(INDEX),
        &TypeKind::Tensor { ref shape, element, encoding } => match (shape.dims(), encoding) {
            (Err(_), _) => e.number(UNRANKED_TENSOR).ty(element)?,
            (Ok(dims), None) => e.number(TENSOR).shape(dims).ty(element)?,
            (Ok(dims), Some(text)) => e
                .number(ENCODED_TENSOR)
                .attr(&Attr::Opaque(text.into(), None))?
                .shape(dims)
                .ty(element)?,
        },
        TypeKind::Tuple(members) => e.number(TUPLE).types(members)?,
        TypeKind::None => e.number(NONE),
        TypeKind::Float("tf32") => e.number(TF32),
        _ if ty.downcast::<Token>().is_some() => e.number(TOKEN),
        _ if let Some(Future(results)) = ty.downcast() => e.number(FUTURE).types(results)?,
        _ if let Some(uniform) = ty.quantization().filter(|uniform| uniform.blocks.is_none()) => {
            return write_quantized(e, uniform);
        }
        _ if let Some(&(kind, _)) =
            NUMBERS.iter().find(|(_, dtype)| ty.dtype() == Some(*dtype)) =>
        {
            e.number(kind)
        }
        _ => {
            return Err(Error::Unsupported(format!(
                "an artifact cannot hold {ty}; write text instead"
            )));
        }
    };
    Ok(())
}

fn write_quantized(e: &mut Encoder<'_>, uniform: &Uniform) -> Result<()> {
    let &Uniform {
        storage: Storage { bits, signed, range: (low, high) },
        expressed,
        axis,
        ref mappings,
        ..
    } = uniform;
    // StableHLO's lowering to arithmetic goes by this type, and not by the flag.
    let signedness = if signed { Signedness::Signless } else { Signedness::Unsigned };
    let stored = TypeKind::Integer { width: bits, signedness };
    e.number(if axis.is_some() { QUANTIZED_PER_AXIS } else { QUANTIZED })
        .number(signed.into())
        .ty(stored.into())?
        .ty(expressed)?;
    let mappings = &Vec::from_iter(mappings.iter());
    match axis {
        None => e.double(mappings[0].scale).signed(mappings[0].zero_point).signed(low).signed(high),
        Some(axis) => (e.number(axis as u64).signed(low).signed(high))
            .list(mappings, |e, mapping| Ok(e.double(mapping.scale)))?
            .list(mappings, |e, mapping| Ok(e.signed(mapping.zero_point)))?,
    };
    Ok(())
}
