//! For each op that can work in any layout, how its axes correspond and what refers to them.
//!
//! Apart from reshapes, the labels are the axes of the op's tensor of highest rank.

use std::ops::Range;

use tensorkiln_ir::layout::{AxisMap, Labels, is_shared_weight};
use tensorkiln_ir::tensor::{Dim, Term};
use tensorkiln_ir::{Ir, OpId, Value, ops};

use super::dims;
use super::parameters::{Parameter, subscripts};
use crate::build::is_describable;
use crate::*;

type Description = (AxisMap, Vec<Parameter>);

pub(super) fn describe(ir: &Ir, op: OpId) -> Option<Description> {
    let site = Site { ir, op };
    let is_quantized_constant =
        |&value: &Value| ir.constant(value).is_some() && ir.ty(value).quantization().is_some();
    if ir.operands(op).iter().any(is_quantized_constant) || !ir.def(op).is_in(&DIALECT) {
        return None;
    }
    let (map, parameters) = site.describe()?;
    // Declared types may contradict the op's meaning.
    let operands = map.operands.iter().map(|(at, labels)| (&ir.operands(op)[*at], labels));
    let mut ports = operands.chain(ir.results(op).iter().zip(&map.results));
    ports.all(|(&port, labels)| site.rank(port) == Some(labels.len())).then_some((map, parameters))
}

fn all(rank: usize) -> Labels {
    (0..rank).map(Some).collect()
}

fn all_but(rank: usize, dropped: &[usize]) -> Labels {
    (0..rank).filter(|axis| !dropped.contains(axis)).map(Some).collect()
}

fn pinning((mut map, parameters): Description, labels: Range<usize>) -> Description {
    map.pinned.extend(labels);
    (map, parameters)
}

/// An axis that may count from the end.
fn counted(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis })
        .ok()
        .filter(|&axis| axis < rank)
}

struct Site<'a> {
    ir: &'a Ir,
    op: OpId,
}

impl Site<'_> {
    fn describe(&self) -> Option<Description> {
        use Parameter::{AxisAttribute, AxisList, PerAxis};
        let &Self { ir, op } = self;
        let every_operand = 0..ir.operands(op).len();
        let result_rank = self.rank(*ir.results(op).first()?)?;
        let axis_attribute = |rank| counted(ir.attrs(op).get::<i32>("axis")?.into(), rank);

        if self.is_elementwise() {
            self.broadcasting(every_operand.collect(), Vec::new())
        } else if ir.is::<BroadcastTo>(op) {
            self.broadcasting(vec![0], vec![PerAxis(1)])
        } else if ir.is::<Fill>(op) {
            self.alike([], vec![PerAxis(0)])
        } else if ir.is_any(op, ops![Select, AddN, Atan2]) {
            self.alike(every_operand, Vec::new())
        } else if ir.is_any(op, ops![Pad, PadV2, MirrorPad, Tile]) {
            self.alike([0], vec![PerAxis(1)])
        } else if ir.is::<Slice>(op) {
            self.alike([0], vec![PerAxis(1), PerAxis(2)])
        } else if ir.is::<Concatenation>(op) {
            self.alike(every_operand, vec![AxisAttribute(axis_attribute(result_rank)?)])
        } else if ir.is_any(op, ops![Cumsum, ReverseV2]) {
            // The kernel reverses several axes only if they are neighbours.
            let axis = self.axes(1, result_rank).filter(|axes| axes.len() == 1)?;
            self.alike([0], vec![AxisList(1, axis)])
        } else if ir.is::<Split>(op) {
            self.alike([1], vec![AxisList(0, self.axes(0, result_rank)?)])
        } else if ir.is::<SplitV>(op) {
            self.alike([0], vec![AxisList(2, self.axes(2, result_rank)?)])
        } else if self.works_on_last_axis() {
            Some(pinning(self.alike([0], Vec::new())?, result_rank.checked_sub(1)?..result_rank))
        } else if ir.is::<BatchMatMul>(op) {
            Some(pinning(self.alike([0, 1], Vec::new())?, result_rank.checked_sub(2)?..result_rank))
        } else if let Some(index_rank) = self.looks_up_constant_rows() {
            let map = AxisMap::new(vec![(1, all(index_rank))], vec![all(result_rank)]);
            Some(pinning((map, Vec::new()), index_rank..result_rank))
        } else if ir.is::<Pack>(op) {
            let axis = axis_attribute(result_rank)?;
            let operands = every_operand.map(|at| (at, all_but(result_rank, &[axis]))).collect();
            Some((AxisMap::new(operands, vec![all(result_rank)]), vec![AxisAttribute(axis)]))
        } else if ir.is::<ExpandDims>(op) {
            let axis = self.axes(1, result_rank)?;
            let map = AxisMap::new(vec![(0, all_but(result_rank, &axis))], vec![all(result_rank)]);
            Some((map, vec![AxisList(1, axis)]))
        } else if ir.is::<Reshape>(op) {
            let labels = reshaped(dims(ir, ir.operands(op)[0])?, dims(ir, ir.result(op))?)?;
            Some((AxisMap::new(vec![(0, labels.0)], vec![labels.1]), vec![Parameter::ResultShape]))
        } else {
            let rank = self.rank(*ir.operands(op).first()?)?;
            let (results, parameter) = self.selecting(rank)?;
            let results = vec![results; ir.results(op).len()];
            Some((AxisMap::new(vec![(0, all(rank))], results), vec![parameter]))
        }
    }

    /// The labels of the results of an op that drops or replaces some of its operand's axes.
    fn selecting(&self, rank: usize) -> Option<(Labels, Parameter)> {
        let &Self { ir, op } = self;
        if ir.is_any(op, ops![Sum, ReduceProd, ReduceMax, ReduceMin, ReduceAll, ReduceAny, Mean])
            || ir.is_any(op, ops![ArgMax, ArgMin])
        {
            let axes = self.axes(1, rank)?;
            let keeps = ir.attrs(op).get("keep_dims") == Some(true);
            Some((all_but(rank, if keeps { &[] } else { &axes }), Parameter::AxisList(1, axes)))
        } else if let Some(unpack) = ir.get::<Unpack>(op) {
            let axis = counted(unpack.axis.into(), rank)?;
            Some((all_but(rank, &[axis]), Parameter::AxisAttribute(axis)))
        } else if let Some(squeeze) = ir.get::<Squeeze>(op) {
            let axes = squeeze.squeeze_dims.iter().map(|&axis| counted(axis, rank));
            let axes: Vec<usize> = axes.collect::<Option<_>>()?;
            Some((all_but(rank, &axes), Parameter::SqueezedAxes(axes)))
        } else if let Some(gather) = ir.get::<Gather>(op).filter(|gather| gather.batch_dims == 0) {
            let axis = counted(gather.axis.into(), rank)?;
            let mut labels = all(rank);
            labels.splice(axis..=axis, vec![Some(axis); self.rank(gather.indices)?]);
            Some((labels, Parameter::AxisAttribute(axis)))
        } else {
            let slice: StridedSlice = ir.get(op)?;
            let entries = subscripts(ir, &slice, rank)?;
            let shrinks = |entry: usize| slice.shrink_axis_mask >> entry & 1 == 1;
            let kept = (0..rank).filter(|&axis| !entries[axis].is_some_and(shrinks));
            Some((kept.map(Some).collect(), Parameter::Subscripts(entries)))
        }
    }

    fn is_elementwise(&self) -> bool {
        let &Self { ir, op } = self;
        properties::is_elementwise(ir, op)
            || ir.is_any(op, ops![Prelu, Relu0To1, SelectV2, ZerosLike])
            || ir.is_any(op, ops![Cast, Quantize, Dequantize, FakeQuant])
    }

    fn works_on_last_axis(&self) -> bool {
        self.ir.is_any(self.op, ops![Softmax, LogSoftmax, L2Normalization])
            || self.ir.get::<FullyConnected>(self.op).is_some_and(|dense| dense.keep_num_dims)
    }

    /// The rank of the indices of an embedding. Those are what is worth transposing.
    fn looks_up_constant_rows(&self) -> Option<usize> {
        let Gather { params, indices, axis: 0, batch_dims: 0 } = self.ir.get(self.op)? else {
            return None;
        };
        self.ir.constant(params).and(self.rank(indices))
    }

    fn rank(&self, value: Value) -> Option<usize> {
        Some(dims(self.ir, value)?.len())
    }

    /// The axes that a constant operand lists.
    fn axes(&self, at: usize, rank: usize) -> Option<Vec<usize>> {
        let listed = self.ir.constant(*self.ir.operands(self.op).get(at)?)?;
        Term::from(listed.clone())
            .ints()
            .ok()?
            .into_iter()
            .map(|axis| counted(axis, rank))
            .collect()
    }

    /// An op whose results have the same axes as the operands at `positions`.
    fn alike(
        &self,
        positions: impl IntoIterator<Item = usize>,
        parameters: Vec<Parameter>,
    ) -> Option<Description> {
        let results = self.ir.results(self.op);
        let labels = all(self.rank(results[0])?);
        let operands = positions.into_iter().map(|at| (at, labels.clone())).collect();
        Some((AxisMap::new(operands, vec![labels; results.len()]), parameters))
    }

    /// An op whose operands at `positions` have the last axes of its result.
    fn broadcasting(
        &self,
        positions: Vec<usize>,
        mut parameters: Vec<Parameter>,
    ) -> Option<Description> {
        let &Self { ir, op } = self;
        let labels = all(self.rank(ir.result(op))?);
        let mut operands = Vec::new();
        for at in positions {
            let operand = ir.operands(op)[at];
            let sizes = dims(ir, operand)?;
            let missing = labels.len().checked_sub(sizes.len())?;
            if missing > 0 {
                if sizes.iter().all(|&size| size == Dim::ONE) {
                    continue;
                }
                if !is_describable(sizes) || is_shared_weight(ir, operand) {
                    return None;
                }
                parameters.push(Parameter::LowerRank(at));
            }
            operands.push((at, labels[missing..].to_vec()));
        }
        if ir.attrs(op).contains("qtype") {
            parameters.push(Parameter::ResultType);
        }
        Some((AxisMap::new(operands, vec![labels]), parameters))
    }
}

/// Labels the two sides of a reshape by the shortest runs of axes that hold the same elements.
fn reshaped(from: &[Dim], to: &[Dim]) -> Option<(Labels, Labels)> {
    if !is_describable(to) || [from, to].iter().any(|sizes| sizes.contains(&Dim::new(0))) {
        return None;
    }
    // A cut is known by the elements before it, or else by those after it.
    let cuts = |sizes: &[Dim]| {
        let around = |at| [&sizes[..at], &sizes[at..]].map(|side| Dim::product(side).get());
        Vec::from_iter(
            (0..sizes.len()).filter(|&at| sizes[at] != Dim::ONE).map(|at| (at, around(at))),
        )
    };
    let mut ours = cuts(from);
    let mut theirs = cuts(to);
    let is_same = |a: [Option<usize>; 2], b: [Option<usize>; 2]| {
        a.into_iter().zip(b).any(|(a, b)| a.is_some() && a == b)
    };
    ours.retain(|&(_, cut)| theirs.iter().any(|&(_, other)| is_same(cut, other)));
    theirs.retain(|&(_, cut)| ours.iter().any(|&(_, other)| is_same(cut, other)));
    let labels = |sizes: &[Dim], starts: &[(usize, _)]| {
        let run = |axis| starts.iter().filter(|(start, _)| *start <= axis).count().checked_sub(1);
        (0..sizes.len()).map(|axis| run(axis).filter(|_| sizes[axis] != Dim::ONE)).collect()
    };
    let is_paired = ours.len() == theirs.len()
        && ours.iter().zip(&theirs).all(|(a, b)| is_same(a.1, b.1))
        && !ours.is_empty();
    is_paired.then(|| (labels(from, &ours), labels(to, &theirs)))
}
