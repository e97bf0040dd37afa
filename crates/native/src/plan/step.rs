//! The unit of work that threads share: one kernel, or a band of them.

use std::cmp::Reverse;
use std::fmt;
use std::ops::Range;

use tensorkiln_ir::tensor::DType;

use super::bands::{Band, View};
use super::nest::{Argument, Nest};
use super::tiles::Tiled;
use crate::Machine;
use crate::program::{Access, Accesses, Buffer, BufferId, Kernel, Storage};

/// Less work than this takes no longer than waking a thread.
const MIN_SHARED_WORK: usize = 1 << 18;

/// For each position of the `outer` loops, the calls take turns for so many `rounds`. Each thread takes a run of those
/// rounds, and has line buffers of its own.
pub(crate) struct Step {
    pub(crate) outer: Vec<usize>,
    pub(crate) rounds: usize,
    pub(crate) calls: Vec<Call>,
    pub(crate) windows: Vec<LineBuffer>,
    /// The buffer that holds the windows.
    pub(crate) scratch: Option<BufferId>,
    /// Whether it is worth sharing among threads.
    pub(crate) is_shared: bool,
    /// The kernel, if it runs alone.
    pub(super) alone: Option<Kernel>,
}

/// A call of a loop nest on some of its rows.
pub(crate) struct Call {
    pub(crate) nest: Nest,
    pub(crate) arguments: Vec<Argument>,
    pub(crate) rows: Rows,
}

/// The rows of a kernel in round 0. Each later round has them `step` further on.
#[derive(Clone)]
pub(crate) struct Rows {
    pub(crate) step: usize,
    /// The rows that the round's results depend on. Earlier rounds have computed all but the last `step`.
    pub(crate) needed: Range<isize>,
}

/// The sliding window of a buffer that a round holds.
pub(crate) struct LineBuffer {
    pub(crate) buffer: BufferId,
    /// The bytes of round 0.
    pub(crate) bytes: Range<isize>,
    /// How far those move per round.
    pub(crate) advance: isize,
    /// Where it lies in the scratch buffer.
    pub(crate) offset: usize,
}

impl Rows {
    /// The rows that the round computes.
    pub(crate) fn fresh(&self) -> Range<isize> {
        self.needed.end - self.step as isize..self.needed.end
    }

    /// How many rounds must come before, to compute the other rows that it needs.
    pub(crate) fn warm_up(&self) -> usize {
        self.needed.len().saturating_sub(self.step).div_ceil(self.step)
    }

    /// How many of its `size` rows a call may get, whichever of so many `rounds` a thread starts with.
    fn counts(&self, size: usize, rounds: usize, is_shared: bool) -> Vec<usize> {
        let step = self.step as isize;
        let count = |first: isize, round: isize| {
            let start =
                (self.fresh().start + round * step).max(self.needed.start + first * step).max(0);
            (start..(self.needed.end + round * step).min(size as isize)).len()
        };
        let warm_up = self.warm_up() as isize;
        let whole = (-warm_up..rounds as isize).map(|round| count(0, round));
        let firsts = 1..if is_shared { rounds as isize } else { 1 };
        let starting = firsts
            .flat_map(|first| (first - warm_up..=first).map(move |round| count(first, round)));
        let mut counts = Vec::from_iter(
            whole.chain(starting).filter(|&count| count > 0).chain([self.step.min(size)]),
        );
        counts.sort_unstable_by_key(|&count| Reverse(count));
        counts.dedup();
        counts
    }
}

impl LineBuffer {
    /// The bytes that the next round needs too.
    pub(crate) fn carried(&self) -> usize {
        self.bytes.len().saturating_sub(self.advance as usize)
    }
}

impl Step {
    pub(super) fn of_kernel(tiled: &Tiled, buffers: &[Buffer], machine: &Machine) -> Self {
        // Updates that land on one place must come in order.
        let is_shared = !machine.is_microcontroller()
            && tiled.kernel.work() >= MIN_SHARED_WORK
            && tiled.kernel.target.jumps.is_empty();
        let (nest, arguments) = Nest::alone(tiled, buffers, machine);
        let step = nest.step(nest.ranged);
        let rounds = nest.size().div_ceil(step);
        Self {
            outer: Vec::new(),
            rounds,
            calls: vec![Call { nest, arguments, rows: Rows { step, needed: 0..step as isize } }],
            windows: Vec::new(),
            scratch: None,
            is_shared: is_shared && rounds > 1,
            alone: Some(tiled.kernel.clone()),
        }
    }

    /// The kernels that run before `band`, and then the band.
    pub(super) fn of_band(
        kernels: &[Tiled],
        outer: Vec<usize>,
        Band { rounds, rows, windows, scratch: length }: Band,
        buffers: &mut Vec<Buffer>,
        machine: &Machine,
    ) -> Vec<Self> {
        let mut steps = Vec::new();
        let mut calls = Vec::new();
        let work =
            kernels.iter().fold(0_usize, |work, tiled| work.saturating_add(tiled.kernel.work()));
        let is_shared = !machine.is_microcontroller() && work >= MIN_SHARED_WORK;
        for (tiled, rows) in kernels.iter().zip(rows) {
            let Some((rows, view)) = rows.zip(View::new(tiled, &outer, buffers)) else {
                steps.push(Self::of_kernel(tiled, buffers, machine));
                continue;
            };
            let cut = Tiled { kernel: tiled.kernel.along(&view.axes, view.kept), ..*tiled };
            let (nest, arguments) = Nest::in_band(
                &cut,
                outer.len(),
                rows.counts(view.size, rounds, is_shared),
                buffers,
                machine,
            );
            calls.push(Call { nest, arguments, rows });
        }
        buffers.push(Buffer { dtype: DType::U8, length, storage: Storage::Workspace });
        let scratch = Some(buffers.len() - 1);
        steps.push(Self { outer, rounds, calls, windows, scratch, is_shared, alone: None });
        steps
    }

    pub(crate) fn window(&self, buffer: BufferId) -> Option<&LineBuffer> {
        self.windows.iter().find(|window| window.buffer == buffer)
    }
}

impl Accesses for Step {
    fn accesses(&self) -> Vec<Access> {
        let arguments = self.calls.iter().flat_map(|call| &call.arguments);
        let whole = arguments.filter(|argument| self.window(argument.buffer).is_none());
        let scratch = self.scratch.map(|buffer| Access { buffer, writes: true });
        whole
            .map(|&Argument { buffer, writes, .. }| Access { buffer, writes })
            .chain(scratch)
            .collect()
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.alone.is_none() {
            writeln!(f, "band of {} rounds in {:?}", self.rounds, self.outer)?;
        }
        for LineBuffer { buffer, bytes, advance, .. } in &self.windows {
            writeln!(f, "| b{buffer} is a window of bytes {bytes:?}, which moves by {advance}")?;
        }
        for Call { nest, arguments, rows } in &self.calls {
            let listed = arguments
                .iter()
                .map(|argument| format!("b{} + {}", argument.buffer, argument.offset));
            let text = format!(
                "call ({}) on rows {:?} by {}\n{nest}",
                Vec::from_iter(listed).join(", "),
                rows.needed,
                rows.step
            );
            let margin = if self.alone.is_none() { "| " } else { "" };
            text.lines().try_for_each(|line| writeln!(f, "{margin}{line}"))?;
        }
        Ok(())
    }
}
