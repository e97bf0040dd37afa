//! The GPU delegate, which keeps every tensor as a batch of images of fixed size.
//!
//! `kernels` says what it takes. An op with the wrong axes is applied to a view of its operands
//! in four axes. The reshapes between two such ops merge, so no tensor of high rank is left. An op
//! that the delegate lacks is replaced by its definition.

mod along_axes;
mod definitions;
mod elementwise;
mod forms;
mod kernels;
mod layout;
mod norms;
mod outputs;
mod products;
mod transposes;
mod views;
mod widen;

pub use layout::pack_as_concatenation;
pub use views::RANK;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{PassResult, Pipeline};
use tensorkiln_ir::rewrite::Driver;
use tensorkiln_ir::transforms::CSE;
use tensorkiln_ir::{Diagnostic, Ir};

use super::{static_shapes, unroll};

/// Rewrites what the delegate does not take, as far as that keeps the results. Shapes must be
/// static already. `tfl-optimize` would undo some of it.
pub(super) fn fit(ir: &mut Ir) -> PassResult {
    unroll::loops(ir)?;
    driver().run(ir, ir.root())?;
    Pipeline::of(&[&CSE]).run(ir)
}

/// Fits the ops that the quantizer has put in, and guards those that it has left in floats. Folding
/// would widen its weights again.
pub(super) fn refit(ir: &mut Ir) -> PassResult {
    Driver::new(norms::rules().into_iter().chain(views::rules()))
        .without_folding()
        .run(ir, ir.root())?;
    if !unsupported_ops(ir).is_empty() {
        driver().without_folding().run(ir, ir.root())?;
    }
    outputs::copy_lost(ir);
    Ok(())
}

fn driver() -> Driver {
    let rules = [
        widen::rules(),
        views::rules(),
        transposes::rules(),
        layout::rules(),
        along_axes::rules(),
        elementwise::rules(),
        products::rules(),
        definitions::rules(),
    ];
    Driver::new(rules.into_iter().flatten())
}

/// An error for each op that the delegate does not take. A loop or branch stands for all it holds.
pub(super) fn unsupported_ops(ir: &Ir) -> Vec<Diagnostic> {
    // One unknown size would give nearly every op an error.
    let unknown_sizes = static_shapes::unsupported_ops(ir);
    if !unknown_sizes.is_empty() {
        return unknown_sizes;
    }
    let bodies = Func::all_public(ir).into_iter().filter_map(|function| ir.body(function));
    let error = |op| {
        let rejection = kernels::check(ir, op).err()?;
        Some(
            Diagnostic::unsupported(format!("does not fit the GPU delegate: {rejection}"))
                .of(ir, op),
        )
    };
    let fused_away = outputs::lost(ir).into_iter().map(|(end, output)| {
        let problem =
            Diagnostic::unsupported("gives an output that the GPU delegate would fuse away");
        problem.help("pass `target` gpu").of(ir, ir.defining_op(output).unwrap_or(end))
    });
    bodies.flat_map(|body| ir.ops(body)).filter_map(error).chain(fused_away).collect()
}
