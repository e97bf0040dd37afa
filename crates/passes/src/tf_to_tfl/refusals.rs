//! The ops that keep a model from being converted. Each rule only declines, with the cause and the way out.

use tensorkiln_ir::{Diagnostic, Ir, OpId};

use super::prelude::*;
use crate::trained_variables::find_update;

pub(super) fn rules() -> Vec<Rule> {
    rules![explain_placeholder, explain_training, explain_checkpoint, explain_sparse_step]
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
