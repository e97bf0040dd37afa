//! Numbers the tensors and ops of one function or region.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tensorkiln_ir::dialects::func::{EntryPoint, Port};
use tensorkiln_ir::dialects::quant::{Blocks, Uniform};
use tensorkiln_ir::dialects::tf_type::TfType;
use tensorkiln_ir::tensor::{self, DType, Dim};
use tensorkiln_ir::{
    BlockId, Dense, Diagnostic, Ir, Location, OpId, RegionId, Traits, Type, UniqueNames, Value,
};
use tensorkiln_tfl::builtin::Builtin;
use tensorkiln_tfl::kernels::Usage;
use tensorkiln_tfl::{CallOnce, Custom, Densify, Lstm, NoValue, State, While};

use super::{ABSENT, Model, Operator, Subgraph, Tensor};
use crate::details::{self, GraphDetails, OpDetails, Sparsity, TensorDetails, port_name};
use crate::options::field;
use crate::schema::tensor_type;
use crate::{INTERMEDIATES, versions};

pub(super) struct Builder<'a> {
    ir: &'a Ir,
    model: &'a mut Model,
    graph: Subgraph,
    indices: FxHashMap<Value, i32>,
    /// The position of each op among the graph's operators.
    positions: FxHashMap<OpId, usize>,
    /// The same by the position at which it was read, if it has control edges from there.
    moved: FxHashMap<i32, usize>,
    names: UniqueNames,
}

impl<'a> Builder<'a> {
    pub(super) fn new(ir: &'a Ir, model: &'a mut Model) -> Self {
        Self {
            ir,
            model,
            graph: Subgraph::default(),
            indices: FxHashMap::default(),
            positions: FxHashMap::default(),
            moved: FxHashMap::default(),
            names: UniqueNames::default(),
        }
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
            ir.entry(region).ok_or_else(|| ir.error(owner, "needs a block in each region"))?;
        let details = graph_details(ir, body);
        let mut known = details::for_each(details.inputs, ir.arguments(body).len()).into_iter();
        for &input in ir.arguments(body).iter().chain(passed) {
            let details = known.next().unwrap_or_default();
            let name = self.names.fresh(details.name.as_deref().unwrap_or("argument"));
            let index = self.define(input, name, details)?;
            self.graph.inputs.push((String::new(), index));
        }
        let repeated = ir.captures(region).into_iter().filter(|value| !passed.contains(value));
        repeated
            .filter_map(|value| ir.defining_op(value))
            .chain(ir.ops(body))
            .try_for_each(|op| self.op(op))?;
        for value in ir.yielded(body).iter().chain(if repeats { passed } else { &[] }) {
            let index =
                *self.indices.get(value).ok_or_else(|| ir.error(owner, "yields no tensor"))?;
            self.graph.outputs.push((String::new(), index));
        }
        let numbered = || format!("{}_{}", ir.def(owner).short_name(), self.model.subgraphs.len());
        let name = details.name.unwrap_or_else(numbered);
        Ok(Subgraph { name, debug_index: details.debug_index, ..self.graph })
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
        let passed = Vec::from_iter(passed);
        let mut numbers = Vec::new();
        if let Some(CallOnce { session_init_function }) = ir.get(op) {
            numbers.push(self.model.initializer(ir, op, session_init_function.0)?);
        }
        // TensorFlow gives an `lstm` a region that it leaves empty.
        for &region in ir.regions(op).iter().filter(|_| !ir.is::<Lstm>(op)) {
            let repeats = ir.get(op).is_some_and(|repeat: While| repeat.body == region);
            let subgraph = Builder::new(ir, self.model).region(op, region, &passed, repeats)?;
            numbers.push(self.model.subgraphs.len() as i32);
            self.model.subgraphs.push(subgraph);
        }
        Ok((numbers, passed))
    }

    pub(super) fn function(mut self, function: OpId) -> Result<Subgraph, Diagnostic> {
        let ir = self.ir;
        let body = ir
            .only_block(function)
            .ok_or_else(|| Diagnostic::unsupported("needs exactly one block").of(ir, function))?;
        let entry = EntryPoint::of(ir, function);
        entry.inputs.iter().chain(&entry.outputs).for_each(|port| self.names.reserve(&port.tensor));
        let details = graph_details(ir, body);
        let known = details::for_each(details.inputs, entry.inputs.len());
        let inputs = ir.arguments(body).iter().zip(entry.inputs).zip(known);
        for ((&argument, Port { name, tensor }), details) in inputs {
            let own = ir.value_location(argument).name().filter(|own| port_name(own) == tensor);
            let index = self.define(argument, own.map_or(tensor, str::to_owned), details)?;
            self.graph.inputs.push((name, index));
        }
        for op in ir.ops(body) {
            self.op(op)?;
        }

        for (&value, Port { name, tensor }) in ir.yielded(body).iter().zip(entry.outputs) {
            let absent = || ir.error(function, format!("returns no tensor as '{name}'"));
            let index = *self.indices.get(&value).ok_or_else(absent)?;
            let own = &mut self.graph.tensors[index as usize].name;
            if ir.defining_op(value).is_some() && port_name(own) != tensor {
                *own = tensor;
            }
            self.graph.outputs.push((name, index));
        }
        let name = ir.symbol(function).map_or("main", |symbol| symbol.as_str()).to_owned();
        Ok(Subgraph {
            name,
            signature: entry.signature,
            signature_details: details::get(ir, function),
            debug_index: details.debug_index,
            ..self.graph
        })
    }

    fn op(&mut self, op: OpId) -> Result<(), Diagnostic> {
        let ir = self.ir;
        if ir.has(op, Traits::TERMINATOR) || ir.is::<NoValue>(op) {
            return Ok(());
        }
        // The kernel fails on a tensor that is dense already.
        if let Some(Densify { input }) = ir.get(op)
            && let Some(&index) = self.indices.get(&input)
            && self.graph.tensors[index as usize].sparsity.is_none()
        {
            self.indices.insert(ir.result(op), index);
            return Ok(());
        }
        let mut details: OpDetails = details::get(ir, op);
        let known = details::for_each(details.results.take(), ir.results(op).len());
        let mut outputs = Vec::new();
        for (&result, details) in ir.results(op).iter().zip(known) {
            // A constant leaves the name that it shares to the op that uses it.
            let own = details.name.as_deref().or(ir.location(op).name()).unwrap_or(ir.name(op));
            let is_shared = ir.has(op, Traits::CONSTANT)
                && ir.users(result).any(|user| ir.location(user).name() == Some(own));
            let name = self.names.fresh(&if is_shared {
                format!("{own}/constant")
            } else {
                own.to_owned()
            });
            outputs.push(self.define(result, name, details)?);
        }
        if ir.has(op, Traits::CONSTANT) {
            let elements = ir
                .constant(ir.result(op))
                .ok_or_else(|| Diagnostic::unsupported("must hold a tensor").of(ir, op))?;
            let sparsity = Sparsity::of(ir, op);
            let stored = sparsity.as_ref().and_then(|sparsity| sparsity.values.as_ref());
            let elements = stored.map_or(elements, Dense::tensor);
            let buffer = if elements.is_empty() { Ok(0) } else { self.model.buffer(elements) };
            let tensor = &mut self.graph.tensors[outputs[0] as usize];
            tensor.buffer = buffer.map_err(|error| Diagnostic::from(error).of(ir, op))?;
            tensor.sparsity = sparsity.map(Box::new);
            return Ok(());
        }
        if ir.is::<State>(op) {
            self.graph.tensors[outputs[0] as usize].is_variable = true;
            return Ok(());
        }
        self.operator(op, outputs, details)
    }

    fn operator(
        &mut self,
        op: OpId,
        mut outputs: Vec<i32>,
        mut details: OpDetails,
    ) -> Result<(), Diagnostic> {
        let ir = self.ir;
        let (builtin, usage) = Builtin::of(ir, op)
            .zip(Usage::of(ir, op))
            .ok_or_else(|| Diagnostic::unsupported("is not one of LiteRT's ops").of(ir, op))?;
        let (subgraphs, passed) = self.regions(op)?;
        for value in passed.iter().filter(|_| ir.is::<While>(op)) {
            let name = self.names.fresh("unchanged");
            outputs.push(self.tensor(*value, name)?);
        }
        let mut intermediates = Vec::new();
        let types = ir.attrs(op).get::<Vec<Type>>(INTERMEDIATES).unwrap_or_default();
        let known = details::for_each(details.intermediates.take(), types.len());
        for (ty, details) in types.into_iter().zip(known) {
            let name = self.names.fresh(details.name.as_deref().unwrap_or("intermediate"));
            let index = self.typed_tensor(ty, name, ir.location(op))?;
            self.graph.tensors[index as usize].details = details::boxed_if_any(details);
            intermediates.push(index);
        }
        let fields = |slots: &[_]| {
            slots.iter().map(|&slot| field(ir, op, slot, &subgraphs)).collect::<Result<_, _>>()
        };
        let options = builtin
            .options
            .map(|(table, slots)| fields(slots).map(|fields| (table, fields)))
            .transpose()?;
        let inputs: Vec<i32> = ir
            .operands(op)
            .iter()
            .chain(&passed)
            .map(|operand| *self.indices.get(operand).unwrap_or(&ABSENT))
            .collect();
        let version = versions::written(ir, op, usage, self.model.stated_runtime, &details);
        self.model.runtime = self.model.runtime.max(Some(version.since));
        let custom = ir.get::<Custom>(op);
        let (custom_code, custom_options) =
            custom.map(|custom| (custom.custom_code, custom.custom_option.0)).unzip();
        let code =
            self.model.codes.insert_full((builtin.code, custom_code, version.number)).0 as u32;
        let position = self.graph.operators.len();
        let awaited = self.model.awaited.get(&op).into_iter().flatten();
        let awaited = awaited.filter_map(|earlier| self.positions.get(earlier));
        let noted = details.awaits.iter().flatten().filter_map(|earlier| self.moved.get(earlier));
        self.graph.control_edges.extend(awaited.chain(noted).map(|&earlier| [earlier, position]));
        self.positions.insert(op, position);
        self.moved.extend(details.position.zip(Some(position)));
        self.graph.operators.push(Operator {
            name: ir.def(op).short_name(),
            code,
            mutated_inputs: details.mutated_inputs.filter(|flags| flags.len() == inputs.len()),
            debug_index: details.debug_index,
            inputs,
            outputs,
            intermediates,
            options,
            custom_options,
        });
        Ok(())
    }

    fn define(
        &mut self,
        value: Value,
        name: String,
        details: TensorDetails,
    ) -> Result<i32, Diagnostic> {
        let index = self.tensor(value, name)?;
        self.graph.tensors[index as usize].details = details::boxed_if_any(details);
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
        let held = match declared.element().downcast() {
            Some(TfType::Variant(types)) => types.iter().copied().map(encoded).collect(),
            _ => Some(Vec::new()),
        };
        let Some(((ty, sizes), held)) = encoded(declared).zip(held) else {
            let message = format!("a .tflite file cannot hold '{name}' of type {declared}");
            return Err(Diagnostic::unsupported(message).at(location));
        };
        let quantization = declared.quantization();
        let block_scales = quantization
            .and_then(|uniform| self.block_scales(uniform, &name, location).transpose())
            .transpose()?;
        self.graph.tensors.push(Tensor {
            name,
            ty,
            sizes,
            quantization,
            block_scales,
            is_variable: false,
            buffer: 0,
            held,
            sparsity: None,
            details: None,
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
        let unwritable = |why: Diagnostic| why.context(format!("'{owner}'")).at(location);
        if !uniform.mappings.are_symmetric() {
            return Err(unwritable(Diagnostic::unsupported(
                "LiteRT has no zero points for blocks",
            )));
        }
        let matrix =
            |all: tensor::Term| all.reshape(&[Dim::UNKNOWN, Dim::new(per_row)])?.tensor().cloned();
        let scales = uniform.mappings.scales(DType::F16).and_then(matrix);
        let scales = scales.map_err(|error| unwritable(error.into()))?;
        let name = self.names.fresh(&format!("{owner}/scales"));
        let index = self.typed_tensor(Type::tensor(scales.shape(), DType::F16), name, location)?;
        self.graph.tensors[index as usize].buffer =
            self.model.buffer(&scales).map_err(|error| unwritable(error.into()))?;
        Ok(Some(index))
    }
}

fn graph_details(ir: &Ir, body: BlockId) -> GraphDetails {
    ir.last_op(body).map(|end| details::get(ir, end)).unwrap_or_default()
}

/// The schema's number for the element type, and its sizes if it has a rank.
fn encoded(ty: Type) -> Option<(i8, Option<Vec<i32>>)> {
    let narrowed = |dims: &[Dim]| {
        dims.iter().map(|dim| dim.signed().try_into()).collect::<Result<Vec<i32>, _>>()
    };
    tensor_type(ty.element()).zip(ty.shape()?.dims().ok().map(narrowed).transpose().ok())
}
