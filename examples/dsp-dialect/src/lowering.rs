//! From `dsp` to ops that have definitions, and to LiteRT's.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Lowering, Matched, Rewrite, Rewriter};
use tensorkiln_ir::{OpId, Semantics, require, rules};
use tensorkiln_tfl as tfl;

use crate::{DIALECT, Taper, Weigh, Window};

/// A window is no tensor, so a taper has no definition. This gives it a form that has one.
pub static EXPAND_TAPERS: Pass = Pass::new(
    "dsp-expand-tapers",
    Anchor::Function,
    "Replace each taper by a product with its window's samples",
    |ir, function, context| context.convert(ir, function, rules![expand_taper]),
);

fn expand_taper(rw: &mut Rewriter, taper: Taper) -> Rewrite {
    let window: &Window = rw.ty(taper.window).downcast().matched()?;
    let weights = rw.add_constant(window.weights());
    rw.replace_with(Weigh { frames: taper.frames, weights })
}

/// Replaces `dsp` ops with `tfl` ops.
pub static TO_TFL: Pass = Pass::new(
    "dsp-to-tfl",
    Anchor::Function,
    "Convert dsp ops to tfl ops",
    |ir, function, context| {
        context.convert(ir, function, rules![expand_taper, lower_by_definition])
    },
);

fn lower_by_definition(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).is_in(&DIALECT) && rw.interface::<dyn Semantics>(op).is_some());
    Lowering::new(rw, &tfl::TARGET).replace_by_definition()
}
