//! Constants, shapes, and the ops that are left only if the model cannot be converted.

use tensorkiln_ir::{Diagnostic, Ir, OpId};

use super::prelude::*;
use crate::trained_variables::find_update;

pub(super) fn rules() -> Vec<Rule> {
    let mut rules = rules![
        lower_const,
        lower_shapes,
        lower_size,
        lower_fill,
        explain_placeholder,
        explain_training,
        explain_checkpoint,
        explain_sparse_step
    ];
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

fn explain_placeholder(_: &mut Rewriter, _: tf::Placeholder) -> Rewrite {
    Err(Declined::because(
        "the outputs need it, but it is not among the inputs; add it to `inputs`",
    ))
}

const LEFT_IN_TRAINING_MODE: &str = "it draws random numbers, as augmentation and dropout do in training; \
    pass the Keras model or its file instead, or call it with training=False and export that";

/// Seeded numbers in a program that trains nothing come from a layer that was exported in training mode. It would
/// make each prediction random.
pub(super) fn refuse_augmentation(ir: &Ir, function: OpId) -> Result<(), Diagnostic> {
    let draw = ir.walk(function).into_iter().find(|&op| ir.is::<tf::StatelessRandomUniformV2>(op));
    match draw.filter(|_| find_update(ir, ir.root()).is_none()) {
        Some(op) => Err(Diagnostic::unsupported(LEFT_IN_TRAINING_MODE)
            .context("cannot be converted")
            .of(ir, op)),
        None => Ok(()),
    }
}

fn explain_checkpoint(rw: &mut Rewriter, op: OpId) -> Rewrite {
    let name = rw.def(op).name().trim_end_matches("V2");
    require!(["tf.Save", "tf.SaveSlices", "tf.Restore", "tf.RestoreSlice"].contains(&name));
    Err(Declined::because(
        "LiteRT has no built-in op for files; have one signature return the variables and another \
         assign them from its inputs, or leave this one out with `signatures`",
    ))
}

fn explain_sparse_step(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).get::<tf::Optimizer>().is_some_and(|step| step.indices.is_some()));
    Err(Declined::because(
        "its indices may repeat; sum the gradients of each row first, with tf.unique",
    ))
}

fn explain_training(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).name().starts_with("tf.StatelessRandom"));
    Err(Declined::because(LEFT_IN_TRAINING_MODE))
}
