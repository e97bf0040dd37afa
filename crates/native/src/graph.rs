//! A function as primitives and control flow, found by tracing each op's definition.

use rustc_hash::FxHashMap;
use tensorkiln_ir::control::Branch;
use tensorkiln_ir::dialects::func::EntryPoint;
use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{self, DType, Recipe, Shape, Tensor, Term, TermId};
use tensorkiln_ir::{BlockId, Diagnostic, Diagnostics, Ir, OpId, Traits, Type, Value};

use crate::formulas;

/// The position of a node in its graph. Operands come before their users.
pub(crate) type NodeId = usize;

/// No tensor has more bytes, which keeps all arithmetic on sizes from overflowing.
const MAX_BYTES: usize = 1 << 40;

pub(crate) struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) body: Block,
}

#[derive(Default)]
pub(crate) struct Block {
    pub(crate) arguments: Vec<NodeId>,
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) results: Vec<NodeId>,
}

pub(crate) struct Node {
    pub(crate) dtype: DType,
    pub(crate) sizes: Vec<usize>,
    pub(crate) operands: Vec<NodeId>,
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    /// An argument of a block, or a result of control flow.
    Given,
    Constant(Tensor),
    Step(Primitive),
    /// A test and a body.
    Loop {
        blocks: Vec<Block>,
        results: Vec<NodeId>,
    },
    /// The operand is the position of the block that runs.
    Branch {
        blocks: Vec<Block>,
        results: Vec<NodeId>,
    },
}

pub(crate) fn trace(ir: &Ir, function: OpId) -> Result<Graph, Diagnostics> {
    let body = ir
        .only_block(function)
        .ok_or_else(|| Diagnostic::unsupported("needs exactly one block").of(ir, function))?;
    check_inputs(ir, function)?;
    let mut tracer = Tracer {
        ir,
        nodes: Vec::new(),
        values: FxHashMap::default(),
        current: Vec::new(),
        errors: Vec::new(),
    };
    let body = tracer.block(function, body)?;
    Diagnostics::check(tracer.errors)?;
    Ok(Graph { nodes: tracer.nodes, body })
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

fn uncompilable(ir: &Ir, op: OpId, why: tensor::Error) -> Diagnostic {
    Diagnostic::from(why).context("cannot be compiled").of(ir, op)
}

/// An operand that is left out, or quantized weights, which each user's definition turns into floats ahead.
fn needs_no_node(ir: &Ir, value: Value) -> bool {
    let is_passed_on = |op| ir.has(op, Traits::TERMINATOR) || !ir.regions(op).is_empty();
    let is_weights = ir.constant(value).is_some() && ir.ty(value).quantization().is_some();
    ir.ty(value).is_none() || is_weights && !ir.users(value).any(is_passed_on)
}

struct Tracer<'a> {
    ir: &'a Ir,
    nodes: Vec<Node>,
    values: FxHashMap<Value, NodeId>,
    /// The nodes of the block that is being traced.
    current: Vec<NodeId>,
    errors: Vec<Diagnostic>,
}

/// The terms of one op that have a node. Holding on to them keeps their ids unique.
type Traced = FxHashMap<TermId, (Term, NodeId)>;

impl Tracer<'_> {
    fn add(
        &mut self,
        dtype: DType,
        shape: &Shape,
        operands: Vec<NodeId>,
        kind: Kind,
    ) -> tensor::Result<NodeId> {
        let is_supported = matches!(dtype, DType::F32 | DType::F64 | DType::C64 | DType::Bool)
            || dtype.is_integer() && dtype.bits() >= 8;
        let unsupported = |what: String| Err(tensor::Error::Unsupported(what));
        let Some(sizes) = shape.sizes() else {
            return unsupported("a size that depends on values".into());
        };
        if !is_supported {
            return unsupported(format!("the type {dtype}"));
        } else if sizes
            .iter()
            .try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)))
            .is_none_or(|bytes| bytes > MAX_BYTES)
        {
            return unsupported(format!("a tensor as large as {shape}"));
        }
        self.nodes.push(Node { dtype, sizes, operands, kind });
        self.current.push(self.nodes.len() - 1);
        Ok(self.nodes.len() - 1)
    }

    fn given(&mut self, value: Value, ty: Type) -> tensor::Result<NodeId> {
        let term = ty.stored().term()?;
        let node = self.add(term.dtype(), term.shape(), Vec::new(), Kind::Given)?;
        self.values.insert(value, node);
        Ok(node)
    }

    fn block(&mut self, owner: OpId, block: BlockId) -> Result<Block, Diagnostic> {
        let ir = self.ir;
        let outer = std::mem::take(&mut self.current);

        let is_implicit = |op| matches!(ir.results(op), &[result] if needs_no_node(ir, result));
        let arguments = ir
            .arguments(block)
            .iter()
            .map(|&argument| self.given(argument, ir.ty(argument)))
            .collect::<Result<_, _>>();
        let arguments = arguments.map_err(|why| uncompilable(ir, owner, why))?;
        for op in ir
            .ops(block)
            .filter(|&op| !ir.has(op, Traits::TERMINATOR) && !ir.is_dead(op) && !is_implicit(op))
        {
            // One error stands for all that depends on it.
            let needed = ir
                .regions(op)
                .iter()
                .flat_map(|&region| ir.captures(region))
                .chain(ir.operands(op).iter().copied());
            if needed
                .into_iter()
                .all(|value| self.values.contains_key(&value) || needs_no_node(ir, value))
                && self.control_flow(op)?.is_none()
            {
                let traced = self.op(op).map_err(|why| uncompilable(ir, op, why));
                self.errors.extend(traced.err());
            }
        }
        let results =
            ir.yielded(block).iter().filter_map(|value| self.values.get(value).copied()).collect();
        Ok(Block { arguments, nodes: std::mem::replace(&mut self.current, outer), results })
    }

    /// `None` if `op` is no loop or branch.
    fn control_flow(&mut self, op: OpId) -> Result<Option<()>, Diagnostic> {
        let ir = self.ir;
        let (choice, blocks) = match (ir.as_loop(op), ir.as_branch(op)) {
            (Some(blocks), _) => (None, blocks.to_vec()),
            (_, Some((choice, blocks))) => (Some(choice), blocks),
            _ => return Ok(None),
        };
        let error = |why| uncompilable(ir, op, why);
        let operands = match choice {
            None => ir.operands(op).iter().map(|operand| self.values[operand]).collect(),
            Some(choice) => {
                let selector = self.term(ir.operands(op)[0]);
                let position = if choice == Branch::If {
                    selector.unary(tensor::Unary::Not)
                } else {
                    Ok(selector)
                };
                vec![
                    position
                        .and_then(|index| {
                            self.node(&index.convert(DType::I32)?, &mut Traced::default())
                        })
                        .map_err(error)?,
                ]
            }
        };
        let blocks =
            blocks.into_iter().map(|block| self.block(op, block)).collect::<Result<_, _>>()?;
        let results = ir
            .results(op)
            .iter()
            .map(|&result| self.given(result, ir.ty(result)))
            .collect::<Result<_, _>>()
            .map_err(error)?;
        let kind = if choice.is_some() {
            Kind::Branch { blocks, results }
        } else {
            Kind::Loop { blocks, results }
        };
        self.add(DType::Bool, &Shape::of(&[]), operands, kind).map(|_| Some(())).map_err(error)
    }

    /// A few known numbers are shown as such, since definitions read sizes and axes from them.
    fn term(&self, value: Value) -> Term {
        if let Some(stored) = self.ir.constant(value).filter(|_| needs_no_node(self.ir, value)) {
            return stored.clone().into();
        }
        let id = self.values[&value];
        let node = &self.nodes[self.values[&value]];
        match &node.kind {
            Kind::Constant(tensor) if tensor.unrepeated().len() <= Term::MAX_PARTIAL => {
                tensor.clone().into()
            }
            _ => Term::input(id, node.dtype, Shape::of(&node.sizes), None),
        }
    }

    fn op(&mut self, op: OpId) -> tensor::Result<()> {
        let ir = self.ir;
        let mut traced = Traced::default();
        if !ir.has(op, Traits::PURE) && !ir.has(op, Traits::FORWARDS) {
            return Err(tensor::Error::Unsupported("an op with side effects".into()));
        }
        let terms = ir.evaluate_fully(op, |value| Ok(self.term(value)))?;
        for (&result, term) in
            ir.results(op).iter().zip(terms).filter(|(result, _)| !ir.is_unused(**result))
        {
            let node = self.node(&term, &mut traced)?;
            self.values.insert(result, node);
        }
        Ok(())
    }

    fn node(&mut self, term: &Term, traced: &mut Traced) -> tensor::Result<NodeId> {
        if let Ok(known) = term.tensor() {
            return self.add(
                known.dtype(),
                term.shape(),
                Vec::new(),
                Kind::Constant(known.clone()),
            );
        }
        let unknown = || tensor::Error::Unknown("a size, index or axis that this op depends on");
        for (step, recipe) in term.schedule(|id| traced.contains_key(&id))? {
            let node = match recipe {
                _ if step.tensor().is_ok()
                    || step.id().is_some_and(|id| traced.contains_key(&id)) =>
                {
                    continue;
                }
                Recipe::Input(node) => node,
                Recipe::Step(primitive, operands) => {
                    self.step(&step, primitive, &operands, traced)?
                }
                _ => return Err(unknown()),
            };
            traced.insert(step.id().ok_or_else(unknown)?, (step, node));
        }
        Ok(traced[&term.id().ok_or_else(unknown)?].1)
    }

    fn step(
        &mut self,
        result: &Term,
        primitive: Primitive,
        operands: &[Term],
        traced: &mut Traced,
    ) -> tensor::Result<NodeId> {
        if let Some(formula) = formulas::replacement(&primitive, operands, result.dtype()) {
            return self.node(&formula?, traced);
        } else if matches!(
            primitive,
            Primitive::Cholesky(_)
                | Primitive::Substitution(_)
                | Primitive::Fourier(_)
                | Primitive::Nonzero(_)
        ) {
            return self.node(&primitive.expand(operands)?, traced);
        }
        let operands = operands
            .iter()
            .map(|operand| self.node(operand, traced))
            .collect::<tensor::Result<_>>()?;
        self.add(result.dtype(), result.shape(), operands, Kind::Step(primitive))
    }
}
