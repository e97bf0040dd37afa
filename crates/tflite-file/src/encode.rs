//! Encodes a [`Model`] as a flatbuffer in which the weights are still missing.

use flatbuffers::{FlatBufferBuilder, TableFinishedWIPOffset, WIPOffset};
use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::{Attr, Attrs};
use tensorkiln_tfl::kernels::Version;

use crate::model::{ABSENT, Model, Operator, Subgraph, Tensor};
use crate::options::Field;
use crate::schema::{self, slot};

type Table = WIPOffset<TableFinishedWIPOffset>;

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

/// `entries` are the bytes of the metadata, by name. Weights are vectors of the flatbuffer, or lie
/// outside it if the file `is_large`.
pub(crate) fn encode(model: &Model, description: &str, entries: &Attrs, is_large: bool) -> Header {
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
    let mut metadata = Vec::new();
    for (name, attr) in entries.iter() {
        let Attr::String(bytes) = attr else { continue };
        // Metadata is often a flatbuffer itself, whose widest fields this aligns.
        b.push(0_u64);
        (0..bytes.len().wrapping_neg() % size_of::<u64>()).for_each(|_| _ = b.push(0_u8));
        buffers.push(table!(b, buffer { DATA: b.create_vector(bytes) }));
        metadata.push(table!(
            b,
            metadata { NAME: b.create_string(name), BUFFER: buffers.len() as u32 - 1 }
        ));
    }

    let codes: Vec<_> = model
        .codes
        .iter()
        .map(|(code, name, version)| operator_code(b, *code, name.as_deref(), *version))
        .collect();
    let subgraphs: Vec<_> = model.subgraphs.iter().map(|graph| subgraph(b, graph)).collect();
    let signatures: Vec<_> = (model.subgraphs.iter().zip(0..))
        .filter_map(|(graph, at)| signature(b, graph, at))
        .collect();
    let root = table!(
        b,
        model {
            VERSION: schema::VERSION,
            OPERATOR_CODES: b.create_vector(&codes),
            SUBGRAPHS: b.create_vector(&subgraphs),
            DESCRIPTION: b.create_string(description),
            BUFFERS: b.create_vector(&buffers),
            METADATA: b.create_vector(&metadata),
            SIGNATURE_DEFS: b.create_vector(&signatures),
        }
    );
    b.finish(root, Some(schema::IDENTIFIER));
    let bytes = b.finished_data().to_vec();
    Header {
        pointers: pointers.into_iter().map(|from_end| bytes.len() - from_end).collect(),
        bytes,
    }
}

fn operator_code(
    b: &mut FlatBufferBuilder<'_>,
    code: i32,
    name: Option<&str>,
    version: Version,
) -> Table {
    // Old runtimes read a field of one byte, in which 127 stands for every later code.
    table!(b, operator_code {
        BUILTIN_CODE: code,
        VERSION: version.number,
        DEPRECATED_BUILTIN_CODE: code.min(127) as i8;
        CUSTOM_CODE?: name.map(|name| b.create_string(name)),
    })
}

fn subgraph(b: &mut FlatBufferBuilder<'_>, graph: &Subgraph) -> Table {
    let indices =
        |ports: &[(String, i32)]| ports.iter().map(|&(_, index)| index).collect::<Vec<_>>();
    let tensors: Vec<_> = graph.tensors.iter().map(|it| tensor(b, it)).collect();
    let operators: Vec<_> = graph.operators.iter().map(|it| operator(b, it)).collect();
    table!(
        b,
        sub_graph {
            TENSORS: b.create_vector(&tensors),
            INPUTS: b.create_vector(&indices(&graph.inputs)),
            OUTPUTS: b.create_vector(&indices(&graph.outputs)),
            OPERATORS: b.create_vector(&operators),
            NAME: b.create_string(&graph.name),
        }
    )
}

fn tensor(b: &mut FlatBufferBuilder<'_>, tensor: &Tensor) -> Table {
    let sizes = tensor.sizes.as_deref().unwrap_or_default();
    // Until the caller resizes an input, every unknown size is 1.
    let initial: Vec<i32> = sizes.iter().map(|&size| if size < 0 { 1 } else { size }).collect();
    table!(b, tensor {
        SHAPE: b.create_vector(&initial),
        NAME: b.create_string(&tensor.name),
        BUFFER: tensor.buffer,
        TYPE: tensor.ty,
        HAS_RANK: tensor.sizes.is_some();
        SHAPE_SIGNATURE?: (initial != sizes).then(|| b.create_vector(sizes)),
        QUANTIZATION?: tensor.quantization.map(|uniform| quantization(b, uniform, tensor.block_scales)),
        IS_VARIABLE?: tensor.is_variable.then_some(true),
    })
}

fn quantization(
    b: &mut FlatBufferBuilder<'_>,
    uniform: &Uniform,
    block_scales: Option<i32>,
) -> Table {
    if let Some((blocks, scales)) = uniform.blocks.zip(block_scales) {
        let details = table!(
            b,
            blockwise { SCALES: scales, ZERO_POINTS: ABSENT, BLOCK_SIZE: blocks.length as i32 }
        );
        return table!(b, quantization { DETAILS: details, DETAILS_TYPE: schema::BLOCKWISE });
    }
    table!(b, quantization {
        SCALE: b.create_vector_from_iter(uniform.mappings.iter().map(|it| it.scale as f32)),
        ZERO_POINT: b.create_vector_from_iter(uniform.mappings.iter().map(|it| it.zero_point));
        AXIS?: uniform.axis.map(|axis| axis as i32),
    })
}

fn operator(b: &mut FlatBufferBuilder<'_>, operator: &Operator) -> Table {
    let stored = operator.options.as_ref().map(|(table, fields)| (*table, options(b, fields)));
    let (first, second) = if operator.has_later_options { (None, stored) } else { (stored, None) };
    table!(b, operator {
        OPCODE_INDEX: operator.code,
        INPUTS: b.create_vector(&operator.inputs),
        OUTPUTS: b.create_vector(&operator.outputs);
        INTERMEDIATES?: (!operator.intermediates.is_empty()).then(|| b.create_vector(&operator.intermediates)),
        CUSTOM_OPTIONS?: operator.custom_options.as_ref().map(|bytes| b.create_vector(bytes)),
        BUILTIN_OPTIONS?: first.map(|it| it.1),
        BUILTIN_OPTIONS_2?: second.map(|it| it.1),
        BUILTIN_OPTIONS_TYPE?: first.map(|it| it.0),
        BUILTIN_OPTIONS_2_TYPE?: second.map(|it| it.0),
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
            _ => vector.into_iter().for_each(|it| b.push_slot_always(slot(index), it)),
        }
    }
    b.end_table(start)
}

fn signature(b: &mut FlatBufferBuilder<'_>, graph: &Subgraph, index: u32) -> Option<Table> {
    let key = graph.signature.as_ref()?;
    let [inputs, outputs] = [&graph.inputs, &graph.outputs].map(|ports| {
        let entry = |(name, index): &(String, i32)| {
            table!(b, tensor_map { NAME: b.create_string(name), TENSOR_INDEX: *index })
        };
        let entries: Vec<_> = ports.iter().map(entry).collect();
        b.create_vector(&entries)
    });
    Some(table!(
        b,
        signature_def {
            INPUTS: inputs,
            OUTPUTS: outputs,
            SIGNATURE_KEY: b.create_string(key),
            SUBGRAPH_INDEX: index
        }
    ))
}
