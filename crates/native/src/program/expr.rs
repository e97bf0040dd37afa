//! A formula for the element at each position of a loop nest.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::tensor::primitive::Requantize;
use tensorkiln_ir::tensor::{Binary, Comparison, DType, Tensor, Unary};

use super::BufferId;
use super::layout::{Direction, Layout};

/// An expression DAG: formulas share their parts.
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
    Load(Place),
    /// The result of the kernel's reduction.
    Reduced,
    Apply(Operation, Vec<Expr>),
}

/// An elementwise primitive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operation {
    Unary(Unary),
    Binary(Binary),
    Compare(Comparison),
    Select,
    Convert,
    Bitcast,
    Requantize {
        result: Requantize,
        /// Whether each multiplier lies from 0 to 1/2, so that its shift is at least 1.
        shrinks: bool,
    },
}

/// An element of a buffer.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) buffer: BufferId,
    /// What is stored there, which is also the unit of the layout.
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
    pub(crate) jumps: Vec<Jump>,
    /// In a packed operand, the layout only leads to the first column of a panel. The others follow so far apart.
    pub(crate) column_stride: Option<usize>,
}

/// Moves a place by a computed number of steps.
#[derive(Clone, Debug)]
pub(crate) struct Jump {
    pub(crate) count: Expr,
    pub(crate) step: isize,
    /// The greatest count that stays in the buffer.
    pub(crate) last: usize,
    /// Whether the count is known to lie in `0..=last`. Any other is limited to that.
    pub(crate) is_in_range: bool,
}

/// Copies formulas with other places, and keeps shared parts shared.
pub(crate) struct Rebuilder<'a> {
    /// Gets a place whose jumps are rebuilt already. The rebuilding fails where it gives nothing.
    replace: &'a mut dyn FnMut(Place) -> Option<Node>,
    done: FxHashMap<*const Node, Expr>,
}

impl<'a> Rebuilder<'a> {
    pub(crate) fn new(replace: &'a mut dyn FnMut(Place) -> Option<Node>) -> Self {
        Self { replace, done: FxHashMap::default() }
    }

    fn load(&mut self, place: &Place) -> Option<Node> {
        let jump = |jump: &Jump| Some(Jump { count: self.expr(&jump.count)?, ..*jump });
        let jumps = place.jumps.iter().map(jump).collect::<Option<_>>()?;
        (self.replace)(Place { jumps, layout: place.layout.clone(), ..*place })
    }

    pub(crate) fn place(&mut self, place: &Place) -> Option<Place> {
        if let Node::Load(place) = self.load(place)? { Some(place) } else { None }
    }

    pub(crate) fn expr(&mut self, expr: &Expr) -> Option<Expr> {
        if let Some(done) = self.done.get(&Rc::as_ptr(&expr.node)) {
            return Some(done.clone());
        }
        let node = match &*expr.node {
            Node::Load(place) => self.load(place)?,
            Node::Apply(operation, operands) => Node::Apply(
                *operation,
                operands.iter().map(|operand| self.expr(operand)).collect::<Option<_>>()?,
            ),
            Node::Literal(_) | Node::Reduced => return Some(expr.clone()),
        };
        Some(self.done.entry(Rc::as_ptr(&expr.node)).or_insert(Expr::new(expr.dtype, node)).clone())
    }
}

impl Expr {
    pub(crate) fn new(dtype: DType, node: Node) -> Self {
        let depth = node.parts().map(|part| part.depth + 1).max().unwrap_or(0);
        Self { dtype, depth, node: node.into() }
    }

    pub(crate) fn literal(scalar: Tensor) -> Self {
        Self::new(scalar.dtype(), Node::Literal(scalar))
    }

    /// A load of `place`. Elements of 4 bits are widened to 8.
    pub(crate) fn load(place: Place) -> Self {
        Self::new(if place.dtype == DType::I4 { DType::I8 } else { place.dtype }, Node::Load(place))
    }

    pub(crate) fn apply(dtype: DType, operation: Operation, operands: Vec<Self>) -> Self {
        let node = Self::requantized_at_once(dtype, operation, &operands);
        Self::new(dtype, node.unwrap_or(Node::Apply(operation, operands)))
    }

    /// A microkernel may want its input wider, or with the other sign. A requantization gives that for free.
    fn requantized_at_once(dtype: DType, operation: Operation, operands: &[Self]) -> Option<Node> {
        let (source, offset) = match (operation, operands) {
            (Operation::Convert, [x]) if dtype == DType::I16 && x.dtype.bits() == 8 => (x, 0),
            (Operation::Binary(Binary::Xor), [bits, sign]) if dtype.bits() == 8 => {
                let [x] = bits.operands_of(Operation::Bitcast)? else { return None };
                let offset =
                    sign.number().filter(|number| number.abs() == 128.0 && x.dtype != dtype)?;
                (x, offset as i32)
            }
            _ => return None,
        };
        let Node::Apply(Operation::Requantize { result, shrinks }, operands) = &*source.node else {
            return None;
        };
        let [zero, least, greatest] =
            [result.zero, result.least, result.greatest].map(|number| number.wrapping_add(offset));
        let result = Requantize { dtype, zero, least, greatest };
        let cannot_wrap = *shrinks || offset == 0;
        cannot_wrap.then(|| {
            Node::Apply(Operation::Requantize { result, shrinks: *shrinks }, operands.clone())
        })
    }

    pub(crate) fn binary(function: Binary, x: Self, y: Self) -> Self {
        Self::apply(x.dtype, Operation::Binary(function), vec![x, y])
    }

    pub(crate) fn converted(self, dtype: DType) -> Self {
        if self.dtype == dtype { self } else { Self::apply(dtype, Operation::Convert, vec![self]) }
    }

    pub(crate) fn operands_of(&self, operation: Operation) -> Option<&[Self]> {
        match &*self.node {
            Node::Apply(own, operands) if *own == operation => Some(operands),
            _ => None,
        }
    }

    /// What this converts, or else itself.
    pub(crate) fn unconverted(&self) -> &Self {
        self.operands_of(Operation::Convert).map_or(self, |operands| &operands[0])
    }

    /// Its value, if it is a literal.
    pub(crate) fn number(&self) -> Option<f64> {
        if let Node::Literal(scalar) = &*self.node { scalar.uniform_value() } else { None }
    }

    /// The place that this loads, if it does no more and that place is known ahead.
    pub(crate) fn as_place(&self) -> Option<&Place> {
        match &*self.node {
            Node::Load(place) if place.jumps.is_empty() => Some(place),
            _ => None,
        }
    }

    pub(crate) fn with_places(&self, mut change: impl FnMut(Place) -> Place) -> Self {
        Rebuilder::new(&mut |place| Some(Node::Load(change(place))))
            .expr(self)
            .expect("each place has a new one")
    }

    /// See [`Layout::along`].
    pub(crate) fn along(&self, origin: &[(usize, isize)], axes: &[(usize, Direction)]) -> Self {
        self.with_places(|place| Place { layout: place.layout.along(origin, axes), ..place })
    }

    /// All its parts and itself, each once.
    pub(crate) fn parts(&self) -> Vec<&Self> {
        let mut found = vec![self];
        let mut seen = FxHashSet::default();
        let mut visited = 0;
        while let Some(&expr) = found.get(visited) {
            found.extend(expr.node.parts().filter(|part| seen.insert(Rc::as_ptr(&part.node))));
            visited += 1;
        }
        found
    }

    /// Whether any of its loads has a stride along `axis`.
    pub(crate) fn moves_along(&self, axis: usize) -> bool {
        self.loads().any(|place| place.stride(axis) != 0)
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = &Place> {
        let parts = self.parts().into_iter();
        parts
            .filter_map(|part| if let Node::Load(place) = &*part.node { Some(place) } else { None })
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
    pub(crate) fn dense(buffer: BufferId, dtype: DType, sizes: &[usize]) -> Self {
        Self { buffer, dtype, layout: Layout::dense(sizes), jumps: Vec::new(), column_stride: None }
    }

    /// See [`Layout::along`]. It must have no jumps.
    pub(crate) fn along(&self, origin: &[(usize, isize)], axes: &[(usize, Direction)]) -> Self {
        Self { layout: self.layout.along(origin, axes), jumps: Vec::new(), ..*self }
    }

    pub(crate) fn stride(&self, axis: usize) -> isize {
        self.layout.strides[axis]
    }

    /// Whether its jumps change along `axis`. One that depends on the reduction changes along all.
    pub(crate) fn jumps_along(&self, axis: usize) -> bool {
        self.jumps.iter().flat_map(|jump| jump.count.parts()).any(|part| match &*part.node {
            Node::Load(place) => place.stride(axis) != 0,
            node => matches!(node, Node::Reduced),
        })
    }

    /// Whether its layout alone says where each element is.
    pub(crate) fn is_affine(&self) -> bool {
        self.jumps.is_empty() && self.column_stride.is_none()
    }

    /// Whether both step through their buffers alike, byte for byte.
    pub(crate) fn is_in_step_with(&self, other: &Self) -> bool {
        self.is_affine()
            && other.is_affine()
            && self.dtype.size() == other.dtype.size()
            && self.layout == other.layout
    }
}
