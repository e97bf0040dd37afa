//! Turns terms into nodes, with constant folding and value numbering. It also replaces the primitives that have a
//! better form in machine code.

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{
    Binary, DType, Error, Identity, Recipe, Result, Shape, Tensor, Term, TermId,
};

use super::tables::Tabulated;
use super::{Kind, Node, NodeId, formulas, intervals};
use crate::Machine;

/// No tensor has more bytes, which keeps all arithmetic on sizes from overflowing.
const MAX_BYTES: usize = 1 << 40;
/// A step on constants is done ahead if its result is no larger than they are, or than this.
const MAX_GROWN_BYTES: usize = 256;

pub(super) struct Builder<'a> {
    pub(super) machine: &'a Machine,
    pub(super) nodes: Vec<Node>,
    pub(super) tables: FxHashMap<NodeId, Tabulated>,
    /// The blocks that are being built, from the outermost on.
    scopes: Vec<Scope>,
    /// The terms of the present op that have a node. Holding on to them keeps their ids unique.
    traced: FxHashMap<TermId, (Term, NodeId)>,
}

#[derive(Default)]
struct Scope {
    nodes: Vec<NodeId>,
    constants: FxHashMap<Identity, NodeId>,
    /// The steps on each list of operands.
    steps: FxHashMap<Vec<NodeId>, Vec<NodeId>>,
}

/// Whether code computes in this type. Weights may have others, which it only widens.
fn is_computed(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64 | DType::C64 | DType::Bool)
        || dtype.is_integer() && dtype.bits() >= 8
}

impl<'a> Builder<'a> {
    pub(super) fn new(machine: &'a Machine) -> Self {
        Self {
            machine,
            nodes: Vec::new(),
            tables: FxHashMap::default(),
            scopes: Vec::new(),
            traced: FxHashMap::default(),
        }
    }

    pub(super) fn open_block(&mut self) {
        self.scopes.push(Scope::default());
    }

    pub(super) fn close_block(&mut self) -> Vec<NodeId> {
        self.scopes.pop().unwrap_or_default().nodes
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a block is open")
    }

    pub(super) fn add(
        &mut self,
        dtype: DType,
        shape: &Shape,
        operands: Vec<NodeId>,
        kind: Kind,
    ) -> Result<NodeId> {
        let unsupported = |what: String| Err(Error::Unsupported(what));
        let Some(sizes) = shape.sizes() else {
            return unsupported("a size that depends on values".into());
        };
        let bytes =
            sizes.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)));
        if !is_computed(dtype) && (dtype == DType::String || !matches!(kind, Kind::Constant(_))) {
            return unsupported(format!("the type {dtype}"));
        } else if bytes.is_none_or(|bytes| bytes > MAX_BYTES) {
            return unsupported(format!("a tensor as large as {shape}"));
        }
        let mut node = Node { dtype, sizes, operands, kind, range: None, decodes_weights: false };
        node.range = intervals::of(&node, &self.nodes);
        node.decodes_weights = self.decodes_weights(&node);
        let id = self.nodes.len();
        self.nodes.push(node);
        self.scope().nodes.push(id);
        Ok(id)
    }

    fn decodes_weights(&self, node: &Node) -> bool {
        let mut operands = node.operands.iter().map(|&operand| &self.nodes[operand]);
        match node.primitive() {
            Some(Primitive::Convert(_)) => {
                operands.all(|operand| operand.constant().is_some() || operand.decodes_weights)
            }
            Some(
                Primitive::Binary(Binary::Add | Binary::Sub | Binary::Mul)
                | Primitive::Reshape(_)
                | Primitive::Transpose(_)
                | Primitive::Broadcast(_)
                | Primitive::Slice(_),
            ) => {
                operands.clone().any(|operand| operand.decodes_weights)
                    && operands
                        .all(|operand| operand.decodes_weights || operand.constant().is_some())
            }
            _ => false,
        }
    }

    pub(super) fn constant(&mut self, tensor: &Tensor) -> Result<NodeId> {
        let identity = tensor.identity();
        if let Some(&known) = self.scopes.iter().find_map(|scope| scope.constants.get(&identity)) {
            return Ok(known);
        }
        let kind = Kind::Constant(tensor.clone());
        let id = self.add(tensor.dtype(), &tensor.shape(), Vec::new(), kind)?;
        self.scope().constants.insert(identity, id);
        Ok(id)
    }

    /// The node of `primitive` as it is, which is new unless there is an equal one.
    pub(super) fn plain_step(
        &mut self,
        primitive: Primitive,
        operands: Vec<NodeId>,
        dtype: DType,
        shape: &Shape,
    ) -> Result<NodeId> {
        let mut known = self.scopes.iter().filter_map(|scope| scope.steps.get(&operands)).flatten();
        let is_equal = |&&id: &&NodeId| {
            self.nodes[id].primitive() == Some(&primitive) && self.nodes[id].dtype == dtype
        };
        if let Some(&id) = known.find(is_equal) {
            return Ok(id);
        }
        let id = self.add(dtype, shape, operands.clone(), Kind::Step(primitive))?;
        self.scope().steps.entry(operands).or_default().push(id);
        Ok(id)
    }

    /// A few known numbers are shown as such, since definitions read sizes and axes from them. Weights are not,
    /// or a definition would widen them ahead.
    pub(super) fn term(&self, id: NodeId) -> Term {
        let node = &self.nodes[id];
        match node.constant() {
            Some(tensor) if tensor.unrepeated().len() <= Term::MAX_PARTIAL => tensor.clone().into(),
            _ => Term::input(id, node.dtype, Shape::of(&node.sizes), None),
        }
    }

    /// Like [`term`](Self::term), but any constant is shown.
    pub(super) fn known_term(&self, id: NodeId) -> Term {
        self.nodes[id].constant().map_or_else(|| self.term(id), |tensor| tensor.clone().into())
    }

    /// The nodes of the results of one op.
    pub(super) fn nodes_of(&mut self, terms: &[Term]) -> Result<Vec<NodeId>> {
        let nodes = terms.iter().map(|term| self.node(term)).collect();
        self.traced.clear();
        nodes
    }

    pub(super) fn node(&mut self, term: &Term) -> Result<NodeId> {
        if let Ok(known) = term.tensor() {
            return self.constant(known);
        }
        let unknown = || Error::Unknown("a size, index or axis that this op depends on");
        for (step, recipe) in term.schedule(|id| self.traced.contains_key(&id))? {
            let id = step.id().ok_or_else(unknown)?;
            if step.tensor().is_ok() || self.traced.contains_key(&id) {
                continue;
            }
            let node = match recipe {
                Recipe::Input(node) => node,
                Recipe::Step(primitive, operands) => self.step(&step, primitive, &operands)?,
                _ => return Err(unknown()),
            };
            self.traced.insert(id, (step, node));
        }
        Ok(self.traced[&term.id().ok_or_else(unknown)?].1)
    }

    fn step(&mut self, result: &Term, primitive: Primitive, terms: &[Term]) -> Result<NodeId> {
        let operands = terms.iter().map(|term| self.node(term)).collect::<Result<Vec<_>>>()?;
        if let Some(folded) = self.folded(&primitive, &operands, result)? {
            return self.constant(&folded);
        }
        let is_only_widened = |dtype: DType| {
            matches!(primitive, Primitive::Convert(_))
                && (dtype.is_integer() || matches!(dtype, DType::F16 | DType::BF16))
        };
        let mut dtypes = terms.iter().map(Term::dtype);
        if let Some(dtype) = dtypes.find(|&dtype| !is_computed(dtype) && !is_only_widened(dtype)) {
            return Err(Error::Unsupported(format!("the type {dtype}")));
        }
        let function = self.tabulate(&primitive, &operands, result);
        let id = match function.as_ref().map(|function| self.lookup(function)).transpose()? {
            Some(Some(lookup)) => lookup,
            _ => self.checked_step(primitive, operands, result)?,
        };
        self.tables.extend(function.map(|function| (id, function)));
        Ok(id)
    }

    /// The node of `primitive` or of its replacement, after the run-time check that it needs.
    fn checked_step(
        &mut self,
        primitive: Primitive,
        operands: Vec<NodeId>,
        result: &Term,
    ) -> Result<NodeId> {
        self.check(&primitive, &operands)?;
        match self.replacement(&primitive, &operands, result)? {
            Some(formula) => self.node(&formula),
            None => self.plain_step(primitive, operands, result.dtype(), result.shape()),
        }
    }

    fn folded(
        &self,
        primitive: &Primitive,
        operands: &[NodeId],
        result: &Term,
    ) -> Result<Option<Tensor>> {
        let constants = operands.iter().map(|&operand| self.nodes[operand].constant());
        let Some(constants) = constants.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let bytes =
            |tensor: &Tensor| (tensor.unrepeated().len() * tensor.dtype().bits()).div_ceil(8);
        let given: usize = constants.iter().copied().map(bytes).sum();
        let count = result.shape().element_count().unwrap_or(usize::MAX);
        let grows = count.saturating_mul(result.dtype().bits()) / 8 > given.max(MAX_GROWN_BYTES);
        let is_view = matches!(
            primitive,
            Primitive::Broadcast(_) | Primitive::Transpose(_) | Primitive::Slice(_)
        );
        let is_decodable =
            |tensor: &&Tensor| tensor.dtype().bits() >= 16 || !tensor.dtype().is_float();
        if grows && !is_view && is_computed(result.dtype()) && constants.iter().all(is_decodable) {
            return Ok(None);
        }
        let terms = Vec::from_iter(constants.into_iter().cloned().map(Term::from));
        primitive.apply(&terms)?.tensor().cloned().map(Some)
    }

    /// What to compute in place of `primitive`, unless it is to be computed as it is.
    fn replacement(
        &mut self,
        primitive: &Primitive,
        operands: &[NodeId],
        result: &Term,
    ) -> Result<Option<Term>> {
        if let Some(simpler) = self.simplified(primitive, operands, result)? {
            return Ok(Some(simpler));
        } else if let Some(softmax) = self.softmax_by_reciprocal(primitive, operands) {
            return softmax.map(Some);
        } else if let Some(blockwise) = self.blockwise(primitive, operands, result)? {
            return Ok(Some(blockwise));
        } else if let Some(narrow) = self.narrow_product(primitive, operands, result)? {
            return Ok(Some(narrow));
        }
        let terms = Vec::from_iter(operands.iter().map(|&operand| self.term(operand)));
        formulas::replacement(primitive, &terms, result.dtype()).transpose()
    }

    /// The operands of `id`, if it is a step of `primitive`.
    pub(super) fn operands_of(
        &self,
        id: NodeId,
        primitive: impl Into<Primitive>,
    ) -> Option<&[NodeId]> {
        let node = &self.nodes[id];
        (node.primitive() == Some(&primitive.into())).then_some(&node.operands)
    }

    /// The number in all elements of `id`, if it is a small constant.
    pub(super) fn number(&self, id: NodeId) -> Option<f64> {
        let distinct = self.nodes[id].constant()?.unrepeated();
        (distinct.byte_len() <= 1 << 20).then(|| distinct.uniform_value())?
    }

    /// Drops the subtraction of a zero point of 0, and adds a bias and its correction ahead.
    fn simplified(
        &self,
        primitive: &Primitive,
        operands: &[NodeId],
        result: &Term,
    ) -> Result<Option<Term>> {
        let (&Primitive::Binary(function), &[x, y]) = (primitive, operands) else {
            return Ok(None);
        };
        let is_exact = result.dtype().is_integer() || self.nodes[x].decodes_weights;
        if matches!(function, Binary::Add | Binary::Sub) && is_exact && self.number(y) == Some(0.0)
        {
            return self.term(x).broadcast_to(result.dims()?).map(Some);
        }
        let constant = |id: NodeId| self.nodes[id].constant().cloned().map(Term::from);
        if function == Binary::Add
            && result.dtype().is_integer()
            && let Some(&[inner, first]) = self.operands_of(x, Binary::Add)
            && let Some(first) = constant(first)
            && let Some(second) = constant(y)
            && first.shape().broadcast(second.shape())?.element_count()
                <= first.shape().element_count().max(second.shape().element_count())
        {
            return self.term(inner).add(&first.add(&second)?).map(Some);
        }
        Ok(None)
    }
}
