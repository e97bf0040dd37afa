//! The ops of TensorFlow and TFLite that take bounds as operands, where those are computed. The two
//! dialects agree on their operands and attributes.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Lowering, LoweringTarget, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::primitive::{Gather, Primitive};
use tensorkiln_ir::tensor::{DType, Dim, SliceMasks, Span, Term, Unary};
use tensorkiln_ir::{OpId, Value, require, rules};
use tensorkiln_nn as nn;
use tensorkiln_stablehlo as hlo;

use super::replace_by;

type Lowered = Result<Term, Declined>;

/// A range, slice or pad with computed bounds becomes StableHLO's dynamic ops.
pub(super) fn lower(rw: &mut Rewriter, op: OpId) -> Rewrite {
    lower_to(rw, op, &hlo::TARGET)
}

/// Gives the same ops a form that machine code can trace. An index out of range stays an error.
pub(crate) static LOWER_COMPUTED_BOUNDS: Pass = Pass::new(
    "lower-computed-bounds",
    Anchor::Module,
    "Turn slices whose bounds are computed into gathers",
    |ir, module, context| context.convert(ir, module, rules![lower_if_computed]),
);

fn lower_if_computed(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.operands(op).iter().skip(1).any(|&bound| rw.constant(bound).is_none()));
    lower_to(rw, op, &CHECKING)
}

/// StableHLO, whose gather takes the nearest element, but for that.
static CHECKING: LoweringTarget = LoweringTarget {
    dialect: &hlo::DIALECT,
    step: |l, step| match (step.primitive, step.operands) {
        (&Primitive::Gather(Gather { axis, batch_axes: 0 }), [x, indices]) => {
            let table = l.write(&x.move_axis(axis, 0)?)?;
            let added = indices.rank()?;
            let indices = l.write(indices)?;
            let rows = l.add(nn::Take { table, indices })?;
            let order =
                (added..added + axis).chain(0..added).chain(added + axis..step.result.rank()?);
            let gathered = l.trace(rows)?.transpose(&Vec::from_iter(order))?;
            l.write(&gathered)
        }
        _ => (hlo::TARGET.step)(l, step),
    },
    size: |rw, operand, axis| (hlo::TARGET.size)(rw, operand, axis),
};

fn lower_to(rw: &mut Rewriter, op: OpId, target: &'static LoweringTarget) -> Rewrite {
    let lower: fn(&mut Lowering, &[Term]) -> Lowered = match rw.name(op) {
        "tf.Range" | "tfl.range" => range,
        "tf.Slice" | "tfl.slice" => block,
        "tf.StridedSlice" | "tfl.strided_slice" => strided,
        "tf.Pad" | "tf.PadV2" | "tfl.pad" | "tfl.padv2" => pad,
        _ => return Err(Declined::NO_MATCH),
    };
    let mut l = Lowering::new(rw, target);
    let operands = l
        .operands(op)
        .to_vec()
        .into_iter()
        .map(|operand| l.trace(operand))
        .collect::<Result<Vec<_>, _>>()?;
    let result = lower(&mut l, &operands)?;
    replace_by(l, &[result])
}

/// The scalars of a vector operand, known where they can be.
fn entries(l: &Lowering, vector: &Term, position: usize) -> Result<Vec<Term>, Declined> {
    let known = l.term(l.operands(l.root())[position])?.partial_ints()?;
    let computed = vector.unstack(0, known.len())?;
    Ok(known
        .into_iter()
        .zip(computed)
        .map(|(known, entry)| known.map_or(entry, |number| vector.integer(number)))
        .collect())
}

fn range(l: &mut Lowering, operands: &[Term]) -> Lowered {
    let [start, limit, delta] = operands else { return Err(Declined::NO_MATCH) };
    let distance = limit.sub(start)?;
    let count = match start.dtype().is_float() {
        true => distance.div(delta)?.unary(Unary::Ceil)?,
        false => distance.add(delta)?.sub(&delta.unary(Unary::Sign)?)?.div(delta)?,
    };
    Ok(Term::iota(start.dtype(), l.as_size(&count.clamp(0.0, f64::INFINITY)?)?)?
        .mul(delta)?
        .add(start)?)
}

fn block(l: &mut Lowering, operands: &[Term]) -> Lowered {
    let [x, begin, size] = operands else { return Err(Declined::NO_MATCH) };
    let mut x = x.clone();
    for (axis, (begin, size)) in
        entries(l, begin, 1)?.into_iter().zip(entries(l, size, 2)?).enumerate()
    {
        x = match (begin.int(), size.int()) {
            (Ok(0), Ok(-1)) => x,
            (_, Ok(-1)) => l.span(&x, axis, [Some(begin), None], 1)?,
            (Ok(_), Ok(length)) => {
                l.resolved(&x)?.slice_from(axis, &begin, Dim::from_signed(length))?
            }
            (_, Ok(length)) => {
                let positions = Term::iota(begin.dtype(), Dim::from_signed(length))?.add(&begin)?;
                l.resolved(&x)?.gather(&positions, axis, 0)?
            }
            _ => {
                let end = size
                    .is_below(0.0)?
                    .select(&size.integer(i32::MAX.into()), &begin.add(&size)?)?;
                l.span(&x, axis, [Some(begin), Some(end)], 1)?
            }
        };
    }
    Ok(x)
}

fn strided(l: &mut Lowering, operands: &[Term]) -> Lowered {
    let [x, begin, end, strides] = operands else { return Err(Declined::NO_MATCH) };
    let mask = |name| l.attrs(l.root()).get(name).unwrap_or(0);
    let masks = SliceMasks {
        begin: mask("begin_mask"),
        end: mask("end_mask"),
        ellipsis: mask("ellipsis_mask"),
        new_axis: mask("new_axis_mask"),
        shrink_axis: mask("shrink_axis_mask"),
    };
    require!(l.attrs(l.root()).get("offset") != Some(true));
    let begin = entries(l, begin, 1)?;
    let end = entries(l, end, 2)?;
    let strides = strides.ints()?;
    require!(strides.len() <= i64::BITS as usize);
    let mut x = x.clone();
    let mut axis = 0;
    for at in 0..strides.len() {
        let is_set = |mask: i64, at: usize| mask >> at & 1 == 1;
        let bound = |mask, bounds: &[Term]| bounds.get(at).filter(|_| !is_set(mask, at)).cloned();
        if is_set(masks.ellipsis, at) {
            let later = (at + 1..strides.len()).filter(|&at| !is_set(masks.new_axis, at)).count();
            axis = x.rank()?.checked_sub(later).matched()?;
        } else if is_set(masks.new_axis, at) {
            x = x.expand_dims(axis as i64)?;
            axis += 1;
        } else if is_set(masks.shrink_axis, at) {
            x = l.resolved(&x)?;
            let index = bound(0, &begin).matched()?.convert(DType::I32)?;
            let from_end = index.add(&Term::of_size(DType::I32, x.dim(axis as i64)?))?;
            x = x.gather(&index.is_below(0.0)?.select(&from_end, &index)?, axis, 0)?;
        } else {
            x = l.span(
                &x,
                axis,
                [bound(masks.begin, &begin), bound(masks.end, &end)],
                strides[at],
            )?;
            axis += 1;
        }
    }
    Ok(x)
}

fn pad(l: &mut Lowering, operands: &[Term]) -> Lowered {
    let [x, amounts, filler @ ..] = operands else { return Err(Declined::NO_MATCH) };
    let mut side = |at| l.write(&amounts.slice_axis(1, Span::at(at, 1))?.squeeze(&[1])?);
    let edge_padding_low: Value = side(0)?;
    let edge_padding_high: Value = side(1)?;
    let interior_padding = l.write(&amounts.integer(0).broadcast_to(&[Dim::new(x.rank()?)])?)?;
    let operand = l.write(x)?;
    let padding_value = l.write(filler.first().unwrap_or(&x.literal(0.0)))?;
    let ty = l.ty(l.output());
    let padded = l.add_typed(
        hlo::DynamicPad {
            operand,
            padding_value,
            edge_padding_low,
            edge_padding_high,
            interior_padding,
        },
        ty,
    );
    Ok(l.trace(padded)?)
}
