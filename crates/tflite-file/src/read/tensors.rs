//! The types and contents of tensors.

use tensorkiln_ir::dialects::quant::{Blocks, Mapping, Storage, Uniform};
use tensorkiln_ir::tensor::{Bytes, DType, Dim, Shape};
use tensorkiln_ir::{Attr, Dense, Location, OpState, Type};
use tensorkiln_tfl::{DIALECT, PseudoQconst, State};

use super::table::{Result, Table, corrupt};
use super::{ReadError, sparse};
use crate::contents;
use crate::schema::{self, quantization, tensor};

const MAX_RANK: usize = 64;

pub(super) fn element_type(code: i8) -> Result<Type> {
    schema::element_type(code)
        .ok_or_else(|| ReadError::Unsupported(format!("the element type {code}")))
}

pub(super) fn location(stored: Table) -> Result<Location> {
    Ok(Location::named(&stored.text(tensor::NAME)?))
}

/// The type of an op's result. A file that lists no sizes may mean a scalar or an unknown rank.
pub(super) fn stated_type(stored: Table) -> Result<Type> {
    let ty = ranked_type(stored)?;
    let is_open =
        ty.shape() == Some(&Shape::of(&[])) && stored.number::<u8>(tensor::HAS_RANK)? == 0;
    Ok(if is_open { Type::tensor(Shape::UNRANKED, ty.element()) } else { ty })
}

pub(super) fn ranked_type(stored: Table) -> Result<Type> {
    let signature = stored.list::<i32>(tensor::SHAPE_SIGNATURE)?;
    let sizes = if signature.is_empty() { stored.list(tensor::SHAPE)? } else { signature };
    if sizes.len() > MAX_RANK {
        return corrupt(format!("a tensor has {} axes", sizes.len()));
    }
    let shape = Shape::new(sizes.into_iter().map(|size| Dim::from_signed(size.into())));
    let plain = element_type(stored.number(tensor::TYPE)?)?;
    let quantized =
        stored.table(tensor::QUANTIZATION)?.map(|it| quantized(it, plain, &shape)).transpose()?;
    Ok(Type::tensor(shape, quantized.flatten().unwrap_or(plain)))
}

fn quantized(parameters: Table, stored: Type, shape: &Shape) -> Result<Option<Type>> {
    if ![0, schema::BLOCKWISE].contains(&parameters.number(quantization::DETAILS_TYPE)?) {
        return Err(ReadError::Unsupported("custom quantization".into()));
    }
    let (scales, zeros) = (
        parameters.list::<f32>(quantization::SCALE)?,
        parameters.list::<i64>(quantization::ZERO_POINT)?,
    );
    let Some(dtype) = stored.dtype().filter(|dtype| dtype.is_integer() && !scales.is_empty())
    else {
        return Ok(None);
    };
    // Some writers give a bias the axis of its filter.
    let axis = if shape.rank() == Some(1) {
        0
    } else {
        parameters.number::<u32>(quantization::AXIS)? as usize
    };
    let axis = (scales.len() > 1).then_some(axis);
    if axis.is_some_and(|axis| {
        shape.dims().ok().and_then(|dims| dims.get(axis)?.get()) != Some(scales.len())
    }) {
        return corrupt("a tensor's scales do not fit its shape");
    }
    let zero = |at: usize| zeros.get(at).or(zeros.first()).copied().unwrap_or(0);
    let mappings = scales
        .iter()
        .enumerate()
        .map(|(at, &scale)| Mapping { scale: scale.into(), zero_point: zero(at) });
    let storage = Storage::full(dtype.bits() as u32, dtype.is_signed());
    Ok(Some(Type::dialect(Uniform {
        storage,
        expressed: DType::F32.into(),
        axis,
        blocks: None,
        mappings: mappings.collect(),
    })))
}

/// The table that says how the constant `stored` is cut into blocks, if it is.
pub(super) fn blockwise(stored: Table) -> Result<Option<Table>> {
    Ok(stored
        .table(tensor::QUANTIZATION)?
        .map(|it| it.table(quantization::DETAILS))
        .transpose()?
        .flatten())
}

fn in_blocks(plain: Type, details: Table, scales: &Bytes) -> Result<Type> {
    if details.number::<i32>(schema::blockwise::ZERO_POINTS)? != -1 {
        return Err(ReadError::Unsupported("zero points for blocks".into()));
    }
    let length = details.number::<u32>(schema::blockwise::BLOCK_SIZE)? as usize;
    let (sizes, dtype) =
        (plain.shape().and_then(Shape::sizes), plain.dtype().filter(|it| it.is_integer()));
    let (Some(&[rows, columns]), Some(dtype)) = (sizes.as_deref(), dtype) else {
        return corrupt("only a matrix of integers has blocks");
    };
    if columns == 0 || !columns.is_multiple_of(length) {
        return corrupt("a tensor's blocks do not fill its rows");
    }
    let blocks = Blocks { length, per_row: columns / length };
    let scales = contents::decode(DType::F16, &[rows, blocks.per_row], scales.clone())?.to_vec();
    let mappings = scales.into_iter().map(|scale| Mapping { scale, zero_point: 0 }).collect();
    let storage = Storage::full(dtype.bits() as u32, dtype.is_signed());
    let uniform = Uniform {
        storage,
        expressed: DType::F32.into(),
        axis: Some(0),
        blocks: Some(blocks),
        mappings,
    };
    Ok(plain.with_element(Type::dialect(uniform)))
}

/// The op that stands for a tensor which no op of the file gives. `blocks` are its [`blockwise`]
/// table and the bytes of the scales.
pub(super) fn source(
    stored: Table,
    data: Bytes,
    blocks: Option<(Table, Bytes)>,
) -> Result<OpState> {
    let (ty, location) = (ranked_type(stored)?, location(stored)?);
    let sizes: Vec<usize> =
        stored.list::<u32>(tensor::SHAPE)?.into_iter().map(|size| size as usize).collect();
    let ty = Type::tensor(Shape::of(&sizes), ty.element());
    let ty = blocks.map_or(Ok(ty), |(details, scales)| in_blocks(ty, details, &scales))?;
    if stored.number::<u8>(tensor::IS_VARIABLE)? != 0 {
        return Ok(OpState::of(State {}).located(&location).returning(&[ty]));
    }
    let dtype = ty.stored().dtype().filter(|_| !data.is_empty() || sizes.contains(&0));
    let Some(dtype) = dtype else {
        return corrupt(format!("nothing gives the tensor {:?}", stored.text(tensor::NAME)?));
    };
    let value = Dense::from(match stored.table(tensor::SPARSITY)? {
        Some(layout) => sparse::densify(layout, dtype, &sizes, data)?,
        None => contents::decode(dtype, &sizes, data)?,
    });
    let state = match ty.quantization() {
        Some(_) => {
            OpState::of(PseudoQconst { qtype: ty, value: Attr::Dense(value) }).returning(&[ty])
        }
        None => (DIALECT.constant)(value),
    };
    Ok(state.located(&location))
}
