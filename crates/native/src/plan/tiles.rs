//! Register tiling. A tile is some rows of some columns, and its sums stay in registers while the reduced axes
//! pass. Its shape is the one that covers the kernel in the fewest estimated cycles, edges included.

use std::fmt;

use tensorkiln_ir::tensor::{Binary, DType};

use crate::Machine;
use crate::emit::microkernels::{self, Dot};
use crate::program::layout::same_axes;
use crate::program::{Access, Accesses, Buffer, Expr, Kernel, Operation, Place};

/// Independent sums in a horizontal reduction, which hide the latency of each addition.
pub(crate) const HORIZONTAL_SUMS: usize = 4;
/// A computed operand that does not lie along the columns is reordered, if so many rows pass it.
const MIN_ROWS_TO_REORDER: usize = 4;
/// The last reduced axis is unrolled up to this size, if neighbouring rows load the same elements along it.
const MAX_UNROLLED_TAPS: usize = 7;

/// How a reduction uses vectors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    /// They run along the columns. A kernel that reduces nothing has this form too.
    Vertical,
    /// They run along the last reduced axis, and their lanes are combined at the end.
    Horizontal,
    /// They run along the columns, and each lane sums several products at once.
    Dot(Dot),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tile {
    pub(crate) form: Form,
    /// The elements in a vector of sums.
    pub(crate) lanes: usize,
    /// The columns that are finished and stored at once. Narrow results take the sums of several vectors.
    pub(crate) span: usize,
    /// The columns of a tile, which are those of a panel of each packed operand.
    pub(crate) width: usize,
    /// So many columns' operands stay in the cache while all rows pass.
    pub(crate) block: usize,
}

/// A kernel whose last kept axis is its columns.
#[derive(Clone)]
pub(crate) struct Tiled {
    pub(crate) kernel: Kernel,
    pub(crate) tile: Tile,
    /// Whether its packed weights come from beyond the cache.
    pub(crate) prefetches: bool,
}

impl Form {
    /// How far a step of the reduction goes along the last axis, unless it is horizontal.
    pub(crate) fn depth(self) -> usize {
        if let Self::Dot(dot) = self { dot.depth } else { 1 }
    }
}

impl Kernel {
    pub(crate) fn column(&self) -> usize {
        self.kept - 1
    }

    /// If it sums products of which one factor is the same in all columns: that factor, and the other.
    pub(crate) fn factors(&self) -> Option<[&Expr; 2]> {
        let (Binary::Add, terms) = self.reduction.as_ref()? else { return None };
        let [x, y] = terms.operands_of(Operation::Binary(Binary::Mul))? else { return None };
        let column = self.kept.checked_sub(1)?;
        match [x, y].map(|factor| factor.moves_along(column)) {
            [false, true] => Some([x, y]),
            [true, false] => Some([y, x]),
            _ => None,
        }
    }

    /// The place of the factor that changes along the columns, if that is only loaded and converted.
    pub(crate) fn column_operand(&self) -> Option<&Place> {
        self.factors().and_then(|[_, factor]| factor.unconverted().as_place())
    }

    /// How many rows use each element of `operand`.
    pub(super) fn reuse(&self, operand: &Expr) -> usize {
        let is_shared = |&axis: &usize| !operand.moves_along(axis);
        (0..self.column()).filter(is_shared).map(|axis| self.sizes[axis]).product()
    }

    /// The axis that makes the best rows, among `axes`: the last along which a load stays the same.
    pub(super) fn row_axis(&self, axes: std::ops::Range<usize>) -> Option<usize> {
        let shares = |&axis: &usize| self.term_loads().any(|load| load.stride(axis) == 0);
        axes.clone().rfind(shares).or(axes.last())
    }

    /// The size of the last reduced axis, if it is a few taps of a window that moves along `row`.
    pub(crate) fn overlapping_taps(&self, row: usize) -> Option<usize> {
        let last = self.sizes.len() - 1;
        let taps = Some(self.sizes[last])
            .filter(|&taps| last >= self.kept && taps <= MAX_UNROLLED_TAPS)?;
        let overlaps = |load: &Place| {
            load.stride(row) != 0
                && (1..taps as isize).any(|tap| load.stride(row) == tap * load.stride(last))
        };
        self.term_loads().any(overlaps).then_some(taps)
    }
}

impl Tiled {
    pub(super) fn new(kernel: &Kernel, buffers: &[Buffer], machine: &Machine) -> Self {
        let isa = microkernels::of(machine);
        let mut kernel = kernel.with_fewest_axes();
        let form = form(&kernel, buffers, machine);
        let has_columns = form != Form::Horizontal
            && kernel.kept.checked_sub(1).is_some_and(|axis| !kernel.target.jumps_along(axis));
        if !has_columns {
            let mut axes = same_axes(&kernel.sizes);
            axes.insert(kernel.kept, (1, Vec::new()));
            kernel = kernel.along(&axes, kernel.kept + 1);
        }
        let lanes = match (form, kernel.terms()) {
            (Form::Dot(dot), _) => dot.lanes,
            (_, terms) => isa.lanes(terms.unwrap_or(&kernel.value).dtype),
        };
        let span = isa.span(kernel.target.dtype);
        let columns = kernel.sizes[kernel.column()];
        let tile = Tile { form, lanes, span, width: span.max(2 * lanes), block: columns };
        let mut tiled = Self { kernel, tile, prefetches: false };
        if tiled.kernel.reduction.is_some() && form != Form::Horizontal {
            tiled.tile.width = tiled.best_vectors(machine) * lanes;
        }
        // Each panel then starts at a whole byte.
        if tiled.kernel.loads().any(|place| place.dtype == DType::I4) {
            tiled.tile.width = tiled.tile.width.next_multiple_of(2);
        }
        if let Some([_, operand]) = tiled.kernel.factors().filter(|_| !machine.is_microcontroller())
        {
            let depth: usize = tiled.kernel.sizes[tiled.kernel.kept..].iter().product();
            let panel = depth.saturating_mul(tiled.tile.width * operand.unconverted().dtype.size());
            let panels = (machine.cache_bytes() / 5 / panel.max(1)).max(1);
            tiled.tile.block = columns.min(panels * tiled.tile.width);
        }
        tiled
    }

    fn best_vectors(&self, machine: &Machine) -> usize {
        let column = self.kernel.column();
        let row = self.kernel.row_axis(0..column);
        let needed = self.kernel.sizes[column].div_ceil(self.tile.lanes);
        let count = row.map_or(1, |row| self.kernel.sizes[row]);
        let [_, most] = self.largest(machine);
        let cycles = |&vectors: &usize| {
            let (cycles, _) = self.best_for(row, [count, vectors], machine);
            // Padding takes room in the object and in the caches.
            cycles + cycles * (needed.next_multiple_of(vectors) - needed) / (4 * needed)
        };
        (1..=most.min(needed)).min_by_key(cycles).unwrap_or(1)
    }

    /// The rows of a tile along the axis `row`, of which a call has `count`.
    pub(super) fn rows(&self, row: usize, count: usize, machine: &Machine) -> usize {
        if self.kernel.reduction.is_none() || self.tile.form == Form::Horizontal {
            return 1;
        }
        self.best_for(Some(row), [count, self.tile.width.div_ceil(self.tile.lanes)], machine).1
    }

    /// The most rows and vectors that a tile may have.
    fn largest(&self, machine: &Machine) -> [usize; 2] {
        let isa = microkernels::of(machine);
        match self.tile.form {
            Form::Dot(dot) => dot.largest,
            _ if self.kernel.factors().is_some() => isa.largest_product(),
            _ => [isa.largest_product()[0].min(8), self.tile.span.div_ceil(self.tile.lanes)],
        }
    }

    /// The fewest cycles that tiles of so many `vectors` take for `count` rows, and their rows.
    fn best_for(
        &self,
        row: Option<usize>,
        [count, vectors]: [usize; 2],
        machine: &Machine,
    ) -> (usize, usize) {
        let isa = microkernels::of(machine);
        let column = self.kernel.column();
        let extents = [count, self.kernel.sizes[column].div_ceil(self.tile.lanes)];
        let moves =
            |load: &Place| [row.is_some_and(|row| load.stride(row) != 0), load.stride(column) != 0];
        let loads = Vec::from_iter(self.kernel.term_loads().map(moves));
        let cycles = |[rows, vectors]: [usize; 2]| {
            let count = |&[down, across]: &[bool; 2]| if down { rows } else { 1 } * if across { vectors } else { 1 };
            isa.cycles(rows * vectors, loads.iter().map(count).sum())
        };
        let pieces = |extent: usize, size: usize| {
            [(extent / size, size), ((extent % size).min(1), extent % size)]
        };
        let total = |rows: usize| -> usize {
            let across = pieces(extents[1], vectors);
            let tiles = pieces(extents[0], rows)
                .into_iter()
                .flat_map(|down| across.map(|across| (down, across)));
            tiles
                .map(|((down, rows), (across, vectors))| down * across * cycles([rows, vectors]))
                .sum()
        };
        // Beside the sums, one operand stays in registers and the other passes through one.
        let registers = if let Form::Dot(dot) = self.tile.form {
            dot.registers
        } else {
            isa.registers(self.summed())
        };
        let fits = |&rows: &usize| rows == 1 || (rows + 1) * vectors < registers;
        let most = self.largest(machine)[0].min(extents[0]).max(1);
        (1..=most).filter(fits).map(|rows| (total(rows), rows)).min().unwrap_or((0, 1))
    }

    fn summed(&self) -> DType {
        self.kernel.terms().unwrap_or(&self.kernel.value).dtype
    }

    /// Whether the columns can be cut anywhere, and not only between panels.
    pub(super) fn has_plain_columns(&self) -> bool {
        self.kernel.places().all(|place| place.column_stride.is_none() && place.dtype != DType::I4)
    }
}

/// `kernel` has no axis of size 1.
fn form(kernel: &Kernel, buffers: &[Buffer], machine: &Machine) -> Form {
    let last = kernel.sizes.len().saturating_sub(1);
    if kernel.sizes.len() == kernel.kept || kernel.sizes.contains(&0) {
        return Form::Vertical;
    }
    if let Some(factors) = kernel.factors() {
        let [x, weights] = factors.map(Expr::unconverted);
        let dot = microkernels::of(machine).dot(x.dtype).filter(|dot| {
            dot.input == x.dtype
                && [factors[0].dtype, weights.dtype] == [DType::I32, DType::I8]
                && x.as_place()
                    .is_some_and(|place| place.stride(last) == 1 && place.dtype == x.dtype)
                && weights.as_place().is_some()
        });
        if let Some(dot) = dot {
            return Form::Dot(dot);
        } else if kernel.reuse(factors[1]) >= MIN_ROWS_TO_REORDER && !machine.is_microcontroller() {
            return Form::Vertical;
        }
    }
    let lies_along =
        |axis: usize, load: &Place| (0..=1).contains(&load.stride(axis)) && !load.jumps_along(axis);
    let suits_columns = |axis: usize| {
        let is_packed = |load: &Place| load.jumps.is_empty() && buffers[load.buffer].is_weights();
        kernel.term_loads().all(|load| is_packed(load) || lies_along(axis, load))
    };
    let is_horizontal = !kernel.kept.checked_sub(1).is_some_and(suits_columns)
        && kernel.term_loads().all(|load| lies_along(last, load));
    if is_horizontal { Form::Horizontal } else { Form::Vertical }
}

impl Accesses for Tiled {
    fn accesses(&self) -> Vec<Access> {
        self.kernel.accesses()
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { form, lanes, span, width, block } = self;
        match form {
            Form::Vertical => write!(f, "{width} columns in vectors of {lanes}")?,
            Form::Horizontal => write!(f, "vectors of {lanes} along the reduction")?,
            Form::Dot(dot) => {
                write!(f, "{width} columns in dot products of {lanes} by {}", dot.depth)?
            }
        }
        write!(f, ", spans of {span}, blocks of {block}")
    }
}
