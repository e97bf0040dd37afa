//! Legalizes constants, shapes, ranges and fills.

use super::prelude::*;

pub(super) fn rules() -> Vec<Rule> {
    let mut rules = rules![lower_const, lower_shapes, lower_size, lower_fill];
    rules.extend(renames! {
        Shape { input } => tfl::Shape { input };
        Range { start, limit, delta } => tfl::Range { start, limit, delta };
    });
    rules.extend([
        Rule::new("lower_zeros_like", |rw, tf::ZerosLike { x }| fill_like(rw, x, 0.0)),
        Rule::new("lower_ones_like", |rw, tf::OnesLike { x }| fill_like(rw, x, 1.0)),
    ]);
    rules
}

fn lower_const(rw: &mut Rewriter, _: tf::Const) -> Rewrite {
    let tensor = rw.term(rw.output())?.tensor()?.clone();
    let constant = rw.add_constant(tensor);
    rw.replace(constant)
}

fn lower_shapes(rw: &mut Rewriter, shapes: tf::ShapeN) -> Rewrite {
    let dtype = check_root(rw)?.first().matched()?.dtype();
    let each = shapes
        .input
        .into_iter()
        .map(|input| build::shape_of(rw, input, dtype))
        .collect::<Result<Vec<_>, _>>()?;
    rw.replace_all(&each)
}

fn lower_size(rw: &mut Rewriter, size: tf::Size) -> Rewrite {
    let input = build::shape_of(rw, size.input, check_root(rw)?[0].dtype())?;
    let axes = build::axes(rw, &[0])?;
    rw.replace_with(tfl::ReduceProd { input, axes, keep_dims: false })
}

fn lower_fill(rw: &mut Rewriter, fill: tf::Fill) -> Rewrite {
    let input = build::reshape(rw, fill.value, &[])?;
    rw.replace_with(tfl::Fill { dims: fill.dims, input })
}

fn fill_like(rw: &mut Rewriter, like: Value, value: f64) -> Rewrite {
    check_root(rw)?;
    let dims = build::shape_of(rw, like, DType::I32)?;
    let input = build::scalar(rw, like, value)?;
    rw.replace_with(tfl::Fill { dims, input })
}
