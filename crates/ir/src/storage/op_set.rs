//! Sets of ops, as sparse bit sets. Ids are never reused, so a dense bit set would be as large as
//! the program's whole history, for each function that is rewritten.

use rustc_hash::FxHashMap;

use super::OpId;

/// Neighbouring ids share a word, so a set of a million ops stays in the cache.
#[derive(Default)]
pub(crate) struct OpSet(FxHashMap<usize, u64>);

impl OpSet {
    /// Gives whether `op` is new.
    pub(crate) fn insert(&mut self, op: OpId) -> bool {
        let (word, bit) = self.place(op);
        std::mem::replace(word, *word | bit) & bit == 0
    }

    pub(crate) fn contains(&self, op: OpId) -> bool {
        let (index, bit) = position(op);
        self.0.get(&index).is_some_and(|word| word & bit != 0)
    }

    pub(crate) fn remove(&mut self, op: OpId) {
        let (word, bit) = self.place(op);
        *word &= !bit;
    }

    fn place(&mut self, op: OpId) -> (&mut u64, u64) {
        let (index, bit) = position(op);
        (self.0.entry(index).or_default(), bit)
    }
}

fn position(op: OpId) -> (usize, u64) {
    let number = op.0.get() as usize;
    (number / 64, 1 << (number % 64))
}

impl FromIterator<OpId> for OpSet {
    fn from_iter<T: IntoIterator<Item = OpId>>(ops: T) -> Self {
        let mut set = Self::default();
        ops.into_iter().for_each(|op| _ = set.insert(op));
        set
    }
}
