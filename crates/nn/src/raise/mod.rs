//! Idiom recognition: finds the `nn` ops that exporters have spelled out.
//!
//! No rule names an op of a source dialect. Each reads the [primitives](steps) that the ops' definitions are
//! made of, so it serves every dialect. Ops are tried from the last to the first, and so the largest pattern wins.

mod activations;
mod embedding;
mod expr;
mod norm;
mod resampling;
mod softmax;
mod steps;
mod taps;

use std::rc::Rc;

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Ir, OpId, Traits, require};

use crate::Norm;
use expr::Expr;
use steps::Definitions;

/// Replaces the expansions of `nn` ops on `f32` with those ops. It expects constants to be folded.
pub static RAISE: Pass = Pass::new(
    "nn-raise",
    Anchor::Function,
    "Recover softmax, activations, norms, resizes and embeddings from their expansions, in any dialect",
    |ir, function, _| {
        let idioms: [(_, Idiom); _] = [
            ("raise_softmax", softmax::raise),
            ("raise_norm", norm::raise),
            ("raise_activation", activations::raise),
            ("raise_embedding", embedding::raise),
            ("raise_resampling", resampling::raise),
        ];
        apply(ir, function, &idioms);
        Ok(())
    },
);

/// Like [`RAISE`], for norms alone.
pub fn raise_norms(ir: &mut Ir, scope: OpId) {
    apply(ir, scope, &[("raise_norm", norm::raise)]);
}

/// The norm that the root of `rw` ends.
pub fn match_norm(rw: &mut Rewriter) -> Result<Norm, Declined> {
    require!(is_candidate(rw, rw.root()));
    Ok(norm::NormPattern::find(rw, &Definitions::default()).matched()?.into_op(rw)?.0)
}

type Idiom = fn(&mut Rewriter, &Definitions) -> Rewrite;

fn apply(ir: &mut Ir, scope: OpId, idioms: &[(&'static str, Idiom)]) {
    let definitions = Rc::new(Definitions::default());
    let rule = |&(name, idiom): &(_, Idiom)| {
        let definitions = definitions.clone();
        Rule::new(name, move |rw, root: OpId| {
            require!(is_candidate(rw, root));
            definitions.trim();
            idiom(rw, &definitions)
        })
    };
    Driver::new(idioms.iter().map(rule)).without_folding().run_bottom_up(ir, scope);
}

fn is_candidate(ir: &Ir, op: OpId) -> bool {
    matches!(*ir.results(op), [result] if ir.ty(result).dtype() == Some(DType::F32))
        && ir.has(op, Traits::PURE)
        && !ir.has(op, Traits::CONSTANT)
        && !ir.def(op).is_in(&crate::DIALECT)
}

/// The root's result, unless its op only reshapes or passes on another.
fn root<'a>(rw: &'a Rewriter, definitions: &'a Definitions) -> Option<Expr<'a>> {
    Expr::of(definitions.of(rw), rw.output()).filter(|expr| expr.op() == Some(rw.root()))
}
