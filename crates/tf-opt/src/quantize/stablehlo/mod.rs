//! TensorFlow's quantizer of StableHLO, which keeps each layer in a function that a `tf.XlaCallModule` calls.

mod lift;
mod merge_dequantize;
mod method;
mod partition;
mod quantize;
mod weight_param;

pub use lift::LIFT_SPOTS;
pub use merge_dequantize::MERGE_FUSION_WITH_DEQUANTIZE;
pub use partition::WRAP_IN_CALLS;
pub use quantize::QUANTIZE;
pub use weight_param::INSERT_WEIGHT_PARAM;

use tensorkiln_ir::Attrs;
use tensorkiln_ir::rewrite::Driver;
use tensorkiln_ir::tensor::Shape;

use prelude::*;

/// The calling convention of `XlaCallModule`, and the version of StableHLO in which its program is to be stored.
const VERSIONS: (i64, &str) = (9, "1.18.0");

/// Marks `function` as the program of a `tf.XlaCallModule`, and gives such a call without operands or results.
fn xla_call(ir: &mut Ir, function: OpId, name: Symbol, platforms: &[&str]) -> OpState {
    ir.attrs_mut(function).set(tf::XlaCallModule::OF_PROGRAM, ());
    let shapes = Func::signature(ir, function)
        .1
        .iter()
        .map(|ty| ty.shape().cloned().unwrap_or(Shape::UNRANKED));
    let mut call = OpState::new(tf::XlaCallModule::def());
    call.attrs = Attrs::new()
        .with("Sout", shapes.collect::<Vec<_>>())
        .with("module", String::new())
        .with(
            "platforms",
            platforms.iter().map(|&platform| platform.to_owned()).collect::<Vec<_>>(),
        )
        .with("version", VERSIONS.0)
        .with("has_token_input_output", false)
        .with("use_shardy_partitioner", false)
        .with(tf::XlaCallModule::ENTRY_FUNCTION, name)
        .with(tf::XlaCallModule::VERSION, VERSIONS.1.to_owned())
        .with(
            tf::XlaCallModule::MODULE_ATTRS,
            Attrs::new().with("jax.uses_shape_polymorphism", true),
        );
    for list in ["dim_args_spec", "disabled_checks", "function_list"] {
        call.attrs.set(list, Vec::<String>::new());
    }
    call
}

/// The function that stands for the program of `op`, if it is a `tf.XlaCallModule`.
fn entry_function(ir: &Ir, op: OpId) -> Option<Symbol> {
    ir.attrs(op).get(tf::XlaCallModule::ENTRY_FUNCTION).filter(|_| ir.is::<tf::XlaCallModule>(op))
}

/// The first convolution or `dot_general` of `function`.
fn product_in(ir: &Ir, function: OpId) -> Option<OpId> {
    ir.ops(ir.body(function)?)
        .find(|&op| ir.is::<hlo::Convolution>(op) || ir.is::<hlo::DotGeneral>(op))
}

fn remove_dead_ops(ir: &mut Ir, scope: OpId) -> PassResult {
    Driver::new([]).without_folding().run(ir, scope)?;
    Ok(())
}

/// What every pass needs.
mod prelude {
    pub(super) use crate::quantize::annotations;
    pub(super) use tensorkiln_ir::dialects::func::Func;
    pub(super) use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
    pub(super) use tensorkiln_ir::tensor::DType;
    pub(super) use tensorkiln_ir::{
        At, Attr, Ir, Op, OpId, OpState, Symbol, SymbolTable, Type, Value,
    };
    pub(super) use {tensorkiln_stablehlo as hlo, tensorkiln_tf_dialect as tf};

    pub(super) use crate::quantize::spots;
}
