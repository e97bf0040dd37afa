//! Widens the half-precision inputs and outputs of a mixed-precision model to `f32`.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{At, Ir, Use};

use super::prelude::*;

fn is_half(ir: &Ir, value: Value) -> bool {
    matches!(ir.ty(value).dtype(), Some(DType::F16 | DType::BF16))
}

/// Makes the halves among the `inputs` or the `outputs` `f32`, the one type that is quantized.
pub(super) fn widen(ir: &mut Ir, [inputs, outputs]: [bool; 2]) {
    for function in Func::all_public(ir) {
        let Some(body) = ir.body(function) else { continue };
        for argument in ir.arguments(body).to_vec() {
            if !inputs || !is_half(ir, argument) {
                continue;
            }
            let half = ir.ty(argument);
            let uses = Vec::from_iter(ir.uses(argument));
            let location = ir.value_location(argument).clone();
            ir.set_type(argument, half.with_element(DType::F32));
            for used in uses {
                if ir.is::<tfl::Cast>(used.user) && ir.ty(ir.result(used.user)) == ir.ty(argument) {
                    ir.replace_op(used.user, &[argument]);
                } else {
                    let cast = tfl::Cast { input: argument };
                    let narrowed = ir.build(At::Before(used.user), &location, cast, &[half]);
                    ir.set_operand(used, ir.result(narrowed));
                }
            }
        }
        let Some(end) = ir.last_op(body) else { continue };
        for (at, input) in ir.operands(end).to_vec().into_iter().enumerate() {
            if !outputs || !is_half(ir, input) {
                continue;
            }
            let wide = ir.ty(input).with_element(DType::F32);
            let before_narrowing = ir.producer(input).map(|cast: tfl::Cast| cast.input);
            let widened =
                before_narrowing.filter(|&value| ir.ty(value) == wide).unwrap_or_else(|| {
                    let location = ir.value_location(input).clone();
                    let cast = ir.build(At::Before(end), &location, tfl::Cast { input }, &[wide]);
                    ir.result(cast)
                });
            ir.set_operand(Use::new(end, at), widened);
            if let Some(unused) = ir.defining_op(input).filter(|&op| ir.is_dead(op)) {
                ir.erase(unused);
            }
        }
        Func::update_type(ir, function);
    }
}
