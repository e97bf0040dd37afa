//! The JSON of a `.pt2` file, as far as it is read. The names are those of PyTorch's serialization schema.

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::tensor::DType;

/// A newer minor version only adds to the schema.
pub(crate) const MAJOR_VERSION: i64 = 8;

#[derive(Deserialize)]
pub(crate) struct Versioned {
    pub(crate) schema_version: Version,
    pub(crate) torch_version: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Version {
    pub(crate) major: i64,
    pub(crate) minor: i64,
}

#[derive(Deserialize)]
pub(crate) struct Program {
    pub(crate) graph_module: GraphModule,
    pub(crate) schema_version: Version,
    /// By the names of symbols.
    #[serde(default)]
    pub(crate) range_constraints: FxHashMap<String, Range>,
    /// What else the trace assumed of the inputs, in Python.
    #[serde(default)]
    pub(crate) guards_code: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Range {
    pub(crate) min_val: Option<i64>,
    pub(crate) max_val: Option<i64>,
}

#[derive(Deserialize)]
pub(crate) struct GraphModule {
    pub(crate) graph: Graph,
    pub(crate) signature: Signature,
    #[serde(default)]
    pub(crate) module_call_graph: Vec<ModuleCall>,
    #[serde(default)]
    pub(crate) treespec_namedtuple_fields: FxHashMap<String, NamedTuple>,
}

#[derive(Deserialize)]
pub(crate) struct NamedTuple {
    pub(crate) field_names: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct ModuleCall {
    pub(crate) signature: Option<CallSignature>,
}

#[derive(Deserialize)]
pub(crate) struct CallSignature {
    /// A version and a [`Tree`], as JSON again.
    pub(crate) out_spec: String,
}

/// How the flat results are nested in Python.
#[derive(Deserialize)]
pub(crate) struct Tree {
    #[serde(rename = "type")]
    pub(crate) kind: Option<String>,
    pub(crate) context: serde_json::Value,
    pub(crate) children_spec: Vec<Tree>,
}

#[derive(Deserialize)]
pub(crate) struct Signature {
    pub(crate) input_specs: Vec<InputSpec>,
    pub(crate) output_specs: Vec<OutputSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InputSpec {
    UserInput {},
    /// An argument that was no tensor, and that the trace has fixed.
    ConstantInput {},
    #[serde(alias = "parameter", alias = "buffer", alias = "tensor_constant")]
    Weight {
        #[serde(alias = "parameter_name", alias = "buffer_name", alias = "tensor_constant_name")]
        name: String,
    },
    #[serde(alias = "custom_obj", alias = "token")]
    Opaque {},
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OutputSpec {
    #[serde(alias = "loss_output")]
    UserOutput {},
    #[serde(alias = "buffer_mutation", alias = "parameter_mutation")]
    WeightMutation {
        #[serde(alias = "buffer_name", alias = "parameter_name")]
        name: String,
    },
    UserInputMutation {
        user_input_name: String,
    },
    #[serde(alias = "gradient_to_parameter", alias = "gradient_to_user_input", alias = "token")]
    Opaque {},
}

#[derive(Deserialize)]
pub(crate) struct Graph {
    pub(crate) inputs: Vec<Argument>,
    pub(crate) outputs: Vec<Argument>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) tensor_values: FxHashMap<String, TensorMeta>,
}

#[derive(Deserialize)]
pub(crate) struct Node {
    pub(crate) target: String,
    pub(crate) inputs: Vec<NamedArgument>,
    pub(crate) outputs: Vec<Argument>,
    #[serde(default)]
    pub(crate) metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Metadata {
    pub(crate) stack_trace: String,
    pub(crate) nn_module_stack: String,
}

#[derive(Deserialize)]
pub(crate) struct NamedArgument {
    pub(crate) name: String,
    pub(crate) arg: Argument,
}

#[derive(Deserialize)]
pub(crate) struct Name {
    pub(crate) name: String,
}

#[derive(Deserialize)]
pub(crate) struct Subgraph {
    pub(crate) graph: Graph,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "they are the keys of the file")]
pub(crate) enum Argument {
    AsNone(IgnoredAny),
    AsTensor(Name),
    AsTensors(Vec<Name>),
    AsOptionalTensor(OptionalTensor),
    AsOptionalTensors(Vec<OptionalTensor>),
    AsInt(i64),
    AsInts(Vec<i64>),
    AsFloat(Float),
    AsFloats(Vec<Float>),
    AsBool(bool),
    AsComplex {
        real: Float,
        imag: Float,
    },
    AsString(String),
    AsSymInt(Symbolic),
    AsSymInts(Vec<Symbolic>),
    AsSymFloat(Symbolic),
    AsSymBool(Symbolic),
    AsGraph(Box<Subgraph>),
    /// No op that is read looks at these.
    #[serde(
        rename = "as_scalar_type",
        alias = "as_memory_format",
        alias = "as_layout",
        alias = "as_device",
        alias = "as_strings",
        alias = "as_bools",
        alias = "as_sym_bools",
        alias = "as_sym_floats",
        alias = "as_custom_obj",
        alias = "as_operator",
        alias = "as_nested_tensors",
        alias = "as_int_lists",
        alias = "as_float_lists",
        alias = "as_string_to_argument"
    )]
    AsOther(IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OptionalTensor {
    AsTensor(Name),
    AsNone(IgnoredAny),
}

/// A number that the program computes, or has.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "they are the keys of the file")]
pub(crate) enum Symbolic {
    AsName(String),
    AsInt(i64),
    AsFloat(Float),
    AsBool(bool),
}

/// JSON has no number for the infinities and NaN, so those are words.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub(crate) struct Float(pub(crate) f64);

impl TryFrom<serde_json::Value> for Float {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        number.map(Self).ok_or_else(|| format!("{value} is no number"))
    }
}

#[derive(Clone, Deserialize, PartialEq)]
pub(crate) struct TensorMeta {
    dtype: i64,
    pub(crate) sizes: Vec<Size>,
    pub(crate) strides: Vec<Size>,
    pub(crate) storage_offset: Size,
    layout: i64,
}

#[derive(Clone, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Size {
    AsInt(i64),
    /// An expression in SymPy's `srepr` form, and its value for the example.
    AsExpr {
        expr_str: String,
        hint: Option<Hint>,
    },
}

#[derive(Clone, Deserialize, PartialEq)]
pub(crate) struct Hint {
    as_int: Option<i64>,
}

impl Size {
    /// Its value, if that is the same for all inputs.
    pub(crate) fn fixed(&self) -> Option<i64> {
        match self {
            Self::AsInt(size) => Some(*size),
            Self::AsExpr { expr_str, .. } => {
                expr_str.strip_prefix("Integer(")?.strip_suffix(')')?.parse().ok()
            }
        }
    }

    /// Its value for the example, unless that depends on the elements of a tensor.
    pub(crate) fn hint(&self) -> Option<i64> {
        match self {
            Self::AsExpr { hint: Some(hint), .. } => hint.as_int,
            _ => self.fixed(),
        }
    }

    pub(crate) fn expression(&self) -> Option<&str> {
        match self {
            Self::AsExpr { expr_str, .. } => Some(expr_str),
            Self::AsInt(_) => None,
        }
    }
}

impl TensorMeta {
    pub(crate) fn dtype(&self) -> Result<DType, Diagnostic> {
        const STRIDED: i64 = 7;
        if self.layout != STRIDED {
            return Err(Diagnostic::unsupported("it has a sparse tensor")
                .help("make that dense with to_dense()"));
        }
        Ok(match self.dtype {
            1 => DType::U8,
            2 => DType::I8,
            3 => DType::I16,
            4 => DType::I32,
            5 => DType::I64,
            6 => DType::F16,
            7 => DType::F32,
            8 => DType::F64,
            10 => DType::C64,
            11 => DType::C128,
            12 => DType::Bool,
            13 => DType::BF16,
            28 => DType::U16,
            29 => DType::F8E4M3FN,
            30 => DType::F8E5M2,
            31 => DType::F8E4M3FNUZ,
            32 => DType::F8E5M2FNUZ,
            33 => DType::F8E8M0FNU,
            34 => DType::U32,
            35 => DType::U64,
            other => {
                return Err(Diagnostic::unsupported(format!(
                    "it has a tensor of PyTorch's type number {other}"
                )));
            }
        })
    }
}

/// Where the weights, or the constants, of a program are.
#[derive(Default, Deserialize)]
pub(crate) struct Payloads {
    pub(crate) config: FxHashMap<String, Payload>,
}

#[derive(Deserialize)]
pub(crate) struct Payload {
    pub(crate) path_name: String,
    pub(crate) use_pickle: bool,
    pub(crate) tensor_meta: Option<TensorMeta>,
}

/// What Tensorkiln's Python package adds to a file, as `extra/tensorkiln.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Extra {
    /// Other names for the inputs, in order.
    pub(crate) inputs: Vec<String>,
    /// For each buffer that other programs have too, the name of their common variable.
    pub(crate) shared: FxHashMap<String, String>,
}

impl Argument {
    /// The names in it.
    pub(crate) fn names(&self) -> Vec<&str> {
        fn symbolic(number: &Symbolic) -> Option<&str> {
            if let Symbolic::AsName(name) = number { Some(name) } else { None }
        }
        fn optional(tensor: &OptionalTensor) -> Option<&str> {
            if let OptionalTensor::AsTensor(tensor) = tensor { Some(&tensor.name) } else { None }
        }
        match self {
            Self::AsTensor(tensor) => vec![&tensor.name],
            Self::AsTensors(list) => list.iter().map(|tensor| &*tensor.name).collect(),
            Self::AsOptionalTensor(tensor) => Vec::from_iter(optional(tensor)),
            Self::AsOptionalTensors(list) => list.iter().filter_map(optional).collect(),
            Self::AsSymInt(number) | Self::AsSymFloat(number) | Self::AsSymBool(number) => {
                Vec::from_iter(symbolic(number))
            }
            Self::AsSymInts(numbers) => numbers.iter().filter_map(symbolic).collect(),
            _ => Vec::new(),
        }
    }
}

impl Graph {
    /// Its nodes, and then those of the graphs in them.
    pub(crate) fn all_nodes(&self) -> Vec<&Node> {
        let mut nodes = Vec::from_iter(&self.nodes);
        let mut at = 0;
        while let Some(&node) = nodes.get(at) {
            for input in &node.inputs {
                if let Argument::AsGraph(inner) = &input.arg {
                    nodes.extend(&inner.graph.nodes);
                }
            }
            at += 1;
        }
        nodes
    }
}
