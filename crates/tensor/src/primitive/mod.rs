//! The operations from which all others are built. Each has its shape rule and its kernel side
//! by side, and a method on [`Term`] that applies it. Only a [`Recipe`](crate::Recipe) shows them
//! as data.

mod arithmetic;
mod binary;
mod cast;
pub(crate) mod chain;
mod compare;
mod convolution;
mod dot;
mod exponential;
mod fourier;
mod gather;
mod gradient;
mod join;
mod layout;
mod matrix;
mod nonzero;
mod ranking;
mod reduce;
mod requantize;
mod scatter;
mod solve;
pub(crate) mod strings;
mod unary;
mod window;

pub use binary::Binary;
pub use cast::{Bitcast, Convert};
pub use compare::{Comparison, Select};
pub use convolution::Convolution;
pub use dot::Contraction;
pub use fourier::Fourier;
pub use gather::{Gather, Iota};
pub use gradient::{Cotangent, gradients};
pub use join::{Concat, Pad};
pub use layout::{Broadcast, Reshape, Slice, Span, Transpose};
pub use nonzero::Nonzero;
pub use ranking::Ranking;
pub use reduce::{ArgReduce, Extreme, Reduce};
pub use requantize::Requantize;
pub use scatter::{DynamicUpdateSlice, Scatter};
pub use solve::{Cholesky, Substitution};
pub use unary::Unary;
pub use window::{Padding, Slide, Window};

use crate::tensor::addressable_count;
use crate::{DType, Result, Shape, Tensor, Term, effort, ensure};

/// How knowledge of single elements passes through a primitive.
pub(crate) enum Flow {
    /// Elements of the operands are copied.
    Moves,
    /// Elements of the first operand are copied, as the second one directs.
    Indexes,
    /// A result is known where this primitive, applied to the operands' flags, gives true.
    Combines(Primitive),
    /// No result is known unless all operands are.
    Opaque,
}

/// What a part of a result needs of an operand.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// The same share of this axis.
    Along(usize),
    /// All of it.
    Whole,
}

impl Source {
    /// For an `operand` that is broadcast to the `result`.
    fn broadcast(operand: &[usize], result: &[usize], axis: usize) -> Self {
        let own = (axis + operand.len()).checked_sub(result.len());
        own.filter(|&own| operand[own] > 1).map_or(Self::Whole, Self::Along)
    }
}

pub(crate) trait Rule {
    /// The result's type, or what is wrong with the operands' types.
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)>;

    /// Rejects operand values that have no result. The kernel may run much later, and cannot fail.
    fn check(&self, _operands: &[Tensor]) -> Result<()> {
        Ok(())
    }

    /// The result as a view of the operands' stored bytes, where that is possible.
    fn view(&self, _operands: &[Tensor], _sizes: &[usize]) -> Option<Tensor> {
        None
    }

    /// Computes a non-empty result from stored operands.
    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor;

    fn flow(&self) -> Flow {
        Flow::Opaque
    }

    /// Whether each result depends only on the operands' elements at its own position.
    fn is_elementwise(&self) -> bool {
        false
    }

    /// What a part of the `result` along `axis` needs of the operand at an index, if the kernel can
    /// compute that part alone.
    fn source(
        &self,
        _index: usize,
        operand: &[usize],
        result: &[usize],
        axis: usize,
    ) -> Option<Source> {
        self.is_elementwise().then(|| Source::broadcast(operand, result, axis))
    }

    /// About how many multiplications the kernel takes, if those outnumber its elements.
    fn products(&self, _operands: &[Tensor], _sizes: &[usize]) -> f64 {
        0.0
    }
}

macro_rules! primitives {
    ($($name:ident),* $(,)?) => {
        /// One step of a formula.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Primitive {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)*
        }

        impl Primitive {
            pub(crate) fn rule(&self) -> &dyn Rule {
                match self {
                    $(Primitive::$name(rule) => rule,)*
                }
            }
        }

        $(impl From<$name> for Primitive {
            fn from(rule: $name) -> Primitive {
                Primitive::$name(rule)
            }
        })*
    };
}

primitives! {
    ArgReduce, Binary, Bitcast, Broadcast, Cholesky, Comparison, Concat, Contraction, Convert,
    Convolution, Fourier, Gather, Iota, Nonzero, DynamicUpdateSlice, Pad, Ranking, Reduce, Requantize,
    Reshape, Scatter, Select, Slice, Slide, Substitution, Transpose, Unary,
}

impl Primitive {
    /// Applies this primitive to other operands, as many as it had.
    pub fn apply(&self, operands: &[Term]) -> Result<Term> {
        Term::apply(self.clone(), &operands.iter().collect::<Vec<_>>())
    }

    /// The result on known operands: a view or a splat if possible, computed now if small, and
    /// deferred otherwise.
    pub(crate) fn evaluate(
        self,
        operands: Vec<Tensor>,
        dtype: DType,
        sizes: &[usize],
    ) -> Result<Tensor> {
        let rule = self.rule();
        effort::check_size(sizes.iter().product())?;
        let picks = matches!((rule.flow(), operands.len()), (Flow::Moves, 1) | (Flow::Indexes, _));
        if !picks
            && operands.iter().map(Tensor::dtype).chain([dtype]).any(|dtype| dtype == DType::String)
        {
            effort::check_step(&self, &operands, sizes)?;
            return strings::evaluate(self, &operands, dtype, sizes);
        }
        if let Some(view) = rule.view(&operands, sizes) {
            return Ok(view);
        }
        if rule.is_elementwise() && !sizes.is_empty() && operands.iter().all(Tensor::is_splat) {
            let scalars: Vec<Tensor> = operands.iter().filter_map(Tensor::uniform).collect();
            rule.check(&scalars)?;
            return rule.compute(&scalars, dtype, &[]).splat(sizes);
        }
        if rule.is_elementwise()
            && operands.iter().any(Tensor::repeats)
            && operands.iter().all(|operand| operand.unrepeated().is_small())
        {
            let small: Vec<Term> =
                operands.iter().map(|operand| operand.unrepeated().into()).collect();
            let (_, shape) = rule.infer(&small.iter().collect::<Vec<_>>())?;
            if shape != Shape::of(sizes) && shape.element_count() <= Some(Tensor::SMALL_BYTES) {
                return Ok(self.apply(&small)?.tensor()?.broadcast(sizes));
            }
        }
        effort::check_step(&self, &operands, sizes)?;
        rule.check(&operands)?;
        // An empty result needs no operands, which may be large.
        if sizes.contains(&0) {
            return Ok(self.compute(&[], dtype, sizes));
        }
        let bytes =
            addressable_count(dtype, sizes).map_or(usize::MAX, |count| count * dtype.size());
        let cheap = bytes <= Tensor::SMALL_BYTES && operands.iter().all(Tensor::is_small);
        let result = Tensor::deferred(self, operands, dtype, sizes);
        Ok(if cheap { result.computed() } else { result })
    }

    pub(crate) fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        match (sizes.contains(&0), dtype) {
            (true, DType::String) => {
                Tensor::from_strings(sizes, Vec::new()).expect("the shape is empty")
            }
            (true, _) => Tensor::dense(dtype, sizes, Default::default()),
            (false, _) => self.rule().compute(operands, dtype, sizes),
        }
    }
}

/// The element type that all operands must share.
fn common_dtype(operands: &[&Term]) -> Result<DType> {
    let dtype = operands[0].dtype();
    for operand in operands {
        ensure!(
            operand.dtype() == dtype,
            "element types {dtype} and {} must be equal",
            operand.dtype()
        );
    }
    Ok(dtype)
}

/// The element counts before, along and after an axis.
fn split_at_axis(sizes: &[usize], axis: usize) -> (usize, usize, usize) {
    (sizes[..axis].iter().product(), sizes[axis], sizes[axis + 1..].iter().product())
}
