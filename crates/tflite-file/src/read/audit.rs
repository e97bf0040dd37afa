//! Visits every table of a file. A field that is newer than this reader may change what the file
//! computes, and a flatbuffer does not say enough about it to copy it. The visit also finds where
//! the flatbuffer ends.

use Field::{Scalar, Tables, Union, Vector};

use crate::flatbuffer::{Result, Table, corrupt, unsupported};
use crate::schema::slot;

/// The fields of a kind of table, in order. One without any is refused.
struct Schema {
    name: &'static str,
    fields: &'static [Field],
}

enum Field {
    Scalar,
    /// A string, or a vector whose elements have this many bytes.
    Vector(usize),
    Table(&'static Schema),
    Tables(&'static Schema),
    /// One of these tables, counted from 1 by the field before it.
    Union(&'static [&'static Schema]),
    /// A table of an op's options, which is checked as the op is read.
    Options,
}

const BYTES: Field = Vector(1);
const WORDS: Field = Vector(4);

static MODEL: Schema = Schema {
    name: "the model",
    fields: &[
        Scalar,
        Tables(&Schema { name: "an op code", fields: &[Scalar, BYTES, Scalar, Scalar] }),
        Tables(&SUBGRAPH),
        BYTES,
        Tables(&Schema { name: "a buffer", fields: &[BYTES, Scalar, Scalar] }),
        WORDS,
        Tables(&Schema { name: "an entry of the metadata", fields: &[BYTES, Scalar] }),
        Tables(&SIGNATURE),
        // External buffers are refused as the model is read.
        WORDS,
        WORDS,
    ],
};

static SUBGRAPH: Schema = Schema {
    name: "a subgraph",
    fields: &[Tables(&TENSOR), WORDS, WORDS, Tables(&OPERATOR), BYTES, Scalar],
};

static TENSOR: Schema = Schema {
    name: "a tensor",
    fields: &[
        WORDS,
        Scalar,
        Scalar,
        BYTES,
        Field::Table(&QUANTIZATION),
        Scalar,
        Field::Table(&SPARSITY),
        WORDS,
        Scalar,
        Tables(&Schema { name: "a variant's type", fields: &[WORDS, Scalar, Scalar] }),
        Scalar,
    ],
};

static QUANTIZATION: Schema = Schema {
    name: "a tensor's quantization",
    fields: &[
        WORDS,
        WORDS,
        WORDS,
        Vector(8),
        Scalar,
        Union(&[
            &Schema { name: "a custom quantization", fields: &[] },
            &Schema { name: "a blockwise quantization", fields: &[Scalar, Scalar, Scalar] },
        ]),
        Scalar,
    ],
};

static SPARSITY: Schema =
    Schema { name: "a tensor's sparsity", fields: &[WORDS, WORDS, Tables(&LEVEL)] };

static LEVEL: Schema = Schema {
    name: "a sparse axis",
    fields: &[Scalar, Scalar, Scalar, Union(POSITIONS), Scalar, Union(POSITIONS)],
};

const POSITIONS: &[&Schema] = &[
    &Schema { name: "sparse positions", fields: &[WORDS] },
    &Schema { name: "sparse positions", fields: &[Vector(2)] },
    &Schema { name: "sparse positions", fields: &[BYTES] },
];

static OPERATOR: Schema = Schema {
    name: "an op",
    fields: &[
        Scalar,
        WORDS,
        WORDS,
        Scalar,
        Field::Options,
        BYTES,
        Scalar,
        BYTES,
        WORDS,
        Scalar,
        Scalar,
        Scalar,
        Field::Options,
        Scalar,
    ],
};

static SIGNATURE: Schema =
    Schema { name: "a signature", fields: &[Tables(&PORT), Tables(&PORT), BYTES, BYTES, Scalar] };

static PORT: Schema = Schema { name: "a signature's tensor", fields: &[BYTES, Scalar] };

/// Fails if a table has a field that is not known.
pub(super) fn check(root: Table, file_size: usize) -> Result<()> {
    // Tables may be shared, so that a small file could take any number of steps.
    visit(root, &MODEL, &mut file_size.saturating_mul(4))
}

fn visit(table: Table, schema: &Schema, budget: &mut usize) -> Result<()> {
    let Some(left) = budget.checked_sub(1 + table.field_count()?) else {
        return corrupt("its tables repeat one another too often");
    };
    *budget = left;
    if schema.fields.is_empty() {
        return unsupported(schema.name);
    }
    if let Some(number) = table.first_field_from(schema.fields.len())? {
        return unsupported(format!("the newer field {number} of {}", schema.name));
    }
    for (number, field) in schema.fields.iter().enumerate() {
        let (tables, schema) = match *field {
            Scalar | Field::Options => continue,
            Vector(width) => {
                table.elements(slot(number), width)?;
                continue;
            }
            Field::Table(schema) => (Vec::from_iter(table.table(slot(number))?), schema),
            Tables(schema) => (table.tables(slot(number))?, schema),
            Union(schemas) => match usize::from(table.number::<u8>(slot(number - 1))?) {
                0 => continue,
                kind if kind > schemas.len() => {
                    return unsupported(format!("the newer kind {kind} of {}", schema.name));
                }
                kind => (Vec::from_iter(table.table(slot(number))?), schemas[kind - 1]),
            },
        };
        tables.into_iter().try_for_each(|table| visit(table, schema, budget))?;
    }
    Ok(())
}
