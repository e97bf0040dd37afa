//! Fusion by rows. The kernels of a band take turns, each computing a few more rows per round, so that what lies
//! between them needs only a sliding window of its buffer: a line buffer (Ragan-Kelley et al., 2013).
//!
//! The analysis starts at the last kernel and works back, asking which elements each round needs of each buffer.
//! A kernel that cannot deliver those by rows runs whole before the band.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::placement::Allocator;
use super::step::{LineBuffer, Rows};
use super::tiles::Tiled;
use crate::program::layout::{Direction, Layout, same_axes};
use crate::program::{Buffer, BufferId, Place};

/// A kernel as a band sees it. Its first axes are the band's outer loops, and the next one has its rows.
pub(super) struct View {
    pub(super) axes: Vec<(usize, Direction)>,
    pub(super) kept: usize,
    pub(super) size: usize,
    reads: Vec<Reach>,
    write: Reach,
    /// The buffers that it could write its target over.
    overwritable: Vec<BufferId>,
}

/// The elements of a buffer that a place reaches.
struct Reach {
    buffer: BufferId,
    outer: Vec<isize>,
    /// The distance from one row to the next. It is 0 for a place that is not affine.
    stride: isize,
    /// The elements that it reaches in the first row.
    footprint: Range<isize>,
    /// The elements that it covers in a row, or in all if it stays where it is.
    count: usize,
}

impl View {
    /// `None` if the leading axes cannot be cut into loops of the sizes `outer` and rows.
    pub(super) fn new(tiled: &Tiled, outer: &[usize], buffers: &[Buffer]) -> Option<Self> {
        let kernel = &tiled.kernel;
        let mut axes = same_axes(&kernel.sizes);
        let mut kept = kernel.kept;
        for (at, &count) in outer.iter().enumerate() {
            let (size, direction) = axes[at].clone();
            let is_column = at + 1 == kept;
            if !size.is_multiple_of(count) || is_column && !tiled.has_plain_columns() {
                return None;
            } else if size > count || is_column {
                let inner = size / count;
                axes[at].0 = inner;
                axes.insert(at, (count, vec![(direction[0].0, inner as isize)]));
                kept += 1;
            }
        }
        let row = outer.len();
        let sizes = Vec::from_iter(axes.iter().map(|(size, _)| *size));
        let reach = |place: &Place| {
            let Layout { offset, strides } = place.layout.along(&[], &axes);
            let is_plain = place.is_affine() && place.dtype == buffers[place.buffer].dtype;
            let inner = Layout { offset, strides: strides[row + 1..].to_vec() };
            let moving =
                sizes[row + 1..].iter().zip(&inner.strides).filter(|(_, stride)| **stride != 0);
            Reach {
                buffer: place.buffer,
                outer: strides[..row].to_vec(),
                stride: if is_plain { strides[row].max(0) } else { 0 },
                footprint: inner.footprint(&sizes[row + 1..]),
                count: moving
                    .map(|(size, _)| size)
                    .product::<usize>()
                    .min(buffers[place.buffer].length),
            }
        };
        let has_rows =
            kernel.target.jumps.is_empty() && (row + 1 < kept || tiled.has_plain_columns());
        let reads = kernel.loads().map(reach).collect();
        let write = reach(&kernel.target);
        let overwritable = kernel
            .loads()
            .map(|place| place.buffer)
            .filter(|&read| kernel.may_overwrite(read))
            .collect();
        has_rows.then_some(Self { size: sizes[row], reads, write, overwritable, axes, kept })
    }

    /// The bytes that each round reads again.
    pub(super) fn repeated_bytes(&self, buffers: &[Buffer]) -> usize {
        let staying = self.reads.iter().filter(|read| read.stride == 0);
        staying.map(|read| read.count * buffers[read.buffer].dtype.size()).sum()
    }
}

/// What the later kernels of a band ask of a buffer. Positions are those of round 0.
#[derive(Clone)]
struct Need {
    outer: Vec<isize>,
    /// How far the positions move per round.
    advance: isize,
    /// The elements that the round depends on, also through earlier rounds.
    elements: Range<isize>,
    /// The elements that the round itself touches.
    window: Range<isize>,
    /// The elements that all rounds reach.
    extent: Range<isize>,
    accesses: usize,
}

pub(super) struct Band {
    pub(super) rounds: usize,
    /// For each kernel, its rows, unless it runs before.
    pub(super) rows: Vec<Option<Rows>>,
    pub(super) windows: Vec<LineBuffer>,
    /// The bytes that hold them all.
    pub(super) scratch: usize,
}

/// The kernels of a band with their views. In them, each buffer is written before it is read.
pub(super) struct Chain<'a> {
    pub(super) kernels: &'a [Tiled],
    pub(super) views: &'a [Option<View>],
    pub(super) buffers: &'a [Buffer],
    /// The accesses of each buffer in the whole program.
    pub(super) counts: &'a [usize],
    pub(super) alignment: usize,
}

/// The factor by which the last kernel must raise its rows per round, so that an earlier kernel gets whole rows.
pub(super) struct NeedsMoreRows(pub(super) usize);

impl Chain<'_> {
    /// The band in which the last kernel computes `step` rows per round. It must have a view.
    pub(super) fn band(&self, step: usize) -> Result<Band, NeedsMoreRows> {
        let last = self.kernels.len() - 1;
        let rounds = self.views[last].as_ref().map_or(1, |view| view.size.div_ceil(step));
        let mut rows = vec![None; self.kernels.len()];
        rows[last] = Some(Rows { step, needed: 0..step as isize });
        // `None` for a buffer that is needed whole.
        let mut needs = FxHashMap::<BufferId, Option<Need>>::default();
        let mut windows = Vec::new();
        for at in (0..=last).rev() {
            let target = self.kernels[at].kernel.target.buffer;
            if let Some(Some(need)) = needs.remove(&target) {
                windows.extend(self.supply(target, need, rounds, &mut rows)?);
            }
            let Some((view, own)) = self.views[at].as_ref().zip(rows[at].as_ref()) else {
                needs.extend(self.kernels[at].kernel.loads().map(|place| (place.buffer, None)));
                continue;
            };
            for read in &view.reads {
                let need = Some(Need::of(read, own, view.size)).filter(|_| read.stride > 0);
                let joined = match needs.remove(&read.buffer) {
                    Some(known) => known.zip(need).and_then(|(known, need)| known.join(&need)),
                    None => need,
                };
                needs.insert(read.buffer, joined);
            }
        }
        let scratch = self.place(&mut windows);
        Ok(Band { rounds, rows, windows, scratch })
    }

    /// Gives each window its offset, and gives the end of the highest. One that carries nothing over to the next
    /// round lives only between its kernels.
    fn place(&self, windows: &mut [LineBuffer]) -> usize {
        let views =
            || self.views.iter().enumerate().filter_map(|(at, view)| Some((at, view.as_ref()?)));
        let mut allocator = Allocator::default();
        // The windows were found from the last on.
        for window in windows.iter().rev() {
            let writers =
                Vec::from_iter(views().filter(|(_, view)| view.write.buffer == window.buffer));
            let last_reader = views()
                .rfind(|(_, view)| view.reads.iter().any(|read| read.buffer == window.buffer));
            let span = match (window.carried(), last_reader) {
                (0, Some((last, _))) => writers[0].0..last + 1,
                _ => 0..self.views.len() + 1,
            };
            let is_alike =
                |old: &&LineBuffer| (&old.bytes, old.advance) == (&window.bytes, window.advance);
            let mut overwritten = windows.iter().filter(is_alike).map(|old| old.buffer);
            let overwritten = overwritten.find(|old| {
                writers.len() == 1
                    && writers[0].1.overwritable.contains(old)
                    && allocator.ends_at(*old, span.start)
            });
            allocator.add(
                window.buffer,
                window.bytes.len().next_multiple_of(self.alignment),
                span,
                overwritten,
            );
        }
        let (offsets, end) = allocator.place();
        windows.iter_mut().for_each(|window| window.offset = offsets[&window.buffer]);
        end
    }

    /// Gives the writers of `buffer` the rows that meet `need`, if all can. The buffer becomes a window if no
    /// kernel outside uses it.
    fn supply(
        &self,
        buffer: BufferId,
        mut need: Need,
        rounds: usize,
        rows: &mut [Option<Rows>],
    ) -> Result<Option<LineBuffer>, NeedsMoreRows> {
        let writers =
            (0..self.kernels.len()).filter(|&at| self.kernels[at].kernel.target.buffer == buffer);
        let Some(writers) =
            writers.map(|at| Some((at, self.views[at].as_ref()?))).collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        // Writers may overwrite each other, so each round has all of them fill the same whole cells.
        let cell = writers.iter().map(|(_, view)| view.write.stride).max().unwrap_or(0);
        let stays_in_cells = |(_, view): &(usize, &View)| {
            let Reach { stride, footprint, .. } = &view.write;
            let start = if writers.len() > 1 { footprint.start % stride.max(&1) } else { 0 };
            *stride > 0 && cell % stride == 0 && start + footprint.len() as isize <= *stride
        };
        if !writers.iter().all(stays_in_cells) {
            return Ok(None);
        } else if need.advance % cell != 0 {
            return Err(NeedsMoreRows(
                cell as usize / num_integer::gcd(need.advance as usize, cell as usize),
            ));
        } else if writers.len() > 1 {
            need.elements.end = (need.elements.end + cell - 1).div_euclid(cell) * cell;
        }
        let own = Vec::from_iter(writers.iter().map(|(_, view)| need.rows_of(&view.write)));
        let written =
            writers.iter().zip(&own).map(|((_, view), own)| Need::of(&view.write, own, view.size));
        let Some(all) = written.clone().try_fold(need.clone(), |all, next| all.join(&next)) else {
            return Ok(None);
        };
        let is_inner = self.buffers[buffer].is_workspace() && all.accesses == self.counts[buffer];
        // Threads share out the rounds, so none may write a row that belongs to another.
        let is_written_once = writers.iter().zip(&own).all(|((_, view), own)| {
            own.needed == (0..own.step as isize) && rounds * own.step >= view.size
        });
        let stays_apart = all.outer.iter().all(|&stride| all.extent.len() as isize <= stride);
        if !stays_apart || !is_inner && !is_written_once {
            return Ok(None);
        }
        writers.iter().zip(own).for_each(|((at, _), own)| rows[*at] = Some(own));
        let size = self.buffers[buffer].dtype.size() as isize;
        let bytes = all.window.start * size..all.window.end * size;
        Ok(is_inner.then_some(LineBuffer { buffer, bytes, advance: all.advance * size, offset: 0 }))
    }
}

impl Need {
    /// What a place reaches, in a kernel that computes these of its `size` rows.
    fn of(reach: &Reach, rows: &Rows, size: usize) -> Self {
        let elements = |rows: Range<isize>| {
            reach.footprint.start + reach.stride * rows.start
                ..reach.footprint.end + reach.stride * (rows.end - 1)
        };
        Self {
            outer: reach.outer.clone(),
            advance: reach.stride * rows.step as isize,
            elements: elements(rows.needed.clone()),
            window: elements(rows.fresh()),
            extent: elements(0..size as isize),
            accesses: 1,
        }
    }

    fn join(self, other: &Self) -> Option<Self> {
        let hull = |x: Range<isize>, y: &Range<isize>| x.start.min(y.start)..x.end.max(y.end);
        (self.advance == other.advance && self.outer == other.outer).then(|| Self {
            elements: hull(self.elements, &other.elements),
            window: hull(self.window, &other.window),
            extent: hull(self.extent, &other.extent),
            accesses: self.accesses + other.accesses,
            ..self
        })
    }

    /// The rows in which `write` reaches any of these elements.
    fn rows_of(&self, write: &Reach) -> Rows {
        let first = (self.elements.start - write.footprint.end).div_euclid(write.stride) + 1;
        let last = (self.elements.end - 1 - write.footprint.start).div_euclid(write.stride);
        Rows { step: (self.advance / write.stride) as usize, needed: first..last + 1 }
    }
}
