//! Composite op fusion: a function that names the operation it implements becomes one op of LiteRT's.

mod custom;
mod keras;
mod lstm_cell;
mod text;

use indexmap::IndexSet;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::tf_type::FuncAttr;
use tensorkiln_ir::pass::{Anchor, Pass, PassOption};
use tensorkiln_ir::{Attr, Attrs, Ir, OpId, OpState, Symbol, Type};
use tensorkiln_passes::tf_to_tfl::DETECTION;
use tensorkiln_passes::tf_to_tfl::composites::{
    Composite, Fused, IMPLEMENTS, entry, options, replace_bodies,
};

use super::prelude::*;

const FUSE_TEXT: PassOption = PassOption::flag(
    "fuse-tftext",
    "Also turn TF.Text's tokenizer, n-grams and projection into custom ops",
);

/// Replaces the body of each function whose `tf._implements` or `tf.api_implements` names something
/// that LiteRT has one op for. It trusts that name, and leaves a function whose signature does not fit.
pub static FUSE_COMPOSITES: Pass = Pass::new(
    "tfl-prepare-composite-funcs-tf",
    Anchor::Module,
    "Replace the bodies of functions that implement an LSTM, a lookup or a custom op with that op",
    |ir, module, context| {
        let fuses_text = context.options.flag(FUSE_TEXT);
        let functions = candidates(ir, module);
        Ok(ir.atomically(|ir| {
            replace_bodies(ir, module, functions, &|composite| fuse(composite, fuses_text))
        })?)
    },
)
.with_options(&[FUSE_TEXT]);

const IMPLEMENTS_API: &str = "tf.api_implements";

fn candidates(ir: &Ir, module: OpId) -> Vec<OpId> {
    let need_states = keras::need_final_states(ir, module);
    let is_candidate = |&function: &OpId| {
        ir.attrs(function).contains(IMPLEMENTS)
            || ir.attrs(function).contains(IMPLEMENTS_API)
                && ir.symbol(function).is_some_and(|name| !need_states.contains(&name))
    };
    Func::all_in(ir, module).into_iter().filter(is_candidate).collect()
}

fn fuse(composite: &mut Composite, fuses_text: bool) -> Fused {
    let implements = composite.attrs.attr(IMPLEMENTS).cloned();
    if let Some(FuncAttr { name, attrs }) = implements.as_ref().and_then(Attr::downcast) {
        return match name.as_str() {
            name if fuses_text && name.starts_with("tftext:") => {
                text::text_op(composite, name, attrs)
            }
            DETECTION => composite.detection(attrs),
            "addons:MaxUnpooling2D" => Ok(custom::max_unpooling(composite, attrs)),
            name => custom::fusable_op(composite, name, attrs),
        };
    }
    let Some(implements) = implements.as_ref().and_then(Attr::as_str) else {
        return match composite.attrs.get::<String>(IMPLEMENTS_API).unwrap_or_default() {
            api if api.starts_with("lstm_") => keras::keras_lstm(composite, false),
            api if api.starts_with("indy_lstm_") => keras::keras_lstm(composite, true),
            _ => Ok(None),
        };
    };
    let (name, modes) = implements.split_once(',').unwrap_or((implements, ""));
    let is_coupled = modes.split(',').any(|mode| mode == "CoupleInputForgetGates");
    match name {
        "embedding_matmul" => Ok(embedding(composite)),
        "LSTMCellSimple" => lstm_cell::lstm_cell(composite, is_coupled, false),
        "LayerNormalizedLstmCellSimple" => lstm_cell::lstm_cell(composite, is_coupled, true),
        "non_max_suppression_padded_v2" => Ok(padded_suppression(composite)),
        "addons:DenseImageWarp" => Ok(custom::image_warp(composite)),
        _ => Ok(None),
    }
}

/// The sizes of `value`, if it has a rank.
fn dims(composite: &Composite, value: Value) -> Option<&'static [Dim]> {
    composite.rw.ty(value).shape()?.dims().ok()
}

fn transposed(composite: &mut Composite, x: Value) -> Result<Value, Declined> {
    let perm = build::ints(composite.rw, [1, 0])?;
    composite.rw.add(tf::Transpose { x, perm })
}

fn embedding(composite: &mut Composite) -> Option<Vec<Value>> {
    let (&[value, lookup], [_]) = (&composite.arguments[..], composite.results) else {
        return None;
    };
    composite.attrs.set(IMPLEMENTS, Attr::from("embedding_lookup"));
    Some(composite.only_op(tfl::EmbeddingLookup { lookup, value }))
}

/// The kernel takes no batch.
fn padded_suppression(composite: &mut Composite) -> Option<Vec<Value>> {
    let &[boxes, scores, max_output_size, iou_threshold, score_threshold] =
        composite.arguments.first_chunk()?;
    let op =
        tfl::NonMaxSuppressionV4 { boxes, scores, max_output_size, iou_threshold, score_threshold };
    (composite.results.len() == 2 && dims(composite, boxes)?.len() == 2)
        .then(|| composite.only_op(op))
}

/// What both kinds of fused LSTM clip their cells to, as TensorFlow's converter has it.
const CELL_CLIP: f32 = 10.0;
