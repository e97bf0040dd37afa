//! A formula for the element at each position of a loop nest.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{DType, Tensor};

use crate::layout::{Direction, Layout};

/// The position of a buffer in its program's list.
pub(crate) type BufferId = usize;

/// Formulas share their parts.
#[derive(Clone, Debug)]
pub(crate) struct Expr {
    pub(crate) dtype: DType,
    pub(crate) node: Rc<Node>,
    /// The longest chain of steps in it.
    pub(crate) depth: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Node {
    /// This scalar.
    Literal(Tensor),
    /// The number of the element at which this layout points.
    Position(Layout),
    Load(Place),
    /// The result of the kernel's reduction.
    Reduced,
    /// An elementwise primitive.
    Apply(Primitive, Vec<Expr>),
}

/// An element of a buffer.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) buffer: BufferId,
    pub(crate) layout: Layout,
    pub(crate) jumps: Vec<Jump>,
}

/// Moves a place by a computed number of steps, which is first limited to `0..=last`.
#[derive(Clone, Debug)]
pub(crate) struct Jump {
    pub(crate) count: Expr,
    pub(crate) last: usize,
    pub(crate) step: isize,
}

/// Copies formulas with changes, and keeps shared parts shared.
pub(crate) struct Rebuilder<'a> {
    layout: &'a dyn Fn(&Layout) -> Option<Layout>,
    load: &'a dyn Fn(&Place) -> Option<Node>,
    done: FxHashMap<*const Node, Expr>,
}

impl<'a> Rebuilder<'a> {
    /// One that fails where `layout` gives nothing.
    pub(crate) fn of_layouts(layout: &'a dyn Fn(&Layout) -> Option<Layout>) -> Self {
        Self { layout, load: &|_| None, done: FxHashMap::default() }
    }

    /// One that replaces the loads for which `load` gives something.
    pub(crate) fn of_loads(load: &'a dyn Fn(&Place) -> Option<Node>) -> Self {
        Self { layout: &|layout| Some(layout.clone()), load, done: FxHashMap::default() }
    }

    pub(crate) fn place(&mut self, Place { buffer, layout, jumps }: &Place) -> Option<Place> {
        let jumps = jumps
            .iter()
            .map(|jump| Some(Jump { count: self.expr(&jump.count)?, ..*jump }))
            .collect::<Option<_>>()?;
        Some(Place { buffer: *buffer, layout: (self.layout)(layout)?, jumps })
    }

    pub(crate) fn expr(&mut self, expr: &Expr) -> Option<Expr> {
        if let Some(done) = self.done.get(&Rc::as_ptr(&expr.node)) {
            return Some(done.clone());
        }
        let node = match &*expr.node {
            Node::Position(layout) => Node::Position((self.layout)(layout)?),
            Node::Load(place) => {
                (self.load)(place).or_else(|| self.place(place).map(Node::Load))?
            }
            Node::Apply(primitive, operands) => Node::Apply(
                primitive.clone(),
                operands.iter().map(|operand| self.expr(operand)).collect::<Option<_>>()?,
            ),
            Node::Literal(_) | Node::Reduced => return Some(expr.clone()),
        };
        Some(self.done.entry(Rc::as_ptr(&expr.node)).or_insert(Expr::new(expr.dtype, node)).clone())
    }
}

impl Expr {
    pub(crate) fn new(dtype: DType, node: Node) -> Self {
        Self {
            dtype,
            depth: node.parts().map(|part| part.depth + 1).max().unwrap_or(0),
            node: node.into(),
        }
    }

    pub(crate) fn literal(scalar: Tensor) -> Self {
        Self::new(scalar.dtype(), Node::Literal(scalar))
    }

    pub(crate) fn load(dtype: DType, place: Place) -> Self {
        Self::new(dtype, Node::Load(place))
    }

    pub(crate) fn apply(
        dtype: DType,
        primitive: impl Into<Primitive>,
        operands: Vec<Self>,
    ) -> Self {
        Self::new(dtype, Node::Apply(primitive.into(), operands))
    }

    /// The place that this loads, if it does no more and that place is known ahead.
    pub(crate) fn as_place(&self) -> Option<&Place> {
        if let Node::Load(place) = &*self.node {
            Some(place).filter(|place| place.jumps.is_empty())
        } else {
            None
        }
    }

    /// See [`Layout::along`].
    pub(crate) fn along(&self, origin: &[(usize, isize)], axes: &[(usize, Direction)]) -> Self {
        Rebuilder::of_layouts(&|layout| Some(layout.along(origin, axes)))
            .expr(self)
            .expect("each layout has a new one")
    }

    /// All its nodes, each once.
    pub(crate) fn nodes(&self) -> Vec<&Node> {
        let mut found = vec![&*self.node];
        let mut seen = FxHashSet::default();
        let mut visited = 0;
        while let Some(&node) = found.get(visited) {
            found.extend(
                node.parts()
                    .filter(|part| seen.insert(Rc::as_ptr(&part.node)))
                    .map(|part| &*part.node),
            );
            visited += 1;
        }
        found
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = &Place> {
        self.nodes()
            .into_iter()
            .filter_map(|node| if let Node::Load(place) = node { Some(place) } else { None })
    }

    pub(crate) fn layouts(&self) -> impl Iterator<Item = &Layout> {
        self.nodes().into_iter().filter_map(|node| match node {
            Node::Load(Place { layout, .. }) | Node::Position(layout) => Some(layout),
            _ => None,
        })
    }
}

impl Node {
    fn parts(&self) -> impl Iterator<Item = &Expr> {
        let (operands, jumps): (&[Expr], &[Jump]) = match self {
            Self::Apply(_, operands) => (operands, &[]),
            Self::Load(place) => (&[], &place.jumps),
            _ => (&[], &[]),
        };
        operands.iter().chain(jumps.iter().map(|jump| &jump.count))
    }
}

impl Place {
    pub(crate) fn dense(buffer: BufferId, sizes: &[usize]) -> Self {
        Self { buffer, layout: Layout::dense(sizes), jumps: Vec::new() }
    }

    /// See [`Layout::along`].
    pub(crate) fn along(&self, origin: &[(usize, isize)], axes: &[(usize, Direction)]) -> Self {
        Rebuilder::of_layouts(&|layout| Some(layout.along(origin, axes)))
            .place(self)
            .expect("each layout has a new one")
    }

    /// Whether its jumps change along `axis`.
    pub(crate) fn jumps_along(&self, axis: usize) -> bool {
        self.jumps
            .iter()
            .flat_map(|jump| jump.count.layouts())
            .any(|layout| layout.strides[axis] != 0)
    }
}
