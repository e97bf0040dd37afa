//! The positions of the fields that are used in the tables of LiteRT's schema.

use tensorkiln_ir::Type;
use tensorkiln_ir::dialects::tf_type::TfType;
use tensorkiln_ir::tensor::DType;

pub(crate) const IDENTIFIER: &str = "TFL3";
pub(crate) const VERSION: u32 = 3;

pub(crate) use crate::flatbuffer::slot;

macro_rules! tables {
    ($($table:ident { $($field:ident = $number:literal),* })*) => {$(
        pub(crate) mod $table {
            $(pub(crate) const $field: flatbuffers::VOffsetT = super::slot($number);)*
        }
    )*};
}

tables! {
    model {
        VERSION = 0, OPERATOR_CODES = 1, SUBGRAPHS = 2, DESCRIPTION = 3, BUFFERS = 4,
        METADATA_BUFFER = 5, METADATA = 6, SIGNATURE_DEFS = 7, EXTERNAL_GROUPS = 8, EXTERNAL_BUFFERS = 9
    }
    sub_graph { TENSORS = 0, INPUTS = 1, OUTPUTS = 2, OPERATORS = 3, NAME = 4, DEBUG_INDEX = 5 }
    tensor {
        SHAPE = 0, TYPE = 1, BUFFER = 2, NAME = 3, QUANTIZATION = 4, IS_VARIABLE = 5, SPARSITY = 6,
        SHAPE_SIGNATURE = 7, HAS_RANK = 8, VARIANT_TYPES = 9, EXTERNAL_BUFFER = 10
    }
    variant_type { SHAPE = 0, TYPE = 1, HAS_RANK = 2 }
    quantization { MIN = 0, MAX = 1, SCALE = 2, ZERO_POINT = 3, DETAILS_TYPE = 4, DETAILS = 5, AXIS = 6 }
    blockwise { SCALES = 0, ZERO_POINTS = 1, BLOCK_SIZE = 2 }
    sparsity { TRAVERSAL_ORDER = 0, BLOCK_MAP = 1, LEVELS = 2 }
    level { FORMAT = 0, DENSE_SIZE = 1, SEGMENTS_TYPE = 2, SEGMENTS = 3, INDICES_TYPE = 4, INDICES = 5 }
    index_vector { VALUES = 0 }
    operator {
        OPCODE_INDEX = 0, INPUTS = 1, OUTPUTS = 2, BUILTIN_OPTIONS_TYPE = 3, BUILTIN_OPTIONS = 4,
        CUSTOM_OPTIONS = 5, CUSTOM_OPTIONS_FORMAT = 6, MUTATED_INPUTS = 7, INTERMEDIATES = 8,
        LARGE_OPTIONS_OFFSET = 9, LARGE_OPTIONS_SIZE = 10, BUILTIN_OPTIONS_2_TYPE = 11,
        BUILTIN_OPTIONS_2 = 12, DEBUG_INDEX = 13
    }
    operator_code { DEPRECATED_BUILTIN_CODE = 0, CUSTOM_CODE = 1, VERSION = 2, BUILTIN_CODE = 3 }
    buffer { DATA = 0, OFFSET = 1, SIZE = 2 }
    metadata { NAME = 0, BUFFER = 1 }
    signature_def { INPUTS = 0, OUTPUTS = 1, SIGNATURE_KEY = 2, TAG = 3, SUBGRAPH_INDEX = 4 }
    tensor_map { NAME = 0, TENSOR_INDEX = 1 }
}

/// The position of the table `blockwise` among the kinds of a quantization's details.
pub(crate) const BLOCKWISE: u8 = 2;

/// The kinds of vectors that hold the positions of a sparse axis.
pub(crate) const INDEX_TYPES: [(u8, DType); 3] = [(1, DType::I32), (2, DType::U16), (3, DType::U8)];

const RESOURCE: i8 = 13;
pub(crate) const VARIANT: i8 = 14;

/// The values of the schema's `TensorType`.
const DTYPES: [(i8, DType); 21] = {
    use DType::*;
    [
        (0, F32),
        (1, F16),
        (2, I32),
        (3, U8),
        (4, I64),
        (5, String),
        (6, Bool),
        (7, I16),
        (8, C64),
        (9, I8),
        (10, F64),
        (11, C128),
        (12, U64),
        (15, U32),
        (16, U16),
        (17, I4),
        (18, BF16),
        (19, I2),
        (20, U4),
        (21, F8E4M3FN),
        (22, F8E5M2),
    ]
};

/// The number of an element type, or for a quantized one that of its storage.
pub(crate) fn tensor_type(element: Type) -> Option<i8> {
    match element.downcast() {
        Some(TfType::Resource(_)) => Some(RESOURCE),
        Some(TfType::Variant(_)) => Some(VARIANT),
        _ => DTYPES
            .into_iter()
            .find(|&(_, dtype)| element.stored().dtype() == Some(dtype))
            .map(|entry| entry.0),
    }
}

pub(crate) fn element_type(number: i8) -> Option<Type> {
    match number {
        RESOURCE => Some(Type::dialect(TfType::Resource(Vec::new()))),
        VARIANT => Some(Type::dialect(TfType::Variant(Vec::new()))),
        _ => DTYPES.into_iter().find(|entry| entry.0 == number).map(|(_, dtype)| dtype.into()),
    }
}
