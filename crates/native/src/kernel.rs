//! A program as loop nests over buffers.

use tensorkiln_ir::tensor::{Binary, DType, Tensor};

use crate::expr::{BufferId, Expr, Node, Place, Rebuilder};
use crate::layout::{Direction, Layout};

pub(crate) struct Program {
    /// How many of the first buffers are inputs.
    pub(crate) inputs: usize,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) body: Vec<Statement<Kernel>>,
}

pub(crate) struct Buffer {
    pub(crate) dtype: DType,
    pub(crate) length: usize,
    pub(crate) storage: Storage,
}

pub(crate) enum Storage {
    /// The caller's, as the function's inputs and then its outputs.
    Parameter,
    Workspace,
    Weights(Tensor),
}

pub(crate) enum Statement<K> {
    Run(K),
    /// Runs `test`, and then `body` unless the boolean in `flag` is false, over and over.
    Loop {
        test: Vec<Self>,
        flag: BufferId,
        body: Vec<Self>,
    },
    /// Runs the arm at the position in `index`, an `i32`, or else the last.
    Branch {
        index: BufferId,
        arms: Vec<Vec<Self>>,
    },
}

/// Stores `value` in `target` at each position along the first `kept` axes. The others are reduced.
/// Copies, formulas, pools, products and convolutions are all of this one form.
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

    /// The kernel with each part rebuilt, and the same sizes.
    pub(crate) fn rebuilt(&self, mut rebuilder: Rebuilder) -> Option<Self> {
        let reduction = match &self.reduction {
            Some((function, terms)) => Some((*function, rebuilder.expr(terms)?)),
            None => None,
        };
        Some(Self {
            target: rebuilder.place(&self.target)?,
            value: rebuilder.expr(&self.value)?,
            reduction,
            ..self.clone()
        })
    }

    /// The kernel along other axes, of which the first `kept` are not reduced. See [`Layout::along`].
    pub(crate) fn along(
        &self,
        origin: &[(usize, isize)],
        axes: &[(usize, Direction)],
        kept: usize,
    ) -> Self {
        let moved = self.rebuilt(Rebuilder::of_layouts(&|layout| Some(layout.along(origin, axes))));
        Self {
            sizes: axes.iter().map(|(size, _)| *size).collect(),
            kept,
            ..moved.expect("each layout has a new one")
        }
    }

    fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let counts = self.target.jumps.iter().map(|jump| &jump.count);
        counts.chain([&self.value]).chain(self.reduction.iter().map(|(_, terms)| terms))
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = &Place> {
        self.exprs().flat_map(Expr::loads)
    }

    pub(crate) fn layouts(&self) -> impl Iterator<Item = &Layout> {
        self.exprs().flat_map(Expr::layouts).chain([&self.target.layout])
    }

    /// The reduction `first` with this kernel, which reads its result, as its last step. They then need
    /// no buffer between them.
    pub(crate) fn after(&self, first: &Self) -> Option<Self> {
        let between = first.target.buffer;
        let shape = &first.sizes[..first.kept];
        let is_in_order =
            |place: &Place| place.jumps.is_empty() && place.layout == Layout::dense(&self.sizes);
        let fits = self.reduction.is_none()
            && self.target.jumps.is_empty()
            && self.sizes.iter().product::<usize>() == shape.iter().product()
            && self.loads().filter(|place| place.buffer == between).all(is_in_order);
        let load = |place: &Place| (place.buffer == between).then_some(Node::Reduced);
        let layout = |old: &Layout| {
            let mut new = old.reshaped(&self.sizes, shape)?;
            new.strides.resize(first.sizes.len(), 0);
            Some(new)
        };
        let last = self
            .rebuilt(Rebuilder::of_loads(&load))
            .filter(|_| fits)?
            .rebuilt(Rebuilder::of_layouts(&layout))?;
        Some(Self { target: last.target, value: last.value, ..first.clone() })
    }
}
