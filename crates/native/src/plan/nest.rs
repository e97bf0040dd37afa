//! A kernel as a function: its loops in their order, on pointers and a number of rows that the caller gives.

use std::fmt;

use tensorkiln_ir::tensor::DType;

use super::tiles::{Form, Tile, Tiled};
use crate::Machine;
use crate::program::layout::{Layout, picked_axes};
use crate::program::{Buffer, BufferId, Kernel, Place};

/// The loop that threads share is one that splits evenly among so many.
const TYPICAL_THREADS: usize = 4;

/// The kernel's axes are outer loops, rows, columns, and then the reduced ones. Its buffers are the numbers of
/// parameters.
pub(crate) struct Nest {
    pub(crate) kernel: Kernel,
    pub(crate) tile: Tile,
    /// The rows in a tile.
    pub(crate) rows: usize,
    /// The axis of which a call takes a part.
    pub(crate) ranged: usize,
    /// The sizes that this part has, the usual one first. A thread's part of a lone kernel ends like the whole.
    pub(crate) counts: Vec<usize>,
    /// Whether it fetches the weights that come next while it works on its own.
    pub(crate) prefetches: bool,
    /// For each parameter, whether it points to weights.
    pub(crate) constant: Vec<bool>,
}

/// Where a parameter points. Distances are in elements of `dtype`.
#[derive(PartialEq)]
pub(crate) struct Argument {
    pub(crate) buffer: BufferId,
    pub(crate) dtype: DType,
    pub(crate) offset: isize,
    /// The stride of each outer loop of a band.
    pub(crate) outer: Vec<isize>,
    /// The stride of the ranged axis.
    pub(crate) stride: isize,
    pub(crate) writes: bool,
}

impl Nest {
    fn new(tiled: &Tiled, row: Option<usize>, rows: usize) -> Self {
        let kernel = with_rows(&tiled.kernel, row);
        Self {
            kernel,
            tile: tiled.tile,
            rows,
            ranged: 0,
            counts: Vec::new(),
            prefetches: tiled.prefetches,
            constant: Vec::new(),
        }
    }

    /// A kernel that threads may share along any one axis.
    pub(super) fn alone(
        tiled: &Tiled,
        buffers: &[Buffer],
        machine: &Machine,
    ) -> (Self, Vec<Argument>) {
        let row = tiled.kernel.row_axis(0..tiled.kernel.column());
        let rows = row.map_or(1, |row| tiled.rows(row, tiled.kernel.sizes[row], machine));
        let mut nest = Self::new(tiled, row, rows);
        let column = nest.kernel.column();
        // The columns come first if their blocks do, so that each thread reads its own weights.
        let has_blocks = nest.tile.block < nest.kernel.sizes[column];
        let axes = has_blocks.then_some(column).into_iter().chain(0..=column);
        let imbalance = |&axis: &usize| {
            let rounds = nest.kernel.sizes[axis].div_ceil(nest.step(axis));
            8 * rounds.next_multiple_of(TYPICAL_THREADS) / rounds
        };
        nest.ranged = axes.min_by_key(imbalance).unwrap_or(0);
        nest.counts = vec![nest.size()];
        let arguments = nest.take_arguments(0, buffers);
        (nest, arguments)
    }

    /// A kernel whose first axes are so many `outer` loops of a band, and then rows that come in these `counts`.
    pub(super) fn in_band(
        tiled: &Tiled,
        outer: usize,
        counts: Vec<usize>,
        buffers: &[Buffer],
        machine: &Machine,
    ) -> (Self, Vec<Argument>) {
        let column = tiled.kernel.column();
        let row = tiled.kernel.row_axis(outer..column);
        let count = |row: usize| if row == outer { counts[0] } else { tiled.kernel.sizes[row] };
        let mut nest =
            Self::new(tiled, row, row.map_or(1, |row| tiled.rows(row, count(row), machine)));
        nest.ranged = match row {
            None => nest.kernel.column(),
            Some(row) if row == outer => column - 1,
            Some(_) => outer,
        };
        nest.counts = counts;
        let arguments = nest.take_arguments(outer, buffers);
        (nest, arguments)
    }

    /// Leaves the first `outer` axes to the caller, and makes the places relative to parameters.
    fn take_arguments(&mut self, outer: usize, buffers: &[Buffer]) -> Vec<Argument> {
        let mut arguments = Vec::<Argument>::new();
        let target = self.kernel.target.buffer;
        let kernel = self.kernel.with_places(|place| {
            let Place { buffer, dtype, layout: Layout { offset, ref strides }, .. } = place;
            // Pointers are to whole bytes.
            let offset = if dtype == DType::I4 { offset & !1 } else { offset };
            let stride = strides[self.ranged];
            let new = Argument {
                buffer,
                dtype,
                offset,
                outer: strides[..outer].to_vec(),
                stride,
                writes: buffer == target,
            };
            let moves_alike = |known: &Argument| {
                (known.buffer, known.dtype, &known.outer, known.stride)
                    == (buffer, dtype, &new.outer, stride)
            };
            let number = arguments.iter().position(moves_alike).unwrap_or_else(|| {
                arguments.push(new);
                arguments.len() - 1
            });
            let offset = place.layout.offset - arguments[number].offset;
            Place {
                buffer: number,
                layout: Layout { offset, strides: strides[outer..].to_vec() },
                ..place
            }
        });
        self.kernel =
            Kernel { sizes: kernel.sizes[outer..].to_vec(), kept: kernel.kept - outer, ..kernel };
        self.ranged -= outer;
        self.constant =
            arguments.iter().map(|argument| buffers[argument.buffer].is_weights()).collect();
        arguments
    }

    /// The size of the ranged axis.
    pub(crate) fn size(&self) -> usize {
        self.kernel.sizes[self.ranged]
    }

    /// How many bytes past the end of a buffer it may read.
    pub(super) fn overread(&self) -> usize {
        let Form::Dot(dot) = self.tile.form else { return 0 };
        let length = self.kernel.sizes[self.kernel.sizes.len() - 1];
        (length.next_multiple_of(dot.depth) - length) * dot.input.size()
    }

    /// How many of the first axes pick one of several products.
    pub(crate) fn batch_axes(&self) -> usize {
        let Some([_, operand]) = self.kernel.factors() else { return 0 };
        (0..self.kernel.column() - 1).take_while(|&axis| operand.moves_along(axis)).count()
    }

    /// The extents that a kept axis has in a call, the usual one first.
    pub(crate) fn extents(&self, axis: usize) -> &[usize] {
        if axis == self.ranged { &self.counts } else { &self.kernel.sizes[axis..=axis] }
    }

    /// The extent of a tile along a kept axis.
    pub(crate) fn step(&self, axis: usize) -> usize {
        match self.kernel.column() - axis {
            0 => self.tile.width,
            1 => self.rows,
            _ => 1,
        }
    }
}

/// The kernel with the axis `row` just before its columns, or else one of size 1.
fn with_rows(kernel: &Kernel, row: Option<usize>) -> Kernel {
    let column = kernel.column();
    let mut axes = picked_axes(&kernel.sizes, (0..column).filter(|&axis| Some(axis) != row));
    axes.push(row.map_or((1, Vec::new()), |row| (kernel.sizes[row], vec![(row, 1)])));
    let kept = axes.len() + 1;
    axes.extend(picked_axes(&kernel.sizes, column..kernel.sizes.len()));
    kernel.along(&axes, kept)
}

impl fmt::Display for Nest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, tile, rows, ranged, counts, prefetches, constant } = self;
        let weights = Vec::from_iter((0..constant.len()).filter(|&at| constant[at]));
        let fetching = if *prefetches { ", and the next" } else { "" };
        write!(
            f,
            "tiles of {rows} rows by {tile}; {counts:?} of axis {ranged}; weights {weights:?}{fetching}\n{kernel}"
        )
    }
}
