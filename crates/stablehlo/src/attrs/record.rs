//! Attributes with named fields, such as `#stablehlo.gather<offset_dims = [1]>`. They are stored
//! alike, so that one piece of code reads and writes them all, and ops see each as a struct.

use std::fmt;
use std::hash::{Hash, Hasher};

use tensorkiln_ir::op::ShortForm;
use tensorkiln_ir::text::{List, ParseResult, Parser};
use tensorkiln_ir::{Attr, AttrValue, Attrs, DialectAttr, Type};

use super::{AccuracyMode, Ints, parse_layouts, spell_layouts};

/// The fields of one kind of record.
#[derive(Debug)]
pub(crate) struct Schema {
    pub(crate) mnemonic: &'static str,
    pub(crate) fields: &'static [Field],
    /// Reads the fields as the struct and gives its attribute, which fills in the defaults.
    pub(crate) build: fn(&Attrs) -> Option<Attr>,
}

#[derive(Debug)]
pub(crate) struct Field {
    pub(crate) name: &'static str,
    /// The name of its Rust type, which decides its binary form.
    pub(crate) kind: &'static str,
    short: Option<ShortForm>,
}

#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) schema: &'static Schema,
    pub(crate) fields: Attrs,
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.schema.mnemonic == other.schema.mnemonic && self.fields == other.fields
    }
}

impl Eq for Record {}

impl Hash for Record {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fields.hash(state);
    }
}

impl DialectAttr for Record {}

impl Schema {
    /// Reads the part in angle brackets.
    pub(crate) fn parse(&self, p: &mut Parser<'_>) -> ParseResult<Attr> {
        p.expect("<")?;
        if self.mnemonic == ConvDims::SCHEMA.mnemonic && !p.eat("raw") {
            let layouts = parse_layouts(p)?;
            return p.expect(">").map(|()| layouts.into_attr());
        }
        let mut fields = Attrs::new();
        while !p.eat(">") {
            let mut unread = self.fields.iter().filter(|field| !fields.contains(field.name));
            let Some(field) = unread.find(|field| p.eat(field.name)) else {
                return p.expected(format_args!("another field of #stablehlo.{}", self.mnemonic));
            };
            p.expect("=")?;
            fields.set(
                field.name,
                match field.short.filter(|_| !p.sees("#")) {
                    Some(short) => (short.parse)(p)?,
                    None => p.attr()?,
                },
            );
            p.eat(",");
        }
        let names = List(self.fields.iter().map(|field| field.name));
        (self.build)(&fields)
            .map_or_else(|| p.fail(format!("#stablehlo.{} needs {names}", self.mnemonic)), Ok)
    }
}

impl Record {
    /// The part in angle brackets.
    pub(crate) fn spell(&self) -> String {
        let layouts = ConvDims::read(&self.fields)
            .filter(|_| self.schema.mnemonic == ConvDims::SCHEMA.mnemonic);
        if let Some(short) = layouts.as_ref().and_then(spell_layouts) {
            return short;
        }
        let keeps_empty = self.schema.mnemonic == OutputOperandAlias::SCHEMA.mnemonic;
        let entries = self.schema.fields.iter().filter_map(|field| {
            let attr = self.fields.attr(field.name)?;
            let short = field.short.filter(|_| !matches!(attr, Attr::Dialect(_)));
            let text =
                short.and_then(|short| (short.print)(attr)).unwrap_or_else(|| attr.to_string());
            (keeps_empty || text != "[]").then(|| format!("{} = {text}", field.name))
        });
        format!("{}{}", if layouts.is_some() { "raw " } else { "" }, List(entries))
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#stablehlo.{}<{}>", self.schema.mnemonic, self.spell())
    }
}

/// What a field that is left out reads as.
trait Omitted: Sized {
    fn omitted() -> Option<Self> {
        None
    }
}

macro_rules! omitted {
    ($($ty:ty = $value:expr),*) => {
        $(impl Omitted for $ty {
            fn omitted() -> Option<Self> {
                Some($value)
            }
        })*
    };
}

omitted!(i64 = 0, f64 = 0.0, Ints = Ints::default());
impl Omitted for Type {}
impl Omitted for bool {}
impl Omitted for AccuracyMode {}

macro_rules! records {
    ($($(#[$doc:meta])* $name:ident $mnemonic:literal { $($field:ident: $ty:ident),+ $(,)? })*) => {
        pub(super) const SCHEMAS: &[&Schema] = &[$($name::SCHEMA),*];
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, PartialEq)]
            pub struct $name {
                $(#[doc = concat!("The specification's `", field_name!($field), "`.")] pub $field: $ty),+
            }

            impl $name {
                pub(crate) const SCHEMA: &Schema = &Schema {
                    mnemonic: $mnemonic,
                    fields: &[$(Field {
                        name: field_name!($field),
                        kind: stringify!($ty),
                        short: <$ty as AttrValue>::SHORT,
                    }),+],
                    build: |fields| Self::read(fields).map(Self::into_attr),
                };

                fn read(fields: &Attrs) -> Option<Self> {
                    Some(Self {
                        $($field: fields.attr(field_name!($field)).map_or_else($ty::omitted, $ty::from_attr)?),+
                    })
                }
            }

            impl AttrValue for $name {
                fn description() -> String {
                    concat!("a #stablehlo.", $mnemonic).to_owned()
                }

                fn from_attr(attr: &Attr) -> Option<Self> {
                    let record = attr.downcast().filter(|record: &&Record| record.schema.mnemonic == $mnemonic)?;
                    Self::read(&record.fields)
                }

                fn into_attr(self) -> Attr {
                    let fields = Attrs::new()$(.with(field_name!($field), self.$field))+;
                    Attr::dialect(Record { schema: Self::SCHEMA, fields })
                }
            }
        )*
    };
}

macro_rules! field_name {
    (kind) => {
        "type"
    };
    ($field:ident) => {
        stringify!($field)
    };
}

records! {
    /// Which axes a `dot_general` pairs up.
    DotDims "dot" {
        lhs_batching_dimensions: Ints, rhs_batching_dimensions: Ints,
        lhs_contracting_dimensions: Ints, rhs_contracting_dimensions: Ints,
    }
    /// Where a convolution's operands and result have their axes.
    ConvDims "conv" {
        input_batch_dimension: i64, input_feature_dimension: i64, input_spatial_dimensions: Ints,
        kernel_input_feature_dimension: i64, kernel_output_feature_dimension: i64,
        kernel_spatial_dimensions: Ints,
        output_batch_dimension: i64, output_feature_dimension: i64, output_spatial_dimensions: Ints,
    }
    /// The roles of a gather's axes.
    GatherDims "gather" {
        offset_dims: Ints, collapsed_slice_dims: Ints, operand_batching_dims: Ints,
        start_indices_batching_dims: Ints, start_index_map: Ints, index_vector_dim: i64,
    }
    /// The roles of a scatter's axes.
    ScatterDims "scatter" {
        update_window_dims: Ints, inserted_window_dims: Ints, input_batching_dims: Ints,
        scatter_indices_batching_dims: Ints, scatter_dims_to_operand_dims: Ints,
        index_vector_dim: i64,
    }
    /// A channel between processes. Its `kind` is spelled `type`.
    Channel "channel_handle" { handle: i64, kind: i64 }
    /// A part of a custom call's result that shares memory with a part of an operand.
    OutputOperandAlias "output_operand_alias" {
        output_tuple_indices: Ints, operand_index: i64, operand_tuple_indices: Ints,
    }
    /// How hardware should compute a product.
    DotAlgorithm "dot_algorithm" {
        lhs_precision_type: Type, rhs_precision_type: Type, accumulation_type: Type,
        lhs_component_count: i64, rhs_component_count: i64, num_primitive_operations: i64,
        allow_imprecise_accumulation: bool,
    }
    /// How accurate a transcendental function must be.
    Accuracy "result_accuracy" { atol: f64, rtol: f64, ulps: i64, mode: AccuracyMode }
}
