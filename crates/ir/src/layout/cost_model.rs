//! The cost model of layout assignment: what transposing costs, given which ops in a region change layout.
//!
//! A tensor costs one transpose for each layout that is read, apart from the one that is written.
//! Where a cut cannot express that, the estimate is too high, but never for the program as it stands.
//! So whatever lowers the estimate lowers the true cost.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::planner::{Region, ports};
use super::{Layouts, Permutation, chains};
use crate::cut::{self, CHANGES, Choice, FIRST_OPEN, Penalty, STAYS};
use crate::{BlockId, Ir, Owner, Value};

/// Prices are in quarters of what moving an element costs, so that these two only break ties.
const PER_ELEMENT: u64 = 4;
const PER_RESHAPE: u64 = 1;
const PER_MISSED_FUSION: u64 = 3;
/// Starting a kernel takes about as long as moving this many elements.
const PER_TRANSPOSE: u64 = 256 * PER_ELEMENT;
const ASSUMED_SIZE: u64 = 16;
/// Keeps sums of prices from overflowing.
const MAX_ELEMENTS: u64 = 1 << 36;

pub(super) struct CostModel {
    choices: usize,
    /// Each with the number of elements that it moves.
    transposes: Vec<(Penalty, u64)>,
    reshapes: Vec<Penalty>,
}

/// An op's layout of a tensor if it stays, and if it changes.
struct Endpoint {
    choice: Choice,
    layouts: [Permutation; 2],
}

impl Endpoint {
    fn fixed(layout: Permutation) -> Self {
        Self { choice: STAYS, layouts: [layout.clone(), layout] }
    }
}

impl CostModel {
    pub(super) fn of(ir: &Ir, dialect: &dyn Layouts, block: BlockId, region: &Region) -> Self {
        let choices = FIRST_OPEN + region.len();
        let mut cost_model = Self { choices, transposes: Vec::new(), reshapes: Vec::new() };
        let mut counted = FxHashSet::default();
        for (choice, (&op, candidate)) in (FIRST_OPEN..).zip(region) {
            let price = PER_RESHAPE * candidate.added_ops as u64;
            cost_model.reshapes.push(Penalty {
                changing: vec![choice],
                staying: vec![STAYS],
                price,
            });
            for (value, _) in ports(ir, op, &candidate.arrangement) {
                let (source, _) = chains::source(ir, block, value);
                if ir.constant(source).is_none() && counted.insert(source) {
                    cost_model.add_tensor(ir, dialect, block, region, source);
                }
            }
        }
        cost_model
    }

    fn add_tensor(
        &mut self,
        ir: &Ir,
        dialect: &dyn Layouts,
        block: BlockId,
        region: &Region,
        source: Value,
    ) {
        let Some(dims) = ir.ty(source).shape().and_then(|shape| shape.dims().ok()) else { return };
        let written = Permutation::identity(dims.len());
        let writer = match ir.owner(source) {
            Owner::Result(op, at) if let Some((index, _, candidate)) = region.get_full(&op) => {
                let layouts = [written, candidate.arrangement.results[at].clone()];
                Endpoint { choice: FIRST_OPEN + index, layouts }
            }
            _ => Endpoint::fixed(written),
        };
        let mut readers = Vec::new();
        for (used, read) in chains::readers(ir, block, source) {
            let change = region.get_full(&used.user).and_then(|(index, _, candidate)| {
                let mut operands = candidate.arrangement.operands.iter();
                Some((FIRST_OPEN + index, &operands.find(|(at, _)| *at == used.index())?.1))
            });
            if let Some((choice, by)) = change {
                readers.push(Endpoint { choice, layouts: [read.clone(), read.then(by)] });
                continue;
            }
            let takes = |written: &Permutation| {
                let by = written.inverse().then(&read);
                by.is_identity() || dialect.absorbs_before(ir, used, &by)
            };
            match writer.layouts.each_ref().map(takes) {
                [true, true] => {}
                [false, true] => readers.push(Endpoint::fixed(writer.layouts[1].clone())),
                _ => readers.push(Endpoint::fixed(read)),
            }
        }

        let sizes = dims.iter().map(|size| size.get().map_or(ASSUMED_SIZE, |size| size as u64));
        let elements = sizes.fold(1, u64::saturating_mul).min(MAX_ELEMENTS);
        let missed = if dialect.may_fuse(ir, source) { PER_MISSED_FUSION } else { 0 };
        let price = PER_TRANSPOSE + PER_ELEMENT * elements + missed;
        let moves = conversions(&writer, &readers, price, |layout| {
            chains::element_order(ir, source, layout)
        });
        self.transposes.extend(moves.into_iter().map(|penalty| (penalty, elements)));
        self.reshapes
            .extend(conversions(&writer, &readers, PER_RESHAPE, |layout| layout.axes().to_vec()));
    }

    fn penalties(&self) -> impl Iterator<Item = &Penalty> {
        self.transposes.iter().map(|(penalty, _)| penalty).chain(&self.reshapes)
    }

    /// The positions in the region of the ops that should change.
    pub(super) fn worthwhile_changes(&self) -> Vec<usize> {
        let best = cut::min_cut(self.choices, self.penalties());
        let totals = |changes: &dyn Fn(Choice) -> bool| {
            let paid = self.transposes.iter().filter(|(penalty, _)| penalty.applies(changes));
            paid.fold((0, 0), |(count, moved), (_, elements)| (count + 1, moved + elements))
        };
        let before = totals(&|choice| choice == CHANGES);
        let after = totals(&|choice| best[choice]);
        let is_no_worse = after.0 <= before.0 && after.1 <= before.1;
        let changing = (FIRST_OPEN..self.choices).filter(|&choice| is_no_worse && best[choice]);
        changing.map(|choice| choice - FIRST_OPEN).collect()
    }
}

/// The `price` of each kind of layout that is read but not written.
fn conversions(
    writer: &Endpoint,
    readers: &[Endpoint],
    price: u64,
    kind: impl Fn(&Permutation) -> Vec<usize>,
) -> Vec<Penalty> {
    // For each kind, the readers that need it if they stay, and those that need it if they change.
    let mut demands: BTreeMap<Vec<usize>, [Vec<Choice>; 2]> = BTreeMap::new();
    for reader in readers {
        let [old, new] = reader.layouts.each_ref().map(&kind);
        let is_open = old != new;
        demands.entry(old).or_default()[0].push(if is_open { reader.choice } else { STAYS });
        if is_open {
            demands.entry(new).or_default()[1].push(reader.choice);
        }
    }
    let [old, new] = writer.layouts.each_ref().map(&kind);
    let writer = if old == new { STAYS } else { writer.choice };
    let mut penalties = Vec::new();
    let mut charge = |changing, staying| penalties.push(Penalty { changing, staying, price });
    for (read, [staying, changing]) in demands {
        let unless_written = if read == new { writer } else { STAYS };
        if read == old {
            if writer != STAYS {
                charge(vec![writer], staying);
                charge(changing, vec![STAYS]);
            }
        } else if staying.contains(&STAYS) {
            charge(vec![CHANGES], vec![unless_written]);
        } else {
            charge(vec![CHANGES], staying);
            charge(changing, vec![unless_written]);
        }
    }
    penalties
}
