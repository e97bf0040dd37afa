//! The passes of TensorFlow's quantizer for `tf` programs.

mod einsum;
mod lift;
mod merge_save;
mod preprocess;
mod quantize;
mod weights;

pub use lift::{LIFT_SPOTS, LIFT_WEIGHTED_OPS};
pub use merge_save::MERGE_SAVE_FUNCTION;
pub use preprocess::PREPROCESS;
pub use quantize::QUANTIZE;
pub use weights::QUANTIZE_WEIGHTS;

use tensorkiln_ir::rewrite::{Driver, Rewrite, Rewriter};
use tensorkiln_ir::{Traits, require, rules};

use prelude::*;

const OPSET: PassOption = PassOption::choice(
    "target-opset",
    "The ops that are to run the quantized program",
    &["TF", "XLA", "UNIFORM_QUANTIZED"],
);

/// The values of [`OPSET`].
#[derive(Clone, Copy, PartialEq)]
enum Opset {
    Tf,
    Xla,
    UniformQuantized,
}

impl Opset {
    fn chosen(context: &Context) -> Option<Self> {
        context.options.text(OPSET).map(|name| match name {
            "TF" => Self::Tf,
            "XLA" => Self::Xla,
            _ => Self::UniformQuantized,
        })
    }
}

/// The name of the lifted function that `op` calls, if it may be quantized. That name says what it does.
fn lifted_callee(ir: &Ir, op: OpId) -> Option<&'static str> {
    let is_marked = ir.is::<tf::PartitionedCall>(op) && ir.attrs(op).contains(spots::TRAIT);
    ir.callee(op).map(Symbol::as_str).filter(|name| is_marked && name.starts_with(spots::PREFIX))
}

/// A call of `function` that has neither operands nor results yet.
fn partitioned_call(function: Symbol) -> OpState {
    let mut call = OpState::new(tf::PartitionedCall::def());
    call.attrs.set("f", function);
    ["config", "config_proto", "executor_type"]
        .into_iter()
        .for_each(|name| call.attrs.set(name, String::new()));
    call
}

/// Folds constants and removes idle ops, as each of these passes does besides its own work.
fn tidy(ir: &mut Ir, scope: OpId) -> PassResult {
    Driver::new((tf::DIALECT.canonical_rules)().into_iter().chain(rules![put_constant_last]))
        .run(ir, scope)?;
    Ok(())
}

/// `op(constant, x)` becomes `op(x, constant)` if the op is commutative.
fn put_constant_last(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.has(op, Traits::COMMUTATIVE) && rw.def(op).is_in(&tf::DIALECT));
    require!(matches!(*rw.operands(op), [x, y] if rw.is_constant(x) && !rw.is_constant(y)));
    let mut swapped = rw.state(op);
    swapped.operands.reverse();
    rw.replace_with_state(swapped)
}

/// What every pass needs.
mod prelude {
    pub(super) use crate::quantize::annotations;
    pub(super) use tensorkiln_ir::dialects::func::Func;
    pub(super) use tensorkiln_ir::op::OpList;
    pub(super) use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
    pub(super) use tensorkiln_ir::tensor::DType;
    pub(super) use tensorkiln_ir::{
        At, Attr, Ir, Op, OpId, OpState, Symbol, SymbolTable, Type, Value, ops,
    };
    pub(super) use tensorkiln_tf_dialect as tf;

    pub(super) use crate::quantize::spots;
}
