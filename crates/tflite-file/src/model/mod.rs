//! A module as the tables of a file: numbered tensors, op codes and buffers.

mod builder;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::tensor::{self, Bytes, Contents};
use tensorkiln_ir::{Diagnostic, Ir, OpId, Symbol, SymbolTable};
use tensorkiln_tfl::builtin::{Opcode, OptionsTable};
use tensorkiln_tfl::kernels::Release;

use crate::contents;
use crate::control_edges::{self, Edge};
use crate::details::{SignatureDetails, Sparsity, TensorDetails};
use crate::options::Field;
use builder::Builder;

/// The tensor index of an operand that is left out.
pub(crate) const ABSENT: i32 = -1;

#[derive(Default)]
pub(crate) struct Model {
    /// Each with the name of its kernel if it is a custom op, and its version.
    pub(crate) codes: IndexSet<(Opcode, Option<String>, i32), FxBuildHasher>,
    /// The oldest runtime that has every op.
    pub(crate) runtime: Option<Release>,
    /// The one that the file from which the module was read asks for.
    pub(crate) stated_runtime: Option<Release>,
    pub(crate) subgraphs: Vec<Subgraph>,
    /// The contents of buffers 1 and up. Buffer 0 is the empty one.
    pub(crate) weights: Vec<tensor::Tensor>,
    buffer_of: FxHashMap<Contents, u32>,
    /// The subgraph of each function that an op names.
    initializers: FxHashMap<Symbol, i32>,
    /// The ops that each op has control edges from.
    awaited: FxHashMap<OpId, Vec<OpId>>,
}

#[derive(Default)]
pub(crate) struct Subgraph {
    pub(crate) name: String,
    pub(crate) signature: Option<String>,
    pub(crate) signature_details: SignatureDetails,
    pub(crate) debug_index: Option<i32>,
    pub(crate) tensors: Vec<Tensor>,
    /// The name in the signature, and the tensor.
    pub(crate) inputs: Vec<(String, i32)>,
    pub(crate) outputs: Vec<(String, i32)>,
    pub(crate) operators: Vec<Operator>,
    pub(crate) control_edges: Vec<Edge>,
}

pub(crate) struct Tensor {
    pub(crate) name: String,
    pub(crate) ty: i8,
    /// An unknown size is -1.
    pub(crate) sizes: Option<Vec<i32>>,
    pub(crate) quantization: Option<&'static Uniform>,
    /// The tensor that holds the scales of blocks.
    pub(crate) block_scales: Option<i32>,
    pub(crate) is_variable: bool,
    pub(crate) buffer: u32,
    /// The type and the sizes of what a variant holds.
    pub(crate) held: Vec<(i8, Option<Vec<i32>>)>,
    // Few tensors have these two, and a model may have millions of tensors.
    pub(crate) sparsity: Option<Box<Sparsity>>,
    pub(crate) details: Option<Box<TensorDetails>>,
}

pub(crate) struct Operator {
    pub(crate) name: &'static str,
    pub(crate) code: u32,
    pub(crate) inputs: Vec<i32>,
    pub(crate) outputs: Vec<i32>,
    pub(crate) intermediates: Vec<i32>,
    pub(crate) options: Option<(OptionsTable, Vec<Field>)>,
    pub(crate) custom_options: Option<Bytes>,
    pub(crate) mutated_inputs: Option<Vec<bool>>,
    pub(crate) debug_index: Option<i32>,
}

impl Model {
    /// A subgraph per public function, in order, and then one per region.
    pub(crate) fn of(ir: &Ir) -> Result<Self, Diagnostic> {
        let (ir, awaited) = control_edges::unpinned(ir)?;
        let ir = &*ir;
        let mut model = Self { awaited, ..Self::default() };
        model.stated_runtime = Release::stated_by(ir);
        let functions = Func::all_public(ir);
        model.subgraphs.resize_with(functions.len(), Subgraph::default);
        for (index, function) in functions.into_iter().enumerate() {
            model.subgraphs[index] = Builder::new(ir, &mut model).function(function)?;
        }
        if model.subgraphs.is_empty() {
            return Err(ir.error(ir.root(), "has no public function to write"));
        }
        Ok(model)
    }

    fn buffer(&mut self, elements: &tensor::Tensor) -> tensor::Result<u32> {
        let next = self.weights.len() as u32 + 1;
        let number = *self.buffer_of.entry(elements.identity().into()).or_insert(next);
        if number == next {
            self.weights.push(contents::encode(elements)?);
        }
        Ok(number)
    }

    fn initializer(&mut self, ir: &Ir, op: OpId, name: Symbol) -> Result<i32, Diagnostic> {
        let next = self.subgraphs.len();
        let number = *self.initializers.entry(name).or_insert(next as i32);
        if number as usize == next {
            let function = SymbolTable::of(ir, ir.root()).lookup(name);
            let function =
                function.ok_or_else(|| ir.error(op, format!("finds no function {name}")))?;
            self.subgraphs.push(Subgraph::default());
            self.subgraphs[next] =
                Subgraph { signature: None, ..Builder::new(ir, self).function(function)? };
        }
        Ok(number)
    }
}
