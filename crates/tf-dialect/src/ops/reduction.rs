//! Reductions along axes.

use tensorkiln_ir::layout::Relayout;
use tensorkiln_ir::tensor::{Binary, Extreme, Unary};

use super::prelude::*;

pub(super) const OPS: OpList = ops![Sum, Prod, Max, Min, All, Any, Mean, ArgMax, ArgMin];

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident = $method:ident($($function:expr)?);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), pure, implements(Semantics, Relayout))]
        pub struct $name {
            /// The input.
            pub input: Value,
            /// The axes to reduce.
            pub reduction_indices: Value,
            /// Whether reduced axes stay, with size 1.
            #[op(default)]
            pub keep_dims: bool,
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let x = &m[self.input];
                let axes = x.axes(&m[self.reduction_indices].ints()?)?;
                Ok(x.$method($($function,)? &axes, self.keep_dims)?.into())
            }
        }
    )*};
}

reductions! {
    /// The sum along axes.
    Sum = reduce(Binary::Add);
    /// The product along axes.
    Prod = reduce(Binary::Mul);
    /// The greatest element along axes.
    Max = reduce(Binary::Max);
    /// The least element along axes.
    Min = reduce(Binary::Min);
    /// Whether all elements along axes are true.
    All = reduce(Binary::And);
    /// Whether any element along axes is true.
    Any = reduce(Binary::Or);
    /// The mean along axes.
    Mean = mean();
}

macro_rules! searches {
    ($($(#[$doc:meta])* $name:ident = $extreme:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), pure, implements(Semantics))]
        #[op(with = Outputs(&[Output::only(Element::AttrOr("output_type", DType::I64))]))]
        pub struct $name {
            /// The input.
            pub input: Value,
            /// The axis to search along.
            pub dimension: Value,
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let x = &m[self.input];
                let axis = x.axis(m[self.dimension].int()?)?;
                Ok(x.arg_reduce(Extreme::$extreme, axis, m.result_dtype()?)?.into())
            }
        }
    )*};
}

searches! {
    /// The position of the first greatest element along an axis.
    ArgMax = Max;
    /// The position of the first least element along an axis.
    ArgMin = Min;
}

/// Each element's `log(sum(exp(..)))` with those before it. Shifting by a running maximum keeps
/// small sums from vanishing beside later large ones.
fn cumulative_log_sum(x: &Term, axis: usize, exclusive: bool, reverse: bool) -> Result<Term> {
    let taps = x.dims()?[axis].known()?.max(1);
    let nothing = x.literal(f64::NEG_INFINITY);
    let mut amounts = vec![[0, 0]; x.rank()?];
    amounts[axis][usize::from(reverse)] = taps as i64 - i64::from(!exclusive);
    amounts[axis][usize::from(!reverse)] = -i64::from(exclusive);
    let log_sum = |a: &[Term], b: &[Term]| {
        let high = a[0].max(&b[0])?;
        let low = a[0].min(&b[0])?;
        let sum = low.sub(&high)?.unary(Unary::Exp)?.unary(Unary::Log1p)?.add(&high)?;
        Ok(vec![low.equals(f64::NEG_INFINITY)?.select(&high, &sum)?])
    };
    let window = tensorkiln_ir::tensor::Window::new(1, 1, tensorkiln_ir::tensor::Padding::Valid)?;
    Ok(Term::fold_window(&[x.pad_or_trim(&amounts, &nothing)?], (axis, taps, window), &log_sum)?
        .remove(0))
}

formulas! { FORMULAS, "tf.", m;
    /// The running sums along an axis.
    Cumsum(x, axis) { #[op(default)] exclusive: bool, #[op(default)] reverse: bool } =
        x.cumulative(Binary::Add, x.axis(axis.int()?)?, exclusive, reverse);
    /// The running products along an axis.
    Cumprod(x, axis) { #[op(default)] exclusive: bool, #[op(default)] reverse: bool } =
        x.cumulative(Binary::Mul, x.axis(axis.int()?)?, exclusive, reverse);
    /// The logarithms of the running sums of `exp(x)` along an axis.
    CumulativeLogsumexp(x, axis) { #[op(default)] exclusive: bool, #[op(default)] reverse: bool } =
        cumulative_log_sum(x, x.axis(axis.int()?)?, exclusive, reverse);
    /// The root of the sum of squares along axes.
    EuclideanNorm(input, reduction_indices) { #[op(default)] keep_dims: bool } = {
        let axes = input.axes(&reduction_indices.ints()?)?;
        input.mul(&input.conjugate()?)?.reduce(Binary::Add, &axes, keep_dims)?.unary(Unary::Sqrt)
    };
    /// Half the sum of all squares.
    L2Loss(t) = t.square()?.reduce(Binary::Add, &Vec::from_iter(0..t.rank()?), false)?.scale(0.5);
}
