//! TensorFlow's element types, shapes and constants.

use bytes::Bytes;
use prost::Message;
use tensorkiln_ir::tensor::{self, DType, Dim, Shape, Tensor, Term};
use tensorkiln_ir::{Attr, Diagnostic, Type, TypeKind};
use tensorkiln_tf_dialect::DataType;

use crate::proto::{TensorProto, TensorShapeProto};

/// The code of a TF1 reference type is this much above that of its element type.
const REFERENCE_OFFSET: i32 = 100;

/// The number of the `DataType` called `name`, without its `DT_`.
pub(crate) fn type_code(name: &str) -> Option<i32> {
    type_codes()
        .find(|&code| DataType::from_code(code).is_some_and(|dtype| dtype.name()[3..] == *name))
}

/// Every number that a `DataType` other than a reference may have.
pub(crate) fn type_codes() -> impl Iterator<Item = i32> {
    1..REFERENCE_OFFSET
}

/// The type of TensorFlow's `DataType` number `code`. References read as what they refer to.
pub(crate) fn element_type(code: i32) -> Type {
    let code = code % REFERENCE_OFFSET;
    let unknown = || TypeKind::Opaque(format!("!tf_type.dtype<{code}>").into()).into();
    DataType::from_code(code).map_or_else(unknown, DataType::element)
}

pub(crate) fn shape(proto: &TensorShapeProto) -> Shape {
    if proto.unknown_rank {
        return Shape::UNRANKED;
    }
    Shape::new(proto.dim.iter().map(|dim| Dim::from_signed(dim.size)))
}

/// The attribute for an encoded `TensorProto`. One of a type that no kernel handles stays encoded.
pub(crate) fn constant(encoded: &Bytes) -> Result<Attr, Diagnostic> {
    let proto = TensorProto::decode(encoded.clone()).map_err(Diagnostic::invalid)?;
    let element = element_type(proto.dtype);
    let shape = shape(&proto.tensor_shape);
    let Some(dtype) = element.dtype() else {
        let spelling = format!("#tf_type<encoded_tensor \"0x{}\">", hex::encode_upper(encoded));
        return Ok(Attr::Opaque(spelling.into(), Some(Type::tensor(shape, element))));
    };
    let sizes = shape.sizes().ok_or_else(|| Diagnostic::invalid("its shape is not static"))?;
    let tensor = if proto.tensor_content.is_empty() {
        listed(&proto, dtype).and_then(|head| repeat_last(head, &sizes))
    } else if dtype == DType::String {
        let count = shape.element_count().unwrap_or(usize::MAX);
        let packed = PackedStrings::read(proto.tensor_content, count, 0);
        Tensor::from_strings(
            &sizes,
            packed
                .ok_or_else(|| Diagnostic::invalid("its strings do not have their lengths"))?
                .strings,
        )
    } else {
        Tensor::from_bytes(dtype, &sizes, proto.tensor_content)
    };
    Ok(Attr::Dense(tensor?.into()))
}

/// Strings as TensorFlow packs them: each length as a varint, perhaps a checksum, and the contents.
pub(crate) struct PackedStrings {
    pub(crate) checksum: Bytes,
    pub(crate) strings: Vec<Bytes>,
}

impl PackedStrings {
    /// `None` unless `bytes` are exactly `count` strings.
    pub(crate) fn read(mut bytes: Bytes, count: usize, checksum_size: usize) -> Option<Self> {
        let lengths = (0..count).map(|_| prost::decode_length_delimiter(&mut bytes).ok());
        let lengths: Vec<usize> = lengths.collect::<Option<_>>()?;
        let mut take = |length: usize| (length <= bytes.len()).then(|| bytes.split_to(length));
        let checksum = take(checksum_size)?;
        let strings = lengths.into_iter().map(take).collect::<Option<_>>()?;
        bytes.is_empty().then_some(Self { checksum, strings })
    }
}

/// The elements that the typed fields list, as a vector. An empty list stands for one zero.
fn listed(proto: &TensorProto, dtype: DType) -> tensor::Result<Tensor> {
    fn bytes<T: Copy, const N: usize>(values: &[T], encode: impl Fn(T) -> [u8; N]) -> Vec<u8> {
        values.iter().flat_map(|&value| encode(value)).collect()
    }
    let mut data = match dtype {
        DType::String => {
            let mut strings = proto.string_val.clone();
            strings.resize(strings.len().max(1), Bytes::new());
            return Tensor::from_strings(&[strings.len()], strings);
        }
        DType::F32 => bytes(&proto.float_val, f32::to_le_bytes),
        DType::F64 => bytes(&proto.double_val, f64::to_le_bytes),
        DType::C64 => bytes(&proto.scomplex_val, f32::to_le_bytes),
        DType::C128 => bytes(&proto.dcomplex_val, f64::to_le_bytes),
        DType::F16 | DType::BF16 => bytes(&proto.half_val, |bits| (bits as u16).to_le_bytes()),
        DType::Bool => bytes(&proto.bool_val, |value| [u8::from(value)]),
        DType::I64 => bytes(&proto.int64_val, i64::to_le_bytes),
        DType::U64 => bytes(&proto.uint64_val, u64::to_le_bytes),
        DType::U32 => bytes(&proto.uint32_val, u32::to_le_bytes),
        _ => proto
            .int_val
            .iter()
            .flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size()))
            .collect(),
    };
    data.resize(data.len().max(dtype.size()), 0);
    Tensor::from_bytes(dtype, &[data.len() / dtype.size()], data.into())
}

/// Fills `sizes` with `head`, and with its last element where that runs out.
fn repeat_last(head: Tensor, sizes: &[usize]) -> tensor::Result<Tensor> {
    let listed = head.len();
    let last = Term::from(head.clone()).slice_axis(0, tensor::Span::at(listed - 1, 1))?;
    let splat = last.tensor()?.splat(sizes)?;
    tensor::ensure!(
        listed <= splat.len().max(1),
        "it lists {listed} elements for the shape {sizes:?}"
    );
    let all = match splat.len().saturating_sub(listed) {
        _ if listed == 1 => return Ok(splat),
        0 => head.into(),
        missing => {
            let parts = [head.into(), last.tensor()?.splat(&[missing])?.into()];
            tensor::sparingly(|| Term::concat(&parts, 0))?
        }
    };
    tensor::ensure!(!all.is_opaque(), "it lists only {listed} elements for the shape {sizes:?}");
    all.reshape(splat.shape().dims()?)?.tensor().cloned()
}
