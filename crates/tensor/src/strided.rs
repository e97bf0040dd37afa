//! Strided views of shared bytes, and the copy that makes one dense.

use bytes::Bytes;

use crate::mapping;

/// Side of the square tiles in which a transposing copy works: one of `f32` fits in L1.
pub(crate) const TILE: usize = 64;

/// Where a tensor's elements lie in a buffer. Offsets and strides count elements.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) bytes: Bytes,
    pub(crate) offset: isize,
    pub(crate) strides: Vec<isize>,
}

pub(crate) fn row_major_strides(sizes: &[usize]) -> Vec<isize> {
    let mut strides = vec![1_isize; sizes.len()];
    for axis in (1..sizes.len()).rev() {
        // Only an empty tensor can saturate, and its strides are never followed.
        strides[axis - 1] = strides[axis].saturating_mul(sizes[axis] as isize);
    }
    strides
}

/// The strides that repeat a tensor of shape `sizes` up to `rank` axes, as broadcasting does.
pub(crate) fn broadcast_strides(sizes: &[usize], strides: &[isize], rank: usize) -> Vec<isize> {
    let own = sizes.iter().zip(strides).map(|(&size, &stride)| if size == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - sizes.len()).chain(own).collect()
}

/// One loop of a traversal that reads strided elements and writes dense ones.
#[derive(Clone, Copy)]
pub(crate) struct Loop {
    pub(crate) size: usize,
    pub(crate) source: isize,
    pub(crate) target: usize,
}

/// The fewest loops that visit a non-empty view in row-major order: outer ones and the innermost.
pub(crate) fn loops(sizes: &[usize], strides: &[isize]) -> (Vec<Loop>, Loop) {
    let mut loops: Vec<Loop> = Vec::new();
    let mut target = 1;
    for (&size, &source) in sizes.iter().zip(strides).rev().filter(|(size, _)| **size != 1) {
        match loops.last_mut() {
            Some(inner) if inner.source * inner.size as isize == source => inner.size *= size,
            _ => loops.push(Loop { size, source, target }),
        }
        target *= size;
    }
    loops.reverse();
    let inner = loops.pop().unwrap_or(Loop { size: 1, source: 1, target: 1 });
    (loops, inner)
}

/// Calls `visit` with the source and target offset of each iteration of `loops`.
pub(crate) fn for_each_offset(loops: &[Loop], source: isize, mut visit: impl FnMut(isize, usize)) {
    let mut source = source;
    let mut target = 0;
    let mut index = vec![0; loops.len()];
    'next: loop {
        visit(source, target);
        for (position, axis) in index.iter_mut().zip(loops).rev() {
            if *position + 1 < axis.size {
                *position += 1;
                source += axis.source;
                target += axis.target;
                continue 'next;
            }
            source -= axis.source * *position as isize;
            target -= axis.target * *position;
            *position = 0;
        }
        return;
    }
}

impl View {
    pub(crate) fn dense(bytes: Bytes, sizes: &[usize]) -> View {
        View { bytes, offset: 0, strides: row_major_strides(sizes) }
    }

    pub(crate) fn is_dense(&self, sizes: &[usize]) -> bool {
        let mut dense = 1_isize;
        sizes.iter().zip(&self.strides).rev().all(|(&size, &stride)| {
            let fits = size == 1 || stride == dense;
            dense = dense.saturating_mul(size as isize);
            fits
        })
    }

    pub(crate) fn is_splat(&self, sizes: &[usize]) -> bool {
        sizes.iter().zip(&self.strides).all(|(&size, &stride)| size == 1 || stride == 0)
    }

    /// Writes the elements, each of `width` bytes, to `target` in row-major order.
    pub(crate) fn copy_to(&self, sizes: &[usize], width: usize, target: &mut [u8]) {
        mapping::will_read(&self.bytes, target.len());
        match width {
            _ if target.is_empty() => {}
            1 => self.copy_elements::<1>(sizes, target),
            2 => self.copy_elements::<2>(sizes, target),
            4 => self.copy_elements::<4>(sizes, target),
            8 => self.copy_elements::<8>(sizes, target),
            16 => self.copy_elements::<16>(sizes, target),
            _ => unreachable!("no element type is {width} bytes wide"),
        }
    }

    /// Elements move as byte arrays, which need no alignment.
    fn copy_elements<const WIDTH: usize>(&self, sizes: &[usize], target: &mut [u8]) {
        let source: &[[u8; WIDTH]] = bytemuck::cast_slice(&self.bytes);
        let target: &mut [[u8; WIDTH]] = bytemuck::cast_slice_mut(target);
        let (mut outer, inner) = loops(sizes, &self.strides);
        let contiguous = outer.iter().position(|axis| axis.source == 1);
        match (inner.source, contiguous) {
            (1, _) => for_each_offset(&outer, self.offset, |from, to| {
                target[to..][..inner.size].copy_from_slice(&source[from as usize..][..inner.size]);
            }),
            (0, _) | (_, None) => for_each_offset(&outer, self.offset, |from, to| {
                copy_row(source, from, inner.source, &mut target[to..][..inner.size]);
            }),
            (_, Some(position)) => {
                let rows = outer.remove(position);
                let mut tile = vec![[[0; WIDTH]; TILE]; inner.size.min(TILE)];
                for_each_offset(&outer, self.offset, |from, to| {
                    copy_transposed(source, from, [rows, inner], &mut tile, &mut target[to..]);
                });
            }
        }
    }
}

fn copy_row<T: Copy>(source: &[T], start: isize, stride: isize, row: &mut [T]) {
    for (index, element) in row.iter_mut().enumerate() {
        *element = source[(start + index as isize * stride) as usize];
    }
}

/// Copies a plane whose `rows` are contiguous in the source and whose `columns` are in the target.
/// Both are gone through in runs, by way of `tile`. Their own lines lie so far apart that they
/// would push each other out of the cache.
fn copy_transposed<T: Copy>(
    source: &[T],
    start: isize,
    [rows, columns]: [Loop; 2],
    tile: &mut [[T; TILE]],
    target: &mut [T],
) {
    for first_column in (0..columns.size).step_by(TILE) {
        let tile = &mut tile[..TILE.min(columns.size - first_column)];
        for first_row in (0..rows.size).step_by(TILE) {
            let height = TILE.min(rows.size - first_row);
            for (column, line) in (first_column..).zip(tile.iter_mut()) {
                let from = start + first_row as isize + column as isize * columns.source;
                line[..height].copy_from_slice(&source[from as usize..][..height]);
            }
            for row in 0..height {
                let run = &mut target[(first_row + row) * rows.target + first_column..];
                run.iter_mut().zip(&*tile).for_each(|(element, line)| *element = line[row]);
            }
        }
    }
}
