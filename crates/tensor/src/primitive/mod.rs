//! The operations from which all others are built. Each has its shape rule and its kernel side
//! by side, and a method on [`Term`] that applies it.

mod binary;
mod compare;
mod convolution;
mod dot;
mod gather;
mod join;
mod layout;
mod matrix;
mod reduce;
mod unary;
mod window;

pub use binary::Binary;
pub use compare::Comparison;
pub use dot::Contraction;
pub use layout::Span;
pub use reduce::Extreme;
pub use unary::Unary;
pub use window::{Padding, Window};

use crate::tensor::addressable_count;
use crate::{DType, Error, Result, Shape, Tensor, Term, ensure};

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
}

macro_rules! primitives {
    ($($module:ident::$name:ident),* $(,)?) => {
        #[derive(Clone, PartialEq)]
        pub(crate) enum Primitive {
            $($name($module::$name),)*
        }

        impl Primitive {
            pub(crate) fn rule(&self) -> &dyn Rule {
                match self {
                    $(Primitive::$name(rule) => rule,)*
                }
            }
        }

        $(impl From<$module::$name> for Primitive {
            fn from(rule: $module::$name) -> Primitive {
                Primitive::$name(rule)
            }
        })*
    };
}

primitives! {
    binary::Binary,
    compare::Comparison,
    compare::Select,
    convolution::Convolution,
    dot::Contraction,
    gather::Gather,
    gather::Iota,
    join::Concat,
    join::Pad,
    layout::Broadcast,
    layout::Reshape,
    layout::Slice,
    layout::Transpose,
    reduce::ArgReduce,
    reduce::Reduce,
    unary::Convert,
    unary::Unary,
    window::Slide,
}

impl Primitive {
    /// The result on known operands: a view or a splat if possible, computed now if small, and
    /// deferred otherwise.
    pub(crate) fn evaluate(
        self,
        operands: Vec<Tensor>,
        dtype: DType,
        sizes: &[usize],
    ) -> Result<Tensor> {
        let rule = self.rule();
        if !matches!(rule.flow(), Flow::Moves | Flow::Indexes) {
            let mut dtypes = operands.iter().map(Tensor::dtype).chain([dtype]);
            if let Some(dtype) = dtypes.find(|dtype| !dtype.is_real()) {
                return Err(Error::Unsupported(format!("arithmetic on {dtype}")));
            }
        }
        rule.check(&operands)?;
        if let Some(view) = rule.view(&operands, sizes) {
            return Ok(view);
        }
        if rule.is_elementwise() && !sizes.is_empty() && operands.iter().all(Tensor::is_splat) {
            let scalars: Vec<Tensor> = operands.iter().filter_map(Tensor::uniform).collect();
            return rule.compute(&scalars, dtype, &[]).splat(sizes);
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

/// Kernels that mix several tensors' elements cannot merge their string tables.
fn reject_strings(tensor: &Tensor, action: &str) -> Result<()> {
    match tensor.dtype() {
        DType::String => Err(Error::Unsupported(format!("{action} strings"))),
        _ => Ok(()),
    }
}

/// The element counts before, along and after an axis.
fn split_at_axis(sizes: &[usize], axis: usize) -> (usize, usize, usize) {
    (sizes[..axis].iter().product(), sizes[axis], sizes[axis + 1..].iter().product())
}
