//! Static allocation, greedy by size: the largest buffers are placed first, each at the lowest offset that fits.
//! Two share bytes if their live ranges do not overlap, or if one is computed from the other in place.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::program::BufferId;

/// Blocks of bytes, each with its live range.
#[derive(Default)]
pub(super) struct Allocator {
    blocks: Vec<(usize, Range<usize>)>,
    /// Each buffer's block, and the end of its own life.
    homes: FxHashMap<BufferId, (usize, usize)>,
}

impl Allocator {
    /// Whether `buffer` is last used at `time`.
    pub(super) fn ends_at(&self, buffer: BufferId, time: usize) -> bool {
        self.homes.get(&buffer).is_some_and(|&(_, end)| end == time + 1)
    }

    /// Adds a `buffer` of so many `bytes`, which lives for `span`. It takes the place of one that it `overwrites`.
    pub(super) fn add(
        &mut self,
        buffer: BufferId,
        bytes: usize,
        span: Range<usize>,
        overwrites: Option<BufferId>,
    ) {
        let home = overwrites.map_or(self.blocks.len(), |old| self.homes[&old].0);
        self.homes.insert(buffer, (home, span.end));
        match self.blocks.get_mut(home) {
            Some((size, whole)) => (*size, whole.end) = (bytes.max(*size), span.end),
            None => self.blocks.push((bytes, span)),
        }
    }

    /// The offset of each buffer, and the end of the highest.
    pub(super) fn place(&self) -> (FxHashMap<BufferId, usize>, usize) {
        let mut order = Vec::from_iter(0..self.blocks.len());
        order.sort_by_key(|&block| Reverse(self.blocks[block].0));
        let mut offsets = vec![0; order.len()];
        // In the order of their offsets.
        let mut placed = Vec::<(Range<usize>, &Range<usize>)>::new();
        for block in order {
            let (size, span) = &self.blocks[block];
            let rivals =
                placed.iter().filter(|(_, other)| other.start < span.end && span.start < other.end);
            let offset = rivals.fold(0, |offset, (bytes, _)| {
                if bytes.start < offset + size { offset.max(bytes.end) } else { offset }
            });
            let position = placed.partition_point(|(bytes, _)| bytes.start < offset);
            placed.insert(position, (offset..offset + size, span));
            offsets[block] = offset;
        }
        let end = placed.iter().map(|(bytes, _)| bytes.end).max().unwrap_or(0);
        (self.homes.iter().map(|(&buffer, &(block, _))| (buffer, offsets[block])).collect(), end)
    }
}
