//! Converts convolutions to the channels-last layout that integer kernels take.

use tensorkiln_ir::tensor::Shape;

use super::prelude::*;

/// `convolution(x, w)` on floats in any other layout becomes `transpose(convolution(transpose(x),
/// transpose(w)))` with its channels last.
pub fn to_channels_last(rw: &mut Rewriter, conv: Convolution) -> Rewrite {
    let [input, kernel, output] = conv.dimension_numbers.orders()?;
    let dimension_numbers = ConvDims::channels_last(input.len() - 2);
    require!(conv.dimension_numbers != dimension_numbers);
    require!(
        [conv.lhs, conv.rhs, rw.output()]
            .iter()
            .all(|&value| rw.ty(value).quantization().is_none())
    );
    let lhs = transposed(rw, conv.lhs, &input)?;
    let rhs = transposed(rw, conv.rhs, &kernel)?;
    let ty = permuted(rw.ty(rw.output()), &output)?;
    let result = rw.add_typed(Convolution { lhs, rhs, dimension_numbers, ..conv }, ty);
    let mut back: Vec<usize> = (0..output.len()).collect();
    back.sort_by_key(|&axis| output[axis]);
    let result = transposed(rw, result, &back)?;
    rw.replace(result)
}

fn permuted(ty: Type, order: &[usize]) -> Result<Type, Declined> {
    let dims = ty.shape().matched()?.dims()?;
    require!(dims.len() == order.len());
    Ok(Type::tensor(Shape::new(order.iter().map(|&axis| dims[axis])), ty.element()))
}

fn transposed(rw: &mut Rewriter, operand: Value, order: &[usize]) -> Result<Value, Declined> {
    if order.is_sorted() {
        return Ok(operand);
    }
    let ty = permuted(rw.ty(operand), order)?;
    Ok(rw.add_typed(Transpose { operand, permutation: order.iter().copied().collect() }, ty))
}
