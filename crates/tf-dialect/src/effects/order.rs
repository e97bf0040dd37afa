//! Dependence analysis within a block: read-after-write, write-after-read and write-after-write edges,
//! from each resource's last write and the reads since.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use tensorkiln_ir::{Ir, OpId};

use super::{EffectSet, Mode, Place};

/// The edges between the ops of one block that side effects need. An edge is left out if others
/// through the same place imply it.
#[derive(Clone, Debug, Default)]
pub struct Order {
    predecessors: FxHashMap<OpId, Vec<OpId>>,
    successors: FxHashMap<OpId, Vec<OpId>>,
}

impl Order {
    pub(super) fn of(ir: &Ir, ops: impl Iterator<Item = (OpId, EffectSet)>) -> Self {
        let mut order = Self::default();
        let mut scoreboard = Scoreboard::default();
        for (op, mut touches) in ops {
            if let Some(&widest) = touches.0.get(&Place::Anything) {
                let adds = |place: &Place, mode: &mut Mode| {
                    *mode > widest || matches!(place, Place::Anything | Place::Rendezvous(..))
                };
                touches.0.retain(adds);
            }
            let mut earlier: Vec<OpId> = touches
                .0
                .iter()
                .flat_map(|(place, &mode)| scoreboard.conflicts(place, mode))
                .collect();
            earlier.sort_by(|&a, &b| ir.compare_order(a, b));
            earlier.dedup();
            for &predecessor in &earlier {
                order.successors.entry(predecessor).or_default().push(op);
            }
            order.predecessors.insert(op, earlier);
            touches.0.into_iter().for_each(|(place, mode)| scoreboard.record(op, place, mode));
        }
        order
    }

    /// The ops that `op` must follow, in the order of the block.
    pub fn predecessors(&self, op: OpId) -> &[OpId] {
        self.predecessors.get(&op).map_or(&[], Vec::as_slice)
    }

    /// The ops that must follow `op`, in the order of the block.
    pub fn successors(&self, op: OpId) -> &[OpId] {
        self.successors.get(&op).map_or(&[], Vec::as_slice)
    }
}

/// The last write to a place, and the reads since.
#[derive(Default)]
struct History {
    write: Option<OpId>,
    reads: Vec<OpId>,
    /// How many reads of an unknown resource come before the write.
    wide_reads_seen: usize,
}

impl History {
    fn conflicts(&self, mode: Mode) -> &[OpId] {
        if mode == Mode::Write && !self.reads.is_empty() {
            &self.reads
        } else {
            self.write.as_slice()
        }
    }
}

#[derive(Default)]
struct Scoreboard {
    anything: History,
    /// The places that were touched since the last write to anything.
    places: IndexMap<Place, History>,
    rendezvous: FxHashMap<Place, OpId>,
}

impl Scoreboard {
    fn conflicts(&self, place: &Place, mode: Mode) -> Vec<OpId> {
        let histories: Vec<&History> = match place {
            Place::Rendezvous(..) => return Vec::from_iter(self.rendezvous.get(place).copied()),
            Place::Anything => self.places.values().collect(),
            _ => Vec::from_iter(self.places.get(place)),
        };
        let wide_reads = self.anything.reads.len();
        let follows_wide_ops = |history: &&History| match mode {
            Mode::Read => history.write.is_some(),
            Mode::Write => history.wide_reads_seen == wide_reads,
        };
        let wide = Some(&self.anything).filter(|_| !histories.iter().any(follows_wide_ops));
        histories
            .into_iter()
            .chain(wide)
            .flat_map(|history| history.conflicts(mode))
            .copied()
            .collect()
    }

    fn record(&mut self, op: OpId, place: Place, mode: Mode) {
        let wide_reads_seen = self.anything.reads.len();
        let history = match place {
            Place::Rendezvous(..) => return self.rendezvous.extend([(place, op)]),
            Place::Anything if mode == Mode::Write => {
                self.places.clear();
                &mut self.anything
            }
            Place::Anything => &mut self.anything,
            _ => self.places.entry(place).or_default(),
        };
        match mode {
            Mode::Read => history.reads.push(op),
            Mode::Write => *history = History { write: Some(op), reads: vec![], wide_reads_seen },
        }
    }
}
