//! MediaPipe takes no `int8`. QuantizeStage changes only ports of floats, so this changes those that a file came with.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{At, Ir, OpId, Type, Use, Value};
use tensorkiln_tfl::build;

/// The type that has the numbers of `ty` in unsigned bytes, if that has them in signed ones.
fn unsigned(ty: Type) -> Option<Type> {
    let Mapping { scale, zero_point } = ty.quantization()?.mappings.only()?;
    let uniform =
        Uniform::new(Storage::full(8, false), Mapping { scale, zero_point: zero_point + 128 });
    (ty.stored().dtype() == Some(DType::I8)).then(|| ty.with_element(Type::dialect(uniform)))
}

fn requantize(ir: &mut Ir, at: At, value: Value, ty: Type) -> Value {
    let op = ir.insert(at, build::quantize(value, ty).located(ir.value_location(value)));
    ir.result(op)
}

/// Makes the `int8` among the `inputs` or the `outputs` of `function` `uint8`.
pub(super) fn make_unsigned(
    ir: &mut Ir,
    function: OpId,
    [inputs, outputs]: [bool; 2],
) -> Option<()> {
    let body = ir.body(function)?;
    for argument in ir.arguments(body).to_vec() {
        let signed = ir.ty(argument);
        let Some(ty) = unsigned(signed).filter(|_| inputs) else { continue };
        let uses = Vec::from_iter(ir.uses(argument));
        ir.set_type(argument, ty);
        let restored = requantize(ir, At::Start(body), argument, signed);
        uses.into_iter().for_each(|used| ir.set_operand(used, restored));
    }
    let end = ir.last_op(body)?;
    for (at, result) in ir.operands(end).to_vec().into_iter().enumerate() {
        let Some(ty) = unsigned(ir.ty(result)).filter(|_| outputs) else { continue };
        let changed = requantize(ir, At::Before(end), result, ty);
        ir.set_operand(Use::new(end, at), changed);
    }
    Func::update_type(ir, function);
    Some(())
}
