//! Attention over a key-value cache.

use tensorkiln_ir::rewrite::{Lowering, Rewrite, Rewriter, Rule};
use tensorkiln_ir::rules;
use tensorkiln_nn as nn;
use tensorkiln_tfl as tfl;

use super::layers::require_floats;

pub(super) fn rules() -> Vec<Rule> {
    rules![lower_visible, lower_cache_attention]
}

fn lower_visible(rw: &mut Rewriter, op: nn::Visible) -> Rewrite {
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let [begin, size] =
        nn::Visible::block(&l.trace(op.x)?, &l.trace(op.positions)?, op.axis, op.window)?;
    let begin = l.write(&begin)?;
    let size = l.write(&size)?;
    rw.replace_with(tfl::Slice { input: op.x, begin, size })
}

fn lower_cache_attention(rw: &mut Rewriter, op: nn::CacheAttention) -> Rewrite {
    require_floats(rw)?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let query = l.trace(op.query)?;
    let keys = l.trace(op.keys)?;
    let mask = l.trace(op.mask)?;
    let logits = nn::CacheAttention::logits(&query, &keys, &mask, op.scale)?;
    let input = l.write(&logits)?;
    let weights = l.add(tfl::Softmax { input, beta: 1.0 })?;
    let weights = l.trace(weights)?;
    let mixed = nn::CacheAttention::mix(&weights, &query, &l.trace(op.values)?)?;
    l.replace_by(&[mixed])
}
