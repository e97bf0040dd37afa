//! Weight-only quantization: inserts the casts that give a lifted call's weights their quantized type.

use tensorkiln_ir::Use;
use tensorkiln_quantize::spanning_type;

use super::method::{Method, Scales};
use super::prelude::*;
use super::{entry_function, product_in, remove_dead_ops};

/// Casts to 8 bits and back the constant weights of each call whose method is `weight_only_ptq`, unless they are
/// shared or not all finite.
pub static INSERT_WEIGHT_PARAM: Pass = Pass::new(
    "tf-stablehlo-insert-weight-param",
    Anchor::Function,
    "Declare 8 bits for the weights of calls that are marked as weight-only",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let mut marked = Vec::new();
    for call in ir.walk(function).into_iter().filter(|&op| entry_function(ir, op).is_some()) {
        marked.extend(Method::of(ir, call)?.weights_only(ir, call).map(|scales| (call, scales)));
    }
    remove_dead_ops(ir, function)?;
    let module =
        ir.parent_op(function).filter(|_| marked.iter().any(|entry| entry.1 == Scales::PerChannel));
    let symbols = module.map(|module| SymbolTable::of(ir, module)).unwrap_or_default();
    for (call, scales) in marked {
        insert_casts(ir, call, scales, &symbols);
    }
    Ok(())
}

fn insert_casts(ir: &mut Ir, call: OpId, scales: Scales, symbols: &SymbolTable) -> Option<()> {
    let arg = *ir.operands(call).get(1).filter(|&&operand| ir.has_one_use(operand))?;
    let constant = ir.defining_op(arg)?;
    let weights = ir.constant(arg).filter(|constant| constant.dtype() == DType::F32)?;
    let rank = weights.sizes().len();
    let axis = match scales {
        Scales::One => None,
        Scales::PerChannel => Some(channel_axis(ir, call, rank, symbols).or(rank.checked_sub(1))?),
        Scales::Along(axis) => Some(usize::try_from(axis).ok()?),
    };
    axis.is_none_or(|axis| axis < rank).then_some(())?;
    let floats = ir.ty(arg);
    let location = ir.location(constant).clone();
    let integers = floats.with_element(Type::dialect(spanning_type(weights, axis)?));
    let there =
        ir.build(At::After(constant), &location, annotations::Quantize { arg }, &[integers]);
    let back = ir.build(
        At::After(there),
        &location,
        annotations::Dequantize { arg: ir.result(there) },
        &[floats],
    );
    ir.set_operand(Use::new(call, 1), ir.result(back));
    Some(())
}

/// The axis of the weights along which the output channels of the called product run.
fn channel_axis(ir: &Ir, call: OpId, rank: usize, symbols: &SymbolTable) -> Option<usize> {
    let product = product_in(ir, symbols.lookup(entry_function(ir, call)?)?)?;
    match ir.get::<hlo::Convolution>(product) {
        Some(conv) => Some(conv.dimension_numbers.kernel_output_feature_dimension as usize),
        None => ir
            .get::<hlo::DotGeneral>(product)?
            .dot_dimension_numbers
            .free_rhs_axes(rank)
            .first()
            .copied(),
    }
}
