//! The one form of all work: a formula, perhaps of a reduction, at each position of a loop nest.

use std::cmp::Reverse;

use tensorkiln_ir::tensor::Binary;

use super::layout::{Direction, Layout, picked_axes};
use super::{Access, Accesses, BufferId, Expr, Node, Place, Rebuilder};

/// Stores `value` in `target` at each position along the first `kept` axes. The others are reduced.
/// Copies, formulas, pools, products and convolutions are all of this form.
#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    pub(crate) sizes: Vec<usize>,
    pub(crate) kept: usize,
    pub(crate) target: Place,
    pub(crate) value: Expr,
    /// What [`Node::Reduced`] stands for.
    pub(crate) reduction: Option<(Binary, Expr)>,
}

impl Kernel {
    pub(crate) fn map(sizes: &[usize], target: Place, value: Expr) -> Self {
        Self { sizes: sizes.to_vec(), kept: sizes.len(), target, value, reduction: None }
    }

    /// The kernel with the same sizes and other places, if `rebuilder` gives one for each.
    pub(crate) fn rebuilt(&self, mut rebuilder: Rebuilder<'_>) -> Option<Self> {
        let reduction = match &self.reduction {
            Some((function, terms)) => Some((*function, rebuilder.expr(terms)?)),
            None => None,
        };
        let value = rebuilder.expr(&self.value)?;
        let target = rebuilder.place(&self.target)?;
        Some(Self { sizes: self.sizes.clone(), kept: self.kept, target, value, reduction })
    }

    pub(crate) fn with_places(&self, mut change: impl FnMut(Place) -> Place) -> Self {
        self.rebuilt(Rebuilder::new(&mut |place| Some(Node::Load(change(place)))))
            .expect("each place has a new one")
    }

    /// The kernel along other axes, of which the first `kept` are not reduced. See [`Layout::along`].
    pub(crate) fn along(&self, axes: &[(usize, Direction)], kept: usize) -> Self {
        let moved =
            self.with_places(|place| Place { layout: place.layout.along(&[], axes), ..place });
        Self { sizes: axes.iter().map(|(size, _)| *size).collect(), kept, ..moved }
    }

    /// The kernel without axes of size 1, and with neighbours merged where every layout runs on from one to the other.
    pub(crate) fn with_fewest_axes(&self) -> Self {
        let places = Vec::from_iter(self.places());
        let mut axes = Vec::<(usize, usize)>::new();
        for (axis, &size) in self.sizes.iter().enumerate().filter(|&(_, &size)| size != 1) {
            let runs_on = |outer: usize| {
                (outer < self.kept) == (axis < self.kept)
                    && places
                        .iter()
                        .all(|place| place.stride(outer) == place.stride(axis) * size as isize)
            };
            match axes.last_mut() {
                Some((count, outer)) if runs_on(*outer) => (*count, *outer) = (*count * size, axis),
                _ => axes.push((size, axis)),
            }
        }
        let kept = axes.iter().filter(|&&(_, axis)| axis < self.kept).count();
        self.along(
            &Vec::from_iter(axes.into_iter().map(|(size, axis)| (size, vec![(axis, 1)]))),
            kept,
        )
    }

    pub(crate) fn terms(&self) -> Option<&Expr> {
        self.reduction.as_ref().map(|(_, terms)| terms)
    }

    /// The loads of the reduction.
    pub(crate) fn term_loads(&self) -> impl Iterator<Item = &Place> {
        self.terms().into_iter().flat_map(Expr::loads)
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = &Place> {
        let counts = self.target.jumps.iter().map(|jump| &jump.count);
        self.term_loads().chain(counts.chain([&self.value]).flat_map(Expr::loads))
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = &Place> {
        self.loads().chain([&self.target])
    }

    /// Whether the target may be the same memory as `buffer`: each element is read only just before it is written.
    pub(crate) fn may_overwrite(&self, buffer: BufferId) -> bool {
        let is_there = |place: &&Place| place.buffer == buffer;
        !self.term_loads().any(|place| is_there(&place))
            && self.loads().filter(is_there).all(|place| place.is_in_step_with(&self.target))
    }

    /// About how many operations on elements it takes.
    pub(crate) fn work(&self) -> usize {
        let positions = |sizes: &[usize]| {
            sizes.iter().fold(1, |count: usize, &size| count.saturating_mul(size))
        };
        let reduced = self.terms().map_or(0, |_| positions(&self.sizes));
        let mapped =
            positions(&self.sizes[..self.kept]).saturating_mul(self.value.parts().len() + 1);
        reduced.saturating_add(mapped)
    }

    /// The reduction `first` with this kernel, which reads its result, as its last step. They then need
    /// no buffer between them.
    pub(crate) fn after(&self, first: &Self) -> Option<Self> {
        // A transposition in between only changes the target's strides, if it leaves the last axis.
        let result = self.loads().find(|place| place.buffer == first.target.buffer)?;
        let mut order = Vec::from_iter((0..self.kept).filter(|&axis| self.sizes[axis] > 1));
        let last = order.last().copied();
        order.sort_by_key(|&axis| Reverse(result.stride(axis)));
        let fits = self.reduction.is_none() && order.last().copied() == last;
        fits.then(|| self.along(&picked_axes(&self.sizes, order.iter().copied()), order.len()))?
            .in_order_after(first)
    }

    /// Like [`after`](Self::after), for a kernel that reads the result in the order in which it is computed.
    fn in_order_after(&self, first: &Self) -> Option<Self> {
        let shape = &first.sizes[..first.kept];
        let fits = self.target.jumps.is_empty()
            && self.sizes.iter().product::<usize>() == shape.iter().product();
        let dense = Layout::dense(&self.sizes);
        let mut replace = |place: Place| {
            if place.buffer == first.target.buffer {
                return (place.jumps.is_empty() && place.layout == dense).then_some(Node::Reduced);
            }
            let mut layout = place.layout.reshaped(&self.sizes, shape)?;
            layout.strides.resize(first.sizes.len(), 0);
            Some(Node::Load(Place { layout, ..place }))
        };
        let last = fits.then(|| self.rebuilt(Rebuilder::new(&mut replace)))??;
        Some(Self { target: last.target, value: last.value, ..first.clone() })
    }
}

impl Accesses for Kernel {
    fn accesses(&self) -> Vec<Access> {
        let reads = self.loads().map(|place| Access { buffer: place.buffer, writes: false });
        reads.chain([Access { buffer: self.target.buffer, writes: true }]).collect()
    }
}
