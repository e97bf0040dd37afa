//! The primitives reshape, transpose, broadcast and slice. Most results are views.

use super::{Flow, Rule, Source};
use crate::strided::{View, broadcast_strides};
use crate::{DType, Dim, Result, Shape, Tensor, Term, ensure};

impl Term {
    /// The same elements under another shape. A single unknown size is inferred from the rest.
    pub fn reshape(&self, dims: &[Dim]) -> Result<Term> {
        Term::apply(Reshape(dims.to_vec()), &[self])
    }

    /// Axis `i` of the result is axis `permutation[i]` of this tensor.
    pub fn transpose(&self, permutation: &[usize]) -> Result<Term> {
        Term::apply(Transpose(permutation.to_vec()), &[&self.with_rank(permutation.len())?])
    }

    /// Repeats this tensor along new leading axes and axes of size 1.
    pub fn broadcast_to(&self, dims: &[Dim]) -> Result<Term> {
        Term::apply(Broadcast(dims.to_vec()), &[self])
    }

    /// Keeps one span of each axis.
    pub fn slice(&self, spans: &[Span]) -> Result<Term> {
        Term::apply(Slice(spans.to_vec()), &[&self.with_rank(spans.len())?])
    }
}

impl Tensor {
    /// The smallest tensor of this rank that broadcasts to this one, as far as its layout tells.
    pub fn unrepeated(&self) -> Tensor {
        let Some(view) = self.view().filter(|_| !self.is_empty()) else { return self.clone() };
        let axes = self.sizes().iter().zip(&view.strides);
        let sizes: Vec<_> =
            axes.map(|(&size, &stride)| if stride == 0 { 1 } else { size }).collect();
        self.with_view(&sizes, view.clone())
    }

    /// Whether [`unrepeated`](Self::unrepeated) may give a smaller tensor.
    pub(crate) fn repeats(&self) -> bool {
        self.view().is_some_and(|view| view.strides.contains(&0))
    }

    pub(crate) fn transposed(&self, permutation: &[usize]) -> Tensor {
        let view = self.to_view();
        let sizes: Vec<usize> = permutation.iter().map(|&axis| self.sizes()[axis]).collect();
        let strides = permutation.iter().map(|&axis| view.strides[axis]).collect();
        self.with_view(&sizes, View { strides, ..view })
    }

    pub(crate) fn broadcast(&self, sizes: &[usize]) -> Tensor {
        let view = self.to_view();
        let strides = broadcast_strides(self.sizes(), &view.strides, sizes.len());
        self.with_view(sizes, View { strides, ..view })
    }
}

/// See [`Term::reshape`].
#[derive(Clone, Debug, PartialEq)]
pub struct Reshape(Vec<Dim>);

impl Rule for Reshape {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let x = operands[0];
        let mut dims = self.0.clone();
        if let Some(count) = x.shape().element_count() {
            let known: Vec<Dim> = dims.iter().copied().filter(|&dim| dim.is_known()).collect();
            let product = Dim::product(&known).known()?;
            let open = dims.len() - known.len();
            let fits = if open == 0 { count == product } else { count.is_multiple_of(product) };
            ensure!(fits, "cannot reshape {} to {dims:?}", x.shape());
            if open == 1 && product > 0 {
                dims.iter_mut()
                    .filter(|dim| !dim.is_known())
                    .for_each(|dim| *dim = Dim::new(count / product));
            }
        }
        Ok((x.dtype(), Shape::new(dims)))
    }

    fn view(&self, operands: &[Tensor], sizes: &[usize]) -> Option<Tensor> {
        let x = &operands[0];
        let view = operands[0].view()?;
        let mut own = x.sizes().iter().zip(&view.strides).filter(|(size, _)| **size != 1);
        let strides = if view.is_dense(x.sizes()) || x.is_empty() {
            crate::strided::row_major_strides(sizes)
        } else if view.is_splat(x.sizes()) {
            vec![0; sizes.len()]
        } else {
            // Any view can gain or lose axes of size 1.
            let stride = |&size: &usize| match size {
                1 => Some(0),
                _ => {
                    own.next().filter(|(own_size, _)| **own_size == size).map(|(_, &stride)| stride)
                }
            };
            sizes.iter().map(stride).collect::<Option<_>>()?
        };
        Some(x.with_view(sizes, View { strides, ..view.clone() }))
    }

    fn compute(&self, operands: &[Tensor], _: DType, sizes: &[usize]) -> Tensor {
        operands[0].with_view(sizes, View::dense(operands[0].to_bytes(), sizes))
    }

    fn flow(&self) -> Flow {
        Flow::Moves
    }

    /// The operand's axis is the one before which as many positions lie.
    fn source(&self, _: usize, operand: &[usize], result: &[usize], axis: usize) -> Option<Source> {
        let before = |sizes: &[usize], axis: usize| sizes[..axis].iter().product::<usize>();
        let mut axes = (0..operand.len()).filter(|&own| operand[own] > 1);
        axes.find(|&own| before(operand, own) == before(result, axis)).map(Source::Along)
    }
}

/// The methods shared by primitives whose kernel only makes a view.
macro_rules! always_a_view {
    () => {
        fn view(&self, operands: &[Tensor], sizes: &[usize]) -> Option<Tensor> {
            operands[0].view().map(|_| self.compute(operands, operands[0].dtype(), sizes))
        }

        fn flow(&self) -> Flow {
            Flow::Moves
        }
    };
}

/// See [`Term::transpose`].
#[derive(Clone, Debug, PartialEq)]
pub struct Transpose(pub Vec<usize>);

impl Rule for Transpose {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let dims = operands[0].dims()?;
        ensure!(
            self.0.len() == dims.len() && (0..dims.len()).all(|axis| self.0.contains(&axis)),
            "{:?} is not a permutation",
            self.0
        );
        Ok((operands[0].dtype(), Shape::new(self.0.iter().map(|&axis| dims[axis]))))
    }

    fn compute(&self, operands: &[Tensor], _: DType, _: &[usize]) -> Tensor {
        operands[0].transposed(&self.0)
    }

    fn source(&self, _: usize, _: &[usize], _: &[usize], axis: usize) -> Option<Source> {
        Some(Source::Along(self.0[axis]))
    }

    always_a_view!();
}

/// See [`Term::broadcast_to`].
#[derive(Clone, Debug, PartialEq)]
pub struct Broadcast(pub(crate) Vec<Dim>);

impl Rule for Broadcast {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let x = operands[0];
        let target = Shape::new(self.0.iter().copied());
        let shape = x.shape().broadcast(&target).and_then(|shape| shape.unify(&target));
        ensure!(shape.is_ok(), "cannot broadcast {} to {target}", x.shape());
        Ok((x.dtype(), shape?))
    }

    fn compute(&self, operands: &[Tensor], _: DType, sizes: &[usize]) -> Tensor {
        operands[0].broadcast(sizes)
    }

    fn source(&self, _: usize, operand: &[usize], result: &[usize], axis: usize) -> Option<Source> {
        Some(Source::broadcast(operand, result, axis))
    }

    always_a_view!();
}

/// Positions along an axis, as in Python's `begin:end:step`: bounds count from the end when
/// negative, and are clamped to the axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first position; `None` starts at the edge.
    pub begin: Option<i64>,
    /// The position to stop before; `None` runs to the other edge.
    pub end: Option<i64>,
    /// The distance between positions, negative to go backwards.
    pub step: i64,
}

impl Span {
    /// The whole axis.
    pub const ALL: Span = Span { begin: None, end: None, step: 1 };
    /// The whole axis, backwards.
    pub const REVERSED: Span = Span { begin: None, end: None, step: -1 };

    /// The `length` positions from `start` on.
    pub fn at(start: usize, length: usize) -> Span {
        let signed = |position| Some(Dim::new(position).signed());
        Span { begin: signed(start), end: signed(start.saturating_add(length)), step: 1 }
    }

    /// The one position `index`, which counts from the end when negative.
    pub(crate) fn only(index: i64) -> Span {
        Span { begin: Some(index), end: (index != -1).then(|| index.saturating_add(1)), step: 1 }
    }

    /// The first position and the number of positions, on an axis of `size`. The step is not 0.
    pub fn resolve(self, size: usize) -> (i64, usize) {
        let size = size as i64;
        let (low, high) = if self.step > 0 { (0, size) } else { (-1, size - 1) };
        let clamp = |bound: i64| if bound < 0 { bound + size } else { bound }.clamp(low, high);
        let (first, last) = if self.step > 0 { (low, high) } else { (high, low) };
        let begin = self.begin.map_or(first, clamp);
        let end = self.end.map_or(last, clamp);
        let distance = ((end - begin) * self.step.signum()).max(0) as u64;
        (begin, distance.div_ceil(self.step.unsigned_abs()) as usize)
    }
}

/// See [`Term::slice`].
#[derive(Clone, Debug, PartialEq)]
pub struct Slice(pub Vec<Span>);

impl Rule for Slice {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        ensure!(self.0.iter().all(|span| span.step != 0), "the step of a slice must not be 0");
        let dims = operands[0].dims()?.iter().zip(&self.0).map(|(&dim, span)| match *span {
            Span::ALL | Span::REVERSED => dim,
            _ => dim.map(|size| span.resolve(size).1),
        });
        Ok((operands[0].dtype(), Shape::new(dims)))
    }

    fn compute(&self, operands: &[Tensor], _: DType, sizes: &[usize]) -> Tensor {
        let mut view = operands[0].to_view();
        for ((span, &size), stride) in self.0.iter().zip(operands[0].sizes()).zip(&mut view.strides)
        {
            let (begin, length) = span.resolve(size);
            view.offset += if length > 0 { begin as isize * *stride } else { 0 };
            *stride *= if length > 1 { span.step as isize } else { 1 };
        }
        operands[0].with_view(sizes, view)
    }

    fn source(&self, _: usize, operand: &[usize], result: &[usize], axis: usize) -> Option<Source> {
        (self.0[axis].step == 1 && operand[axis] == result[axis]).then_some(Source::Along(axis))
    }

    always_a_view!();
}
