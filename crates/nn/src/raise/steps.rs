//! A program as a graph of primitives. An op is traced through its definition when a rule first looks at it.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tensorkiln_ir::rewrite::Tracer;
use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{self, Dim, Recipe, Tensor, Term, TermId};
use tensorkiln_ir::{Ir, OpId, Owner, Traits, Value};

/// How many ops back a tensor is followed to the constants that it is computed from.
const MAX_CONSTANT_DEPTH: usize = 32;
/// How many ops that only pass a value on are looked through.
const MAX_FORWARDS: usize = 16;
/// How many definitions are kept. Patterns look back at far fewer ops.
const MAX_KEPT: usize = 1024;

/// What has been traced and evaluated so far. It stays true while only later ops change.
#[derive(Default)]
pub(super) struct Definitions {
    traced: RefCell<FxHashMap<OpId, Option<Rc<Definition>>>>,
    steps: RefCell<FxHashMap<NodeId, Option<Rc<Step>>>>,
    evaluated: RefCell<FxHashMap<Value, Option<Term>>>,
    /// Whether a value is made by linear steps of which one rearranges positions.
    pub(super) rearranged: RefCell<FxHashMap<Value, bool>>,
}

pub(super) struct Definition {
    op: OpId,
    tracer: Tracer,
    results: Vec<Term>,
}

/// A program together with its [`Definitions`].
#[derive(Clone, Copy)]
pub(super) struct Graph<'a> {
    pub(super) ir: &'a Ir,
    pub(super) definitions: &'a Definitions,
}

/// A tensor in the graph.
#[derive(Clone)]
pub(super) enum Node {
    Value(Value),
    /// An intermediate result of a definition.
    Inner(Rc<Definition>, Term),
}

/// Tells nodes apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum NodeId {
    Value(Value),
    Inner(Option<TermId>),
}

/// How a node is computed.
pub(super) struct Step {
    definition: Rc<Definition>,
    pub(super) primitive: Primitive,
    /// Unknown sizes in these terms have symbols, which hold within one op.
    pub(super) operands: Vec<Term>,
    pub(super) result: Term,
}

impl Definitions {
    pub(super) fn of<'a>(&'a self, ir: &'a Ir) -> Graph<'a> {
        Graph { ir, definitions: self }
    }

    /// Bounds the memory. Steps are found by addresses in the definitions, so both go together, between two matches.
    pub(super) fn trim(&self) {
        if self.traced.borrow().len() > MAX_KEPT {
            self.steps.borrow_mut().clear();
            self.traced.borrow_mut().clear();
        }
    }
}

impl Definition {
    fn trace(ir: &Ir, op: OpId) -> Option<Self> {
        let mut values = ir.operands(op).iter().chain(ir.results(op));
        let is_plain = values.all(|&value| ir.ty(value).quantization().is_none());
        let is_formula = ir.has(op, Traits::PURE) || ir.has(op, Traits::FORWARDS);
        (is_plain && is_formula && !ir.has(op, Traits::CONSTANT)).then_some(())?;
        let mut tracer = Tracer::default();
        let results = ir.evaluate(op, |operand| tracer.trace(ir, operand)).ok()?;
        // Patterns read both, so they must agree. Legalizing reports it if they do not.
        let fits = |(term, &value): (&Term, &Value)| {
            ir.ty(value).shape().is_some_and(|declared| declared.unify(term.shape()).is_ok())
        };
        results.iter().zip(ir.results(op)).all(fits).then_some(Self { op, tracer, results })
    }

    fn node(self: &Rc<Self>, term: &Term) -> Node {
        match term.input_number() {
            Some(number) => Node::Value(self.tracer.input(number)),
            None => Node::Inner(self.clone(), term.clone()),
        }
    }
}

impl Step {
    pub(super) fn op(&self) -> OpId {
        self.definition.op
    }

    pub(super) fn operand(&self, index: usize) -> Node {
        self.definition.node(&self.operands[index])
    }
}

impl Node {
    pub(super) fn id(&self) -> NodeId {
        match self {
            Self::Value(value) => NodeId::Value(*value),
            Self::Inner(_, term) => NodeId::Inner(term.id()),
        }
    }

    pub(super) fn value(&self) -> Option<Value> {
        if let Self::Value(value) = self { Some(*value) } else { None }
    }

    /// The symbolic size that it holds, and the op within which that has its meaning.
    pub(super) fn size(&self) -> Option<(Dim, OpId)> {
        let Self::Inner(definition, term) = self else { return None };
        let Recipe::Size(dim) = term.recipe()? else { return None };
        Some((dim, definition.op))
    }
}

impl Graph<'_> {
    /// The node that gives `value` within the definition of its op.
    fn defined(self, value: Value) -> Option<Node> {
        let Owner::Result(op, index) = self.ir.owner(value) else { return None };
        let mut traced = self.definitions.traced.borrow_mut();
        let trace = || Definition::trace(self.ir, op).map(Rc::new);
        let definition = traced.entry(op).or_insert_with(trace).as_ref()?;
        Some(definition.node(definition.results.get(index)?))
    }

    /// `node`, or the value that its op only passes on.
    pub(super) fn source(self, mut node: Node) -> Node {
        for _ in 0..MAX_FORWARDS {
            match node.value().and_then(|value| self.defined(value)) {
                Some(earlier @ Node::Value(_)) => node = earlier,
                _ => break,
            }
        }
        node
    }

    /// The primitive that gives `node`. A constant has none.
    pub(super) fn step(self, node: &Node) -> Option<Rc<Step>> {
        let mut steps = self.definitions.steps.borrow_mut();
        steps.entry(node.id()).or_insert_with(|| self.find_step(node).map(Rc::new)).clone()
    }

    fn find_step(self, node: &Node) -> Option<Step> {
        let inner = match self.source(node.clone()) {
            Node::Value(value) => self.defined(value)?,
            inner => inner,
        };
        let Node::Inner(definition, result) = inner else { return None };
        match result.tensor().is_err().then(|| result.recipe())?? {
            Recipe::Step(primitive, operands) => {
                Some(Step { definition, primitive, operands, result })
            }
            _ => None,
        }
    }

    /// The elements of `node`, if they are stored.
    pub(super) fn stored(self, node: &Node) -> Option<Tensor> {
        match node {
            Node::Value(value) => self.ir.constant(*value).cloned().or_else(|| {
                let inner = self.defined(*value).filter(|inner| inner.value().is_none())?;
                self.stored(&inner)
            }),
            Node::Inner(_, term) => term.tensor().ok().cloned(),
        }
    }

    /// The elements of `node`, also if they only follow from constants and were too many to fold.
    pub(super) fn constant(self, node: &Node) -> Option<Term> {
        if let Node::Value(value) = node {
            return self.evaluate(*value, MAX_CONSTANT_DEPTH);
        }
        self.stored(node).map(Term::from).or_else(|| {
            let step = self.step(node)?;
            let operands = (0..step.operands.len()).map(|at| self.constant(&step.operand(at)));
            let operands: Vec<Term> = operands.collect::<Option<_>>()?;
            let result = tensor::sparingly(|| step.primitive.apply(&operands)).ok()?;
            result.tensor().is_ok().then_some(result)
        })
    }

    fn evaluate(self, value: Value, depth: usize) -> Option<Term> {
        let ir = self.ir;
        if let Some(known) = self.definitions.evaluated.borrow().get(&value) {
            return known.clone();
        }
        let compute = || {
            let Owner::Result(op, index) = ir.owner(value) else { return None };
            let depth = depth.checked_sub(1).filter(|_| ir.ty(value).quantization().is_none())?;
            let unknown = tensor::Error::Unknown("an operand");
            let operand = |operand| self.evaluate(operand, depth).ok_or(unknown.clone());
            let result = ir.evaluate(op, operand).ok()?.into_iter().nth(index)?;
            result.tensor().is_ok().then_some(result)
        };
        let known = compute();
        self.definitions.evaluated.borrow_mut().insert(value, known.clone());
        known
    }
}
