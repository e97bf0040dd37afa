//! The ops by which TensorFlow's quantizers note ranges and types in a program on floats.
//!
//! A [`Quantize`] followed by a [`Dequantize`] says which integers a tensor is to be stored in. Later passes
//! absorb such pairs into the ops between them.

use tensorkiln_ir::tensor::{Dim, Result};
use tensorkiln_ir::{
    Dense, Diagnostic, Dialect, Ir, Math, Op, OpId, Semantics, Terms, Type, Value, Verifier,
    Verify, ops,
};

/// The `quantization` dialect, which has the casts.
pub static CASTS: Dialect = Dialect {
    ops: &[ops![Quantize, Dequantize, StorageCast]],
    allows_undeclared_ops: true,
    ..Dialect::named("quantization")
};

/// The `quantfork` dialect, which has the statistics.
pub static STATISTICS: Dialect = Dialect {
    ops: &[ops![Stats]],
    passes: &[&super::import::IMPORT_STATS],
    allows_undeclared_ops: true,
    ..Dialect::named("quantfork")
};

macro_rules! casts {
    ($($(#[$doc:meta])* $name:ident $text:literal = |$m:ident, $arg:ident| $formula:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = $text, dialect = CASTS, pure, implements(Semantics))]
        pub struct $name {
            /// What is cast.
            pub arg: Value,
        }

        impl Semantics for $name {
            fn define(&self, $m: &Math) -> Result<Terms> {
                let $arg = self.arg;
                Ok($formula.into())
            }
        }
    )*};
}

casts! {
    /// The same numbers, quantized as the result's type says.
    Quantize "quantization.qcast" = |m, arg| m[arg].clone();
    /// The numbers that quantized elements stand for.
    Dequantize "quantization.dcast" = |m, arg| m[arg].clone();
    /// The same integers, with or without their quantized type.
    StorageCast "quantization.scast" =
        |m, arg| m.result_type()?.dequantize(m.ir().ty(arg).quantize(m[arg].clone())?)?;
}

/// Its operand, whose range is known.
#[derive(Clone, Debug, Op)]
#[op(name = "quantfork.stats", dialect = STATISTICS, forwards, implements(Verify))]
pub struct Stats {
    /// The tensor.
    pub arg: Value,
    /// The least and the greatest of its elements.
    #[op(name = "layerStats")]
    pub layer_stats: Dense,
    /// A row like `layer_stats` for each position along the axes from `axis` on.
    #[op(name = "axisStats")]
    pub axis_stats: Option<Dense>,
    /// The first of those axes.
    pub axis: Option<i64>,
}

impl Stats {
    /// Fails unless the ranges suit a tensor of type `ty`.
    pub(crate) fn check(&self, ty: Type) -> Result<(), Diagnostic> {
        if self.layer_stats.tensor().sizes() != [2] {
            return Err(Diagnostic::invalid("needs a range of two numbers"));
        }
        let Some(rows) = &self.axis_stats else { return Ok(()) };
        let axis = self.axis.ok_or_else(|| Diagnostic::invalid("needs the axis of its ranges"))?;
        let dims =
            ty.shape().and_then(|shape| shape.dims().ok()?.get(usize::try_from(axis).ok()?..));
        let count = dims.and_then(|dims| Dim::product(dims).get());
        if count.is_none_or(|count| rows.tensor().sizes() != [count, 2]) {
            return Err(Diagnostic::invalid(format!(
                "needs a range for each position of {ty} from axis {axis} on"
            )));
        }
        Ok(())
    }
}

impl Verify for Stats {
    fn verify(&self, v: &Verifier<'_>, _: OpId) -> Result<(), String> {
        self.check(v.ty(self.arg)).map_err(|error| error.message)
    }
}

/// The quantized value that `value` is the [`Dequantize`] of.
pub fn source(ir: &Ir, value: Value) -> Option<Value> {
    ir.producer(value).map(|Dequantize { arg }| arg)
}

/// The [`Quantize`] of `value`, if that is its only use.
pub fn destination(ir: &Ir, value: Value) -> Option<Value> {
    let cast =
        ir.users(value).next().filter(|&op| ir.has_one_use(value) && ir.is::<Quantize>(op))?;
    Some(ir.result(cast))
}
