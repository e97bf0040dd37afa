//! Tensors as the scalar expressions that patterns are written in.
//!
//! An [`Expr`] looks through all that dialects spell differently and that computes nothing: broadcasts, axes of
//! size 1, and steps such as `x * 1`. In return it tracks where each axis lies in the root of the pattern, so two
//! expressions are equal only if they have the same element at each of the root's positions.

use std::iter::zip;
use std::rc::Rc;

use smallvec::SmallVec;
use tensorkiln_ir::rewrite::{Declined, Rewriter};
use tensorkiln_ir::tensor::primitive::{Primitive, Slice, Transpose};
use tensorkiln_ir::tensor::{Binary, Comparison, Dim, Term, Unary};
use tensorkiln_ir::{Location, OpId, Type, Value};

use super::steps::{Graph, Node, NodeId, Step};

/// How many steps in a row that compute nothing are looked through.
const MAX_IDENTITIES: usize = 24;

/// For each axis of a tensor, the root's axis that it runs along. An axis of size 1 has none.
type Places = SmallVec<[Option<u8>; 8]>;

#[derive(Clone)]
pub(super) struct Expr<'a> {
    pub(super) graph: Graph<'a>,
    root: Type,
    node: Node,
    places: Places,
    step: Option<Rc<Step>>,
    /// The nearest value that has both these elements and the root's shape.
    whole: Option<Value>,
    /// The smallest value that broadcasts to these elements.
    least: Option<Value>,
}

impl PartialEq for Expr<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id() && self.places == other.places
    }
}

/// An expression as an operand for a new op.
pub(super) enum Operand {
    Value(Value),
    Constant(Term),
}

impl Operand {
    pub(super) fn add_to(self, rw: &mut Rewriter) -> Result<Value, Declined> {
        match self {
            Self::Value(value) => Ok(value),
            Self::Constant(term) => rw.add_known(&term),
        }
    }
}

fn own_places(dims: &[Dim]) -> Places {
    zip(dims, 0..=u8::MAX).map(|(&dim, axis)| (dim != Dim::ONE).then_some(axis)).collect()
}

/// The places of an operand of the sizes `dims`, which broadcasts to a tensor with `places`.
fn broadcast_places(dims: &[Dim], places: &[Option<u8>]) -> Option<Places> {
    let last = places.get(places.len().checked_sub(dims.len())?..)?;
    Some(zip(dims, last).map(|(&dim, &place)| place.filter(|_| dim != Dim::ONE)).collect())
}

/// The places before a step that only adds or drops axes of size 1, and takes the sizes `from` to `to`.
fn squeezed_places(from: &[Dim], to: &[Dim], places: &[Option<u8>]) -> Option<Places> {
    // One unknown size follows from the others, whatever its symbol.
    let is_implied = from.iter().filter(|dim| !dim.is_known()).count() == 1;
    let is_same = |old: Dim, new: Dim| old == new || is_implied && old.get() == new.get();
    let mut kept = zip(to, places).filter(|&(&dim, _)| dim != Dim::ONE);
    let place = |&dim: &Dim| match dim {
        Dim::ONE => Some(None),
        _ => kept.next().filter(|&(&new, _)| is_same(dim, new)).map(|(_, &place)| place),
    };
    let places = from.iter().map(place).collect();
    kept.next().map_or(places, |_| None)
}

impl<'a> Expr<'a> {
    /// `value` as the root of a pattern.
    pub(super) fn of(graph: Graph<'a>, value: Value) -> Option<Self> {
        let root = graph.ir.ty(value);
        let places = own_places(root.shape()?.dims().ok()?);
        Some(Self::placed(graph, root, Node::Value(value), places))
    }

    fn placed(graph: Graph<'a>, root: Type, node: Node, places: Places) -> Self {
        let mut expr = Self { graph, root, node, places, step: None, whole: None, least: None };
        for steps_left in (0..=MAX_IDENTITIES).rev() {
            expr.note_value();
            expr.node = graph.source(expr.node);
            expr.step = graph.step(&expr.node);
            let Some(earlier) = expr.before_identity().filter(|_| steps_left > 0) else { break };
            (expr.node, expr.places) = earlier;
        }
        expr
    }

    /// Records the current node in `least` and `whole`, if it is a value that broadcasts to the root as it lies.
    fn note_value(&mut self) -> Option<()> {
        let value = self.node.value()?;
        let shape = self.graph.ir.ty(value).shape()?;
        let in_place = own_places(self.root.shape()?.dims().ok()?);
        (broadcast_places(shape.dims().ok()?, &in_place)? == self.places).then_some(())?;
        self.least = Some(value);
        self.whole = self.whole.or((Some(shape) == self.root.shape()).then_some(value));
        Some(())
    }

    /// The operand of the last step and its places, if that step only broadcasts, moves axes of size 1, or has a
    /// neutral operand.
    fn before_identity(&self) -> Option<(Node, Places)> {
        let step = self.step.as_ref()?;
        let dims = |index: usize| step.operands[index].dims().ok();
        let number = |index| self.number_of(&step.operand(index));
        let kept = match &step.primitive {
            Primitive::Reshape(_) | Primitive::Reduce(_) => {
                let places = squeezed_places(dims(0)?, step.result.dims().ok()?, &self.places)?;
                return Some((step.operand(0), places));
            }
            Primitive::Transpose(Transpose(order)) => {
                let mut places = self.places.clone();
                zip(order, &self.places).for_each(|(&axis, &place)| places[axis] = place);
                return places.iter().flatten().is_sorted().then(|| (step.operand(0), places));
            }
            Primitive::Slice(Slice(spans)) => {
                let is_whole =
                    dims(0)? == step.result.dims().ok()? && spans.iter().all(|span| span.step == 1);
                is_whole.then_some(0)?
            }
            Primitive::Broadcast(_) => 0,
            Primitive::Select(_) => 1 + usize::from(number(0)? == 0.0),
            Primitive::Binary(function) => {
                let neutral = match function {
                    Binary::Add | Binary::Sub => 0.0,
                    Binary::Mul | Binary::Div => 1.0,
                    Binary::Max => f64::NEG_INFINITY,
                    _ => return None,
                };
                let commutes = !matches!(function, Binary::Sub | Binary::Div);
                (0..=usize::from(commutes)).find(|&kept| number(1 - kept) == Some(neutral))?
            }
            _ => return None,
        };
        Some((step.operand(kept), broadcast_places(dims(kept)?, &self.places)?))
    }

    /// The one number that `node` repeats.
    fn number_of(&self, node: &Node) -> Option<f64> {
        let mut node = node.clone();
        for _ in 0..MAX_IDENTITIES {
            let Some(step) = self.graph.step(&node) else { break };
            matches!(step.primitive, Primitive::Broadcast(_) | Primitive::Reshape(_))
                .then_some(())?;
            node = step.operand(0);
        }
        self.graph.stored(&node)?.uniform_value()
    }

    pub(super) fn id(&self) -> NodeId {
        self.node.id()
    }

    pub(super) fn node(&self) -> &Node {
        &self.node
    }

    pub(super) fn step(&self) -> Option<&Step> {
        self.step.as_deref()
    }

    /// The op whose definition has its last step.
    pub(super) fn op(&self) -> Option<OpId> {
        Some(self.step()?.op())
    }

    pub(super) fn location(&self) -> Location {
        self.op().map(|op| self.graph.ir.location(op).clone()).unwrap_or_default()
    }

    /// The value that it is, if that has the root's type.
    pub(super) fn input(&self) -> Option<Value> {
        self.whole.filter(|&value| self.graph.ir.ty(value) == self.root)
    }

    /// The smallest tensor that broadcasts to it.
    pub(super) fn to_operand(&self) -> Option<Operand> {
        let Some(stored) = self.graph.stored(&self.node) else {
            return self.least.map(Operand::Value);
        };
        let least = Term::from(stored.unrepeated());
        let axes = zip(least.dims().ok()?, &self.places).filter(|&(&dim, _)| dim != Dim::ONE);
        let axes: Vec<_> =
            axes.map(|(&dim, &place)| Some((dim, usize::from(place?)))).collect::<Option<_>>()?;
        let first = axes.first().map_or(self.rank(), |&(_, place)| place);
        let mut dims = vec![Dim::ONE; self.rank() - first];
        axes.into_iter().for_each(|(dim, place)| dims[place - first] = dim);
        least.reshape(&dims).ok().map(Operand::Constant)
    }

    /// The rank of the root.
    pub(super) fn rank(&self) -> usize {
        self.root.shape().and_then(|shape| shape.rank()).unwrap_or_default()
    }

    pub(super) fn number(&self) -> Option<f64> {
        self.step.is_none().then(|| self.graph.stored(&self.node)?.uniform_value())?
    }

    /// The operands of its last step, which must be elementwise.
    pub(super) fn operands<const N: usize>(&self) -> Option<[Self; N]> {
        let step = self.step().filter(|step| step.operands.len() == N)?;
        let operands = std::array::from_fn(|index| {
            let places = broadcast_places(step.operands[index].dims().ok()?, &self.places)?;
            Some(Self::placed(self.graph, self.root, step.operand(index), places))
        });
        operands.iter().all(Option::is_some).then(|| operands.map(Option::unwrap))
    }

    fn applied<const N: usize>(&self, primitive: impl Into<Primitive>) -> Option<[Self; N]> {
        (self.step()?.primitive == primitive.into()).then(|| self.operands())?
    }

    pub(super) fn unary(&self, function: Unary) -> Option<Self> {
        self.applied(function).map(|[x]| x)
    }

    pub(super) fn binary(&self, function: Binary) -> Option<[Self; 2]> {
        self.applied(function)
    }

    pub(super) fn comparison(&self, relation: Comparison) -> Option<[Self; 2]> {
        self.applied(relation)
    }

    /// The condition and the two choices.
    pub(super) fn select(&self) -> Option<[Self; 3]> {
        matches!(self.step()?.primitive, Primitive::Select(_)).then(|| self.operands())?
    }

    /// Tries `matches` on the operands of a commutative `function`, in either order.
    pub(super) fn commuted<T>(
        &self,
        function: Binary,
        mut matches: impl FnMut(&Self, &Self) -> Option<T>,
    ) -> Option<T> {
        let [lhs, rhs] = self.binary(function)?;
        matches(&lhs, &rhs).or_else(|| matches(&rhs, &lhs))
    }

    /// `x` and `c` of `function(x, c)` or `function(c, x)`.
    pub(super) fn with_number(&self, function: Binary) -> Option<(Self, f64)> {
        self.commuted(function, |x, constant| Some((x.clone(), constant.number()?)))
    }

    /// `x` and the bounds of a maximum and a minimum, in either order.
    pub(super) fn clamp(&self) -> Option<(Self, f64, f64)> {
        let nested = |outer, inner| {
            let (x, first) = self.with_number(outer)?;
            x.with_number(inner).map(|(x, second)| (x, first, second))
        };
        nested(Binary::Max, Binary::Min)
            .or_else(|| nested(Binary::Min, Binary::Max).map(|(x, high, low)| (x, low, high)))
    }

    /// What is reduced and along which axes, if each result lies where its operands did.
    pub(super) fn reduction(&self, function: Binary) -> Option<(Self, Vec<usize>)> {
        let step = self.step()?;
        let Primitive::Reduce(reduce) = &step.primitive else { return None };
        let places = own_places(step.operands[0].dims().ok()?);
        let kept = (0..places.len()).filter(|axis| !reduce.axes.contains(axis));
        let stays = places.len() == self.rank()
            && kept.map(|axis| places[axis]).eq(self.places.iter().copied());
        (stays && reduce.function == function).then_some(())?;
        let mut axes = reduce.axes.clone();
        axes.sort_unstable();
        Some((Self::placed(self.graph, self.root, step.operand(0), places), axes))
    }

    /// The indices of a gather of rows, and the table.
    pub(super) fn lookup(&self) -> Option<(Self, Value)> {
        let step = self.step()?;
        let Primitive::Gather(gather) = &step.primitive else { return None };
        let (row, leading) = self.places.split_last()?;
        let is_rows = (gather.axis, gather.batch_axes) == (0, 0)
            && step.operands[0].rank() == Ok(2)
            && row.is_some_and(|place| usize::from(place) + 1 == self.rank());
        is_rows.then_some(())?;
        let indices = Self::placed(self.graph, self.root, step.operand(1), leading.into());
        let table = &step.operands[0];
        let ty = Type::tensor(table.shape().clone(), table.dtype());
        let table = Self::placed(self.graph, ty, step.operand(0), own_places(table.dims().ok()?));
        Some((indices, table.input()?))
    }

    /// The value that it is, if that has the root's shape without the last axis.
    pub(super) fn leading_value(&self) -> Option<Value> {
        let value = self.node.value()?;
        let (_, leading) = self.root.shape()?.dims().ok()?.split_last()?;
        let has_shape = self.graph.ir.ty(value).shape()?.dims() == Ok(leading);
        (has_shape && self.places == own_places(leading)).then_some(value)
    }
}
