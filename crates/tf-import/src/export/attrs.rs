//! Attributes, types, shapes and constants as TensorFlow encodes them.

use std::mem::discriminant;
use std::sync::LazyLock;

use bytes::{Buf, Bytes};
use prost::Message;
use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::tf_type::{FuncAttr, TfType};
use tensorkiln_ir::tensor::{DType, Shape, Tensor};
use tensorkiln_ir::{Attr, AttrValue, Diagnostic, Symbol, Type};

use super::library::Library;
use crate::proto::{AttrKind, Dim, ListValue, NameAttrList, TensorProto, TensorShapeProto};
use crate::tensors::{element_type, type_codes};
use crate::text_format;

/// TensorFlow's `DataType` for the elements of `ty`.
pub(super) fn data_type(ty: Type) -> Result<i32, Diagnostic> {
    let element = match ty.element().downcast() {
        Some(&TfType::Ref(element)) => element,
        Some(TfType::Resource(_)) => Type::dialect(TfType::Resource(Vec::new())),
        Some(TfType::Variant(_)) => Type::dialect(TfType::Variant(Vec::new())),
        _ => ty.element(),
    };
    static CODES: LazyLock<FxHashMap<Type, i32>> =
        LazyLock::new(|| type_codes().map(|code| (element_type(code), code)).collect());
    CODES
        .get(&element)
        .copied()
        .ok_or_else(|| Diagnostic::unsupported(format!("TensorFlow has no type {element}")))
}

pub(super) fn shape(shape: &Shape) -> TensorShapeProto {
    let dims = shape.dims().unwrap_or_default().iter();
    let dim = dims.map(|dim| Dim { size: dim.signed() }).collect();
    TensorShapeProto { dim, unknown_rank: shape.rank().is_none() }
}

/// The shape of `ty`, which is unknown if it is no tensor.
pub(super) fn shape_of(ty: Type) -> TensorShapeProto {
    shape(ty.shape().unwrap_or(&Shape::UNRANKED))
}

pub(super) fn encode(attr: &Attr, library: &Library) -> Result<AttrKind, Diagnostic> {
    let function = |name: Symbol| {
        Ok(AttrKind::Func(NameAttrList { name: library.name(name)?.into(), attr: Vec::new() }))
    };
    Ok(match attr {
        Attr::Bool(value) => AttrKind::B(*value),
        Attr::Int(value, _) => AttrKind::I(*value),
        Attr::Float(bits, _) => AttrKind::F(f64::from_bits(*bits) as f32),
        Attr::String(bytes) => AttrKind::S(bytes.clone()),
        Attr::Type(ty) => AttrKind::Type(data_type(*ty)?),
        Attr::Dense(dense) => AttrKind::Tensor(constant(dense.tensor(), data_type(dense.ty())?)?),
        Attr::DenseArray(dense) if dense.tensor().dtype().is_integer() => {
            AttrKind::List(Box::new(ListValue {
                i: dense.tensor().to_vec(),
                ..ListValue::default()
            }))
        }
        Attr::Array(items) => {
            list(items.iter().map(|item| encode(item, library)).collect::<Result<_, _>>()?)?
        }
        Attr::Opaque(text, _) if let Some(encoded) = opaque_constant(text) => {
            AttrKind::Tensor(encoded)
        }
        _ if let Some(known) = Shape::from_attr(attr) => AttrKind::Shape(shape(&known)),
        _ if let Some(name) = Symbol::from_attr(attr) => return function(name),
        _ if let Some(FuncAttr { name, attrs }) = attr.downcast()
            && attrs.is_empty() =>
        {
            return function(*name);
        }
        _ => return Err(Diagnostic::unsupported("a node holds no attribute of this kind")),
    })
}

pub(super) fn list(items: Vec<AttrKind>) -> Result<AttrKind, Diagnostic> {
    if !items.windows(2).all(|pair| discriminant(&pair[0]) == discriminant(&pair[1])) {
        return Err(Diagnostic::unsupported("the items of a list must be of one kind"));
    }
    let mut list = ListValue::default();
    for item in items {
        match item {
            AttrKind::S(item) => list.s.push(item),
            AttrKind::I(item) => list.i.push(item),
            AttrKind::F(item) => list.f.push(item),
            AttrKind::B(item) => list.b.push(item),
            AttrKind::Type(item) => list.r#type.push(item),
            AttrKind::Shape(item) => list.shape.push(item),
            AttrKind::Tensor(item) => list.tensor.push(item),
            AttrKind::Func(item) => list.func.push(item),
            AttrKind::List(_) => return Err(Diagnostic::unsupported("lists do not nest")),
        }
    }
    Ok(AttrKind::List(Box::new(list)))
}

/// A `TensorProto`. A splat lists its one element, which TensorFlow repeats.
fn constant(tensor: &Tensor, dtype: i32) -> Result<Bytes, Diagnostic> {
    let mut proto =
        TensorProto { dtype, tensor_shape: shape(&tensor.shape()), ..TensorProto::default() };
    let repeated = (tensor.is_splat() && tensor.len() > 1).then(|| tensor.uniform()).flatten();
    match (repeated, tensor.dtype()) {
        (one, DType::String) => {
            proto.string_val = one.as_ref().unwrap_or(tensor).to_strings().unwrap_or_default()
        }
        (Some(one), DType::F32) => proto.float_val = one.to_vec(),
        (Some(one), DType::F64) => proto.double_val = one.to_vec(),
        (Some(one), DType::I64) => proto.int64_val = one.to_vec(),
        (Some(one), DType::I32 | DType::I16 | DType::I8 | DType::U16 | DType::U8) => {
            proto.int_val = one.to_vec::<i64>().into_iter().map(|value| value as i32).collect();
        }
        (Some(one), DType::Bool) => proto.bool_val = vec![one.to_bytes()[0] != 0],
        (Some(one), DType::F16 | DType::BF16) => {
            proto.half_val = vec![one.to_bytes().get_u16_le().into()]
        }
        _ if tensor.byte_len() > super::MAX_BYTES => {
            return Err(Diagnostic::unsupported("a constant holds under 2 GiB"));
        }
        _ => proto.tensor_content = tensor.to_bytes(),
    }
    Ok(proto.encode_to_vec().into())
}

/// The `TensorProto` in a constant of a type that no kernel handles, as we or TensorFlow spell it.
fn opaque_constant(spelling: &str) -> Option<Bytes> {
    let (head, rest) = spelling.strip_prefix("#tf_type<")?.split_once("\"0x")?;
    let bytes = hex::decode(rest.split_once('"')?.0).ok()?;
    match head.trim_end_matches([' ', ':']) {
        "encoded_tensor" => Some(bytes.into()),
        "tensor_proto" => {
            text_format::to_binary("tensor", bytes.strip_prefix(b"tftensor$")?).ok().map(Into::into)
        }
        _ => None,
    }
}
