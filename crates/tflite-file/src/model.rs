//! A module as the tables of a file: numbered tensors, op codes and buffers.

use std::fmt::Display;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};
use tensorkiln_ir::dialects::quant::{Blocks, Uniform};
use tensorkiln_ir::tensor::{self, Bytes, DType, Dim, Identity};
use tensorkiln_ir::{
    Diagnostic, Ir, Location, OpId, RegionId, Symbol, SymbolTable, Traits, Type, UniqueNames, Value,
};
use tensorkiln_tfl::builtin::Builtin;
use tensorkiln_tfl::kernels::{Usage, Version};
use tensorkiln_tfl::{CallOnce, Custom, Lstm, NoValue, State, While};

use crate::control_edges::{self, Edge};
use crate::options::{Field, field};
use crate::schema::tensor_type;
use crate::{INTERMEDIATES, VERSION, contents};

/// The tensor index of an operand that is left out.
pub(crate) const ABSENT: i32 = -1;

#[derive(Default)]
pub(crate) struct Model {
    /// Each with the name of its kernel if it is a custom op.
    pub(crate) codes: IndexSet<(i32, Option<String>, Version), FxBuildHasher>,
    pub(crate) subgraphs: Vec<Subgraph>,
    /// The contents of buffers 1 and up. Buffer 0 is the empty one.
    pub(crate) weights: Vec<tensor::Tensor>,
    buffer_of: FxHashMap<Identity, u32>,
    /// The subgraph of each function that an op names.
    initializers: FxHashMap<Symbol, i32>,
    /// The ops that each op has control edges from.
    awaited: FxHashMap<OpId, Vec<OpId>>,
}

#[derive(Default)]
pub(crate) struct Subgraph {
    pub(crate) name: String,
    pub(crate) signature: Option<String>,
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
}

pub(crate) struct Operator {
    pub(crate) name: &'static str,
    pub(crate) code: u32,
    pub(crate) inputs: Vec<i32>,
    pub(crate) outputs: Vec<i32>,
    pub(crate) intermediates: Vec<i32>,
    pub(crate) options: Option<(u8, Vec<Field>)>,
    pub(crate) has_later_options: bool,
    pub(crate) custom_options: Option<Bytes>,
}

impl Model {
    /// A subgraph per public function, in order, and then one per region.
    pub(crate) fn of(ir: &Ir) -> Result<Self, Diagnostic> {
        let (ir, awaited) = control_edges::unpinned(ir)?;
        let (ir, mut model) = (&*ir, Self { awaited, ..Self::default() });
        let functions = Func::all_public(ir);
        model.subgraphs.resize_with(functions.len(), Subgraph::default);
        for (index, function) in functions.into_iter().enumerate() {
            model.subgraphs[index] = Builder::new(ir, &mut model).function(function)?;
        }
        if model.subgraphs.is_empty() {
            return Err(ir.fault(ir.root(), "has no public function to write"));
        }
        Ok(model)
    }

    fn buffer(&mut self, elements: &tensor::Tensor) -> tensor::Result<u32> {
        let next = self.weights.len() as u32 + 1;
        let number = *self.buffer_of.entry(elements.identity()).or_insert(next);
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
                function.ok_or_else(|| ir.fault(op, format!("finds no function {name}")))?;
            self.subgraphs.push(Subgraph::default());
            self.subgraphs[next] =
                Subgraph { signature: None, ..Builder::new(ir, self).function(function)? };
        }
        Ok(number)
    }
}

struct Builder<'a> {
    ir: &'a Ir,
    model: &'a mut Model,
    graph: Subgraph,
    indices: FxHashMap<Value, i32>,
    /// The position of each op among the graph's operators.
    positions: FxHashMap<OpId, usize>,
    names: UniqueNames,
}

impl<'a> Builder<'a> {
    fn new(ir: &'a Ir, model: &'a mut Model) -> Self {
        let (graph, indices, positions, names) = Default::default();
        Self { ir, model, graph, indices, positions, names }
    }

    /// Makes a subgraph of `region`. It takes the block's arguments and then `passed`, the values
    /// from outside, and if it is the body of a loop it gives those back too.
    fn region(
        mut self,
        owner: OpId,
        region: RegionId,
        passed: &[Value],
        repeats: bool,
    ) -> Result<Subgraph, Diagnostic> {
        let ir = self.ir;
        let body =
            ir.entry(region).ok_or_else(|| ir.fault(owner, "needs a block in each region"))?;
        for &input in ir.arguments(body).iter().chain(passed) {
            let name = self.names.fresh("argument");
            let index = self.define(input, name)?;
            self.graph.inputs.push((String::new(), index));
        }
        let repeated = ir.captures(region).into_iter().filter(|value| !passed.contains(value));
        repeated
            .filter_map(|value| ir.defining_op(value))
            .chain(ir.ops(body))
            .try_for_each(|op| self.op(op))?;
        for value in ir.yielded(body).iter().chain(if repeats { passed } else { &[] }) {
            let index =
                *self.indices.get(value).ok_or_else(|| ir.fault(owner, "yields no tensor"))?;
            self.graph.outputs.push((String::new(), index));
        }
        Ok(Subgraph {
            name: format!("{}_{}", ir.def(owner).short_name(), self.model.subgraphs.len()),
            ..self.graph
        })
    }

    /// Adds the subgraphs of `op`, and gives their numbers and the values that `op` must pass them.
    /// Constants and handles are not passed, but defined again inside.
    fn regions(&mut self, op: OpId) -> Result<(Vec<i32>, Vec<Value>), Diagnostic> {
        let ir = self.ir;
        let captured = ir.regions(op).iter().flat_map(|&region| ir.captures(region));
        let passed: IndexSet<Value, FxBuildHasher> = captured
            .filter(|&value| ir.constant(value).is_none() && !ir.ty(value).is_none())
            .filter(|&value| ir.defining_op(value).and_then(|op| ir.resource_name(op)).is_none())
            .collect();
        let (passed, mut numbers) = (Vec::from_iter(passed), Vec::new());
        if let Some(CallOnce { session_init_function }) = ir.get(op) {
            numbers.push(self.model.initializer(ir, op, session_init_function.0)?);
        }
        // TensorFlow gives an `lstm` a region that it leaves empty.
        for &region in ir.regions(op).iter().filter(|_| !ir.is::<Lstm>(op)) {
            let repeats = ir.get(op).is_some_and(|it: While| it.body == region);
            let subgraph = Builder::new(ir, self.model).region(op, region, &passed, repeats)?;
            numbers.push(self.model.subgraphs.len() as i32);
            self.model.subgraphs.push(subgraph);
        }
        Ok((numbers, passed))
    }

    fn function(mut self, function: OpId) -> Result<Subgraph, Diagnostic> {
        let ir = self.ir;
        let body =
            ir.only_block(function).ok_or_else(|| ir.fault(function, "needs exactly one block"))?;
        let entry = EntryPoint::of(ir, function);
        entry.inputs.iter().chain(&entry.outputs).for_each(|port| self.names.reserve(&port.tensor));
        for (&argument, Port { name, tensor }) in ir.arguments(body).iter().zip(entry.inputs) {
            let index = self.define(argument, tensor)?;
            self.graph.inputs.push((name, index));
        }
        for op in ir.ops(body) {
            self.op(op)?;
        }

        for (&value, Port { name, tensor }) in ir.yielded(body).iter().zip(entry.outputs) {
            let absent = || ir.fault(function, format!("returns no tensor as '{name}'"));
            let index = *self.indices.get(&value).ok_or_else(absent)?;
            if ir.defining_op(value).is_some() {
                self.graph.tensors[index as usize].name = tensor;
            }
            self.graph.outputs.push((name, index));
        }
        let name = ir.symbol(function).map_or("main", |symbol| symbol.as_str()).to_owned();
        Ok(Subgraph { name, signature: entry.signature, ..self.graph })
    }

    fn op(&mut self, op: OpId) -> Result<(), Diagnostic> {
        let ir = self.ir;
        if ir.has(op, Traits::TERMINATOR) || ir.is::<NoValue>(op) {
            return Ok(());
        }
        let mut outputs = Vec::new();
        for &result in ir.results(op) {
            // A constant leaves the name that it shares to the op that uses it.
            let own = ir.location(op).name().unwrap_or(ir.name(op));
            let is_shared = ir.has(op, Traits::CONSTANT)
                && ir.users(result).any(|it| ir.location(it).name() == Some(own));
            let name = self.names.fresh(&if is_shared {
                format!("{own}/constant")
            } else {
                own.to_owned()
            });
            outputs.push(self.define(result, name)?);
        }
        if ir.has(op, Traits::CONSTANT) {
            let elements =
                ir.constant(ir.result(op)).ok_or_else(|| ir.fault(op, "must hold a tensor"))?;
            let buffer = if elements.is_empty() { Ok(0) } else { self.model.buffer(elements) };
            self.graph.tensors[outputs[0] as usize].buffer =
                buffer.map_err(|error| ir.fault(op, error))?;
            return Ok(());
        }
        if ir.is::<State>(op) {
            self.graph.tensors[outputs[0] as usize].is_variable = true;
            return Ok(());
        }
        let (builtin, usage) = Builtin::of(ir, op)
            .zip(Usage::of(ir, op))
            .ok_or_else(|| ir.fault(op, "is not one of LiteRT's ops"))?;
        let (subgraphs, passed) = self.regions(op)?;
        for value in passed.iter().filter(|_| ir.is::<While>(op)) {
            let name = self.names.fresh("unchanged");
            outputs.push(self.tensor(*value, name)?);
        }
        let mut intermediates = Vec::new();
        for ty in ir.attrs(op).get::<Vec<Type>>(INTERMEDIATES).unwrap_or_default() {
            let name = self.names.fresh("intermediate");
            intermediates.push(self.typed_tensor(ty, name, ir.location(op))?);
        }
        let fields = |slots: &[_]| {
            slots.iter().map(|&slot| field(ir, op, slot, &subgraphs)).collect::<Result<_, _>>()
        };
        let options = builtin
            .options
            .map(|(table, slots)| fields(slots).map(|fields| (table, fields)))
            .transpose()?;
        let inputs = ir
            .operands(op)
            .iter()
            .chain(&passed)
            .map(|operand| *self.indices.get(operand).unwrap_or(&ABSENT))
            .collect();
        let (mut version, custom) = (usage.version(), ir.get::<Custom>(op));
        version.number = version.number.max(ir.attrs(op).get(VERSION).unwrap_or(1));
        let (custom_code, custom_options) =
            custom.map(|it| (it.custom_code, it.custom_option.0)).unzip();
        let (code, has_later_options) = (
            self.model.codes.insert_full((builtin.code, custom_code, version)).0 as u32,
            builtin.has_later_options,
        );
        let position = self.graph.operators.len();
        let awaited = self.model.awaited.get(&op).into_iter().flatten();
        let awaited = awaited.filter_map(|earlier| self.positions.get(earlier));
        self.graph.control_edges.extend(awaited.map(|&earlier| [earlier, position]));
        self.positions.insert(op, position);
        self.graph.operators.push(Operator {
            name: ir.def(op).short_name(),
            code,
            inputs,
            outputs,
            intermediates,
            options,
            has_later_options,
            custom_options,
        });
        Ok(())
    }

    fn define(&mut self, value: Value, name: String) -> Result<i32, Diagnostic> {
        let index = self.tensor(value, name)?;
        self.indices.insert(value, index);
        Ok(index)
    }

    /// Adds a tensor that has the type of `value`.
    fn tensor(&mut self, value: Value, name: String) -> Result<i32, Diagnostic> {
        let ir = self.ir;
        // A constant's type may say less than its value.
        let shape = ir.constant(value).map(tensor::Tensor::shape);
        let declared =
            shape.map_or(ir.ty(value), |shape| Type::tensor(shape, ir.ty(value).element()));
        self.typed_tensor(declared, name, ir.value_location(value))
    }

    fn typed_tensor(
        &mut self,
        declared: Type,
        name: String,
        location: &Location,
    ) -> Result<i32, Diagnostic> {
        let narrowed = |dims: &[Dim]| {
            dims.iter().map(|dim| dim.signed().try_into()).collect::<Result<Vec<i32>, _>>()
        };
        let sizes =
            declared.shape().and_then(|shape| shape.dims().ok().map(narrowed).transpose().ok());
        let Some((ty, sizes)) = tensor_type(declared.element()).zip(sizes) else {
            let message = format!("a .tflite file cannot hold '{name}' of type {declared}");
            return Err(Diagnostic::new(location.clone(), message));
        };
        let quantization = declared.quantization();
        let block_scales = quantization
            .and_then(|it| self.block_scales(it, &name, location).transpose())
            .transpose()?;
        self.graph.tensors.push(Tensor {
            name,
            ty,
            sizes,
            quantization,
            block_scales,
            is_variable: false,
            buffer: 0,
        });
        Ok(self.graph.tensors.len() as i32 - 1)
    }

    /// Adds the tensor of `f16` in which a file keeps the scales of blocks, if there are blocks.
    fn block_scales(
        &mut self,
        uniform: &Uniform,
        owner: &str,
        location: &Location,
    ) -> Result<Option<i32>, Diagnostic> {
        let Some(Blocks { per_row, .. }) = uniform.blocks else { return Ok(None) };
        let fault =
            |why: &dyn Display| Diagnostic::new(location.clone(), format!("'{owner}': {why}"));
        if uniform.mappings.iter().any(|it| it.zero_point != 0) {
            return Err(fault(&"LiteRT has no zero points for blocks"));
        }
        let scales: Vec<f64> = uniform.mappings.iter().map(|it| it.scale).collect();
        let scales =
            tensor::Tensor::from_values(DType::F16, &[scales.len() / per_row, per_row], scales);
        let scales = scales.map_err(|error| fault(&error))?;
        let name = self.names.fresh(&format!("{owner}/scales"));
        let index = self.typed_tensor(Type::tensor(scales.shape(), DType::F16), name, location)?;
        self.graph.tensors[index as usize].buffer =
            self.model.buffer(&scales).map_err(|error| fault(&error))?;
        Ok(Some(index))
    }
}
