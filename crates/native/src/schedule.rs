//! Loop scheduling: register tiling, cache blocking, loop ordering and operand packing for one kernel.

use std::cell::RefCell;

use tensorkiln_ir::tensor::DType;

use crate::expr::{Expr, Node, Place, Rebuilder};
use crate::kernel::{Buffer, Kernel, Storage};
use crate::layout::{Layout, same_axes};
use crate::machine::Vectors;

/// So many bytes stay in the second-level cache while others stream past.
const CACHED_BYTES: usize = 192 << 10;
/// A computed operand is packed too, if at least so many rows pass it.
const MIN_ROWS_TO_PACK: usize = 128;
/// A core starts about two loads and two multiply-adds in a cycle, and each result takes four to arrive.
const CHAINS_TO_FILL: usize = 8;
/// The vectors in a tile of a kernel that reduces nothing.
const MAPPED_VECTORS: usize = 2;

/// A kernel whose axes are blocks of panels, outer loops, rows, the panels of a block, their columns, and
/// then the reduced ones. A tile is some rows of one panel, and stays in registers while the reduced axes
/// pass. A block stays in the cache while all rows pass.
pub(crate) struct LoopNest {
    pub(crate) kernel: Kernel,
    /// The copies that must run before.
    pub(crate) packing: Vec<Kernel>,
    /// The rows in a tile.
    pub(crate) rows: usize,
    /// The elements in a vector.
    pub(crate) lanes: usize,
    /// Whether vectors run along the last reduced axis, and not along the columns.
    pub(crate) is_horizontal: bool,
}

/// The nests that together do the work of `kernel`. Packed weights are added to `buffers`.
pub(crate) fn schedule(
    kernel: &Kernel,
    vectors: Vectors,
    buffers: &mut Vec<Buffer>,
) -> Vec<LoopNest> {
    if kernel.sizes[..kernel.kept].contains(&0) {
        return Vec::new();
    }
    let widest =
        kernel.reduction.as_ref().map_or(&kernel.value, |(_, terms)| terms).dtype.size().max(4);
    let mut kernel = merge_axes(kernel);
    let lanes = (vectors.bytes / widest).max(1);
    let is_packed = |place: &Place| {
        place.jumps.is_empty() && matches!(buffers[place.buffer].storage, Storage::Weights(_))
    };
    let terms = |kernel: &Kernel| {
        kernel.reduction.iter().flat_map(|(_, terms)| terms.loads()).cloned().collect::<Vec<_>>()
    };
    let suits = |axis: usize| {
        terms(&kernel).iter().all(|load| {
            is_packed(load)
                || (0..=1).contains(&load.layout.strides[axis]) && !load.jumps_along(axis)
        })
    };
    let last_kept = kernel.kept.checked_sub(1);
    let last = kernel.sizes.len().saturating_sub(1);
    let is_horizontal =
        kernel.sizes.len() > kernel.kept && !last_kept.is_some_and(suits) && suits(last);
    let has_columns =
        !is_horizontal && last_kept.is_some_and(|axis| !kernel.target.jumps_along(axis));
    kernel = with_rows_and_columns(&kernel, has_columns);

    let row = kernel.kept - 2;
    let column = kernel.kept - 1;
    let loads = terms(&kernel);
    let (rows, width) = match kernel.reduction {
        Some(_) if !is_horizontal => tile(
            &loads,
            [row, column],
            [kernel.sizes[row], kernel.sizes[column].div_ceil(lanes)],
            vectors.count,
        ),
        _ => (1, MAPPED_VECTORS),
    };
    let columns = kernel.sizes[column];
    let width = width * lanes;
    let panel_bytes =
        kernel.sizes[kernel.kept..].iter().product::<usize>().saturating_mul(width * widest).max(1);
    let is_product = loads.iter().any(|load| load.layout.strides[column] == 0);
    let nest = |(first, panels, width): (usize, usize, usize)| {
        let most = if is_product { panels.min(CACHED_BYTES / panel_bytes) } else { panels };
        let each = (1..=most).rfind(|&count| panels.is_multiple_of(count)).unwrap_or(1);
        let mut axes = same_axes(&kernel.sizes);
        axes.splice(
            column..=column,
            [(each, vec![(column, width as isize)]), (width, vec![(column, 1)])],
        );
        axes.insert(0, (panels / each, vec![(column, (each * width) as isize)]));
        let (kernel, packing) =
            pack(kernel.along(&[(column, first as isize)], &axes, kernel.kept + 2), buffers);
        LoopNest { kernel, packing, rows, lanes, is_horizontal }
    };
    let parts = [(0, columns / width, width), (columns - columns % width, 1, columns % width)];
    parts.into_iter().filter(|&(_, panels, width)| panels * width > 0).map(nest).collect()
}

/// The kernel without axes of size 1, and with neighbours merged where every layout runs on from one to the other.
fn merge_axes(kernel: &Kernel) -> Kernel {
    let layouts = kernel.layouts().collect::<Vec<_>>();
    let mut axes = Vec::<(usize, usize)>::new();
    for (axis, &size) in kernel.sizes.iter().enumerate().filter(|&(_, &size)| size != 1) {
        let runs_on = |outer: usize| {
            layouts
                .iter()
                .all(|layout| layout.strides[outer] == layout.strides[axis] * size as isize)
        };
        match axes.last_mut() {
            Some((count, outer))
                if (*outer < kernel.kept) == (axis < kernel.kept) && runs_on(*outer) =>
            {
                (*count, *outer) = (*count * size, axis)
            }
            _ => axes.push((size, axis)),
        }
    }
    let kept = axes.iter().filter(|&&(_, axis)| axis < kernel.kept).count();
    kernel.along(
        &[],
        &axes.into_iter().map(|(size, axis)| (size, vec![(axis, 1)])).collect::<Vec<_>>(),
        kept,
    )
}

/// The kernel with rows and columns as its last kept axes. Rows share a load if any axis lets them.
fn with_rows_and_columns(kernel: &Kernel, has_columns: bool) -> Kernel {
    let mut axes = same_axes(&kernel.sizes);
    let unit = || (1, Vec::new());
    let reduced = axes.split_off(kernel.kept);
    let columns = has_columns.then(|| axes.pop()).flatten().unwrap_or_else(unit);
    let shares = |&axis: &usize| {
        kernel
            .reduction
            .iter()
            .flat_map(|(_, terms)| terms.loads())
            .any(|load| load.layout.strides[axis] == 0)
    };
    let rows = (0..axes.len())
        .rfind(shares)
        .or(axes.len().checked_sub(1))
        .map_or_else(unit, |axis| axes.remove(axis));
    let kept = axes.len() + 2;
    kernel.along(&[], &[axes, vec![rows, columns], reduced].concat(), kept)
}

/// The rows and the vectors of the tile that covers `extents` in the fewest cycles, edges included.
fn tile(
    loads: &[Place],
    axes: [usize; 2],
    extents: [usize; 2],
    registers: usize,
) -> (usize, usize) {
    let cycles = |shape: [usize; 2]| {
        let count = |place: &Place| {
            (0..2)
                .map(|at| if place.layout.strides[axes[at]] == 0 { 1 } else { shape[at] })
                .product::<usize>()
        };
        let loaded: usize = loads.iter().map(count).sum();
        // Loads and the loop itself cost a little even where they are not the limit.
        8 * (shape[0] * shape[1]).max(loaded).max(CHAINS_TO_FILL) + loaded + 2
    };
    let total = |&(rows, vectors): &(usize, usize)| {
        let pieces = |at: usize, size: usize| {
            [
                (extents[at] / size, size),
                (usize::from(!extents[at].is_multiple_of(size)), extents[at] % size),
            ]
        };
        let tiles = pieces(0, rows)
            .into_iter()
            .flat_map(|down| pieces(1, vectors).map(|across| (down, across)));
        tiles
            .map(|((down, rows), (across, vectors))| down * across * cycles([rows, vectors]))
            .sum::<usize>()
    };
    // Beside the sums, one operand stays in registers and the other passes through one.
    let fits = |&(rows, vectors): &(usize, usize)| {
        rows * vectors + if rows == 1 { 0 } else { vectors } < registers
            && vectors <= CHAINS_TO_FILL
    };
    let shapes = (1..=extents[0].min(registers))
        .flat_map(|rows| (1..=extents[1].min(registers)).map(move |vectors| (rows, vectors)));
    shapes.filter(fits).min_by_key(total).unwrap_or((1, 1))
}

/// Gives the operands of a reduction buffers of their own, in the order in which the loops read them: weights
/// now, and what is computed and much reused by the copies that it also gives.
fn pack(kernel: Kernel, buffers: &mut Vec<Buffer>) -> (Kernel, Vec<Kernel>) {
    let Some((function, terms)) = &kernel.reduction else { return (kernel, Vec::new()) };
    let row = kernel.kept - 3;
    let column = kernel.kept - 1;
    let state = RefCell::new((buffers, Vec::new()));
    let order: Vec<usize> =
        (0..kernel.sizes.len()).filter(|&axis| axis != column).chain([column]).collect();
    let packed = |place: &Place| {
        let (buffers, copies) = &mut *state.borrow_mut();
        let Buffer { dtype, length, storage } = &buffers[place.buffer];
        let strides = &place.layout.strides;
        let axes: Vec<_> = order
            .iter()
            .map(|&axis| (if strides[axis] == 0 { 1 } else { kernel.sizes[axis] }, vec![(axis, 1)]))
            .collect();
        let source = place.along(&[], &axes);
        let sizes = axes.iter().map(|(size, _)| *size).collect::<Vec<_>>();
        // Windows overlap, so packing an image would multiply it.
        let length = Some(sizes.iter().product())
            .filter(|count| (1..=*length).contains(count) && place.jumps.is_empty())?;
        let dtype = *dtype;
        let target = Place::dense(buffers.len(), &sizes);
        let storage = match storage {
            Storage::Weights(weights) => Storage::Weights(
                weights.strided(&sizes, source.layout.offset, &source.layout.strides).ok()?,
            ),
            _ if strides[row] == 0
                && kernel.sizes[row] >= MIN_ROWS_TO_PACK
                && source.layout.strides != target.layout.strides
                && is_plain(terms, place, dtype) =>
            {
                copies.push(Kernel::map(&sizes, target.clone(), Expr::load(dtype, source)));
                Storage::Workspace
            }
            _ => return None,
        };
        buffers.push(Buffer { dtype, length, storage });
        let mut layout = Layout::dense(&kernel.sizes);
        order
            .iter()
            .zip(target.layout.strides)
            .for_each(|(&axis, step)| layout.strides[axis] = step);
        Some(Node::Load(Place { buffer: target.buffer, layout, jumps: Vec::new() }))
    };
    let reduction = Rebuilder::of_loads(&packed).expr(terms).map(|terms| (*function, terms));
    (Kernel { reduction, ..kernel.clone() }, state.into_inner().1)
}

/// Whether `place` is a factor of `terms`, and is read as the `dtype` that its buffer holds.
fn is_plain(terms: &Expr, place: &Place, dtype: DType) -> bool {
    let is_place = |factor: &Expr| {
        factor.dtype == dtype && factor.as_place().is_some_and(|load| std::ptr::eq(load, place))
    };
    matches!(&*terms.node, Node::Apply(_, factors) if factors.iter().any(is_place))
}
