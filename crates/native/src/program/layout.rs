//! Strided layouts: affine maps from the indices of a loop nest to an offset in a buffer.

use std::ops::Range;

/// The element at position `i` is at `offset + Σ i[axis] * strides[axis]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub(crate) offset: isize,
    pub(crate) strides: Vec<isize>,
}

/// A step along a new axis, as so many steps along old ones. An empty list repeats the elements.
pub(crate) type Direction = Vec<(usize, isize)>;

impl Layout {
    /// Row-major. Axes of size 1 get the stride 0, as they do everywhere, so that equal layouts look equal.
    pub(crate) fn dense(sizes: &[usize]) -> Self {
        let step = |axis: usize| {
            if sizes[axis] == 1 { 0 } else { sizes[axis + 1..].iter().product::<usize>() as isize }
        };
        Self { offset: 0, strides: (0..sizes.len()).map(step).collect() }
    }

    /// The layout along other axes, which start at the position `origin`.
    pub(crate) fn along(&self, origin: &[(usize, isize)], axes: &[(usize, Direction)]) -> Self {
        let distance = |moves: &[(usize, isize)]| {
            moves.iter().map(|&(axis, count)| self.strides[axis] * count).sum::<isize>()
        };
        let strides =
            axes.iter().map(|(size, direction)| if *size == 1 { 0 } else { distance(direction) });
        Self { offset: self.offset + distance(origin), strides: strides.collect() }
    }

    /// The offsets from the least that it reaches along axes of `sizes` to just past the greatest.
    pub(crate) fn footprint(&self, sizes: &[usize]) -> Range<isize> {
        let reaches =
            sizes.iter().zip(&self.strides).map(|(&size, step)| (size.max(1) as isize - 1) * step);
        let below: isize = reaches.clone().filter(|&reach| reach < 0).sum();
        let above: isize = reaches.filter(|&reach| reach > 0).sum();
        self.offset + below..self.offset + above + 1
    }

    /// The same elements in the same order under the sizes `to`, if strides can describe that.
    pub(crate) fn reshaped(&self, from: &[usize], to: &[usize]) -> Option<Self> {
        let mut old = from
            .iter()
            .copied()
            .zip(self.strides.iter().copied())
            .filter(|&(size, _)| size != 1)
            .rev();
        // How many evenly spaced elements are left for further new axes, and how far apart they are.
        let mut left = 1;
        let mut step = 0;
        let mut strides = vec![0; to.len()];
        for (axis, &size) in to.iter().enumerate().rev().filter(|&(_, &size)| size > 1) {
            while left % size != 0 {
                let (next, next_step) = old.next()?;
                step = if left == 1 {
                    next_step
                } else {
                    Some(step).filter(|step| step * left as isize == next_step)?
                };
                left *= next;
            }
            strides[axis] = step;
            left /= size;
            step *= size as isize;
        }
        Some(Self { offset: self.offset, strides })
    }
}

/// The axes of `sizes` as they are, for a caller to change some.
pub(crate) fn same_axes(sizes: &[usize]) -> Vec<(usize, Direction)> {
    picked_axes(sizes, 0..sizes.len())
}

/// The axes of `to`, along which a tensor of the sizes `from` is repeated as NumPy does it.
pub(crate) fn broadcast_axes(from: &[usize], to: &[usize]) -> Vec<(usize, Direction)> {
    let own = |axis: usize| (axis + from.len()).checked_sub(to.len()).map(|own| (own, 1));
    to.iter().enumerate().map(|(axis, &size)| (size, own(axis).into_iter().collect())).collect()
}

/// The axes of `sizes` at these positions.
pub(crate) fn picked_axes(
    sizes: &[usize],
    positions: impl IntoIterator<Item = usize>,
) -> Vec<(usize, Direction)> {
    positions.into_iter().map(|axis| (sizes[axis], vec![(axis, 1)])).collect()
}
