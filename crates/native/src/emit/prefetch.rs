//! Software prefetching of weights. The first tile that passes a block of weights would wait for memory, and the
//! others not at all. So all tiles together fetch the next block, at an even pace. Weights lie in the order of their
//! use, so the last block of a layer fetches the first of the next.

use super::elements::Point;
use super::loops::Loops;

const LINE: usize = 64;
/// With more tiles per block, the first one's wait does not matter.
const MAX_TILES: usize = 256;

impl<'c> Loops<'_, 'c> {
    /// Fetches the share of one step of the reduction, in the tile that starts `at` there.
    pub(super) fn prefetch(&self, at: &Point<'c>) {
        let nest = self.nest;
        let kernel = &nest.kernel;
        let column = kernel.column();
        let Some(weights) = kernel.column_operand().filter(|_| nest.prefetches) else { return };
        let b = self.elements.builder;
        let counter = |axis: usize| at.first[axis].0.unwrap_or(b.index(0));
        let bytes = |axis: usize| weights.stride(axis).unsigned_abs() * weights.dtype.bits() / 8;
        let tiles_along = |axis: usize| nest.extents(axis)[0].div_ceil(nest.step(axis));
        let passing = nest.batch_axes()..column;
        let tiles: usize = passing.clone().map(tiles_along).product();
        if tiles > MAX_TILES || passing.clone().any(|axis| weights.stride(axis) != 0) {
            return;
        }
        let number = passing.clone().fold(b.index(0), |number, axis| {
            number * tiles_along(axis) as i64 + counter(axis) / nest.step(axis) as i64
        });
        let batch = (0..passing.start)
            .fold(b.index(0), |sum, axis| sum + counter(axis) * bytes(axis) as i64);
        let columns = nest.tile.block.next_multiple_of(nest.tile.width) as i64;
        let inside = counter(column) % columns;
        let share = |axis: usize| bytes(axis).div_ceil(tiles) as i64;
        let next_block = batch + (counter(column) - inside + columns) * bytes(column) as i64;
        let start = self.elements.parameters[weights.buffer]
            .plus(next_block + (number * columns + inside) * share(column));
        let last = kernel.sizes.len() - 1;
        let pointer = (kernel.kept..=last)
            .fold(start, |pointer, axis| pointer.plus(counter(axis) * share(axis)));
        let per_step = share(last) as usize * nest.tile.form.depth();
        (0..per_step).step_by(LINE).for_each(|offset| pointer.offset(offset).prefetch());
    }
}
