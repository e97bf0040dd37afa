//! TensorFlow's `DataType`, by which its protocol buffers name the type of an element.

use tensorkiln_ir::dialects::tf_type::TfType;
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Type, TypeKind};

/// The name of each code from 1 on, and what kernels compute on.
const ALL: [(&str, Option<DType>); 23] = [
    ("DT_FLOAT", Some(DType::F32)),
    ("DT_DOUBLE", Some(DType::F64)),
    ("DT_INT32", Some(DType::I32)),
    ("DT_UINT8", Some(DType::U8)),
    ("DT_INT16", Some(DType::I16)),
    ("DT_INT8", Some(DType::I8)),
    ("DT_STRING", Some(DType::String)),
    ("DT_COMPLEX64", Some(DType::C64)),
    ("DT_INT64", Some(DType::I64)),
    ("DT_BOOL", Some(DType::Bool)),
    ("DT_QINT8", None),
    ("DT_QUINT8", None),
    ("DT_QINT32", None),
    ("DT_BFLOAT16", Some(DType::BF16)),
    ("DT_QINT16", None),
    ("DT_QUINT16", None),
    ("DT_UINT16", Some(DType::U16)),
    ("DT_COMPLEX128", Some(DType::C128)),
    ("DT_HALF", Some(DType::F16)),
    ("DT_RESOURCE", None),
    ("DT_VARIANT", None),
    ("DT_UINT32", Some(DType::U32)),
    ("DT_UINT64", Some(DType::U64)),
];

/// One of TensorFlow's element types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataType(usize);

impl DataType {
    /// The type with this number.
    pub fn from_code(code: i32) -> Option<Self> {
        usize::try_from(code).ok()?.checked_sub(1).filter(|&at| at < ALL.len()).map(Self)
    }

    /// The type of the elements of `ty`.
    pub fn of(ty: Type) -> Option<Self> {
        (0..ALL.len()).map(Self).find(|data_type| data_type.element().unify(ty.element()).is_some())
    }

    /// Its number.
    pub fn code(self) -> i32 {
        self.0 as i32 + 1
    }

    /// Its name, such as `DT_FLOAT`.
    pub fn name(self) -> &'static str {
        ALL[self.0].0
    }

    /// The element type that stands for it.
    pub fn element(self) -> Type {
        match ALL[self.0] {
            (_, Some(dtype)) => dtype.into(),
            ("DT_RESOURCE", _) => Type::dialect(TfType::Resource(Vec::new())),
            ("DT_VARIANT", _) => Type::dialect(TfType::Variant(Vec::new())),
            (name, _) => {
                TypeKind::Opaque(name.to_lowercase().replace("dt_", "!tf_type.").into()).into()
            }
        }
    }
}
