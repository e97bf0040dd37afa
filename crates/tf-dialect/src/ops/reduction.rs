//! Ops that combine the elements along axes.

use tensorkiln_ir::tensor::{Binary, Extreme};

use super::prelude::*;

pub(super) const OPS: OpList = ops![Sum, Prod, Max, Min, All, Any, Mean, ArgMax, ArgMin];

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident = $method:ident($($function:expr)?);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), pure, implements(Semantics))]
        pub struct $name {
            pub input: Value,
            pub reduction_indices: Value,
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
            pub input: Value,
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
