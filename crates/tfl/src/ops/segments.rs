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
    ($($name:ident $text:literal = $function:ident, $code:literal, $since:expr;)*) => {$(
        #[doc = concat!("[`Binary::", stringify!($function), "`] of the rows that have each id. A negative id drops its row.")]
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tfl.unsorted_segment_", $text), pure, implements(Semantics))]
        #[op(with = Builtin::new($code, $since).takes(&[F32, I32]))]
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
    UnsortedSegmentProd "prod" = Mul, 153, (2, 10);
    UnsortedSegmentMax "max" = Max, 154, (2, 10);
    UnsortedSegmentSum "sum" = Add, 155, (2, 10);
    UnsortedSegmentMin "min" = Min, 157, (2, 11);
}

/// Replaces a block from a computed start, which is moved so that the block lies inside.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.dynamic_update_slice", pure, implements(Semantics))]
#[op(with = Builtin::new(151, (2, 9)).takes(&[F32, I32, I64, I8, Bool])
    .int8(1, (2, 9)).int16(4, (2, 20)).scaling(Scaling::Selects)
    .versions(&[version(2, (2, 17), Test(|ir, op| ir.operands(op).get(2).is_some_and(|&it| ir.ty(it).dtype() == Some(I64))))]))]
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
        Ok(m[self.operand].overwrite(&m[self.update], &m[self.start_indices])?.into())
    }
}
