//! Operand packing. What a reduction reads along its columns is laid out in panels, in the order in which a tile
//! reads it: `[outer axes, panel, reduced axes, column, depth of a dot product]`, padded with zeros. Weights are
//! packed now, and computed operands by further kernels.

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::{self, DType, Dim, Tensor, Term};

use super::tiles::{Form, Tile, Tiled};
use crate::program::layout::{Layout, picked_axes};
use crate::program::{
    Buffer, BufferId, Expr, Kernel, Node, Operation, Place, Program, Rebuilder, Statement, Storage,
};
use crate::{Machine, Result};

/// A computed operand that lies along the columns is still packed if so many rows pass it.
const MIN_ROWS_TO_PACK: usize = 96;
/// Narrow weights are decoded once for a product, and not in each tile, if so many rows pass them.
const MIN_ROWS_TO_DECODE: usize = 24;

pub(super) fn tile_and_pack(program: Program<Kernel>, machine: &Machine) -> Result<Program<Tiled>> {
    let weights: usize =
        program.buffers.iter().filter(|buffer| buffer.is_weights()).map(Buffer::bytes).sum();
    let weights_exceed_cache = machine.prefetches() && weights > machine.cache_bytes();
    let mut packer = Packer {
        weights_exceed_cache,
        machine,
        buffers: program.buffers,
        packed: FxHashMap::default(),
        retyped: FxHashMap::default(),
        error: None,
    };
    let body = Statement::map_runs(program.body, &mut |kernels: Vec<Kernel>| {
        kernels.iter().flat_map(|kernel| packer.prepared(kernel)).collect()
    });
    packer.error.map_or(Ok(Program { buffers: packer.buffers, body }), |error| Err(error.into()))
}

/// The sizes of an operand along a kernel's axes, and how they are cut.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Panels {
    sizes: Vec<usize>,
    column: usize,
    width: usize,
    depth: usize,
}

impl Panels {
    fn of(Tiled { kernel, tile, .. }: &Tiled, operand: &Expr) -> Self {
        let depth = tile.form.depth();
        let is_needed =
            |axis: usize| operand.moves_along(axis) || depth > 1 && axis + 1 == kernel.sizes.len();
        let sizes = kernel
            .sizes
            .iter()
            .enumerate()
            .map(|(axis, &size)| if is_needed(axis) { size } else { 1 });
        Self { sizes: sizes.collect(), column: kernel.column(), width: tile.width, depth }
    }

    fn padded_sizes(&self) -> Vec<usize> {
        let mut sizes = self.sizes.clone();
        let last = sizes.len() - 1;
        sizes[self.column] = sizes[self.column].next_multiple_of(self.width);
        sizes[last] = sizes[last].next_multiple_of(self.depth);
        sizes
    }

    fn len(&self) -> usize {
        self.padded_sizes().iter().product()
    }

    fn place(&self, buffer: BufferId, dtype: DType) -> Place {
        let mut layout = Layout::dense(&self.padded_sizes());
        layout.strides[self.column + 1..]
            .iter_mut()
            .for_each(|stride| *stride *= self.width as isize);
        Place { layout, column_stride: Some(self.depth), ..Place::dense(buffer, dtype, &[]) }
    }

    fn arranged(&self, operand: Tensor) -> tensor::Result<Tensor> {
        let padded = self.padded_sizes();
        let amounts = self.sizes.iter().zip(&padded).map(|(size, padded)| [0, padded - size]);
        let operand = Term::from(operand);
        let inner: usize = padded[self.column + 1..].iter().product();
        let cut = [self.len() / inner / self.width, self.width, inner / self.depth, self.depth];
        let panels = operand
            .pad(&Vec::from_iter(amounts), &operand.literal(0.0))?
            .reshape(&cut.map(Dim::new))?;
        panels.transpose(&[0, 2, 1, 3])?.tensor().cloned()
    }
}

struct Packer<'a> {
    machine: &'a Machine,
    buffers: Vec<Buffer>,
    /// Kernels that read the same weights alike share them.
    packed: FxHashMap<(BufferId, Layout, Panels), BufferId>,
    retyped: FxHashMap<BufferId, BufferId>,
    weights_exceed_cache: bool,
    error: Option<tensor::Error>,
}

impl Packer<'_> {
    fn add(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        self.buffers.len() - 1
    }

    fn workspace(&mut self, dtype: DType, length: usize) -> BufferId {
        self.add(Buffer { dtype, length, storage: Storage::Workspace })
    }

    fn weights(&self, place: &Place) -> Option<&Tensor> {
        if let Storage::Weights(tensor) = &self.buffers[place.buffer].storage {
            Some(tensor)
        } else {
            None
        }
    }

    /// `kernel` in tiles, after the kernels that lay out its operands.
    fn prepared(&mut self, kernel: &Kernel) -> Vec<Tiled> {
        let mut tiled = Tiled::new(kernel, &self.buffers, self.machine);
        let mut before = Vec::new();
        if tiled.tile.form != Form::Horizontal && !tiled.kernel.sizes.contains(&0) {
            self.pack_weights(&mut tiled);
            self.pack_computed(&mut tiled, &mut before);
            self.make_room_to_overread(&mut tiled, &mut before);
        }
        let operand = tiled.kernel.column_operand();
        let is_packed_weights =
            |place: &Place| place.column_stride.is_some() && self.weights(place).is_some();
        tiled.prefetches = self.weights_exceed_cache && operand.is_some_and(is_packed_weights);
        before.push(tiled);
        before.iter_mut().for_each(|tiled| self.retype_weights(tiled));
        before
    }

    fn pack_weights(&mut self, tiled: &mut Tiled) {
        let Some((function, terms)) = &tiled.kernel.reduction else { return };
        let terms = terms.with_places(|place| {
            let is_packed = place.jumps.is_empty() && place.stride(tiled.kernel.column()) != 0;
            let Some(weights) = self.weights(&place).filter(|_| is_packed) else { return place };
            let panels = Panels::of(tiled, &Expr::load(place.clone()));
            let key = (place.buffer, place.layout.clone(), panels.clone());
            // Windows overlap, so packing an image would multiply it.
            if panels.sizes.iter().product::<usize>() > weights.len() && panels.depth == 1 {
                return place;
            } else if let Some(&known) = self.packed.get(&key) {
                return panels.place(known, place.dtype);
            }
            let view = weights.strided(&panels.sizes, place.layout.offset, &place.layout.strides);
            match view.and_then(|view| panels.arranged(view)) {
                Ok(arranged) => {
                    let buffer = self.add(Buffer::weights(arranged));
                    self.packed.insert(key, buffer);
                    panels.place(buffer, place.dtype)
                }
                Err(error) => {
                    self.error = Some(error);
                    place
                }
            }
        });
        tiled.kernel.reduction = Some((*function, terms));
    }

    /// Packs the factor along the columns as the model runs, where a dot product needs that or many rows gain by it.
    fn pack_computed(&mut self, tiled: &mut Tiled, before: &mut Vec<Tiled>) {
        let Some([x, factor]) = tiled.kernel.factors() else { return };
        let column = tiled.kernel.column();
        let operand = if factor.dtype.is_integer() { factor.unconverted() } else { factor };
        let panels = Panels::of(tiled, operand);
        let reuse = if self.machine.is_microcontroller() { 1 } else { tiled.kernel.reuse(operand) };
        let gains = match operand.as_place() {
            Some(place) if place.column_stride.is_some() => false,
            Some(_) if panels.depth > 1 => true,
            Some(place) => {
                panels.sizes.iter().product::<usize>() <= self.buffers[place.buffer].length
                    && (reuse >= MIN_ROWS_TO_PACK || reuse > 1 && place.stride(column) != 1)
            }
            None => {
                reuse >= MIN_ROWS_TO_DECODE && operand.loads().all(|place| place.jumps.is_empty())
            }
        };
        if !gains {
            return;
        }
        let buffer = self.workspace(operand.dtype, panels.len());
        let packed = panels.place(buffer, operand.dtype);
        if panels.padded_sizes() != panels.sizes {
            let zero = Expr::literal(Tensor::scalar(operand.dtype, 0_i64));
            let fill = Kernel::map(
                &[panels.len()],
                Place::dense(buffer, operand.dtype, &[panels.len()]),
                zero,
            );
            before.push(Tiled::new(&fill, &self.buffers, self.machine));
        }
        before.extend(packing_kernels(tiled.tile, &panels, &packed, operand));
        let operands = vec![x.clone(), Expr::load(packed).converted(factor.dtype)];
        let times = Operation::Binary(tensor::Binary::Mul);
        tiled.kernel.reduction =
            Some((tensor::Binary::Add, Expr::apply(factor.dtype, times, operands)));
    }

    /// The last step of a dot product may read past its row, against weights of 0. Only the workspace has room for that.
    fn make_room_to_overread(&mut self, tiled: &mut Tiled, before: &mut Vec<Tiled>) {
        let kernel = &tiled.kernel;
        let overreads =
            !kernel.sizes[kernel.sizes.len() - 1].is_multiple_of(tiled.tile.form.depth());
        let Some(place) = kernel.factors().and_then(|[x, _]| x.unconverted().as_place()) else {
            return;
        };
        let &Place { buffer, dtype, .. } = place;
        if !overreads || self.buffers[buffer].is_workspace() {
            return;
        }
        let length = self.buffers[buffer].bytes() / dtype.size();
        let [source, copy] =
            [buffer, self.workspace(dtype, length)].map(|id| Place::dense(id, dtype, &[length]));
        let moved = |place: Place| {
            if place.buffer == buffer { Place { buffer: copy.buffer, ..place } } else { place }
        };
        tiled.kernel.reduction = kernel
            .reduction
            .as_ref()
            .map(|(function, terms)| (*function, terms.with_places(moved)));
        before.push(Tiled::new(
            &Kernel::map(&[length], copy, Expr::load(source)),
            &self.buffers,
            self.machine,
        ));
    }

    /// Stores weights of 64 bits in 32 if they fit, and those of 4 bits in 8 if a load could start inside a byte.
    fn retype_weights(&mut self, Tiled { kernel, tile, .. }: &mut Tiled) {
        let column = kernel.column();
        let along = if tile.form == Form::Horizontal { kernel.sizes.len() - 1 } else { column };
        let starts_at_bytes = |place: &Place| {
            let is_even = |(axis, stride): (usize, &isize)| stride % 2 == 0 || axis == along;
            place.layout.strides.iter().enumerate().all(is_even)
                && place.jumps.iter().all(|jump| jump.step % 2 == 0)
        };
        let mut replace = |place: Place| {
            let wanted = Expr::load(place.clone()).dtype;
            let dtype = self.weights(&place).and_then(|weights| match place.dtype {
                DType::I4 if !starts_at_bytes(&place) => Some(DType::I8),
                DType::I64 | DType::U64 => narrower(weights),
                _ => None,
            });
            let Some(dtype) = dtype else { return Some(Node::Load(place)) };
            if !self.retyped.contains_key(&place.buffer) {
                let converted = Term::from(self.weights(&place)?.clone()).convert(dtype).ok()?;
                let buffer = self.add(Buffer::weights(converted.tensor().ok()?.clone()));
                self.retyped.insert(place.buffer, buffer);
            }
            let load = Expr::load(Place { buffer: self.retyped[&place.buffer], dtype, ..place });
            Some((*load.converted(wanted).node).clone())
        };
        if let Some(retyped) = kernel.rebuilt(Rebuilder::new(&mut replace)) {
            *kernel = retyped;
        }
    }
}

fn narrower(weights: &Tensor) -> Option<DType> {
    let values = weights.elements::<i64>();
    let holds = |dtype: &DType| {
        let (least, greatest) = dtype.integer_range().unwrap_or_default();
        values.iter().all(|&value| (least..=greatest).contains(&value.into()))
    };
    [DType::U32, DType::I32].into_iter().find(holds)
}

/// The kernels that copy `operand` to `packed`. They keep the tiles' columns, and loop over the reduced axes outside.
fn packing_kernels(tile: Tile, panels: &Panels, packed: &Place, operand: &Expr) -> Vec<Tiled> {
    let Panels { sizes, column, depth, .. } = panels;
    let last = sizes.len() - 1;
    let part = |(first, groups, length): (usize, usize, usize)| {
        let mut axes = picked_axes(sizes, (0..last).filter(|axis| axis != column));
        axes.extend([(groups, vec![(last, *depth as isize)]), (length, vec![(last, 1)])]);
        axes.extend(picked_axes(sizes, [*column]));
        let origin = [(last, first as isize)];
        let mut target = packed.along(&origin, &axes);
        target.layout.strides[axes.len() - 2] = 1;
        let sizes = Vec::from_iter(axes.iter().map(|(size, _)| *size));
        let kernel = Kernel::map(&sizes, target, operand.along(&origin, &axes));
        let tile = Tile { form: Form::Vertical, span: tile.lanes, block: tile.width, ..tile };
        Tiled { kernel, tile, prefetches: false }
    };
    let rest = sizes[last] % depth;
    let parts = [(0, sizes[last] / depth, *depth), (sizes[last] - rest, 1, rest)];
    parts.into_iter().filter(|&(_, groups, length)| groups * length > 0).map(part).collect()
}
