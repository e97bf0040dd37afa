//! Lays weights out as the quantized ops take them.

use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::tensor::{Dim, Term};
use tensorkiln_ir::{Attrs, Dense, Use};

use super::prelude::*;
use super::{OPSET, Opset, lifted_callee, tidy};

/// Turns `tf.Const` into `arith.constant`. For ops with a scale per channel, it also reshapes the weights of
/// lifted depthwise convolutions from `[H, W, C, M]` to `[H, W, 1, C * M]`. The opset is `UNIFORM_QUANTIZED`
/// unless one is given.
pub static PREPROCESS: Pass = Pass::new(
    "quant-preprocess-op",
    Anchor::Module,
    "Give lifted depthwise convolutions weights with one axis of channels",
    run,
)
.with_options(&[OPSET, METHOD, PER_CHANNEL]);

const METHOD: PassOption = PassOption::choice(
    "quantization-method",
    "For XLA, weights are reshaped only with `weight_only`",
    &["ptq", "drq", "weight_only"],
);
const PER_CHANNEL: PassOption = PassOption::flag(
    "enable-per-channel-quantization",
    "For XLA, weights are reshaped only with this",
);

fn run(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    tidy(ir, module)?;
    let reshapes = match Opset::chosen(context).unwrap_or(Opset::UniformQuantized) {
        Opset::Tf => false,
        Opset::Xla => {
            context.options.flag(PER_CHANNEL) && context.options.text(METHOD) == Some("weight_only")
        }
        Opset::UniformQuantized => true,
    };
    let mut symbols = SymbolTable::of(ir, module);
    for call in ir.walk(module).into_iter().rev().filter(|_| reshapes) {
        join_channels(ir, call, &mut symbols);
    }
    for op in ir.walk(module) {
        let Some(tf::Const { value: Attr::Dense(value) }) = ir.get(op) else { continue };
        let dtype = value.tensor().dtype();
        if value.ty() == ir.ty(ir.result(op)) && dtype != DType::String && !dtype.is_unsigned() {
            ir.set_def(op, arith::Constant::def());
            *ir.attrs_mut(op) = Attrs::new().with("value", value);
        }
    }
    tidy(ir, module)
}

/// Gives `call` reshaped weights, and a copy of its function that takes those.
fn join_channels(ir: &mut Ir, call: OpId, symbols: &mut SymbolTable) -> Option<()> {
    let name = lifted_callee(ir, call).filter(|name| name.contains("depthwise_conv2d"))?;
    let weights =
        ir.constant(*ir.operands(call).get(1)?).filter(|constant| constant.dtype().is_float())?;
    let &[height, width, channels @ (2..), multiplier] = weights.sizes() else { return None };
    let joined = Term::from(weights.clone())
        .reshape(&[height, width, 1, channels * multiplier].map(Dim::new));
    let joined = Dense::from(joined.ok()?.tensor().ok()?.clone());
    let function = symbols.lookup(Symbol::new(name))?;
    let argument = *ir.arguments(ir.body(function)?).get(1)?;

    let mut copies = Default::default();
    let name = symbols.fresh(name);
    let copy = ir.copy_op(function, At::After(function), &mut copies);
    ir.attrs_mut(copy).set("sym_name", name.as_str().to_owned());
    ir.set_type(copies[&argument], joined.ty());
    Func::update_type(ir, copy);
    let constant = arith::constant(joined).located(ir.value_location(ir.operands(call)[1]));
    let constant = ir.insert(At::Before(call), constant);
    ir.set_operand(Use::new(call, 1), ir.result(constant));
    ir.attrs_mut(call).set("f", name);
    Some(())
}
