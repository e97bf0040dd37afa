//! Ops that combine the elements along axes.

use tensorkiln_ir::tensor::{Binary, Extreme};

use super::prelude::*;

pub(super) const OPS: OpList = ops![
    Sum, ReduceProd, ReduceMax, ReduceMin, ReduceAll, ReduceAny, Mean, ArgMax, ArgMin, Cumsum,
    TopKV2
];

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident $text:literal = $method:ident($($function:expr)?);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tfl.", $text), pure, implements(Semantics))]
        #[op(with = Builtin::new(Opcode::$name)
            .options(OptionsTable::Reducer, &[Slot::Bool("keep_dims")]))]
        pub struct $name {
            /// The input.
            pub input: Value,
            /// The axes to reduce.
            pub axes: Value,
            /// Whether reduced axes stay, with size 1.
            pub keep_dims: bool,
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let x = &m[self.input];
                Ok(x.$method($($function,)? &x.axes(&m[self.axes].ints()?)?, self.keep_dims)?.into())
            }
        }
    )*};
}

reductions! {
    /// The sum along axes.
    Sum "sum" = reduce(Binary::Add);
    /// The product along axes.
    ReduceProd "reduce_prod" = reduce(Binary::Mul);
    /// The greatest element along axes.
    ReduceMax "reduce_max" = reduce(Binary::Max);
    /// The least element along axes.
    ReduceMin "reduce_min" = reduce(Binary::Min);
    /// Whether all elements along axes are true.
    ReduceAll "reduce_all" = reduce(Binary::And);
    /// Whether any element along axes is true.
    ReduceAny "reduce_any" = reduce(Binary::Or);
    /// The mean along axes.
    Mean "mean" = mean();
}

macro_rules! searches {
    ($($(#[$doc:meta])* $name:ident $text:literal = $extreme:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tfl.", $text), pure, implements(Semantics))]
        #[op(with = Builtin::new(Opcode::$name).options(OptionsTable::$name, &[Slot::ResultType]))]
        pub struct $name {
            /// The input.
            pub input: Value,
            /// The axis to search along.
            pub dim: Value,
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let x = &m[self.input];
                let dtype = m.result_dtype()?;
                ensure!(matches!(dtype, I32 | I64), "positions are i32 or i64, not {dtype}");
                Ok(x.arg_reduce(Extreme::$extreme, x.axis(m[self.dim].int()?)?, dtype)?.into())
            }
        }
    )*};
}

searches! {
    /// The position of the first greatest element along an axis.
    ArgMax "arg_max" = Max;
    /// The position of the first least element along an axis.
    ArgMin "arg_min" = Min;
}

/// The running sums along an axis.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.cumsum", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::Cumsum)
    .options(OptionsTable::Cumsum, &[Slot::Bool("exclusive"), Slot::Bool("reverse")]))]
pub struct Cumsum {
    /// The input.
    pub input: Value,
    /// The axis to sum along.
    pub axis: Value,
    /// Whether a sum leaves out its own element.
    #[op(default)]
    pub exclusive: bool,
    /// Whether the sums run from the end.
    #[op(default)]
    pub reverse: bool,
}

impl Semantics for Cumsum {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.input];
        let axis = m[self.axis].int()?;
        Ok(x.cumulative(Binary::Add, x.axis(axis)?, self.exclusive, self.reverse)?.into())
    }
}

/// The `k` greatest elements along the last axis in descending order, and their positions.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.topk_v2", results = 2, pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::TopKV2))]
pub struct TopKV2 {
    /// The input.
    pub input: Value,
    /// How many to keep.
    pub k: Value,
}

impl TopKV2 {
    /// The types that the kernel takes.
    pub const DTYPES: &[DType] = &[F32, I32, I64, U8];
}

impl Semantics for TopKV2 {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.input];
        let last = m[self.input].axis(-1)?;
        let positions = x.ranking(m[self.k].reshape(&[])?.to_dims()?[0])?.computed();
        Ok(vec![x.gather(&positions, last, last)?, positions].into())
    }
}
