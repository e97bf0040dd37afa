//! The types and contents of tensors.

use tensorkiln_ir::dialects::quant::{Blocks, Mapping, Storage, Uniform};
use tensorkiln_ir::tensor::{Bytes, DType, Dim, Shape};
use tensorkiln_ir::{Attr, Dense, Location, OpState, Type};
use tensorkiln_tfl::{DIALECT, PseudoQconst, SPARSITY, State};

use super::{ReadError, sparsity};
use crate::contents;
use crate::details::TensorDetails;
use crate::flatbuffer::{Result, Table, corrupt, unsupported};
use crate::schema::{self, quantization, tensor, variant_type};
use tensorkiln_ir::dialects::tf_type::TfType;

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
    let shape = shape(sizes)?;
    let plain = match stored.number(tensor::TYPE)? {
        schema::VARIANT => {
            let held = stored.tables(tensor::VARIANT_TYPES)?.into_iter().map(held_type);
            Type::dialect(TfType::Variant(held.collect::<Result<_>>()?))
        }
        code => element_type(code)?,
    };
    let quantized = stored
        .table(tensor::QUANTIZATION)?
        .map(|table| quantized(table, plain, &shape))
        .transpose()?;
    Ok(Type::tensor(shape, quantized.flatten().unwrap_or(plain)))
}

fn shape(sizes: Vec<i32>) -> Result<Shape> {
    if sizes.len() > MAX_RANK {
        return unsupported(format!("a tensor of {} axes", sizes.len()));
    }
    Ok(Shape::new(sizes.into_iter().map(|size| Dim::from_signed(size.into()))))
}

/// The type of the tensors in a variant.
fn held_type(stored: Table) -> Result<Type> {
    let sizes = stored.list(variant_type::SHAPE)?;
    let is_open = sizes.is_empty() && stored.number::<u8>(variant_type::HAS_RANK)? == 0;
    let shape = if is_open { Shape::UNRANKED } else { shape(sizes)? };
    Ok(Type::tensor(shape, element_type(stored.number(variant_type::TYPE)?)?))
}

/// What the type of a tensor does not say, with its name if it `needs_name`.
pub(super) fn details(stored: Table, needs_name: bool) -> Result<TensorDetails> {
    fn filled<T: bytemuck::Pod>(table: Option<Table>, field: u16) -> Result<Option<Vec<T>>> {
        let vector = table.map_or(Ok(None), |table| table.vector(field))?;
        Ok(vector.filter(|values| !values.is_empty()))
    }
    let sizes = stored.list::<i32>(tensor::SHAPE)?;
    let signature = stored.list::<i32>(tensor::SHAPE_SIGNATURE)?;
    let is_sized = signature.iter().zip(&sizes).any(|(&open, &size)| open < 0 && size != 1);
    let parameters = stored.table(tensor::QUANTIZATION)?;
    let is_integer =
        element_type(stored.number(tensor::TYPE)?)?.dtype().is_some_and(DType::is_integer);
    let unused = parameters.filter(|_| !is_integer);
    let scale = filled(unused, quantization::SCALE)?;
    Ok(TensorDetails {
        name: Some(stored.text(tensor::NAME)?).filter(|name| needs_name && !name.is_empty()),
        shape: is_sized.then_some(sizes),
        min: filled(parameters, quantization::MIN)?,
        max: filled(parameters, quantization::MAX)?,
        zero_point: filled(unused.filter(|_| scale.is_some()), quantization::ZERO_POINT)?,
        scale,
    })
}

/// Fails if an input or a result has what is read only of constants and states.
pub(super) fn check_computed(stored: Table) -> Result<()> {
    let kind = if stored.table(tensor::SPARSITY)?.is_some() {
        "sparse"
    } else if blockwise(stored)?.is_some() {
        "quantized in blocks"
    } else if stored.number::<u8>(tensor::IS_VARIABLE)? != 0 {
        "a variable"
    } else {
        return Ok(());
    };
    unsupported(format!(
        "the tensor {:?}, which is computed and {kind},",
        stored.text(tensor::NAME)?
    ))
}

fn quantized(parameters: Table, stored: Type, shape: &Shape) -> Result<Option<Type>> {
    let scales = parameters.list::<f32>(quantization::SCALE)?;
    let zeros = parameters.list::<i64>(quantization::ZERO_POINT)?;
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
    match stored.table(tensor::QUANTIZATION)? {
        Some(table) if table.number::<u8>(quantization::DETAILS_TYPE)? == schema::BLOCKWISE => {
            table.table(quantization::DETAILS)
        }
        _ => Ok(None),
    }
}

fn in_blocks(plain: Type, details: Table, scales: &Bytes) -> Result<Type> {
    if details.number::<i32>(schema::blockwise::ZERO_POINTS)? != -1 {
        return Err(ReadError::Unsupported("zero points for blocks".into()));
    }
    let length = details.number::<u32>(schema::blockwise::BLOCK_SIZE)? as usize;
    let sizes = plain.shape().and_then(Shape::sizes);
    let dtype = plain.dtype().filter(|dtype| dtype.is_integer());
    let (Some(&[rows, columns]), Some(dtype)) = (sizes.as_deref(), dtype) else {
        return unsupported("blocks in anything but a matrix of integers");
    };
    if columns == 0 || !columns.is_multiple_of(length) {
        return unsupported("a row that its blocks do not fill");
    }
    let blocks = Blocks { length, per_row: columns / length };
    let scales = contents::decode(DType::F16, &[rows, blocks.per_row], scales.clone())?;
    let mappings =
        scales.slabs().iter().flat_map(|slab| slab.to_vec()).map(Mapping::symmetric).collect();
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
/// table and the bytes of the scales. If it `may_lack_data` and does, it is taken for a state.
pub(super) fn source(
    stored: Table,
    data: Bytes,
    blocks: Option<(Table, Bytes)>,
    may_lack_data: bool,
) -> Result<OpState> {
    let ty = ranked_type(stored)?;
    let location = location(stored)?;
    let sizes: Vec<usize> =
        stored.list::<u32>(tensor::SHAPE)?.into_iter().map(|size| size as usize).collect();
    let ty = Type::tensor(Shape::of(&sizes), ty.element());
    let ty = blocks.map_or(Ok(ty), |(details, scales)| in_blocks(ty, details, &scales))?;
    let name = stored.text(tensor::NAME)?;
    let state = OpState::of(State {}).located(&location).returning(&[ty]);
    if stored.number::<u8>(tensor::IS_VARIABLE)? != 0 {
        return match may_lack_data || data.iter().all(|&byte| byte == 0) {
            true => Ok(state),
            false => unsupported(format!("the initial value of the variable {name:?}")),
        };
    }
    let layout = stored.table(tensor::SPARSITY)?;
    let has_data = !data.is_empty() || sizes.contains(&0) || layout.is_some();
    let Some(dtype) = ty.stored().dtype().filter(|_| has_data) else {
        return match may_lack_data {
            true => Ok(state),
            false => unsupported(format!(
                "the tensor {name:?}, which has no data and which no op gives,"
            )),
        };
    };
    let sparsity = layout.map(|layout| sparsity::read(layout, data.clone())).transpose()?;
    let value = Dense::from(match &sparsity {
        Some(sparsity) => sparsity.densify(dtype, &sizes)?,
        None => contents::decode(dtype, &sizes, data)?,
    });
    let mut state = match ty.quantization() {
        Some(_) => {
            OpState::of(PseudoQconst { qtype: ty, value: Attr::Dense(value) }).returning(&[ty])
        }
        None => (DIALECT.constant)(value),
    };
    sparsity.into_iter().for_each(|sparsity| state.attrs.set(SPARSITY, sparsity));
    Ok(state.located(&location))
}
