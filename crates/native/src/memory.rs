//! Static memory planning, greedy by size: the largest buffers are placed first, each at the lowest offset
//! that fits. Two share bytes only if their live ranges do not overlap.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::expr::BufferId;

/// Of the workspace, the weights, and each buffer in them.
pub(crate) const ALIGNMENT: usize = 64;

/// When each buffer is used, by the numbers of the calls.
#[derive(Default)]
pub(crate) struct Lifetimes {
    spans: FxHashMap<BufferId, Range<usize>>,
    now: usize,
}

impl Lifetimes {
    /// Records one step that uses all these at once.
    pub(crate) fn step(&mut self, buffers: impl IntoIterator<Item = BufferId>) {
        let now = self.now;
        buffers
            .into_iter()
            .for_each(|buffer| self.spans.entry(buffer).or_insert(now..now).end = now + 1);
        self.now += 1;
    }

    pub(crate) fn is_used(&self, buffer: BufferId) -> bool {
        self.spans.contains_key(&buffer)
    }

    pub(crate) fn now(&self) -> usize {
        self.now
    }

    /// Records that the steps since `start` repeat, so what they use from before must outlast them all.
    pub(crate) fn repeat_from(&mut self, start: usize) {
        self.spans
            .values_mut()
            .filter(|span| span.start < start && span.end > start)
            .for_each(|span| span.end = self.now);
    }

    /// The offset of each buffer that has a size, and the size of all. The largest are placed first.
    pub(crate) fn plan(
        &self,
        size: impl Fn(BufferId) -> Option<usize>,
    ) -> (FxHashMap<BufferId, usize>, usize) {
        let sized = self.spans.iter().filter_map(|(&buffer, span)| {
            Some((size(buffer)?.next_multiple_of(ALIGNMENT), buffer, span))
        });
        let mut sized: Vec<_> = sized.collect();
        sized.sort_by_key(|&(size, buffer, _)| (Reverse(size), buffer));
        // In the order of their offsets.
        let mut placed = Vec::<(Range<usize>, BufferId, &Range<usize>)>::new();
        for (size, buffer, span) in sized {
            let rivals = placed
                .iter()
                .filter(|(.., other)| other.start < span.end && span.start < other.end);
            let offset = rivals.fold(0, |offset, (bytes, ..)| {
                if bytes.start < offset + size { offset.max(bytes.end) } else { offset }
            });
            placed.insert(
                placed.partition_point(|(bytes, ..)| bytes.start < offset),
                (offset..offset + size, buffer, span),
            );
        }
        let total = placed.iter().map(|(bytes, ..)| bytes.end).max().unwrap_or(0);
        (placed.into_iter().map(|(bytes, buffer, _)| (buffer, bytes.start)).collect(), total)
    }
}
