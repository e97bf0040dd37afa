//! Inputs of plain `uint8`, as cameras give them. TFLite Micro cannot cast those, but it can dequantize them.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};
use tensorkiln_ir::rewrite::Rewriter;
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Ir, Type, Use};

use crate::{Cast, Dequantize, Quantize, build};

/// Gives a scale of 1 to each such input that is only cast. The application passes the same bytes as before.
pub(in crate::target) fn scale_byte_inputs(ir: &mut Ir) {
    let bytes = Type::dialect(Uniform::new(Storage::full(8, false), Mapping::symmetric(1.0)));
    for function in Func::all_public(ir) {
        let inputs = ir.body(function).map(|body| ir.arguments(body).to_vec());
        for input in inputs.unwrap_or_default() {
            let casts = Vec::from_iter(ir.users(input));
            let is_only_cast = !casts.is_empty() && casts.iter().all(|&op| ir.is::<Cast>(op));
            let has_plain_result = |&op: &_| ir.ty(ir.result(op)).dtype().is_some();
            if ir.ty(input).dtype() != Some(DType::U8)
                || !is_only_cast
                || !casts.iter().all(has_plain_result)
            {
                continue;
            }
            ir.set_type(input, ir.ty(input).with_element(bytes));
            for cast in casts {
                let result = ir.result(cast);
                let is_float = ir.ty(result).dtype() == Some(DType::F32);
                // An NPU can requantize, where it has no floats.
                for user in Vec::from_iter(ir.users(result)) {
                    let storage = ir
                        .results(user)
                        .first()
                        .and_then(|&rounded| ir.ty(rounded).stored().dtype());
                    if is_float && ir.is::<Quantize>(user) && storage == Some(DType::I8) {
                        ir.set_operand(Use::new(user, 0), input);
                    }
                }
                if ir.is_unused(result) {
                    ir.erase(cast);
                } else if let Ok(value) = Rewriter::before(ir, cast, |rw| {
                    let floats = rw.add_typed(Dequantize { input }, rw.ty(input).expressed());
                    let dtype = rw.ty(result).term()?.dtype();
                    // Bytes above 127 must wrap around, and a cast of floats out of range is undefined.
                    let source = if dtype == DType::I8 {
                        build::cast(rw, floats, DType::I32)?
                    } else {
                        floats
                    };
                    build::cast(rw, source, dtype)
                }) {
                    ir.replace_op(cast, &[value]);
                }
            }
        }
        Func::update_type(ir, function);
    }
}
