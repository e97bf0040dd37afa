//! Abstract tensor values, on which one formula serves for shape inference, constant folding and tracing.

use std::sync::Arc;

use crate::effort::SPARED;
use crate::primitive::{Flow, Primitive};
use crate::shape::resolve_axis;
use crate::tensor::addressable_count;
use crate::trace::Trace;
use crate::{DType, Dim, Error, Result, Shape, Tensor, ensure};

/// What is known about a tensor: its element type, some of its shape, and perhaps its elements.
///
/// A small integer tensor can be known in part, so that shape arithmetic yields its fixed sizes
/// even when one size, such as the batch, is open.
#[derive(Clone, Debug)]
pub struct Term {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    pub(crate) content: Content,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Unknown,
    Known(Tensor),
    /// `values` holds a placeholder wherever `known` is false.
    Partial {
        values: Tensor,
        known: Tensor,
    },
    /// The elements are not known, but how to compute them is.
    Traced(Arc<Trace>),
}

/// Stands for unknown elements. It is safe to divide by.
const PLACEHOLDER: i64 = 1;

impl From<Tensor> for Term {
    fn from(tensor: Tensor) -> Term {
        Term { dtype: tensor.dtype(), shape: tensor.shape(), content: Content::Known(tensor) }
    }
}

impl Term {
    /// The most elements that a tensor may have and still be known in part.
    pub const MAX_PARTIAL: usize = 64;

    /// A tensor whose elements are not known.
    pub fn unknown(dtype: DType, shape: Shape) -> Term {
        Term { dtype, shape, content: Content::Unknown }
    }

    /// A scalar of this term's element type.
    pub fn literal(&self, value: f64) -> Term {
        Tensor::scalar(self.dtype, value).into()
    }

    /// A vector of integers, some of which may be unknown.
    pub fn from_ints(dtype: DType, values: &[Option<i64>]) -> Term {
        let known = values.iter().map(|value| i64::from(value.is_some())).collect();
        let values = values.iter().map(|value| value.unwrap_or(PLACEHOLDER)).collect();
        Term::partial(Tensor::vector(dtype, values), Tensor::vector(DType::Bool, known))
    }

    fn partial(values: Tensor, known: Tensor) -> Term {
        let flags = known.to_vec::<i64>();
        if !flags.contains(&0) {
            values.into()
        } else if !flags.contains(&1) {
            Term::unknown(values.dtype(), values.shape())
        } else {
            Term {
                dtype: values.dtype(),
                shape: values.shape(),
                content: Content::Partial { values, known },
            }
        }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// What is known of the shape.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The axes' sizes.
    pub fn dims(&self) -> Result<&[Dim]> {
        self.shape.dims()
    }

    /// The size of `axis`, which counts from the end if it is negative.
    pub fn dim(&self, axis: i64) -> Result<Dim> {
        Ok(self.dims()?[self.axis(axis)?])
    }

    /// The sizes of a tensor that must have `RANK` axes.
    pub fn dims_array<const RANK: usize>(&self) -> Result<[Dim; RANK]> {
        let ranked = self.with_rank(RANK)?;
        let dims = ranked.dims()?;
        Ok(std::array::from_fn(|axis| dims[axis]))
    }

    /// The number of axes.
    pub fn rank(&self) -> Result<usize> {
        Ok(self.dims()?.len())
    }

    /// Resolves an axis that counts from the end when negative.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        resolve_axis(axis, self.rank()?)
    }

    /// Resolves axes like [`axis`](Self::axis), and returns each once, in ascending order.
    pub fn axes(&self, axes: &[i64]) -> Result<Vec<usize>> {
        let mut axes = axes.iter().map(|&axis| self.axis(axis)).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        axes.dedup();
        Ok(axes)
    }

    /// The same tensor, which must have this shape too.
    pub fn with_shape(&self, shape: &Shape) -> Result<Term> {
        Ok(Term { shape: self.shape.unify(shape)?, ..self.clone() })
    }

    /// The same tensor, which must have this rank.
    pub fn with_rank(&self, rank: usize) -> Result<Term> {
        let fits = self.shape.rank().is_none_or(|actual| actual == rank);
        ensure!(fits, "expected a tensor of rank {rank}, not of shape {}", self.shape);
        self.with_shape(&Shape::of_rank(rank))
    }

    /// The elements, which must all be known.
    pub fn tensor(&self) -> Result<&Tensor> {
        match &self.content {
            Content::Known(tensor) => Ok(tensor),
            _ => Err(Error::Unknown("the value of an operand")),
        }
    }

    /// Whether nothing is known of the elements.
    pub fn is_unknown(&self) -> bool {
        matches!(self.content, Content::Unknown)
    }

    /// Whether a formula on this term could give no more than a type.
    pub fn is_opaque(&self) -> bool {
        matches!(self.content, Content::Unknown | Content::Partial { .. })
    }

    /// The same term with any deferred work done, for one that a formula uses over and over.
    pub fn computed(&self) -> Term {
        self.tensor().map_or_else(|_| self.clone(), |tensor| tensor.computed().into())
    }

    /// The elements of a short list of integers, each known or not.
    pub fn partial_ints(&self) -> Result<Vec<Option<i64>>> {
        ensure!(self.dtype.is_integer(), "expected integers, not {}", self.dtype);
        let count = self
            .shape
            .element_count()
            .ok_or(Error::Unknown("the length of a list of sizes or axes"))?;
        ensure!(count <= Tensor::SMALL_BYTES, "a list of {count} sizes or axes is too long");
        Ok(match &self.content {
            Content::Traced(trace) if let Some(sizes) = trace.elements() => {
                sizes.iter().map(|size| size.get().map(|size| size as i64)).collect()
            }
            Content::Unknown | Content::Traced(_) => vec![None; count],
            Content::Known(values) => values.to_vec().into_iter().map(Some).collect(),
            Content::Partial { values, known } => {
                let pairs = values.to_vec().into_iter().zip(known.to_vec::<i64>());
                pairs.map(|(value, known)| (known == 1).then_some(value)).collect()
            }
        })
    }

    /// The elements of a short list of integers, which must all be known.
    pub fn ints(&self) -> Result<Vec<i64>> {
        let known: Option<Vec<i64>> = self.partial_ints()?.into_iter().collect();
        known.ok_or(Error::Unknown("a size, index or axis operand"))
    }

    /// The only element of an integer tensor.
    pub fn int(&self) -> Result<i64> {
        let values = self.ints()?;
        ensure!(values.len() == 1, "expected one integer, not {}", values.len());
        Ok(values[0])
    }

    /// The elements of a short list of integers, which must be known and not negative.
    pub fn sizes(&self) -> Result<Vec<usize>> {
        self.to_dims()?.into_iter().map(Dim::known).collect()
    }

    /// Reads a list of integers as sizes, some of which may be unknown.
    pub fn to_dims(&self) -> Result<Vec<Dim>> {
        if let Content::Traced(trace) = &self.content
            && let Some(sizes) = trace.elements()
        {
            return Ok(sizes.to_vec());
        }
        let values = self.partial_ints()?;
        ensure!(values.iter().flatten().all(|&size| size >= 0), "sizes must not be negative");
        Ok(values.into_iter().map(|size| size.map_or(Dim::UNKNOWN, Dim::from_signed)).collect())
    }

    /// This tensor's shape as a vector.
    pub fn shape_vector(&self, dtype: DType) -> Term {
        match self.dims() {
            Ok(dims) if dims.iter().any(|dim| dim.is_symbolic()) => {
                let sizes: Vec<_> = dims.iter().map(|&dim| Term::of_size(dtype, dim)).collect();
                Term::stack(&sizes, 0).expect("scalars of one type stack")
            }
            Ok(dims) => {
                let sizes: Vec<_> =
                    dims.iter().map(|dim| dim.get().map(|size| size as i64)).collect();
                Term::from_ints(dtype, &sizes)
            }
            Err(_) => Term::unknown(dtype, Shape::of_rank(1)),
        }
    }

    /// Runs a primitive's shape rule, then its kernel as far as the operands are known.
    pub(crate) fn apply(primitive: impl Into<Primitive>, operands: &[&Term]) -> Result<Term> {
        let primitive = primitive.into();
        let (dtype, shape) = primitive.rule().infer(operands)?;
        let is_traced =
            operands.iter().any(|operand| matches!(operand.content, Content::Traced(_)))
                || shape.dims().is_ok_and(|dims| dims.iter().any(|dim| dim.is_symbolic()));
        if is_traced && let Some(sizes) = shape.sizes().filter(|sizes| sizes.contains(&0)) {
            return Ok(primitive.compute(&[], dtype, &sizes).into());
        }
        if is_traced && !operands.iter().any(|operand| operand.is_opaque()) {
            return Term::step(primitive, operands, dtype, shape);
        }
        let Some(sizes) = shape.sizes().filter(|sizes| addressable_count(dtype, sizes).is_some())
        else {
            return Ok(Term::unknown(dtype, shape));
        };
        if let Ok(tensors) = operands.iter().map(|operand| operand.tensor().cloned()).collect() {
            return match primitive.evaluate(tensors, dtype, &sizes) {
                Err(error) if error == SPARED => Ok(Term::unknown(dtype, shape)),
                result => result.map(Term::from),
            };
        }
        let partial = Term::apply_partly(&primitive, operands, dtype, &sizes);
        Ok(partial.unwrap_or_else(|| Term::unknown(dtype, shape)))
    }

    /// Runs the kernel on the values, and again on the flags that say which of them are known.
    fn apply_partly(
        primitive: &Primitive,
        operands: &[&Term],
        dtype: DType,
        sizes: &[usize],
    ) -> Option<Term> {
        let informative =
            operands.iter().any(|operand| !matches!(operand.content, Content::Unknown));
        if !informative
            || !dtype.is_integer()
            || sizes.iter().product::<usize>() > Term::MAX_PARTIAL
        {
            return None;
        }
        let parts = operands.iter().map(|operand| operand.values_and_flags());
        let (values, mut flags): (Vec<Tensor>, Vec<Tensor>) = parts.collect::<Option<_>>()?;
        let on_flags = match primitive.rule().flow() {
            Flow::Moves => primitive.clone(),
            Flow::Indexes => {
                flags[1] = operands[1].tensor().ok()?.clone();
                primitive.clone()
            }
            Flow::Combines(on_flags) => on_flags,
            Flow::Opaque => return None,
        };
        let values = primitive.clone().evaluate(values, dtype, sizes).ok()?;
        Some(Term::partial(values, on_flags.evaluate(flags, DType::Bool, sizes).ok()?))
    }

    fn values_and_flags(&self) -> Option<(Tensor, Tensor)> {
        if !self.dtype.is_integer() || self.shape.element_count()? > Term::MAX_PARTIAL {
            return None;
        }
        let sizes = self.shape.sizes()?;
        let filled = |dtype, value: i64| Tensor::scalar(dtype, value).splat(&sizes).ok();
        Some(match &self.content {
            Content::Unknown | Content::Traced(_) => {
                (filled(self.dtype, PLACEHOLDER)?, filled(DType::Bool, 0)?)
            }
            Content::Known(values) => (values.clone(), filled(DType::Bool, 1)?),
            Content::Partial { values, known } => (values.clone(), known.clone()),
        })
    }
}
