//! The positions of the fields that the writer uses in the tables of LiteRT's schema.

use flatbuffers::VOffsetT;
use tensorkiln_ir::tensor::DType;

pub(crate) const IDENTIFIER: &str = "TFL3";
pub(crate) const VERSION: u32 = 3;

/// Where a table's index keeps field number `field`: after two sizes, in two bytes each.
pub(crate) const fn slot(field: usize) -> VOffsetT {
    (4 + 2 * field) as VOffsetT
}

macro_rules! tables {
    ($($table:ident { $($field:ident = $number:literal),* })*) => {$(
        pub(crate) mod $table {
            $(pub(crate) const $field: flatbuffers::VOffsetT = super::slot($number);)*
        }
    )*};
}

tables! {
    model {
        VERSION = 0, OPERATOR_CODES = 1, SUBGRAPHS = 2, DESCRIPTION = 3, BUFFERS = 4, METADATA = 6,
        SIGNATURE_DEFS = 7
    }
    sub_graph { TENSORS = 0, INPUTS = 1, OUTPUTS = 2, OPERATORS = 3, NAME = 4 }
    tensor { SHAPE = 0, TYPE = 1, BUFFER = 2, NAME = 3, SHAPE_SIGNATURE = 7, HAS_RANK = 8 }
    operator { OPCODE_INDEX = 0, INPUTS = 1, OUTPUTS = 2, BUILTIN_OPTIONS_TYPE = 3, BUILTIN_OPTIONS = 4 }
    operator_code { DEPRECATED_BUILTIN_CODE = 0, VERSION = 2, BUILTIN_CODE = 3 }
    buffer { DATA = 0 }
    metadata { NAME = 0, BUFFER = 1 }
    signature_def { INPUTS = 0, OUTPUTS = 1, SIGNATURE_KEY = 2, SUBGRAPH_INDEX = 4 }
    tensor_map { NAME = 0, TENSOR_INDEX = 1 }
}

/// The value of `dtype` in the schema's `TensorType`.
pub(crate) fn tensor_type(dtype: DType) -> Option<i8> {
    Some(match dtype {
        DType::F32 => 0,
        DType::F16 => 1,
        DType::I32 => 2,
        DType::U8 => 3,
        DType::I64 => 4,
        DType::String => 5,
        DType::Bool => 6,
        DType::I16 => 7,
        DType::C64 => 8,
        DType::I8 => 9,
        DType::F64 => 10,
        DType::C128 => 11,
        DType::U64 => 12,
        DType::U32 => 15,
        DType::U16 => 16,
        DType::BF16 => 18,
        _ => return None,
    })
}
