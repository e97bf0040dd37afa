//! Encodes a [`Model`] as a flatbuffer in which the weights are still missing.

use std::iter::zip;

use flatbuffers::{FlatBufferBuilder, TableFinishedWIPOffset, Vector, WIPOffset};
use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Attr, Attrs, Dense};
use tensorkiln_tfl::builtin::Opcode;

use crate::details::{Level, SignatureSide, Sparsity, TensorDetails};
use crate::model::{ABSENT, Model, Operator, Subgraph, Tensor};
use crate::options::Field;
use crate::schema::{self, slot};

type Table = WIPOffset<TableFinishedWIPOffset>;
type SharedScales = FxHashMap<&'static Uniform, Option<Table>>;

/// Writes a table with the given fields, which are evaluated first because tables cannot nest.
/// A field written `NAME?: option` is left out if it is `None`.
macro_rules! table {
    ($builder:expr, $table:ident {
        $($field:ident: $value:expr),*
        $(; $($optional:ident?: $option:expr),*)? $(,)?
    }) => {{
        $(#[allow(non_snake_case)] let $field = $value;)*
        $($(#[allow(non_snake_case)] let $optional = $option;)*)?
        let start = $builder.start_table();
        $($builder.push_slot_always(schema::$table::$field, $field);)*
        $($(if let Some(value) = $optional {
            $builder.push_slot_always(schema::$table::$optional, value);
        })*)?
        $builder.end_table(start)
    }};
}

/// The encoded model.
pub(crate) struct Header {
    pub(crate) bytes: Vec<u8>,
    /// For each weight, the position of the offset that is to point at its data. That has 32 bits
    /// and counts from itself, or for a weight outside has 64 and counts from the file's start.
    pub(crate) pointers: Vec<usize>,
}

/// `entries` are the bytes of the metadata, by name, and `unnamed` those of its older form. Weights
/// are vectors of the flatbuffer, or lie outside it if the file `is_large`.
pub(crate) fn encode(
    model: &Model,
    description: &str,
    entries: &Attrs,
    unnamed: Option<&[Attr]>,
    is_large: bool,
) -> Header {
    let b = &mut FlatBufferBuilder::new();
    let mut buffers = vec![table!(b, buffer {})];
    let mut pointers = Vec::new();
    for weight in &model.weights {
        let start = b.start_table();
        if is_large {
            b.push_slot_always(schema::buffer::SIZE, weight.byte_len() as u64);
            b.push_slot_always(schema::buffer::OFFSET, 0_u64);
        } else {
            b.push_slot_always(schema::buffer::DATA, 0_u32);
        }
        // The builder writes from the end backwards, so this is a distance from the end.
        pointers.push(b.unfinished_data().len());
        buffers.push(b.end_table(start));
    }
    let mut add_buffer = |b: &mut FlatBufferBuilder<'_>, contents: &Attr| {
        let Attr::String(bytes) = contents else { return None };
        buffers.push(table!(b, buffer { DATA: nested(b, bytes) }));
        Some(buffers.len() as u32 - 1)
    };
    let mut metadata = Vec::new();
    for (name, contents) in entries.iter() {
        let Some(buffer) = add_buffer(b, contents) else { continue };
        metadata.push(table!(b, metadata { NAME: b.create_string(name), BUFFER: buffer }));
    }
    let unnamed: Option<Vec<u32>> =
        unnamed.map(|all| all.iter().filter_map(|contents| add_buffer(b, contents)).collect());

    let codes: Vec<_> = model
        .codes
        .iter()
        .map(|(code, name, version)| operator_code(b, *code, name.as_deref(), *version))
        .collect();
    let scales = &mut SharedScales::default();
    let subgraphs: Vec<_> =
        model.subgraphs.iter().map(|graph| subgraph(b, graph, scales)).collect();
    let mut signed = Vec::from_iter(model.subgraphs.iter().zip(0..));
    signed.sort_by_key(|(graph, _)| graph.signature_details.position);
    let signatures: Vec<_> =
        signed.into_iter().filter_map(|(graph, at)| signature(b, graph, at)).collect();
    let root = table!(
        b,
        model {
            VERSION: schema::VERSION,
            OPERATOR_CODES: b.create_vector(&codes),
            SUBGRAPHS: b.create_vector(&subgraphs),
            DESCRIPTION: b.create_string(description),
            BUFFERS: b.create_vector(&buffers),
            METADATA: b.create_vector(&metadata),
            SIGNATURE_DEFS: b.create_vector(&signatures);
            METADATA_BUFFER?: unnamed.map(|buffers| b.create_vector(&buffers)),
        }
    );
    b.finish(root, Some(schema::IDENTIFIER));
    let bytes = b.finished_data().to_vec();
    Header {
        pointers: pointers.into_iter().map(|from_end| bytes.len() - from_end).collect(),
        bytes,
    }
}

/// Bytes that may be a flatbuffer themselves, whose widest fields this aligns.
pub(crate) fn nested<'a>(b: &mut FlatBufferBuilder<'a>, bytes: &[u8]) -> WIPOffset<Vector<'a, u8>> {
    b.push(0_u64);
    (0..bytes.len().wrapping_neg() % size_of::<u64>()).for_each(|_| _ = b.push(0_u8));
    b.create_vector(bytes)
}

fn operator_code(
    b: &mut FlatBufferBuilder<'_>,
    code: Opcode,
    name: Option<&str>,
    version: i32,
) -> Table {
    // Old runtimes read a field of one byte, in which a placeholder stands for every later code.
    let short = (code as i32).min(Opcode::PlaceholderForGreaterOpCodes as i32);
    table!(b, operator_code {
        BUILTIN_CODE: code as i32,
        VERSION: version,
        DEPRECATED_BUILTIN_CODE: short as i8;
        CUSTOM_CODE?: name.map(|name| b.create_string(name)),
    })
}

fn subgraph(b: &mut FlatBufferBuilder<'_>, graph: &Subgraph, scales: &mut SharedScales) -> Table {
    let indices =
        |ports: &[(String, i32)]| ports.iter().map(|&(_, index)| index).collect::<Vec<_>>();
    let tensors: Vec<_> = graph.tensors.iter().map(|entry| tensor(b, entry, scales)).collect();
    let operators: Vec<_> = graph.operators.iter().map(|entry| operator(b, entry)).collect();
    table!(
        b,
        sub_graph {
            TENSORS: b.create_vector(&tensors),
            INPUTS: b.create_vector(&indices(&graph.inputs)),
            OUTPUTS: b.create_vector(&indices(&graph.outputs)),
            OPERATORS: b.create_vector(&operators),
            NAME: b.create_string(&graph.name);
            DEBUG_INDEX?: graph.debug_index,
        }
    )
}

fn tensor(b: &mut FlatBufferBuilder<'_>, tensor: &Tensor, scales: &mut SharedScales) -> Table {
    let sizes = tensor.sizes.as_deref().unwrap_or_default();
    // Until the caller resizes an input, every unknown size is 1, or what the source had.
    let fits = |shape: &Vec<i32>| {
        shape.len() == sizes.len() && zip(sizes, shape).all(|(&size, &own)| size < 0 || size == own)
    };
    let ones = || sizes.iter().map(|&size| if size < 0 { 1 } else { size }).collect();
    let as_read = tensor.details.as_ref().and_then(|details| details.shape.clone());
    let initial = as_read.filter(fits).unwrap_or_else(ones);
    let held = Vec::from_iter(tensor.held.iter().map(|(ty, sizes)| {
        table!(
            b,
            variant_type {
                SHAPE: b.create_vector(sizes.as_deref().unwrap_or_default()),
                TYPE: *ty,
                HAS_RANK: sizes.is_some(),
            }
        )
    }));
    table!(b, tensor {
        SHAPE: b.create_vector(&initial),
        NAME: b.create_string(&tensor.name),
        BUFFER: tensor.buffer,
        TYPE: tensor.ty,
        HAS_RANK: tensor.sizes.is_some();
        SHAPE_SIGNATURE?: sizes.contains(&-1).then(|| b.create_vector(sizes)),
        QUANTIZATION?: shared_quantization(b, tensor, scales),
        IS_VARIABLE?: tensor.is_variable.then_some(true),
        SPARSITY?: tensor.sparsity.as_ref().map(|stored| sparsity(b, stored)),
        VARIANT_TYPES?: (!held.is_empty()).then(|| b.create_vector(&held)),
    })
}

/// Tensors with the same scales per channel share their table, as the signatures that read one weight do.
fn shared_quantization(
    b: &mut FlatBufferBuilder<'_>,
    tensor: &Tensor,
    scales: &mut SharedScales,
) -> Option<Table> {
    let has_ranges =
        tensor.details.as_ref().is_some_and(|own| own.min.is_some() || own.max.is_some());
    match tensor
        .quantization
        .filter(|own| own.axis.is_some() && own.blocks.is_none() && !has_ranges)
    {
        Some(uniform) => *scales.entry(uniform).or_insert_with(|| quantization(b, tensor)),
        None => quantization(b, tensor),
    }
}

fn quantization(b: &mut FlatBufferBuilder<'_>, tensor: &Tensor) -> Option<Table> {
    let TensorDetails { min, max, mut scale, mut zero_point, .. } =
        tensor.details.as_deref().cloned().unwrap_or_default();
    let mut axis = None;
    let mut details = None;
    if let Some(uniform) = tensor.quantization {
        if let Some((blocks, scales)) = uniform.blocks.zip(tensor.block_scales) {
            details = Some(table!(
                b,
                blockwise { SCALES: scales, ZERO_POINTS: ABSENT, BLOCK_SIZE: blocks.length as i32 }
            ));
        } else {
            scale = Some(uniform.mappings.iter().map(|mapping| mapping.scale as f32).collect());
            zero_point = Some(uniform.mappings.iter().map(|mapping| mapping.zero_point).collect());
            axis = uniform.axis.map(|axis| axis as i32);
        }
    }
    let says_anything = details.is_some() || scale.is_some() || min.is_some() || max.is_some();
    says_anything.then(|| {
        table!(b, quantization {;
            MIN?: min.map(|values| b.create_vector(&values)),
            MAX?: max.map(|values| b.create_vector(&values)),
            SCALE?: scale.map(|values| b.create_vector(&values)),
            ZERO_POINT?: zero_point.map(|values| b.create_vector(&values)),
            AXIS?: axis,
            DETAILS?: details,
            DETAILS_TYPE?: details.map(|_| schema::BLOCKWISE),
        })
    })
}

fn sparsity(b: &mut FlatBufferBuilder<'_>, sparsity: &Sparsity) -> Table {
    let levels = Vec::from_iter(sparsity.levels.iter().flatten().map(|axis| level(b, axis)));
    table!(b, sparsity {
        LEVELS: b.create_vector(&levels);
        TRAVERSAL_ORDER?: sparsity.traversal_order.as_ref().map(|axes| b.create_vector(axes)),
        BLOCK_MAP?: sparsity.block_map.as_ref().map(|axes| b.create_vector(axes)),
    })
}

fn level(b: &mut FlatBufferBuilder<'_>, level: &Level) -> Table {
    let (segments_type, segments) = level.segments.as_ref().map(|own| positions(b, own)).unzip();
    let (indices_type, indices) = level.indices.as_ref().map(|own| positions(b, own)).unzip();
    table!(b, level {;
        DENSE_SIZE?: level.size,
        SEGMENTS?: segments,
        INDICES?: indices,
        FORMAT?: indices.map(|_| 1_u8),
        SEGMENTS_TYPE?: segments_type,
        INDICES_TYPE?: indices_type,
    })
}

/// The kind of vector that holds these positions of a sparse axis, and its table.
fn positions(b: &mut FlatBufferBuilder<'_>, positions: &Dense) -> (u8, Table) {
    let own =
        schema::INDEX_TYPES.into_iter().find(|&(_, dtype)| dtype == positions.tensor().dtype());
    let (kind, dtype) = own.unwrap_or(schema::INDEX_TYPES[0]);
    let numbers = positions.tensor().to_vec::<i64>().into_iter();
    let values = match dtype {
        DType::U8 => b.create_vector_from_iter(numbers.map(|at| at as u8)).as_union_value(),
        DType::U16 => b.create_vector_from_iter(numbers.map(|at| at as u16)).as_union_value(),
        _ => b.create_vector_from_iter(numbers.map(|at| at as i32)).as_union_value(),
    };
    (kind, table!(b, index_vector { VALUES: values }))
}

fn operator(b: &mut FlatBufferBuilder<'_>, operator: &Operator) -> Table {
    let stored = operator.options.as_ref().map(|(table, fields)| (*table, options(b, fields)));
    let first = stored.filter(|(kind, _)| !kind.is_in_second_union());
    let second = stored.filter(|(kind, _)| kind.is_in_second_union());
    table!(b, operator {
        OPCODE_INDEX: operator.code,
        INPUTS: b.create_vector(&operator.inputs),
        OUTPUTS: b.create_vector(&operator.outputs);
        INTERMEDIATES?: (!operator.intermediates.is_empty()).then(|| b.create_vector(&operator.intermediates)),
        CUSTOM_OPTIONS?: operator.custom_options.as_ref().map(|bytes| b.create_vector(bytes)),
        MUTATED_INPUTS?: operator.mutated_inputs.as_ref().map(|flags| b.create_vector(flags)),
        DEBUG_INDEX?: operator.debug_index,
        BUILTIN_OPTIONS?: first.map(|(_, table)| table),
        BUILTIN_OPTIONS_2?: second.map(|(_, table)| table),
        BUILTIN_OPTIONS_TYPE?: first.map(|(kind, _)| kind.tag()),
        BUILTIN_OPTIONS_2_TYPE?: second.map(|(kind, _)| kind.tag()),
    })
}

fn options(b: &mut FlatBufferBuilder<'_>, fields: &[Field]) -> Table {
    let vector = |field: &Field| match field {
        Field::Ints(values) => Some(b.create_vector(values).as_union_value()),
        Field::Longs(values) => Some(b.create_vector(values).as_union_value()),
        Field::Floats(values) => Some(b.create_vector(values).as_union_value()),
        Field::Text(bytes) => Some(b.create_byte_string(bytes).as_union_value()),
        _ => None,
    };
    let vectors: Vec<_> = fields.iter().map(vector).collect();
    let start = b.start_table();
    for (index, (field, vector)) in fields.iter().zip(vectors).enumerate() {
        match *field {
            Field::Byte(value) => b.push_slot_always(slot(index), value),
            Field::Int(value) => b.push_slot_always(slot(index), value),
            Field::Long(value) => b.push_slot_always(slot(index), value),
            Field::Float(value) => b.push_slot_always(slot(index), value),
            _ => vector.into_iter().for_each(|offset| b.push_slot_always(slot(index), offset)),
        }
    }
    b.end_table(start)
}

fn signature(b: &mut FlatBufferBuilder<'_>, graph: &Subgraph, index: u32) -> Option<Table> {
    let key = graph.signature.as_ref()?;
    let details = &graph.signature_details;
    let sides = [(&graph.inputs, &details.inputs), (&graph.outputs, &details.outputs)];
    let [inputs, outputs] = sides.map(|(ports, side)| {
        let entry = |(name, index): &(String, i32)| {
            table!(b, tensor_map { NAME: b.create_string(name), TENSOR_INDEX: *index })
        };
        let as_read = side.as_ref().and_then(|side| entries_as_read(side, ports));
        let entries: Vec<_> = as_read.as_ref().unwrap_or(ports).iter().map(entry).collect();
        b.create_vector(&entries)
    });
    Some(table!(
        b,
        signature_def {
            INPUTS: inputs,
            OUTPUTS: outputs,
            SIGNATURE_KEY: b.create_string(key),
            SUBGRAPH_INDEX: index;
            TAG?: details.tag.as_ref().map(|tag| b.create_string(tag)),
        }
    ))
}

/// The names and tensors as the source's signature listed them, if the `ports` are still the same.
fn entries_as_read(side: &SignatureSide, ports: &[(String, i32)]) -> Option<Vec<(String, i32)>> {
    side.ports.as_ref().filter(|own| own.iter().eq(ports.iter().map(|(name, _)| name)))?;
    let entry = |(name, &at): (&String, &i32)| Some((name.clone(), ports.get(at as usize)?.1));
    zip(side.names.as_ref()?, side.positions.as_ref()?).map(entry).collect()
}
