//! Splits the sums and means that would overflow their integer accumulator.

use tensorkiln_tfl::kernels::MAX_SUMMED_RUN;

use super::Rule;
use super::prelude::*;

pub(super) const RULES: &[Rule] = &[&in_stages];

/// `sum(x, axes)` or `mean(x, axes)` becomes one reduction per axis, and two for a long axis.
fn in_stages(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let of_sum = integer_root(rw, scheme).map(|sum: tfl::Sum| (sum.input, sum.axes));
    let of_mean = |_| integer_root(rw, scheme).map(|mean: tfl::Mean| (mean.input, mean.axes));
    let (mut x, axes) = of_sum.or_else(of_mean)?;
    let bits = scheme.activation_bits().matched()?;
    require!(on_integers(rw, rw.output(), bits).is_err());
    let source = rw.ty(x).term()?;
    let sizes = source.dims()?;
    let mut axes = source.axes(&rw.term(axes)?.ints()?)?;
    axes.retain(|&axis| sizes[axis] != Dim::ONE);
    axes.sort_unstable();
    for (at, &axis) in axes.iter().enumerate() {
        if let Some(length) = sizes[axis].get().filter(|&length| length > MAX_SUMMED_RUN) {
            let columns =
                (2..=length.isqrt()).rfind(|&divisor| length.is_multiple_of(divisor)).matched()?;
            let mut dims = rw.ty(x).term()?.dims()?.to_vec();
            dims.splice(axis..=axis, [length / columns, columns].map(Dim::new));
            let rows = build::reshape(rw, x, &dims)?;
            x = stage(rw, rows, axis, false, bits)?;
        }
        // The root itself takes the last.
        if at + 1 < axes.len() {
            x = stage(rw, x, axis, true, bits)?;
        }
    }
    let mut rest = rw.state(rw.root());
    rest.operands[0] = x;
    let rest = rw.add_state(rest);
    on_integers(rw, rw.result(rest), bits)
}

fn stage(rw: &mut Rewriter, input: Value, axis: usize, keep_dims: bool, bits: u32) -> Replaced {
    let axes = build::axes(rw, &[axis])?;
    let reduced = match rw.is::<tfl::Mean>(rw.root()) {
        true => rw.add(tfl::Mean { input, axes, keep_dims })?,
        false => rw.add(tfl::Sum { input, axes, keep_dims })?,
    };
    on_integers(rw, reduced, bits)
}

fn on_integers(ir: &Ir, reduced: Value, bits: u32) -> Replaced {
    require!(tfl::target::integer_kernel(ir, ir.defining_op(reduced).matched()?, bits).is_ok());
    Ok(reduced)
}
