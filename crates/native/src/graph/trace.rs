//! Traces each op of a function: through its dialect's kernel if it has one, and else through its definition.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;
use tensorkiln_ir::control::Branch;
use tensorkiln_ir::dialects::func::EntryPoint;
use tensorkiln_ir::interfaces::{Access, CallOnce};
use tensorkiln_ir::tensor::{self, DType, Shape, Term};
use tensorkiln_ir::{BlockId, Diagnostic, Diagnostics, Ir, OpId, Traits, Value};

use super::builder::Builder;
use super::{Block, Graph, Kind, NodeId, variables};
use crate::Machine;

pub(crate) fn trace(ir: &Ir, function: OpId, machine: &Machine) -> Result<Graph, Diagnostics> {
    let body = ir
        .only_block(function)
        .ok_or_else(|| Diagnostic::unsupported("needs exactly one block").of(ir, function))?;
    check_inputs(ir, function)?;
    let mut tracer = Tracer {
        ir,
        builder: Builder::new(machine),
        values: FxHashMap::default(),
        variables: IndexMap::new(),
        errors: Vec::new(),
    };
    let error = |why| uncompilable(ir, function, why);
    tracer.builder.open_block();
    let written = variables::written_in(ir, function);
    let mut initial = variables::initial_values(ir, function)?;
    for (name, value) in &initial {
        tracer.variables.insert(name.clone(), tracer.builder.constant(value).map_err(error)?);
    }
    initial.retain(|(name, _)| written.contains(name));
    let (carried, variables): (IndexSet<_>, Vec<_>) = initial.into_iter().unzip();
    let inputs = ir.arguments(body).iter().map(|&argument| ir.ty(argument).stored().term());
    let inputs = inputs.collect::<Result<Vec<_>, _>>().map_err(error)?;
    let body = tracer.rest_of_block(function, body, &inputs, [&carried; 2])?;
    Diagnostics::check(tracer.errors)?;
    Ok(Graph { nodes: tracer.builder.nodes, body, variables })
}

/// Fails with each input of `function` that lacks a size, and says how to give it.
pub fn check_inputs(ir: &Ir, function: OpId) -> Result<(), Diagnostics> {
    let ports = ir
        .body(function)
        .into_iter()
        .flat_map(|body| ir.arguments(body))
        .zip(EntryPoint::of(ir, function).inputs);
    Diagnostics::check(
        ports.filter_map(|(&argument, port)| open_input(ir, argument, &port.name)).collect(),
    )
}

fn open_input(ir: &Ir, argument: Value, name: &str) -> Option<Diagnostic> {
    let shape = ir.ty(argument).shape().filter(|shape| shape.sizes().is_none())?;
    let (message, sizes) = match shape.dims() {
        Ok(dims) => {
            let axis = dims.iter().position(|dim| !dim.is_known())?;
            let sizes: Vec<_> = dims.iter().map(|dim| dim.get().unwrap_or(1).to_string()).collect();
            (format!("axis {axis} of the input '{name}' has no fixed size"), sizes.join(","))
        }
        Err(_) => (format!("the input '{name}' has no known rank"), "1,2,3".to_owned()),
    };
    let help = format!("pass `input_shapes` {name}={sizes}");
    Some(Diagnostic::dynamic(message).help(help).at(ir.value_location(argument)))
}

pub(super) fn uncompilable(ir: &Ir, op: OpId, why: tensor::Error) -> Diagnostic {
    let is_dynamic = matches!(why, tensor::Error::Unknown(_));
    let error = Diagnostic::from(why).context("cannot be compiled").of(ir, op);
    if !is_dynamic {
        return error;
    }
    error
        .help("let no size depend on values; for a language model, compile its Hugging Face folder")
}

pub(super) struct Tracer<'a> {
    pub(super) ir: &'a Ir,
    pub(super) builder: Builder<'a>,
    pub(super) values: FxHashMap<Value, NodeId>,
    /// What each variable holds at this point.
    pub(super) variables: IndexMap<String, NodeId>,
    errors: Vec<Diagnostic>,
}

impl Tracer<'_> {
    /// A node that has the type of `like`, and gets its value from elsewhere.
    fn given(&mut self, like: &Term) -> tensor::Result<NodeId> {
        self.builder.add(like.dtype(), like.shape(), Vec::new(), Kind::Given)
    }

    fn held(&self, names: &IndexSet<String>) -> Vec<NodeId> {
        names.iter().map(|name| self.variables[name]).collect()
    }

    /// Makes the first of `nodes` the `values`, and the rest what the variables of these `names` hold.
    fn bind(&mut self, values: &[Value], names: &IndexSet<String>, nodes: &[NodeId]) {
        self.values.extend(values.iter().copied().zip(nodes.iter().copied()));
        self.variables.extend(names.iter().cloned().zip(nodes[values.len()..].iter().copied()));
    }

    /// Traces `block` into the one that is open, and closes that. Its arguments are like `inputs`. It also takes
    /// the variables `taken`, and gives the variables `given`.
    fn rest_of_block(
        &mut self,
        owner: OpId,
        block: BlockId,
        inputs: &[Term],
        [taken, given]: [&IndexSet<String>; 2],
    ) -> Result<Block, Diagnostic> {
        let ir = self.ir;
        let outer = self.variables.clone();
        let states = Vec::from_iter(self.held(taken).into_iter().map(|id| self.builder.term(id)));
        let arguments = inputs.iter().chain(&states).map(|like| self.given(like));
        let arguments = arguments.collect::<Result<Vec<_>, _>>();
        let arguments = arguments.map_err(|why| uncompilable(ir, owner, why))?;
        self.bind(ir.arguments(block), taken, &arguments);
        for op in ir.ops(block).filter(|&op| !ir.has(op, Traits::TERMINATOR) && !ir.is_dead(op)) {
            // One error stands for all that depends on it.
            if ir.needed_by(op).all(|value| self.is_ready(value))
                && self.control_flow(op)?.is_none()
            {
                let traced = self.op(op).map_err(|why| uncompilable(ir, op, why));
                self.errors.extend(traced.err());
            }
        }
        let yielded = ir.yielded(block).iter().filter_map(|&value| self.node(value).ok());
        let results = yielded.chain(self.held(given)).collect();
        self.variables = outer;
        Ok(Block { arguments, nodes: self.builder.close_block(), results })
    }

    /// An operand that is left out and a handle need no node.
    fn is_ready(&self, value: Value) -> bool {
        let opens = |op| self.ir.def(op).get() == Some(&Access::Open);
        self.node(value).is_ok()
            || self.ir.ty(value).is_none()
            || self.ir.defining_op(value).is_some_and(opens)
    }

    fn node(&self, value: Value) -> tensor::Result<NodeId> {
        let missing = || tensor::Error::Unsupported("a handle that is passed on".into());
        let held = || self.variables.get(&variables::lasting(self.ir, value)?);
        self.values.get(&value).or_else(held).copied().ok_or_else(missing)
    }

    /// `None` if `op` is no loop or branch.
    fn control_flow(&mut self, op: OpId) -> Result<Option<()>, Diagnostic> {
        let ir = self.ir;
        let (choice, regions) = match (ir.as_loop(op), ir.as_branch(op)) {
            (Some(blocks), _) => (None, blocks.to_vec()),
            (_, Some((choice, blocks))) => (Some(choice), blocks),
            _ => return Ok(None),
        };
        let error = |why| uncompilable(ir, op, why);
        let written = variables::written_in(ir, op);
        let none = IndexSet::new();
        let operands = ir.operands(op).iter().map(|&operand| self.node(operand));
        let mut operands = operands.collect::<Result<Vec<_>, _>>().map_err(error)?;
        let mut inputs = Vec::from_iter(operands.iter().map(|&id| self.builder.term(id)));
        match choice {
            None => operands.extend(self.held(&written)),
            Some(choice) => operands = self.position(choice, &inputs.remove(0)).map_err(error)?,
        }
        let errors = self.errors.len();
        let mut blocks = Vec::new();
        for (at, &region) in regions.iter().enumerate() {
            let is_test = choice.is_none() && at == 0;
            let taken = if choice.is_none() { &written } else { &none };
            self.builder.open_block();
            let given = if is_test { &none } else { &written };
            blocks.push(self.rest_of_block(op, region, &inputs, [taken, given])?);
        }
        if self.errors.len() > errors {
            return Ok(Some(()));
        }
        let mut flows = Vec::from_iter(blocks.iter().map(|block| &block.results));
        if choice.is_none() {
            flows[0] = &operands;
            if ir.ops(regions[0]).any(|inner| !variables::written_in(ir, inner).is_empty()) {
                let what = "a loop whose condition writes a variable";
                return Err(error(tensor::Error::Unsupported(what.into())));
            }
        }
        let results = self.results_like(&flows).map_err(error)?;
        self.bind(ir.results(op), &written, &results);
        let kind = match choice {
            Some(_) => Kind::Branch { blocks, results },
            None => Kind::Loop { blocks, results },
        };
        self.builder
            .add(DType::Bool, &Shape::of(&[]), operands, kind)
            .map(|_| Some(()))
            .map_err(error)
    }

    /// The position of the block that `selector` picks.
    fn position(&mut self, choice: Branch, selector: &Term) -> tensor::Result<Vec<NodeId>> {
        let position = match choice {
            Branch::If => selector.convert(DType::Bool)?.not()?,
            _ => selector.clone(),
        };
        self.builder.nodes_of(&[position.reshape(&[])?.convert(DType::I32)?])
    }

    /// The results of control flow that may come from any of `flows`, whose sizes must agree.
    fn results_like(&mut self, flows: &[&Vec<NodeId>]) -> tensor::Result<Vec<NodeId>> {
        let sizes =
            |flow: &[NodeId]| Vec::from_iter(flow.iter().map(|&id| &self.builder.nodes[id].sizes));
        if flows.iter().any(|flow| sizes(flow) != sizes(flows[0])) {
            return Err(tensor::Error::Unsupported("a size that depends on values".into()));
        }
        flows[0].iter().map(|&id| self.given(&self.builder.term(id))).collect()
    }

    fn op(&mut self, op: OpId) -> tensor::Result<()> {
        let ir = self.ir;
        if let Some(&access) = ir.def(op).get() {
            return self.access(op, access);
        }
        let overwritten = ir.overwritten_by(op);
        let is_implicit =
            |&result: &Value| ir.ty(result).is_none() || variables::lasting(ir, result).is_some();
        if ir.results(op).first().is_some_and(is_implicit) || ir.def(op).get::<CallOnce>().is_some()
        {
            return Ok(());
        } else if !ir.has(op, Traits::PURE)
            && !ir.has(op, Traits::FORWARDS)
            && overwritten.is_empty()
        {
            return Err(tensor::Error::Unsupported("an op with side effects".into()));
        }
        let known = |&value: &Value| self.node(value).ok().map(|id| self.builder.known_term(id));
        let operand = |value| Ok(self.builder.term(self.node(value)?));
        let terms = match ir.run_kernel(op, &Vec::from_iter(ir.operands(op).iter().map(known))) {
            Some(terms) => terms?,
            None if overwritten.is_empty() => ir.evaluate_fully(op, operand)?,
            None => ir.evaluate_overwriting(op, operand)?,
        };
        let given = ir.results(op).iter().chain(&overwritten).zip(terms);
        let (values, terms): (Vec<Value>, Vec<_>) =
            given.filter(|(value, _)| !ir.is_unused(**value)).unzip();
        for (value, node) in values.into_iter().zip(self.builder.nodes_of(&terms)?) {
            match variables::lasting(ir, value) {
                Some(name) => _ = self.variables.insert(name, node),
                None if overwritten.contains(&value) => {}
                None => _ = self.values.insert(value, node),
            }
        }
        Ok(())
    }
}
