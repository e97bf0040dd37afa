//! Legalizes reductions.

use tensorkiln_ir::Op;

use super::prelude::*;

macro_rules! reductions {
    ($($source:ident => $target:ident),*) => {
        vec![$(Rule::new(concat!("lower_", stringify!($source)), |rw, op: tf::$source| {
            let tf::$source { input, reduction_indices, keep_dims } = op;
            lower_reduction(rw, input, reduction_indices, |axes| tfl::$target { input, axes, keep_dims })
        })),*]
    };
}

pub(super) fn rules() -> Vec<Rule> {
    let mut rules = reductions!(
        Sum => Sum, Prod => ReduceProd, Max => ReduceMax, Min => ReduceMin,
        All => ReduceAll, Any => ReduceAny, Mean => Mean
    );
    rules.extend(renames! {
        ArgMax { input, dimension } => tfl::ArgMax { input, dim: dimension };
        ArgMin { input, dimension } => tfl::ArgMin { input, dim: dimension };
    });
    rules
}

fn lower_reduction<T: Op>(
    rw: &mut Rewriter,
    input: Value,
    axes: Value,
    op: impl FnOnce(Value) -> T,
) -> Rewrite {
    let axes = rw.ty(input).term()?.axes(&rw.term(axes)?.ints()?)?;
    if axes.is_empty() {
        return rw.replace(input);
    }
    let axes = build::axes(rw, &axes)?;
    rw.replace_with(op(axes))
}
