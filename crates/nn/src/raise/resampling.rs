//! Resizes, padding by reflection and adaptive pooling, however they are made of gathers, slices and blends.
//!
//! All are linear, and act on each axis apart. So the subgraph's [matrix](super::taps) is computed, factored into
//! one per axis, and compared with those of the known ops. Blends that are none of those become matrix products.

use std::iter::zip;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tensorkiln_ir::Value;
use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{self, DType, Dim, Mirror, Tensor, Term};

use super::steps::{Definitions, Graph, Node, Step};
use super::taps::{Interpreter, MAX_DEPTH, Taps, linear_operands};
use crate::{Interpolation, MirrorPad, Resample, Resize, Sampling};

/// How many of the tensors before the root are tried as the input.
const MAX_INPUTS: usize = 8;
/// The most elements of a matrix that goes into the model.
const MAX_WEIGHTS: usize = 1 << 20;
/// The longest axis and the largest plane, an 8K frame, that are worth the memory of their matrices.
const MAX_LENGTH: usize = 1 << 20;
const MAX_PLANE: usize = 1 << 25;

/// The old positions that make up a new one, with their weights.
type Row = Vec<(usize, f32)>;

/// What happens along one axis.
struct Matrix {
    axis: usize,
    columns: usize,
    rows: Vec<Row>,
}

enum Found {
    Resize(Resize),
    MirrorPad(MirrorPad),
    Blend(Value, Vec<Matrix>),
}

pub(super) fn raise(rw: &mut Rewriter, definitions: &Definitions) -> Rewrite {
    match find(definitions.of(rw), rw.output()).matched()? {
        Found::Resize(op) => rw.replace_with(op),
        Found::MirrorPad(op) => rw.replace_with(op),
        Found::Blend(mut input, matrices) => {
            for matrix in matrices {
                let weights = rw.add_constant(matrix.to_dense()?);
                input = rw.add(Resample { input, weights, axis: matrix.axis as i64 })?;
            }
            rw.replace(input)
        }
    }
}

fn find(graph: Graph, root: Value) -> Option<Found> {
    let node = Node::Value(root);
    is_rearranged(graph, &node, MAX_DEPTH).then_some(())?;
    let last = graph.step(&node).filter(|step| graph.ir.defining_op(root) == Some(step.op()))?;
    let mut blend = None;
    for (input, is_gathered) in inputs(graph, root).into_iter().rev() {
        let Some(matrices) = factor(graph, input, root) else { continue };
        let known = (as_resize(input, &matrices).map(Found::Resize))
            .or_else(|| as_mirror_pad(graph, input, &matrices).map(Found::MirrorPad));
        if known.is_some() {
            return known;
        }
        // A matrix product pays only where it replaces gathers and the sum that blends them.
        let ends_blend = matches!(last.primitive, Primitive::Binary(_));
        let is_worth = is_gathered && ends_blend && matrices.iter().all(Matrix::is_small_blend);
        blend = is_worth.then_some(Found::Blend(input, matrices)).or(blend);
    }
    blend
}

fn rearranges(step: &Step) -> bool {
    matches!(step.primitive, Primitive::Gather(_) | Primitive::Concat(_) | Primitive::Broadcast(_))
}

/// The step that gives `node`, and the first operand in which it is linear.
fn step_back(graph: Graph, node: &Node) -> Option<(Rc<Step>, Node)> {
    let step = graph.step(node)?;
    let operand = step.operand(*linear_operands(graph, &step)?.first()?);
    Some((step, graph.source(operand)))
}

/// Whether linear steps lead back from `node` to a gather, a concatenation or a broadcast. Most ops fail this cheap,
/// memoized test.
fn is_rearranged(graph: Graph, node: &Node, depth: usize) -> bool {
    let answers = &graph.definitions.rearranged;
    if let Some(answer) = node.value().and_then(|value| answers.borrow().get(&value).copied()) {
        return answer;
    }
    let answer = step_back(graph, node).is_some_and(|(step, operand)| {
        rearranges(&step) || depth > 0 && is_rearranged(graph, &operand, depth - 1)
    });
    answers.borrow_mut().extend(node.value().map(|value| (value, answer)));
    answer
}

/// The tensors that the root may be a resampling of, the nearest first, and whether a gather lies between.
/// Such a tensor is on every path, so one path is enough to find it.
fn inputs(graph: Graph, root: Value) -> Vec<(Value, bool)> {
    let shape = |value| graph.ir.ty(value).shape();
    let mut found = Vec::new();
    let mut node = Node::Value(root);
    let mut is_rearranged = false;
    let mut is_gathered = false;
    for _ in 0..MAX_DEPTH {
        let Some((step, operand)) = step_back(graph, &node) else { break };
        is_rearranged |= rearranges(&step);
        is_gathered |= matches!(step.primitive, Primitive::Gather(_));
        let is_resized = |&value: &Value| {
            shape(value) != shape(root)
                && shape(value).map(|own| own.rank()) == shape(root).map(|own| own.rank())
        };
        let input = operand.value().filter(|value| is_rearranged && is_resized(value));
        found.extend(input.map(|input| (input, is_gathered)));
        node = operand;
    }
    found.truncate(MAX_INPUTS);
    found
}

/// The matrix of each axis that changes between `input` and `root`, if that is all that happens.
fn factor(graph: Graph, input: Value, root: Value) -> Option<Vec<Matrix>> {
    let [from, to] = [input, root].map(|value| graph.ir.ty(value).shape()?.dims().ok());
    let (from, to) = from.zip(to)?;
    let changed = Vec::from_iter((0..from.len()).filter(|&axis| from[axis] != to[axis]));
    let is_plane = |axis: usize| [from, to].iter().all(|dims| dims[axis].get() > Some(1));
    changed.iter().all(|&axis| is_plane(axis)).then_some(())?;
    // An exporter may treat the plane as a whole, though one side keeps its size.
    let mut choices = vec![changed.clone()];
    if let [only] = changed[..] {
        let planes = [only.checked_sub(1), Some(only)].into_iter().flatten();
        let planes =
            planes.filter(|&first| first + 1 < from.len()).map(|first| vec![first, first + 1]);
        choices.extend(planes.filter(|plane| plane.iter().all(|&axis| is_plane(axis))));
    }
    choices.into_iter().find_map(|active| {
        let old = plane_sizes(from, &active)?;
        let new = plane_sizes(to, &active)?;
        let taps = Interpreter::new(graph, input, &active)?.taps(Node::Value(root), MAX_DEPTH)?;
        let is_in_place = |axis: usize| {
            taps.passing[axis] == (!active.contains(&axis) && to[axis] != Dim::ONE).then_some(axis)
        };
        (0..to.len()).all(is_in_place).then_some(())?;
        let mut matrices = separate(&taps, &active, &old, &new)?;
        matrices.retain(|matrix| !matrix.is_identity());
        Some(matrices)
    })
}

/// The sizes of `axes`, if they are known and within the bounds.
fn plane_sizes(dims: &[Dim], axes: &[usize]) -> Option<Vec<usize>> {
    let size = |&axis: &usize| dims[axis].get().filter(|&size| size <= MAX_LENGTH);
    let sizes: Vec<_> = axes.iter().map(size).collect::<Option<_>>()?;
    (sizes.iter().copied().fold(1, usize::saturating_mul) <= MAX_PLANE).then_some(sizes)
}

/// The matrices whose Kronecker product `taps` is, if each of their rows sums to 1.
fn separate(taps: &Taps, axes: &[usize], from: &[usize], to: &[usize]) -> Option<Vec<Matrix>> {
    let listed = |tap: &super::taps::Tap| {
        Some((
            tap.positions.tensor().ok()?.to_vec::<i64>(),
            tap.weights.tensor().ok()?.to_vec::<f32>(),
        ))
    };
    let taps: Vec<_> = taps.all.iter().map(listed).collect::<Option<_>>()?;
    let entries = |output: usize| {
        taps.iter().map(move |(positions, weights)| (positions[output] as usize, weights[output]))
    };
    let stride = |sizes: &[usize], at: usize| sizes[at + 1..].iter().product::<usize>();

    // With rows that sum to 1, summing over the other axes leaves one axis's matrix.
    let marginal = |at: usize| {
        let row = |new: usize| {
            let mut row = FxHashMap::<usize, f32>::default();
            for (position, weight) in entries(new * stride(to, at)) {
                *row.entry(position / stride(from, at) % from[at]).or_default() += weight;
            }
            Row::from_iter(row.into_iter().filter(|(_, weight)| weight.abs() > ROUNDING))
        };
        Matrix { axis: axes[at], columns: from[at], rows: (0..to[at]).map(row).collect() }
    };
    let matrices = Vec::from_iter((0..axes.len()).map(marginal));

    let mut residue = vec![0.0_f32; from.iter().product()];
    let mut product = Row::new();
    for output in 0..to.iter().product() {
        product.clear();
        product.push((0, 1.0));
        for (at, matrix) in matrices.iter().enumerate() {
            let so_far = product.len();
            for &(old, weight) in &matrix.rows[output / stride(to, at) % to[at]] {
                for index in 0..so_far {
                    let (position, factor) = product[index];
                    product.push((position * from[at] + old, factor * weight));
                }
            }
            product.drain(..so_far);
        }
        let total: f32 = product.iter().map(|(_, weight)| weight).sum();
        let terms = || entries(output).chain(product.iter().map(|&(at, weight)| (at, -weight)));
        terms().for_each(|(position, weight)| residue[position] += weight);
        let is_nothing = |error: f32| error.abs() <= 8.0 * ROUNDING;
        let cancels =
            terms().all(|(position, _)| is_nothing(std::mem::take(&mut residue[position])));
        (cancels && is_nothing(total - 1.0)).then_some(())?;
    }
    Some(matrices)
}

/// The rounding error that is left where weights cancel.
const ROUNDING: f32 = 4.0 * f32::EPSILON;

impl Matrix {
    fn equals(&self, rows: impl IntoIterator<Item = Row>) -> bool {
        // Frameworks compute positions in `f32`, each in its own order.
        let tolerance = ROUNDING * self.columns as f32 / 2.0;
        let at = |row: &Row, column| {
            row.iter().filter(|entry| entry.0 == column).map(|entry| entry.1).sum::<f32>()
        };
        zip(&self.rows, rows).all(|(own, other)| {
            let mut columns = own.iter().chain(&other).map(|entry| entry.0);
            columns
                .all(|column| (at(own, column) - at(&other, column)).abs() <= tolerance.min(1e-3))
        })
    }

    fn selects(&self, positions: impl IntoIterator<Item = usize>) -> bool {
        self.equals(positions.into_iter().map(|position| vec![(position, 1.0)]))
    }

    fn is_identity(&self) -> bool {
        self.rows.len() == self.columns && self.selects(0..)
    }

    fn is_small_blend(&self) -> bool {
        self.rows.iter().any(|row| row.len() > 1) && self.rows.len() * self.columns <= MAX_WEIGHTS
    }

    /// The amounts before and after, if it pads in this `mode`.
    fn mirrored(&self, mode: Mirror) -> Option<[usize; 2]> {
        let before = self.rows.first()?.first()?.0 + usize::from(mode == Mirror::Symmetric);
        let added = self.rows.len().checked_sub(self.columns)?;
        let positions = Term::iota(DType::I32, Dim::new(self.columns)).ok()?;
        // Without padding in front, the first row is the edge in both modes.
        [before, 0].into_iter().find_map(|before| {
            let amounts = [before, added.checked_sub(before)?];
            let padded =
                positions.mirror_pad(&[amounts], mode).ok()?.tensor().ok()?.to_vec::<i64>();
            self.selects(padded.into_iter().map(|position| position as usize)).then_some(amounts)
        })
    }

    fn to_dense(&self) -> tensor::Result<Tensor> {
        let mut weights = vec![0.0_f32; self.rows.len() * self.columns];
        for (row, dense) in zip(&self.rows, weights.chunks_mut(self.columns)) {
            row.iter().for_each(|&(column, weight)| dense[column] = weight);
        }
        Tensor::from_values(DType::F32, &[self.rows.len(), self.columns], weights)
    }
}

fn as_resize(image: Value, matrices: &[Matrix]) -> Option<Resize> {
    let samplings = [Sampling::HalfPixel, Sampling::Origin, Sampling::AlignCorners];
    let mut kinds = [Interpolation::Nearest, Interpolation::Linear]
        .into_iter()
        .flat_map(|interpolation| samplings.map(|sampling| (interpolation, sampling)));
    let (interpolation, sampling) = kinds.find(|&(interpolation, sampling)| {
        matrices.iter().all(|matrix| {
            let blends = tensor::Sampling::from(sampling).blends(
                interpolation.into(),
                matrix.columns,
                matrix.rows.len(),
            );
            matrix.equals(
                blends
                    .into_iter()
                    .map(|([low, high], share)| vec![(low, 1.0 - share), (high, share)]),
            )
        })
    })?;
    let axes = matrices.iter().map(|matrix| matrix.axis as i64).collect();
    let sizes = matrices.iter().map(|matrix| matrix.rows.len() as i64).collect();
    Some(Resize { image, axes, sizes, interpolation, sampling })
}

fn as_mirror_pad(graph: Graph, input: Value, matrices: &[Matrix]) -> Option<MirrorPad> {
    let rank = graph.ir.ty(input).shape()?.rank()?;
    [Mirror::Reflect, Mirror::Symmetric].into_iter().find_map(|mode| {
        let mut before = vec![0; rank];
        let mut after = vec![0; rank];
        for matrix in matrices {
            [before[matrix.axis], after[matrix.axis]] =
                matrix.mirrored(mode)?.map(|amount| amount as i64);
        }
        Some(MirrorPad { input, before, after, symmetric: mode == Mirror::Symmetric })
    })
}
