//! Tiled evaluation of a deferred tensor, a slab of rows at a time. Each step of a formula would otherwise
//! need a buffer of the whole size, and pass through memory instead of the cache.

use std::io::{self, Write};

use crate::primitive::{Primitive, Source, Span};
use crate::tensor::Storage;
use crate::{Tensor, Term};

/// A slab has about this many elements in its widest step.
const SLAB: usize = 1 << 17;
/// It may have this many, so as to hold whole rows, or whole tiles of a transposed matrix.
const MAX_SLAB: usize = 1 << 22;

/// A tensor as runs of whole rows, which are computed apart and on any thread.
pub struct Slabs {
    formula: Formula,
    /// Each axis that is cut has a multiple of this size. A slab takes `step` of those shares.
    shares: usize,
    step: usize,
}

/// A formula in which all is computed that cannot be cut.
enum Formula {
    /// Every slab needs all of it.
    Whole(Tensor),
    /// A stored tensor, and the axis that is cut.
    Stored(Tensor, usize),
    /// The last step of a deferred tensor, and the axis that is cut.
    Step(Tensor, usize, Vec<Formula>),
}

struct Cutter<'a> {
    shares: usize,
    /// The most elements of any step that is cut.
    widest: usize,
    /// Computes a tensor that cannot be cut.
    compute: &'a mut dyn FnMut(&Tensor) -> Tensor,
}

impl Tensor {
    /// The positions `span` of a stored tensor's `axis`.
    pub(crate) fn part(&self, axis: usize, span: Span) -> Tensor {
        let part = Term::from(self.clone()).slice_axis(axis, span);
        part.and_then(|term| term.tensor().cloned()).expect("a part of a view is a view")
    }

    /// The elements in pieces that follow each other in row-major order. Each piece holds whole
    /// positions of the first axis that has several.
    pub fn slabs(&self) -> Slabs {
        Slabs::of(self, &mut Tensor::computed)
    }

    /// Writes [`to_bytes`](Self::to_bytes) without holding them all.
    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.slabs().iter().try_for_each(|slab| out.write_all(&slab.to_bytes()))
    }
}

impl Slabs {
    fn of(tensor: &Tensor, compute: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        let is_large = |tensor: &Tensor| tensor.len() > SLAB;
        let axis = tensor.sizes().iter().position(|&size| size > 1);
        let Some(axis) = axis.filter(|_| is_large(tensor) || operands(tensor).iter().any(is_large))
        else {
            return Self { formula: Formula::Whole(tensor.clone()), shares: 1, step: 1 };
        };
        let mut cutter = Cutter { shares: tensor.sizes()[axis], widest: 1, compute };
        let formula = cutter.cut(tensor, axis);
        let per_share = cutter.widest.div_ceil(cutter.shares);
        let tiled = SLAB.div_ceil(per_share).next_multiple_of(crate::strided::TILE);
        Self { formula, shares: cutter.shares, step: tiled.min(MAX_SLAB / per_share).max(1) }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.shares.div_ceil(self.step)
    }

    /// Computes the slab at `index`, which must be below the [`count`](Self::count).
    pub fn get(&self, index: usize) -> Tensor {
        let first = index * self.step;
        self.part(&self.formula, [first, self.step.min(self.shares - first)]).computed()
    }

    /// How many elements come before the slab at `index`.
    pub fn start(&self, index: usize) -> usize {
        let (Formula::Whole(all) | Formula::Stored(all, _) | Formula::Step(all, ..)) =
            &self.formula;
        all.len() / self.shares * self.step * index
    }

    /// Computes each in turn.
    pub fn iter(&self) -> impl Iterator<Item = Tensor> {
        (0..self.count()).map(|index| self.get(index))
    }

    fn part(&self, formula: &Formula, shares: [usize; 2]) -> Tensor {
        let scaled = |tensor: &Tensor, axis: usize| {
            shares.map(|count| count * (tensor.sizes()[axis] / self.shares))
        };
        match formula {
            Formula::Whole(tensor) => tensor.clone(),
            Formula::Stored(tensor, axis) => {
                let [first, count] = scaled(tensor, *axis);
                tensor.part(*axis, Span::at(first, count))
            }
            Formula::Step(tensor, axis, operands) => {
                let mut sizes = tensor.sizes().to_vec();
                let [_, count] = scaled(tensor, *axis);
                sizes[*axis] = count;
                let operands =
                    Vec::from_iter(operands.iter().map(|operand| self.part(operand, shares)));
                let primitive = primitive(tensor).expect("a step is deferred");
                primitive.compute(&operands, tensor.dtype(), &sizes)
            }
        }
    }
}

impl Cutter<'_> {
    fn cut(&mut self, tensor: &Tensor, axis: usize) -> Formula {
        self.widest = self.widest.max(tensor.len());
        let Some(sources) = self.sources(tensor, axis) else {
            return Formula::Stored((self.compute)(tensor), axis);
        };
        let operand = |(operand, source)| match source {
            Source::Along(axis) => self.cut(operand, axis),
            Source::Whole => Formula::Whole((self.compute)(operand)),
        };
        Formula::Step(
            tensor.clone(),
            axis,
            operands(tensor).iter().zip(sources).map(operand).collect(),
        )
    }

    /// What a part of `tensor` needs of each operand, if parts stay small that way.
    fn sources(&mut self, tensor: &Tensor, axis: usize) -> Option<Vec<Source>> {
        // An iota has no operand from which a part would learn where it starts.
        let rule = primitive(tensor).filter(|_| !operands(tensor).is_empty())?.rule();
        let mut shares = self.shares;
        let source = |(index, operand): (usize, &Tensor)| {
            let source = rule.source(index, operand.sizes(), tensor.sizes(), axis);
            if let Some(Source::Along(axis)) = source {
                shares = num_integer::gcd(shares, operand.sizes()[axis]);
            }
            source.filter(|_| !operand.is_empty())
        };
        let sources = operands(tensor).iter().enumerate().map(source).collect::<Option<_>>()?;
        (shares == self.shares || self.widest / shares <= MAX_SLAB).then(|| {
            self.shares = shares;
            sources
        })
    }
}

fn primitive(tensor: &Tensor) -> Option<&Primitive> {
    let Storage::Deferred { primitive, .. } = &tensor.0.storage else { return None };
    Some(primitive)
}

fn operands(tensor: &Tensor) -> &[Tensor] {
    let Storage::Deferred { operands, .. } = &tensor.0.storage else { return &[] };
    operands
}

/// The elements of `tensor`, if it is a conversion or a sum whose earlier steps are much larger
/// than itself. `stored` computes any other tensor.
pub(crate) fn compute(
    tensor: &Tensor,
    stored: &mut dyn FnMut(&Tensor) -> Tensor,
) -> Option<Tensor> {
    let operand = operands(tensor).first().filter(|_| tensor.len() > 1)?;
    let shrinks = match primitive(tensor)? {
        Primitive::Convert(_) | Primitive::Requantize(_) => true,
        Primitive::Reduce(_) => operand.view().is_none(),
        _ => false,
    };
    (shrinks && operand.len() >= 2 * SLAB).then(|| {
        let mut bytes = Vec::with_capacity(tensor.byte_len());
        Slabs::of(tensor, stored).iter().for_each(|slab| bytes.extend_from_slice(&slab.to_bytes()));
        Tensor::dense(tensor.dtype(), tensor.sizes(), bytes.into())
    })
}
