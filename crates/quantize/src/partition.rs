//! Union-find over keys that have no dense numbering.

use std::hash::Hash;

use indexmap::IndexSet;
use petgraph::unionfind::UnionFind;
use rustc_hash::FxBuildHasher;

/// Disjoint sets, each known by one of its members. A key that was never merged is a set of its own.
pub(crate) struct Partition<T> {
    members: IndexSet<T, FxBuildHasher>,
    sets: UnionFind<usize>,
}

impl<T: Copy + Eq + Hash> Partition<T> {
    pub(crate) fn new() -> Self {
        Self { members: IndexSet::default(), sets: UnionFind::new(0) }
    }

    pub(crate) fn find(&self, member: T) -> T {
        self.members.get_index_of(&member).map_or(member, |at| self.members[self.sets.find(at)])
    }

    pub(crate) fn merge(&mut self, first: T, second: T) {
        let first = self.number(first);
        let second = self.number(second);
        self.sets.union(first, second);
    }

    fn number(&mut self, member: T) -> usize {
        let (at, is_new) = self.members.insert_full(member);
        if is_new { self.sets.new_set() } else { at }
    }
}
