//! Turns a GraphDef in protobuf's text format into the binary one. Fields that no reader uses are
//! left out.

use crate::text_proto::{self, Field};
use prost::encoding::{WireType, double, encode_key, encode_varint, float, int64};

use crate::error::Cause;
use crate::tensors::type_code;

#[derive(Clone, Copy)]
enum Kind {
    Message(&'static str),
    Text,
    Integer,
    Flag,
    DataType,
    Float,
    Double,
}

fn schema(message: &str, name: &str) -> Option<(u32, Kind)> {
    use Kind::*;
    Some(match (message, name) {
        ("graph", "node") => (1, Message("node")),
        ("graph", "library") => (2, Message("library")),
        ("graph", "versions") => (4, Message("versions")),
        ("versions", "producer") | ("dim", "size") => (1, Integer),
        ("versions", "min_consumer") => (2, Integer),
        ("versions", "bad_consumers") => (3, Integer),
        ("library", "function") => (1, Message("function")),
        ("function", "signature") => (1, Message("signature")),
        ("function", "node_def") => (3, Message("node")),
        ("function", "ret") => (4, Message("pair")),
        ("function", "control_ret") => (6, Message("pair")),
        ("node" | "signature" | "argument" | "callee", "name") | ("pair" | "entry", "key") => {
            (1, Text)
        }
        ("node", "op") | ("pair", "value") | ("value" | "list", "s") => (2, Text),
        ("node", "input") => (3, Text),
        ("node", "device") | ("tensor", "tensor_content") | ("argument", "type_attr") => (4, Text),
        ("node" | "function", "attr") => (5, Message("entry")),
        ("callee", "attr") => (2, Message("entry")),
        ("signature", "input_arg") => (2, Message("argument")),
        ("signature", "output_arg") => (3, Message("argument")),
        ("signature", "is_stateful") => (17, Flag),
        ("argument", "type") => (3, DataType),
        ("entry", "value") => (2, Message("value")),
        ("value", "list") => (1, Message("list")),
        ("value" | "list", "i") => (3, Integer),
        ("shape", "unknown_rank") => (3, Flag),
        ("value" | "list", "f") => (4, Float),
        ("value" | "list", "b") => (5, Flag),
        ("value" | "list", "type") => (6, DataType),
        ("value" | "list", "shape") => (7, Message("shape")),
        ("value" | "list", "tensor") => (8, Message("tensor")),
        ("list", "func") => (9, Message("callee")),
        ("value", "func") => (10, Message("callee")),
        ("shape", "dim") => (2, Message("dim")),
        ("tensor", "dtype") => (1, DataType),
        ("tensor", "tensor_shape") => (2, Message("shape")),
        ("tensor", "float_val") => (5, Float),
        ("tensor", "double_val") => (6, Double),
        ("tensor", "int_val") => (7, Integer),
        ("tensor", "string_val") => (8, Text),
        ("tensor", "scomplex_val") => (9, Float),
        ("tensor", "int64_val") => (10, Integer),
        ("tensor", "bool_val") => (11, Flag),
        ("tensor", "dcomplex_val") => (12, Double),
        ("tensor", "half_val") => (13, Integer),
        ("tensor", "uint32_val") => (16, Integer),
        ("tensor", "uint64_val") => (17, Integer),
        _ => return None,
    })
}

/// Whether a file that starts with `head` is a GraphDef in text form, judged by its first field.
pub fn is_text_graph_def(head: &[u8]) -> bool {
    matches!(text_proto::first_field(head), Some("node" | "library" | "versions"))
}

/// `message` is the name that [`schema`] has for the kind of message.
pub(crate) fn to_binary(message: &str, text: &[u8]) -> Result<Vec<u8>, Cause> {
    let mut encoded = Vec::new();
    text_proto::for_each_field(text, |field| encode(message, &field, &mut encoded))
        .map_err(Cause::corrupt)?;
    Ok(encoded)
}

fn encode(message: &str, field: &Field<'_>, out: &mut Vec<u8>) -> Result<(), text_proto::Error> {
    let Some((tag, kind)) = schema(message, field.name()) else { return Ok(()) };
    match kind {
        Kind::Message(name) => {
            let mut inner = Vec::new();
            field
                .message()?
                .fields()
                .iter()
                .try_for_each(|child| encode(name, child, &mut inner))?;
            encode_bytes(tag, &inner, out);
        }
        Kind::Text => encode_bytes(tag, field.bytes()?, out),
        Kind::Integer => int64::encode(tag, &(field.integer()? as i64), out),
        Kind::Flag => int64::encode(tag, &field.flag()?.into(), out),
        Kind::DataType => int64::encode(tag, &data_type(field)?, out),
        Kind::Float => float::encode(tag, &(field.float()? as f32), out),
        Kind::Double => double::encode(tag, &field.float()?, out),
    }
    Ok(())
}

fn encode_bytes(tag: u32, bytes: &[u8], out: &mut Vec<u8>) {
    encode_key(tag, WireType::LengthDelimited, out);
    encode_varint(bytes.len() as u64, out);
    out.extend(bytes);
}

fn data_type(field: &Field<'_>) -> Result<i64, text_proto::Error> {
    let Some(name) = field.word()?.strip_prefix("DT_") else { return Ok(field.integer()? as i64) };
    type_code(name.trim_end_matches("_REF"))
        .map(i64::from)
        .ok_or_else(|| field.expected("a known data type"))
}
