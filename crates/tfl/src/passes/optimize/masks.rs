//! Attention masks that are turned into numbers, and then tested.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::{Value, require, rules};

use crate::{LogicalNot, NotEqual, SelectV2};

pub(super) fn rules() -> Vec<Rule> {
    rules![test_the_condition]
}

fn float(rw: &Rewriter, value: Value) -> Result<f64, Declined> {
    let constant =
        rw.constant(value).filter(|constant| constant.len() == 1 && constant.dtype().is_float());
    constant.matched()?.uniform_value().matched()
}

/// `select(c, a, b) != b` becomes `c`, and `select(c, a, b) != a` becomes `!c`, for unequal scalars `a` and `b`.
fn test_the_condition(rw: &mut Rewriter, NotEqual { lhs, rhs }: NotEqual) -> Rewrite {
    let select: SelectV2 = rw.producer(lhs)?;
    require!(
        rw.ty(select.condition) == rw.ty(rw.output())
            && super::dims(rw, lhs)? == super::dims(rw, select.condition)?
    );
    let tested = float(rw, rhs)?;
    match [float(rw, select.x)? != tested, float(rw, select.y)? != tested] {
        [true, false] => rw.replace(select.condition),
        [false, true] => rw.replace_with(LogicalNot { x: select.condition }),
        _ => Err(Declined::NO_MATCH),
    }
}
