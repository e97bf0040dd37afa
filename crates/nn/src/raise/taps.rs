//! The sparse matrix of a linear subgraph, by abstract interpretation.
//!
//! Each tensor between the input and the root is a sum of taps: for each element, a position in the input and a
//! weight. A step that moves elements is run on the positions, and one that scales them on the weights. Batch
//! and channel axes must pass through untouched, and have size 1 in the taps, so the work is that of one plane.

use std::iter::zip;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tensorkiln_ir::Value;
use tensorkiln_ir::tensor::primitive::{self as p, Primitive};
use tensorkiln_ir::tensor::{Binary, DType, Dim, Span, Tensor, Term};

use super::steps::{Graph, Node, NodeId, Step};

/// Bounds on the work: the steps on one path, and the elements of all taps that are made.
pub(super) const MAX_DEPTH: usize = 400;
const MAX_ELEMENTS: usize = 1 << 27;
/// Stands for the one unknown size of a reshape. It is prime, so no known sizes make it up.
const UNKNOWN_SIZE: u128 = 2_147_483_647;

#[derive(Clone)]
pub(super) struct Tap {
    /// Flat positions in the input's plane.
    pub(super) positions: Term,
    pub(super) weights: Term,
}

#[derive(Clone)]
pub(super) struct Taps {
    /// For each axis, the axis of the input that passes through there, if one does.
    pub(super) passing: Vec<Option<usize>>,
    pub(super) all: Vec<Tap>,
}

/// The operands in which `step` is linear. The others must be constants.
pub(super) fn linear_operands(graph: Graph, step: &Step) -> Option<Vec<usize>> {
    let constant = |index| graph.constant(&step.operand(index));
    let is_zero = |index| {
        constant(index)
            .is_some_and(|term| term.tensor().ok().and_then(Tensor::uniform_value) == Some(0.0))
    };
    Some(match &step.primitive {
        Primitive::Reshape(_)
        | Primitive::Transpose(_)
        | Primitive::Broadcast(_)
        | Primitive::Slice(_)
        | Primitive::Reduce(p::Reduce { function: Binary::Add, .. }) => vec![0],
        Primitive::Concat(_) | Primitive::Binary(Binary::Add | Binary::Sub) => {
            Vec::from_iter(0..step.operands.len())
        }
        Primitive::Gather(p::Gather { batch_axes: 0, .. })
        | Primitive::Binary(Binary::Mul | Binary::Div)
            if constant(1).is_some() =>
        {
            vec![0]
        }
        Primitive::Binary(Binary::Mul) => constant(0).map(|_| vec![1])?,
        Primitive::Select(_) => {
            let only = constant(0)?
                .tensor()
                .ok()?
                .uniform()
                .map(|all| 2 - all.to_vec::<i64>()[0] as usize);
            vec![only.or_else(|| (1..=2).find(|&index| is_zero(3 - index)))?]
        }
        _ => return None,
    })
}

/// Interprets the steps between one input and a root.
pub(super) struct Interpreter<'a> {
    graph: Graph<'a>,
    found: FxHashMap<NodeId, Rc<Taps>>,
    budget: usize,
}

impl<'a> Interpreter<'a> {
    /// The axes of `input` that are not `active` must pass through.
    pub(super) fn new(graph: Graph<'a>, input: Value, active: &[usize]) -> Option<Self> {
        let dims = graph.ir.ty(input).shape()?.dims().ok()?;
        let passes = |axis| !active.contains(&axis) && dims[axis] != Dim::ONE;
        let passing = Vec::from_iter((0..dims.len()).map(|axis| passes(axis).then_some(axis)));
        let plane = shrunk(dims, &passing);
        let count = Dim::product(&plane);
        let budget = MAX_ELEMENTS.checked_sub(count.get()?)?;
        let positions = Term::iota(DType::I32, count).ok()?.reshape(&plane).ok()?;
        let weights = Term::from(Tensor::scalar(DType::F32, 1.0_f32)).broadcast_to(&plane).ok()?;
        let taps = Taps { passing, all: vec![Tap { positions, weights }] };
        let found = FxHashMap::from_iter([(NodeId::Value(input), Rc::new(taps))]);
        Some(Self { graph, found, budget })
    }

    /// `None` unless `node` is linear in the input alone, and leaves the passing axes alone.
    pub(super) fn taps(&mut self, node: Node, depth: usize) -> Option<Rc<Taps>> {
        let node = self.graph.source(node);
        if let Some(taps) = self.found.get(&node.id()) {
            return Some(taps.clone());
        }
        let step = self.graph.step(&node)?;
        let linear = linear_operands(self.graph, &step)?;
        let operands = linear.iter().map(|&at| self.taps(step.operand(at), depth.checked_sub(1)?));
        let operands: Vec<_> = operands.collect::<Option<_>>()?;
        let passing = passing_after(&step, linear[0], &operands[0].passing)?;
        let dims = shrunk(step.result.dims().ok()?, &passing);
        for (&index, taps) in zip(&linear, &operands).skip(1) {
            (passing_after(&step, index, &taps.passing)? == passing).then_some(())?;
        }
        let count = Dim::product(&dims).get()?;
        let before = operands.iter().flat_map(|taps| &taps.all);
        let work = before.map(|tap| count.max(tap.positions.shape().element_count().unwrap_or(0)));
        self.budget = self.budget.checked_sub(work.fold(0, usize::saturating_add))?;

        let all = self.apply(&step, linear[0], &operands, &passing, &dims)?;
        let all = all.iter().map(|tap| tap.map(|term| term.broadcast_to(&dims).ok()));
        let taps = Rc::new(Taps { all: all.collect::<Option<_>>()?, passing });
        self.found.insert(node.id(), taps.clone());
        Some(taps)
    }

    /// `index` is the position of the first of `operands`. `passing` and `dims` describe the result.
    fn apply(
        &self,
        step: &Step,
        index: usize,
        operands: &[Rc<Taps>],
        passing: &[Option<usize>],
        dims: &[Dim],
    ) -> Option<Vec<Tap>> {
        let constant = |at| self.graph.constant(&step.operand(at));
        let taps = operands[0].all.iter();
        let moved =
            |by: &dyn Fn(&Term) -> Option<Term>| taps.clone().map(|tap| tap.map(by)).collect();
        let weighed = |taps: &Taps, by: &dyn Fn(&Term) -> Option<Term>| {
            let weigh =
                |tap: &Tap| Some(Tap { weights: by(&tap.weights)?.computed(), ..tap.clone() });
            taps.all.iter().map(weigh).collect::<Option<Vec<Tap>>>()
        };
        match &step.primitive {
            Primitive::Broadcast(_) => Some(operands[0].all.clone()),
            Primitive::Reshape(_) => moved(&|term| term.reshape(dims).ok()),
            Primitive::Transpose(p::Transpose(order)) => moved(&|term| term.transpose(order).ok()),
            Primitive::Slice(p::Slice(spans)) => {
                let whole = |(&span, passes): (_, &Option<_>)| passes.map_or(span, |_| Span::ALL);
                let spans = Vec::from_iter(zip(spans, passing).map(whole));
                moved(&|term| term.slice(&spans).ok())
            }
            Primitive::Gather(gather) => {
                let indices = constant(1)?.computed();
                moved(&|term| term.gather(&indices, gather.axis, 0).ok())
            }
            &Primitive::Concat(p::Concat(axis)) => {
                operands.iter().all(|part| part.all.len() == 1).then_some(())?;
                let join = |field: fn(&Tap) -> &Term| {
                    let parts = operands.iter().map(|part| field(&part.all[0]).clone());
                    Term::concat(&Vec::from_iter(parts), axis as i64).ok()
                };
                Some(vec![Tap {
                    positions: join(|tap| &tap.positions)?,
                    weights: join(|tap| &tap.weights)?,
                }])
            }
            Primitive::Reduce(reduce) => {
                let mut summands = operands[0].all.clone();
                for &axis in &reduce.axes {
                    let length = step.operands[0].dims().ok()?[axis].get()?;
                    (length.checked_mul(summands.len())? <= MAX_DEPTH).then_some(())?;
                    let split = |tap: Tap| {
                        (0..length).map(move |at| {
                            tap.map(|term| term.slice_axis(axis, Span::at(at, 1)).ok())
                        })
                    };
                    summands = summands.into_iter().flat_map(split).collect::<Option<_>>()?;
                }
                summands.iter().map(|tap| tap.map(|term| term.reshape(dims).ok())).collect()
            }
            Primitive::Binary(function @ (Binary::Add | Binary::Sub)) => {
                let sign = if *function == Binary::Add { 1.0 } else { -1.0 };
                let second = weighed(&operands[1], &|weights| weights.scale(sign).ok())?;
                Some(taps.cloned().chain(second).collect())
            }
            &Primitive::Binary(function) => {
                let factors = plane_of(&constant(1 - index)?, passing)?;
                weighed(&operands[0], &|weights| weights.binary(function, &factors).ok())
            }
            _ => {
                let mask = plane_of(&constant(0)?, passing)?;
                weighed(&operands[0], &|weights| match index {
                    1 => mask.select(weights, &weights.literal(0.0)).ok(),
                    _ => mask.select(&weights.literal(0.0), weights).ok(),
                })
            }
        }
    }
}

impl Tap {
    fn map(&self, by: impl Fn(&Term) -> Option<Term>) -> Option<Self> {
        Some(Self { positions: by(&self.positions)?, weights: by(&self.weights)? })
    }
}

fn shrunk(dims: &[Dim], passing: &[Option<usize>]) -> Vec<Dim> {
    zip(dims, passing).map(|(&dim, passes)| passes.map_or(dim, |_| Dim::ONE)).collect()
}

/// One plane of a constant that broadcasts to a tensor with these `passing` axes, if all its planes are equal.
fn plane_of(constant: &Term, passing: &[Option<usize>]) -> Option<Term> {
    let least = Term::from(constant.tensor().ok()?.unrepeated());
    let own = passing.get(passing.len().checked_sub(least.rank().ok()?)?..)?;
    let spans = own.iter().map(|passes| passes.map_or(Span::ALL, |_| Span::at(0, 1)));
    let plane = least.slice(&Vec::from_iter(spans)).ok()?.computed();
    let repeated = plane.broadcast_to(least.dims().ok()?).ok()?;
    (repeated.tensor().ok()?.to_bytes() == least.tensor().ok()?.to_bytes()).then_some(plane)
}

/// Where the `passing` axes of the operand at `index` are after `step`, unless that touches one.
fn passing_after(
    step: &Step,
    index: usize,
    passing: &[Option<usize>],
) -> Option<Vec<Option<usize>>> {
    let from = step.operands[index].dims().ok()?;
    let to = step.result.dims().ok()?;
    let mut after = passing.to_vec();
    let mut replace = |axis: usize, count| {
        after.splice(axis..=axis, vec![None; count]).next()?.is_none().then_some(())
    };
    match &step.primitive {
        Primitive::Reshape(_) => return reshaped(from, to, passing),
        Primitive::Transpose(p::Transpose(order)) => {
            return Some(order.iter().map(|&axis| passing[axis]).collect());
        }
        Primitive::Gather(gather) => replace(gather.axis, step.operands[1].rank().ok()?)?,
        Primitive::Concat(p::Concat(axis)) => replace(*axis, 1)?,
        Primitive::Reduce(reduce) => (0..from.len())
            .rev()
            .filter(|axis| reduce.axes.contains(axis))
            .try_for_each(|axis| replace(axis, 0))?,
        Primitive::Slice(p::Slice(spans)) => {
            let is_whole = |axis: usize| from[axis] == to[axis] && spans[axis].step == 1;
            (0..from.len()).all(|axis| passing[axis].is_none() || is_whole(axis)).then_some(())?;
        }
        _ => {
            let added = to.len().checked_sub(from.len())?;
            // Only a broadcast can stretch an unknown size, since the input is all else that has one.
            let stretches = matches!(step.primitive, Primitive::Broadcast(_))
                && (0..from.len())
                    .any(|axis| passing[axis].is_some() && from[axis] != to[added + axis]);
            (!stretches).then(|| after.splice(..0, vec![None; added]))?;
        }
    }
    Some(after)
}

/// An axis passes through a reshape if one on the other side has its size, and as many elements before it.
fn reshaped(from: &[Dim], to: &[Dim], passing: &[Option<usize>]) -> Option<Vec<Option<usize>>> {
    let extents = |dims: &[Dim]| {
        (dims.iter().filter(|dim| !dim.is_known()).count() <= 1).then_some(())?;
        let mut before = 1_u128;
        let extent = |dim: &Dim| {
            let start = before;
            before = before.checked_mul(dim.get().map_or(UNKNOWN_SIZE, |size| size as u128))?;
            Some([start, before])
        };
        dims.iter().map(extent).collect::<Option<Vec<_>>>()
    };
    let new = extents(to)?;
    let mut after = vec![None; to.len()];
    for (old, &passes) in zip(extents(from)?, passing).filter(|(_, passes)| passes.is_some()) {
        after[new.iter().position(|&extent| extent == old)?] = passes;
    }
    Some(after)
}
