//! Which mixes of quantized types the specification allows. Whatever the mix, an op computes on the
//! numbers that its operands stand for.

use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::{Diagnostic, Ir, OpId, Traits, Type, check, ops};

use crate::*;

/// Fails if the specification does not allow the quantized types that `op` has.
pub fn check(ir: &Ir, op: OpId) -> Result<(), Diagnostic> {
    verify(ir, op).map_err(Diagnostic::invalid)
}

/// The verifier's form of [`check`].
pub(crate) fn verify(ir: &Ir, op: OpId) -> Result<(), String> {
    let operands = ir.types(ir.operands(op));
    let results = ir.types(ir.results(op));
    let all = || operands.iter().chain(&results).copied();
    if all().all(|ty| ty.quantization().is_none()) {
        return Ok(());
    }
    all().try_for_each(check_type)?;
    let rearranges = ir.is_any(
        op,
        ops![Reshape, DynamicReshape, Transpose, BroadcastInDim, DynamicBroadcastInDim],
    );
    let converts = ir.is_any(op, ops![Convert, UniformQuantize, UniformDequantize]);
    match (&operands[..], &results[..]) {
        (&[from, ..], &[to]) if rearranges => check_rearrangement(ir, op, from, to),
        (&[lhs, rhs, ..], &[result]) if ir.def(op).declares_attr("precision_config") => {
            check_product(ir, op, [lhs, rhs, result])
        }
        _ if ir.has(op, Traits::ELEMENTWISE) && !converts => {
            let data: Vec<_> = all()
                .filter(|ty| ty.dtype() != Some(tensorkiln_ir::tensor::DType::Bool))
                .map(Type::quantization)
                .collect();
            let data: Vec<&Uniform> = data
                .into_iter()
                .collect::<Option<_>>()
                .ok_or("mixes quantized and other tensors")?;
            let axes = data.iter().filter_map(|uniform| uniform.axis);
            let last = data[data.len() - 1];
            check!(
                data.iter().all(|uniform| (uniform.storage.bits, uniform.storage.signed)
                    == (last.storage.bits, last.storage.signed)),
                "mixes storage types"
            );
            check!(
                axes.clone().next().is_none() || ir.is::<Add>(op),
                "takes only tensors that have one scale"
            );
            check!(
                axes.map(Some).all(|axis| axis == last.axis),
                "needs its result quantized along its operands' axis"
            );
            Ok(())
        }
        _ => Ok(()),
    }
}

fn check_type(ty: Type) -> Result<(), String> {
    let Some(uniform) = ty.quantization() else { return Ok(()) };
    let float = uniform.expressed.dtype().ok_or("needs a known expressed type")?;
    let (low, high) = uniform.storage.range;
    for mapping in uniform.mappings.iter() {
        let rounded = float.float_from_bits(float.float_to_bits(mapping.scale));
        check!(
            rounded > 0.0 && rounded.is_finite(),
            "has the scale {}, which {float} cannot hold",
            mapping.scale
        );
        check!(
            (low..=high).contains(&mapping.zero_point),
            "has the zero point {}, outside {low} to {high}",
            mapping.zero_point
        );
    }
    match ty.stored().term().and_then(|stored| ty.dequantize(stored)) {
        Err(tensorkiln_ir::tensor::Error::Invalid(why)) => {
            Err(format!("has the type {ty}, in which {why}"))
        }
        _ => Ok(()),
    }
}

fn check_rearrangement(ir: &Ir, op: OpId, from: Type, to: Type) -> Result<(), String> {
    let (Some(before), Some(after)) = (from.quantization(), to.quantization()) else {
        return Err("cannot add or remove quantization".into());
    };
    let repeated =
        before.mappings.iter().cycle().take(after.mappings.len().max(before.mappings.len()));
    check!(
        before.storage == after.storage && repeated.eq(after.mappings.iter()),
        "must keep its operand's scales and zero points"
    );
    let (Some(old), Some(new)) = (before.axis, after.axis) else {
        check!(before.axis == after.axis, "must keep its operand's axis of quantization");
        return Ok(());
    };
    let list = |name| ir.attrs(op).get::<Ints>(name);
    let preceding = |ty: Type, axis| {
        ty.shape().and_then(|shape| {
            tensorkiln_ir::tensor::Dim::product(shape.dims().ok()?.get(..axis)?).get()
        })
    };
    let follows = match (list("permutation"), list("broadcast_dimensions")) {
        (Some(order), _) => order.get(new) == Some(&(old as i64)),
        (_, Some(places)) => places.get(old) == Some(&(new as i64)),
        _ => {
            before.mappings == after.mappings
                && preceding(from, old).zip(preceding(to, new)).is_none_or(|(a, b)| a == b)
        }
    };
    check!(follows, "moves its operand's axis of quantization elsewhere than to axis {new}");
    Ok(())
}

/// The weights may be quantized alone, or with both the input and the result.
fn check_product(ir: &Ir, op: OpId, types @ [lhs, _, result]: [Type; 3]) -> Result<(), String> {
    let [input, Some(weights), output] = types.map(Type::quantization) else {
        return Err("needs quantized weights".into());
    };
    check!(
        input.is_some() == output.is_some(),
        "needs both or neither of its input and result quantized"
    );
    check!(
        [lhs, result].iter().all(|ty| ty.expressed().element() == weights.expressed),
        "mixes expressed types"
    );
    check!(
        input.is_none_or(|uniform| uniform.storage.bits == weights.storage.bits),
        "mixes storage types"
    );
    let output_axis = output.and_then(|uniform| uniform.axis);
    check!(
        weights.axis.is_some() || output_axis.is_none(),
        "needs weights with a scale per channel for such a result"
    );
    let is_at = |axis: Option<usize>, wanted: i64| axis.is_none_or(|axis| axis as i64 == wanted);
    if let Some(dims) = ir.attrs(op).get::<ConvDims>("dimension_numbers") {
        let are_features = is_at(weights.axis, dims.kernel_output_feature_dimension)
            && is_at(output_axis, dims.output_feature_dimension);
        check!(are_features, "can have scales only along the output features");
    } else if let Some(dims) = ir.attrs(op).get::<DotDims>("dot_dimension_numbers") {
        check!(weights.mappings.are_symmetric(), "needs weights whose zero points are 0");
        check!(
            weights
                .axis
                .is_none_or(|axis| !dims.rhs_contracting_dimensions.contains(&(axis as i64))),
            "cannot have scales along a contracted axis"
        );
    }
    Ok(())
}
