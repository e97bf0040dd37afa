//! Lookup tables.

use tensorkiln_ir::Type;
use tensorkiln_ir::interfaces::Access;

use super::prelude::*;

pub(super) const OPS: OpList = ops![
    HashTableV2,
    LookupTableImportV2,
    InitializeTableV2,
    InitializeTableFromTextFileV2,
    LookupTableFindV2,
    LookupTableSizeV2,
];

/// The handle of a table that is filled once.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.HashTableV2", removable, with = Access::Open)]
#[op(with = Outputs(&[Output::only(Element::Resource)]))]
pub struct HashTableV2 {
    /// The namespace of `shared_name`.
    #[op(default)]
    pub container: String,
    /// Handles of one name stand for one resource.
    #[op(default)]
    pub shared_name: String,
    /// The type of the keys.
    pub key_dtype: Type,
    /// The type of the values.
    pub value_dtype: Type,
}

macro_rules! fillers {
    ($($name:ident),*) => {$(
        /// Fills a table.
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), results = 0)]
        #[op(with = Access::Write, with = Effect::Writes)]
        pub struct $name {
            /// The table.
            pub table_handle: Value,
            /// The keys.
            pub keys: Value,
            /// A value per key.
            pub values: Value,
        }
    )*};
}

fillers!(LookupTableImportV2, InitializeTableV2);

/// Fills a table from the lines of a file. An index names a column, or with -1 the line's number and
/// with -2 the whole line.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.InitializeTableFromTextFileV2", results = 0, with = Effect::Writes)]
pub struct InitializeTableFromTextFileV2 {
    /// The table.
    pub table_handle: Value,
    /// The file's path.
    pub filename: Value,
    /// Where a line has its key.
    pub key_index: i64,
    /// Where a line has its value.
    pub value_index: i64,
    /// How many lines count, or -1 for all.
    #[op(default = -1)]
    pub vocab_size: i64,
    /// What separates columns.
    #[op(default = "\t".to_owned())]
    pub delimiter: String,
    /// Added to line numbers, and to columns of `i32`.
    #[op(default)]
    pub offset: i64,
}

/// The value of each key.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.LookupTableFindV2", removable, with = Access::Find, with = of_attr!("Tout"))]
pub struct LookupTableFindV2 {
    /// The table.
    pub table_handle: Value,
    /// The keys.
    pub keys: Value,
    /// What a missing key gives.
    pub default_value: Value,
}

/// The number of keys.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.LookupTableSizeV2", removable, with = Access::Count, with = fixed!(I64))]
pub struct LookupTableSizeV2 {
    /// The table.
    pub table_handle: Value,
}

formulas! { FORMULAS, "tf.", m;
    /// [`LookupTableFindV2`] in a table of constants. TensorFlow has no such op.
    FindInConstants "_FindInConstants"(wanted, keys, values, default_value) =
        wanted.look_up(keys, values, default_value);
}
