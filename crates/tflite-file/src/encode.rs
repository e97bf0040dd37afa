//! Encodes a [`Model`] as a flatbuffer in which the weights are still missing.

use flatbuffers::{FlatBufferBuilder, TableFinishedWIPOffset, WIPOffset};
use tensorkiln_tfl::builtin::{Release, Version};

use crate::model::{Model, Operator, Subgraph, Tensor};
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
    /// For each weight, the position of the offset that is to point at its data.
    pub(crate) pointers: Vec<usize>,
}

pub(crate) fn encode(model: &Model, runtime: Release) -> Header {
    let b = &mut FlatBufferBuilder::new();
    let mut buffers = vec![table!(b, buffer {})];
    let mut pointers = Vec::new();
    for _ in &model.weights {
        let start = b.start_table();
        b.push_slot_always(schema::buffer::DATA, 0_u32);
        // The builder writes from the end backwards, so this is a distance from the end.
        pointers.push(b.unfinished_data().len());
        buffers.push(b.end_table(start));
    }
    // Readers expect this text to be padded to 16 bytes.
    buffers.push(table!(
        b,
        buffer { DATA: b.create_vector(format!("{:\0<16}", runtime.to_string()).as_bytes()) }
    ));
    let metadata = table!(
        b,
        metadata { NAME: b.create_string("min_runtime_version"), BUFFER: buffers.len() as u32 - 1 }
    );

    let codes: Vec<_> =
        model.codes.iter().map(|&(code, version)| operator_code(b, code, version)).collect();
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
            DESCRIPTION: b.create_string("Converted by Tensorkiln."),
            BUFFERS: b.create_vector(&buffers),
            METADATA: b.create_vector(&[metadata]),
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

fn operator_code(b: &mut FlatBufferBuilder<'_>, code: i32, version: Version) -> Table {
    // Old runtimes read a field of one byte, in which 127 stands for every later code.
    table!(
        b,
        operator_code {
            BUILTIN_CODE: code,
            VERSION: version.number,
            DEPRECATED_BUILTIN_CODE: code.min(127) as i8
        }
    )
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
    // Until the caller resizes an input, every unknown size is 1.
    let initial: Vec<i32> =
        tensor.sizes.iter().map(|&size| if size < 0 { 1 } else { size }).collect();
    table!(b, tensor {
        SHAPE: b.create_vector(&initial),
        NAME: b.create_string(&tensor.name),
        BUFFER: tensor.buffer,
        TYPE: tensor.ty,
        HAS_RANK: true;
        SHAPE_SIGNATURE?: (initial != tensor.sizes).then(|| b.create_vector(&tensor.sizes)),
    })
}

fn operator(b: &mut FlatBufferBuilder<'_>, operator: &Operator) -> Table {
    table!(b, operator {
        OPCODE_INDEX: operator.code,
        INPUTS: b.create_vector(&operator.inputs),
        OUTPUTS: b.create_vector(&operator.outputs);
        BUILTIN_OPTIONS?: operator.options.as_ref().map(|(_, fields)| options(b, fields)),
        BUILTIN_OPTIONS_TYPE?: operator.options.as_ref().map(|&(table, _)| table),
    })
}

fn options(b: &mut FlatBufferBuilder<'_>, fields: &[Field]) -> Table {
    let vector = |field: &Field| {
        if let Field::Ints(values) = field { Some(b.create_vector(values)) } else { None }
    };
    let vectors: Vec<_> = fields.iter().map(vector).collect();
    let start = b.start_table();
    for (index, (field, vector)) in fields.iter().zip(vectors).enumerate() {
        match *field {
            Field::Byte(value) => b.push_slot_always(slot(index), value),
            Field::Int(value) => b.push_slot_always(slot(index), value),
            Field::Float(value) => b.push_slot_always(slot(index), value),
            Field::Ints(_) | Field::Default => {
                vector.into_iter().for_each(|it| b.push_slot_always(slot(index), it))
            }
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
