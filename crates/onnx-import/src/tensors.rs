//! Stored tensors and declared types.

use tensorkiln_ir::tensor::{Binary, Bytes, DType, Dim, Shape, Span, Tensor, Term};
use tensorkiln_ir::{Diagnostic, Type};

use crate::external::Folder;
use crate::{Result, proto};

/// The element types, by their numbers from 1 on.
#[rustfmt::skip]
const DTYPES: [DType; 28] = {
    use DType::*;
    [
        F32, U8, I8, U16, I16, I32, I64, String, Bool, F16, F64, U32, U64, C64, C128, BF16, F8E4M3FN, F8E4M3FNUZ, F8E5M2,
        F8E5M2FNUZ, U4, I4, F4E2M1FN, F8E8M0FNU, U2, I2, F6E2M3FN, F6E3M2FN,
    ]
};

/// Far more than any kernel takes.
const MAX_RANK: usize = 64;

pub(crate) fn dtype(number: i64) -> Result<DType> {
    let known = usize::try_from(number).ok().and_then(|number| DTYPES.get(number.checked_sub(1)?));
    known
        .copied()
        .ok_or_else(|| Diagnostic::unsupported(format!("the element type {number} is unknown")))
}

/// The type that a file declares. An optional tensor counts as given.
pub(crate) fn declared(ty: &proto::Type) -> Result<Type> {
    let Some(tensor) =
        ty.optional.as_ref().map_or(ty, |optional| &optional.element).tensor.as_ref()
    else {
        return Err(Diagnostic::unsupported("it is not declared as a tensor"));
    };
    let size = |dim: &proto::Dim| Dim::from_signed(dim.size.unwrap_or(-1));
    let shape = tensor
        .shape
        .as_ref()
        .map_or(Shape::UNRANKED, |shape| Shape::new(shape.dims.iter().map(size)));
    Ok(Type::tensor(shape, dtype(tensor.data_type.into())?))
}

/// The sizes, and their product.
fn sizes(dims: &[i64]) -> Result<(Vec<usize>, usize)> {
    let sizes = dims.iter().map(|&size| usize::try_from(size).ok()).collect::<Option<Vec<_>>>();
    let count = sizes
        .as_ref()
        .and_then(|sizes| sizes.iter().try_fold(1_usize, |count, &size| count.checked_mul(size)));
    let fits = count.filter(|&count| count < 1 << 48 && dims.len() <= MAX_RANK);
    sizes
        .zip(fits)
        .ok_or_else(|| Diagnostic::invalid(format!("the sizes {dims:?} are out of range")))
}

pub(crate) fn load(stored: &proto::Tensor, folder: &mut Folder) -> Result<Tensor> {
    let dtype = dtype(stored.data_type.into())?;
    let (sizes, count) = sizes(&stored.dims)?;
    if dtype == DType::String {
        return Ok(Tensor::from_strings(&sizes, stored.strings.clone())?);
    }
    let is_packed = dtype != DType::Bool && dtype.bits() < 8;
    let length = if is_packed { (count * dtype.bits()).div_ceil(8) } else { count * dtype.size() };
    let bytes = match stored.is_external {
        true => folder.bytes(&stored.external, length)?,
        false if stored.raw.is_empty() => listed(stored, dtype),
        false => stored.raw.clone(),
    };
    if bytes.len() != length {
        return Err(Diagnostic::invalid(format!(
            "it has {} bytes, but {dtype} of sizes {sizes:?} needs {length}",
            bytes.len()
        )));
    }
    if is_packed {
        unpacked(bytes, dtype, &sizes)
    } else {
        Ok(Tensor::from_bytes(dtype, &sizes, bytes)?)
    }
}

/// The bytes of a tensor that lists its elements. Narrow ones have their bits in wider integers.
fn listed(stored: &proto::Tensor, dtype: DType) -> Bytes {
    let size = dtype.size();
    match dtype {
        DType::F32 | DType::C64 => stored.floats.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::F64 | DType::C128 => stored.doubles.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::I64 => stored.int64s.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => {
            stored.uint64s.iter().flat_map(|x| x.to_le_bytes().into_iter().take(size)).collect()
        }
        _ => stored.int32s.iter().flat_map(|x| x.to_le_bytes().into_iter().take(size)).collect(),
    }
}

/// Elements of 2 or 4 bits, of which a byte has the first in its lowest.
fn unpacked(bytes: Bytes, dtype: DType, sizes: &[usize]) -> Result<Tensor> {
    let bits = dtype.bits();
    let Some(unsigned) = DType::unsigned(bits) else {
        return Err(Diagnostic::unsupported(format!(
            "stored elements of {dtype} are not supported"
        )));
    };
    let column = Term::from(Tensor::from_bytes(DType::U8, &[bytes.len(), 1], bytes)?);
    let shifts = Tensor::vector(DType::U8, Vec::from_iter((0..8).step_by(bits).map(i64::from)));
    let codes = column.binary(Binary::ShiftRight, &shifts.into())?.convert(unsigned)?.flat()?;
    let codes = codes
        .slice_axis(0, Span::at(0, sizes.iter().product()))?
        .reshape(Shape::of(sizes).dims()?)?;
    Ok(if dtype.is_float() { codes.bitcast(dtype) } else { codes.convert(dtype) }?
        .tensor()?
        .clone())
}

/// A sparse tensor with its zeros. An index is a position among all elements, or a row of positions.
pub(crate) fn densified(sparse: &proto::SparseTensor, folder: &mut Folder) -> Result<Tensor> {
    let [values, indices] =
        [load(&sparse.values, folder)?, load(&sparse.indices, folder)?].map(Term::from);
    let (sizes, count) = sizes(&sparse.dims)?;
    let shape = if indices.rank()? == 1 { vec![count as i64] } else { sparse.dims.clone() };
    let dense = tensorkiln_ir::tensor::sparingly(|| {
        values.literal(0.0).densify(&indices, &Tensor::vector(DType::I64, shape).into(), &values)
    })?;
    let too_large = |_| {
        Diagnostic::unsupported(format!(
            "a sparse tensor of sizes {sizes:?} is too large with its zeros"
        ))
    };
    Ok(dense.reshape(Shape::of(&sizes).dims()?)?.tensor().map_err(too_large)?.clone())
}
