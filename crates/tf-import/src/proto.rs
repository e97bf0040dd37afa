//! The parts of TensorFlow's protocol buffers that are read and written. Messages that are large
//! and seldom needed stay undecoded, as `Bytes` that share the mapped file.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};

#[derive(Message)]
pub(crate) struct SavedModel {
    #[prost(message, repeated, tag = "2")]
    pub(crate) meta_graphs: Vec<MetaGraphDef>,
}

#[derive(Message)]
pub(crate) struct MetaGraphDef {
    #[prost(message, required, tag = "1")]
    pub(crate) meta_info_def: MetaInfoDef,
    /// A [`GraphDef`].
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) graph_def: Bytes,
    #[prost(message, required, tag = "3")]
    pub(crate) saver_def: SaverDef,
    #[prost(btree_map = "string, message", tag = "4")]
    pub(crate) collection_def: BTreeMap<String, CollectionDef>,
    #[prost(btree_map = "string, message", tag = "5")]
    pub(crate) signature_def: BTreeMap<String, SignatureDef>,
    /// Each is an [`AssetFileDef`].
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub(crate) asset_file_def: Vec<Bytes>,
}

#[derive(Message)]
pub(crate) struct AssetFileDef {
    #[prost(message, required, tag = "1")]
    pub(crate) tensor_info: TensorInfo,
    #[prost(string, tag = "2")]
    pub(crate) filename: String,
}

#[derive(Message)]
pub(crate) struct MetaInfoDef {
    #[prost(message, required, tag = "2")]
    pub(crate) stripped_op_list: OpList,
    #[prost(string, repeated, tag = "4")]
    pub(crate) tags: Vec<String>,
}

#[derive(Message)]
pub(crate) struct SaverDef {
    #[prost(string, tag = "3")]
    pub(crate) restore_op_name: String,
}

#[derive(Message, PartialEq)]
pub(crate) struct CollectionDef {
    #[prost(message, required, tag = "1")]
    pub(crate) node_list: NodeList,
    #[prost(message, required, tag = "5")]
    pub(crate) any_list: AnyList,
}

#[derive(Message, PartialEq)]
pub(crate) struct AnyList {
    #[prost(message, repeated, tag = "1")]
    pub(crate) value: Vec<Any>,
}

#[derive(Message, PartialEq)]
pub(crate) struct Any {
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) value: Bytes,
}

#[derive(Message, PartialEq)]
pub(crate) struct NodeList {
    #[prost(string, repeated, tag = "1")]
    pub(crate) value: Vec<String>,
}

#[derive(Message, PartialEq)]
pub(crate) struct SignatureDef {
    #[prost(btree_map = "string, message", tag = "1")]
    pub(crate) inputs: BTreeMap<String, TensorInfo>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub(crate) outputs: BTreeMap<String, TensorInfo>,
}

#[derive(Message, PartialEq)]
pub(crate) struct TensorInfo {
    /// Empty for a sparse or ragged tensor.
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(int32, tag = "2")]
    pub(crate) dtype: i32,
    #[prost(message, optional, tag = "3")]
    pub(crate) tensor_shape: Option<TensorShapeProto>,
}

#[derive(Message)]
pub(crate) struct OpList {
    #[prost(message, repeated, tag = "1")]
    pub(crate) op: Vec<OpDef>,
}

#[derive(Message)]
pub(crate) struct OpDef {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(message, repeated, tag = "2")]
    pub(crate) input_arg: Vec<ArgDef>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) output_arg: Vec<ArgDef>,
    #[prost(message, repeated, tag = "4")]
    pub(crate) attr: Vec<AttrDef>,
    #[prost(bool, tag = "17")]
    pub(crate) is_stateful: bool,
    #[prost(string, repeated, tag = "20")]
    pub(crate) control_output: Vec<String>,
}

#[derive(Message)]
pub(crate) struct ArgDef {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(int32, tag = "3")]
    pub(crate) r#type: i32,
    #[prost(string, tag = "4")]
    pub(crate) type_attr: String,
    #[prost(string, tag = "5")]
    pub(crate) number_attr: String,
    #[prost(string, tag = "6")]
    pub(crate) type_list_attr: String,
    #[prost(bool, tag = "16")]
    pub(crate) is_ref: bool,
}

#[derive(Message)]
pub(crate) struct AttrDef {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(message, optional, tag = "3")]
    pub(crate) default_value: Option<AttrValue>,
}

#[derive(Message)]
pub(crate) struct GraphDef {
    #[prost(message, repeated, tag = "1")]
    pub(crate) node: Vec<NodeDef>,
    #[prost(message, required, tag = "2")]
    pub(crate) library: FunctionDefLibrary,
    #[prost(message, required, tag = "4")]
    pub(crate) versions: VersionDef,
}

#[derive(Message)]
pub(crate) struct VersionDef {
    #[prost(int32, tag = "1")]
    pub(crate) producer: i32,
    #[prost(int32, tag = "2")]
    pub(crate) min_consumer: i32,
    #[prost(int32, repeated, tag = "3")]
    pub(crate) bad_consumers: Vec<i32>,
}

#[derive(Message)]
pub(crate) struct FunctionDefLibrary {
    /// Each is a [`FunctionDef`]. Most serve training, and are never decoded.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub(crate) function: Vec<Bytes>,
}

#[derive(Message)]
pub(crate) struct FunctionDef {
    #[prost(message, required, tag = "1")]
    pub(crate) signature: OpDef,
    #[prost(message, repeated, tag = "3")]
    pub(crate) node_def: Vec<NodeDef>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub(crate) ret: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "5")]
    pub(crate) attr: Vec<AttrEntry>,
    #[prost(btree_map = "string, string", tag = "6")]
    pub(crate) control_ret: BTreeMap<String, String>,
}

/// A [`FunctionDef`] of which only the name is decoded.
#[derive(Message)]
pub(crate) struct FunctionHeader {
    #[prost(message, required, tag = "1")]
    pub(crate) signature: Named,
}

#[derive(Message)]
pub(crate) struct Named {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
}

#[derive(Message)]
pub(crate) struct NodeDef {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "2")]
    pub(crate) op: String,
    #[prost(string, repeated, tag = "3")]
    pub(crate) input: Vec<String>,
    #[prost(string, tag = "4")]
    pub(crate) device: String,
    #[prost(message, repeated, tag = "5")]
    pub(crate) attr: Vec<AttrEntry>,
}

/// An entry of a map from names to attributes. A node has too few for a tree to pay.
#[derive(Message, PartialEq)]
pub(crate) struct AttrEntry {
    #[prost(string, tag = "1")]
    pub(crate) key: String,
    #[prost(message, required, tag = "2")]
    pub(crate) value: AttrValue,
}

#[derive(Message, PartialEq)]
pub(crate) struct AttrValue {
    #[prost(oneof = "AttrKind", tags = "1, 2, 3, 4, 5, 6, 7, 8, 10")]
    pub(crate) kind: Option<AttrKind>,
}

#[derive(Oneof, PartialEq)]
pub(crate) enum AttrKind {
    #[prost(message, tag = "1")]
    List(Box<ListValue>),
    #[prost(bytes = "bytes", tag = "2")]
    S(Bytes),
    #[prost(int64, tag = "3")]
    I(i64),
    #[prost(float, tag = "4")]
    F(f32),
    #[prost(bool, tag = "5")]
    B(bool),
    #[prost(int32, tag = "6")]
    Type(i32),
    #[prost(message, tag = "7")]
    Shape(TensorShapeProto),
    /// A [`TensorProto`].
    #[prost(bytes = "bytes", tag = "8")]
    Tensor(Bytes),
    #[prost(message, tag = "10")]
    Func(NameAttrList),
}

#[derive(Message, PartialEq)]
pub(crate) struct ListValue {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub(crate) s: Vec<Bytes>,
    #[prost(int64, repeated, tag = "3")]
    pub(crate) i: Vec<i64>,
    #[prost(float, repeated, tag = "4")]
    pub(crate) f: Vec<f32>,
    #[prost(bool, repeated, tag = "5")]
    pub(crate) b: Vec<bool>,
    #[prost(int32, repeated, tag = "6")]
    pub(crate) r#type: Vec<i32>,
    #[prost(message, repeated, tag = "7")]
    pub(crate) shape: Vec<TensorShapeProto>,
    #[prost(bytes = "bytes", repeated, tag = "8")]
    pub(crate) tensor: Vec<Bytes>,
    #[prost(message, repeated, tag = "9")]
    pub(crate) func: Vec<NameAttrList>,
}

#[derive(Message, PartialEq)]
pub(crate) struct NameAttrList {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(message, repeated, tag = "2")]
    pub(crate) attr: Vec<AttrEntry>,
}

#[derive(Message, PartialEq)]
pub(crate) struct TensorShapeProto {
    #[prost(message, repeated, tag = "2")]
    pub(crate) dim: Vec<Dim>,
    #[prost(bool, tag = "3")]
    pub(crate) unknown_rank: bool,
}

#[derive(Message, PartialEq)]
pub(crate) struct Dim {
    #[prost(int64, tag = "1")]
    pub(crate) size: i64,
}

#[derive(Message)]
pub(crate) struct TensorProto {
    #[prost(int32, tag = "1")]
    pub(crate) dtype: i32,
    #[prost(message, required, tag = "2")]
    pub(crate) tensor_shape: TensorShapeProto,
    #[prost(bytes = "bytes", tag = "4")]
    pub(crate) tensor_content: Bytes,
    #[prost(float, repeated, tag = "5")]
    pub(crate) float_val: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    pub(crate) double_val: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    pub(crate) int_val: Vec<i32>,
    #[prost(bytes = "bytes", repeated, tag = "8")]
    pub(crate) string_val: Vec<Bytes>,
    #[prost(float, repeated, tag = "9")]
    pub(crate) scomplex_val: Vec<f32>,
    #[prost(int64, repeated, tag = "10")]
    pub(crate) int64_val: Vec<i64>,
    #[prost(bool, repeated, tag = "11")]
    pub(crate) bool_val: Vec<bool>,
    #[prost(double, repeated, tag = "12")]
    pub(crate) dcomplex_val: Vec<f64>,
    /// The bits of each `f16` or `bf16`.
    #[prost(int32, repeated, tag = "13")]
    pub(crate) half_val: Vec<i32>,
    #[prost(uint32, repeated, tag = "16")]
    pub(crate) uint32_val: Vec<u32>,
    #[prost(uint64, repeated, tag = "17")]
    pub(crate) uint64_val: Vec<u64>,
}

#[derive(Message)]
pub(crate) struct BundleHeaderProto {
    #[prost(int32, tag = "1")]
    pub(crate) num_shards: i32,
    /// 0 is little-endian.
    #[prost(int32, tag = "2")]
    pub(crate) endianness: i32,
}

#[derive(Message)]
pub(crate) struct BundleEntryProto {
    #[prost(int32, tag = "1")]
    pub(crate) dtype: i32,
    #[prost(message, required, tag = "2")]
    pub(crate) shape: TensorShapeProto,
    #[prost(int32, tag = "3")]
    pub(crate) shard_id: i32,
    #[prost(int64, tag = "4")]
    pub(crate) offset: i64,
    #[prost(int64, tag = "5")]
    pub(crate) size: i64,
    #[prost(fixed32, tag = "6")]
    pub(crate) crc32c: u32,
    /// If there are any, the data is stored under their keys.
    #[prost(message, repeated, tag = "7")]
    pub(crate) slices: Vec<TensorSliceProto>,
}

#[derive(Message)]
pub(crate) struct TensorSliceProto {
    #[prost(message, repeated, tag = "1")]
    pub(crate) extent: Vec<Extent>,
}

#[derive(Message, Clone, Copy, PartialEq)]
pub(crate) struct Extent {
    #[prost(int64, tag = "1")]
    pub(crate) start: i64,
    /// Absent for the whole axis.
    #[prost(int64, optional, tag = "2")]
    pub(crate) length: Option<i64>,
}
