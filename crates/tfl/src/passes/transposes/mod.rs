//! Layout assignment for `tfl`: removes transposes by changing the layouts in which ops work.

pub(super) mod absorption;
mod axis_maps;
mod parameters;

use tensorkiln_ir::layout::{Arrangement, AxisMap, Layouts, Permutation, minimize_transposes};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::tensor::Dim;
use tensorkiln_ir::{Ir, OpId, OpState, Type, Use, Value};

use crate::{Activation, Quantize, Transpose};

/// Each round is about linear in the size of the function. Few models gain from more than two.
const MAX_ROUNDS: usize = 8;

/// Moves transposes to where they cancel, go into weights, or have the least to move. It follows
/// `tfl-optimize`, and repeats that after each change.
pub static MINIMIZE_TRANSPOSES: Pass = Pass::new(
    "tfl-minimize-transposes",
    Anchor::Function,
    "Give ops the layouts that need the least transposing",
    run,
);

fn run(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    for _ in 0..MAX_ROUNDS {
        if !minimize_transposes(ir, function, &LiteRt) {
            break;
        }
        super::OPTIMIZE.run_on(ir, function, context)?;
    }
    Ok(())
}

struct LiteRt;

impl Layouts for LiteRt {
    fn axis_map(&self, ir: &Ir, op: OpId) -> Option<AxisMap> {
        let (mut map, parameters) = axis_maps::describe(ir, op)?;
        map.added_ops = parameters.iter().map(|parameter| parameter.added_ops(ir, op)).sum();
        Some(map)
    }

    fn rearrange(
        &self,
        rw: &mut Rewriter<'_>,
        state: &mut OpState,
        to: &Arrangement,
    ) -> Result<(), Declined> {
        let (_, parameters) = axis_maps::describe(rw, rw.root()).matched()?;
        parameters.iter().try_for_each(|parameter| parameter.reorder(rw, state, &to.labels))
    }

    fn transpose(&self, rw: &mut Rewriter<'_>, input: Value, by: &Permutation) -> OpState {
        OpState::of(Transpose::of(rw, input, by))
    }

    fn can_transpose(&self, ty: Type) -> bool {
        Transpose::takes(ty)
    }

    fn absorbs_before(&self, ir: &Ir, operand: Use, by: &Permutation) -> bool {
        absorption::absorbs_before(ir, operand, by)
    }

    fn absorbs_after(&self, ir: &Ir, value: Value, by: &Permutation) -> bool {
        absorption::UnflatteningLayer::giving(ir, value, by).is_some()
    }

    fn may_fuse(&self, ir: &Ir, value: Value) -> bool {
        ir.defining_op(value).is_some_and(|op| {
            ir.is::<Quantize>(op)
                || ir.attrs(op).get(Activation::ATTRIBUTE) == Some(Activation::None)
        })
    }
}

/// The sizes of `value`, if it has a rank.
fn dims(ir: &Ir, value: Value) -> Option<&'static [Dim]> {
    ir.ty(value).shape()?.dims().ok()
}
