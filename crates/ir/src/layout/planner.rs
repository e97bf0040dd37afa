//! Layout assignment: chooses the layouts that need the fewest transposes.
//!
//! Each transpose proposes another layout for the ops on either side. That proposal spreads through
//! their [`AxisMap`]s to a region, and a minimum cut picks the ops of the region that adopt it.
//! A change is made only if it is strictly cheaper, so the work ends.

use std::collections::VecDeque;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::axis_map::Port;
use super::chains::{self, is_transpose_in};
use super::cost_model::CostModel;
use super::{Arrangement, AxisMap, KnownTranspose, Permutation};
use crate::rewrite::{Declined, Rewriter};
use crate::{BlockId, Ir, OpId, OpState, Owner, Traits, Type, Use, Value};

/// What [`minimize_transposes`] needs to know about a dialect.
pub trait Layouts {
    /// How the axes of `op` correspond, if it can work in other layouts.
    fn axis_map(&self, ir: &Ir, op: OpId) -> Option<AxisMap>;

    /// Edits `state`, a copy of the root that has the transposed operands and result types of `to`,
    /// so that its other operands and attributes agree.
    fn rearrange(
        &self,
        rw: &mut Rewriter<'_>,
        state: &mut OpState,
        to: &Arrangement,
    ) -> Result<(), Declined>;

    /// Describes an op that transposes `x`.
    fn transpose(&self, rw: &mut Rewriter<'_>, x: Value, by: &Permutation) -> OpState;

    /// Whether there is a kernel that transposes this type.
    fn can_transpose(&self, ty: Type) -> bool;

    /// Whether a later rule would fold a transpose `by` this permutation into the user of
    /// `operand`.
    fn absorbs_before(&self, ir: &Ir, operand: Use, by: &Permutation) -> bool;

    /// Whether a later rule would fold a transpose `by` this permutation into the producer of
    /// `value`, if the transpose is its only user.
    fn absorbs_after(&self, ir: &Ir, value: Value, by: &Permutation) -> bool;

    /// Whether the op that gives `value` may fuse with its user, if no transpose comes between.
    fn may_fuse(&self, ir: &Ir, value: Value) -> bool;
}

/// Gives the ops inside `scope` the layouts that need the least transposing, and returns whether
/// any changed. Neither the number of transposes nor the data that they move grows. That counts as
/// free the transposes of constants, those of unit axes, and those that ops absorb. Once later
/// rules have removed these, another call may gain more.
pub fn minimize_transposes(ir: &mut Ir, scope: OpId, dialect: &dyn Layouts) -> bool {
    let transposes = ir.walk(scope).into_iter().filter(|&op| KnownTranspose::at(ir, op).is_some());
    let mut seen = FxHashSet::default();
    let blocks: Vec<BlockId> = transposes
        .filter_map(|op| ir.parent_block(op))
        .filter(|&block| seen.insert(block))
        .collect();
    let planner = |block| Planner { dialect, block, proposed: FxHashSet::default() };
    blocks.into_iter().filter(|&block| planner(block).improve(ir)).count() > 0
}

/// An op that could adopt a proposal.
pub(super) struct Candidate {
    pub(super) arrangement: Arrangement,
    pub(super) added_ops: usize,
    /// Whether the op itself stays, and [absorbs](Layouts::absorbs_after) the transpose of its result.
    absorbs: bool,
}

/// Connected ops, with the layout that a proposal means for each.
pub(super) type Region = IndexMap<OpId, Candidate, FxBuildHasher>;

/// Works on one block, so transposes never enter or leave a loop or branch.
struct Planner<'a> {
    dialect: &'a dyn Layouts,
    block: BlockId,
    /// Keeps the many transposes around a region from each exploring it.
    proposed: FxHashSet<(Value, Permutation)>,
}

impl Planner<'_> {
    fn improve(&mut self, ir: &mut Ir) -> bool {
        let mut is_improved = false;
        for op in Vec::from_iter(ir.ops(self.block)) {
            let Some(KnownTranspose { input, by, .. }) = KnownTranspose::at(ir, op) else {
                continue;
            };
            for (value, by) in [(ir.result(op), by.inverse()), (input, by)] {
                let region = self.spread(ir, value, by);
                if region.is_empty() {
                    continue;
                }
                for at in CostModel::of(ir, self.dialect, self.block, &region).worthwhile_changes()
                {
                    let (&op, candidate) =
                        region.get_index(at).expect("the cost model lists the region");
                    is_improved |= !candidate.absorbs && self.adopt(ir, op, &candidate.arrangement);
                }
            }
        }
        if is_improved {
            chains::shorten(ir, self.block, &|rw, x, by| self.dialect.transpose(rw, x, by));
        }
        is_improved
    }

    /// The ops that would follow if `value` were transposed `by` a permutation.
    fn spread(&mut self, ir: &Ir, value: Value, by: Permutation) -> Region {
        let mut region = Region::default();
        let mut queue = VecDeque::from([(value, by)]);
        while let Some((value, by)) = queue.pop_front() {
            let is_settled = by.is_identity() || ir.constant(value).is_some();
            if is_settled || !self.proposed.insert((value, by.clone())) {
                continue;
            }
            let producer = match ir.owner(value) {
                Owner::Result(op, at) => Some((op, Port::Result(at))),
                _ => None,
            };
            let users = ir.uses(value).map(|used| (used.user, Port::Operand(used.index())));
            for (op, port) in producer.into_iter().chain(users) {
                if region.contains_key(&op) {
                    continue;
                }
                let Some(candidate) = self.candidate(ir, op, port, &by) else { continue };
                queue.extend(
                    ports(ir, op, &candidate.arrangement).map(|(port, by)| (port, by.clone())),
                );
                region.insert(op, candidate);
            }
        }
        region
    }

    fn candidate(&self, ir: &Ir, op: OpId, port: Port, by: &Permutation) -> Option<Candidate> {
        if ir.parent_block(op) != Some(self.block) || is_transpose_in(ir, self.block, op) {
            return None;
        }
        if port == Port::Result(0) && self.dialect.absorbs_after(ir, ir.result(op), by) {
            let labels = by.clone();
            let results = vec![by.clone()];
            let arrangement = Arrangement { labels, operands: Vec::new(), results };
            return Some(Candidate { arrangement, added_ops: 0, absorbs: true });
        }
        let map = self.dialect.axis_map(ir, op).filter(|_| ir.has(op, Traits::PURE))?;
        let arrangement = map.arrange(port, by)?;
        let can_move = |(value, by): (Value, &Permutation)| {
            let ty = ir.ty(value);
            by.is_identity()
                || by.apply_to_type(ty).is_some()
                    && self.dialect.can_transpose(ty)
                    && !is_shared_weight(ir, chains::source(ir, self.block, value).0)
        };
        let is_possible = ports(ir, op, &arrangement).all(can_move);
        is_possible.then_some(Candidate { arrangement, added_ops: map.added_ops, absorbs: false })
    }

    /// Rearranges `op`, between transposes that keep its meaning.
    fn adopt(&self, ir: &mut Ir, op: OpId, to: &Arrangement) -> bool {
        let transposer =
            |rw: &mut Rewriter<'_>, x, by: &Permutation| self.dialect.transpose(rw, x, by);
        let rebuild = |rw: &mut Rewriter<'_>| {
            let mut state = rw.state(op);
            for (at, by) in &to.operands {
                state.operands[*at] = super::transposed(rw, state.operands[*at], by, &transposer)?;
            }
            for (ty, by) in state.result_types.iter_mut().zip(&to.results) {
                *ty = by.apply_to_type(*ty).unwrap_or(*ty);
            }
            self.dialect.rearrange(rw, &mut state, to)?;
            Ok(state)
        };
        let Ok(state) = Rewriter::before(ir, op, rebuild) else { return false };
        super::overwrite(ir, op, state);
        super::restore_results(ir, op, &to.results, &transposer);
        true
    }
}

/// The operands and results that have a layout, and how each is transposed.
pub(super) fn ports<'a>(
    ir: &'a Ir,
    op: OpId,
    arrangement: &'a Arrangement,
) -> impl Iterator<Item = (Value, &'a Permutation)> {
    let operands = arrangement.operands.iter().map(move |(at, by)| (ir.operands(op)[*at], by));
    operands.chain(ir.results(op).iter().copied().zip(&arrangement.results))
}

/// Whether `value` is a large constant with several users, so that a transposed copy would grow the
/// file.
pub fn is_shared_weight(ir: &Ir, value: Value) -> bool {
    ir.constant(value)
        .is_some_and(|tensor| !tensor.is_small() && !tensor.is_splat() && !ir.has_one_use(value))
}
