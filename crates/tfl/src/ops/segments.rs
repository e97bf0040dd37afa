//! Ops that combine or replace parts of a tensor at computed places.

use tensorkiln_ir::tensor::Binary;

use super::prelude::*;

pub(super) const OPS: OpList = ops![
    UnsortedSegmentSum,
    UnsortedSegmentProd,
    UnsortedSegmentMax,
    UnsortedSegmentMin,
    DynamicUpdateSlice
];

macro_rules! segments {
    ($($name:ident $text:literal = $function:ident;)*) => {$(
        #[doc = concat!("[`Binary::", stringify!($function), "`] of the rows that have each id. A negative id drops its row.")]
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tfl.unsorted_segment_", $text), pure, implements(Semantics))]
        #[op(with = Builtin::new(Opcode::$name))]
        pub struct $name {
            /// The input.
            pub input: Value,
            /// The id of each row.
            pub segment_ids: Value,
            /// The number of the result's rows.
            pub num_segments: Value,
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                Ok(m[self.input].segments(Binary::$function, &m[self.segment_ids], &m[self.num_segments])?.into())
            }
        }
    )*};
}

segments! {
    UnsortedSegmentProd "prod" = Mul;
    UnsortedSegmentMax "max" = Max;
    UnsortedSegmentSum "sum" = Add;
    UnsortedSegmentMin "min" = Min;
}

/// Replaces a block from a computed start, which is moved so that the block lies inside.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.dynamic_update_slice", pure, implements(Semantics))]
#[op(with = Builtin::new(Opcode::DynamicUpdateSlice))]
pub struct DynamicUpdateSlice {
    /// The input.
    pub operand: Value,
    /// The block's new contents.
    pub update: Value,
    /// The block's first position along each axis.
    pub start_indices: Value,
}

impl Semantics for DynamicUpdateSlice {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.operand].dynamic_update_slice(&m[self.update], &m[self.start_indices])?.into())
    }
}
