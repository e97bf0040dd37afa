//! Memory planning: the live range of each buffer, and its offset in the workspace, the weights or the state.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::{DType, Tensor};

use super::placement::Allocator;
use super::step::Step;
use crate::Machine;
use crate::program::{Accesses, Buffer, BufferId, Kernel, Program, Statement, Storage};

/// When each buffer is used, on a clock that ticks once per statement.
#[derive(Default)]
pub(super) struct Lifetimes {
    /// The live range of each buffer, in the order of their first use.
    pub(super) spans: IndexMap<BufferId, Range<usize>>,
    /// When each piece of work runs.
    pub(super) of_work: Vec<usize>,
    now: usize,
}

impl Lifetimes {
    pub(super) fn of<Work: Accesses>(statements: &[Statement<Work>]) -> Self {
        let mut lifetimes = Self::default();
        lifetimes.record(statements);
        lifetimes
    }

    fn record<Work: Accesses>(&mut self, statements: &[Statement<Work>]) {
        for statement in statements {
            let start = self.now;
            match statement {
                Statement::Run(work) => {
                    self.of_work.push(start);
                    self.tick(work.accesses().iter().map(|access| access.buffer));
                }
                Statement::Loop { test, flag, body } => {
                    self.record(test);
                    self.tick([*flag]);
                    self.record(body);
                    // What the rounds use from before must outlast them all.
                    self.tick([]);
                    let carried = self
                        .spans
                        .values_mut()
                        .filter(|span| span.start < start && span.end > start);
                    carried.for_each(|span| span.end = self.now);
                }
                _ => {
                    self.tick(statement.condition());
                    statement.lists().into_iter().for_each(|arm| self.record(arm));
                }
            }
        }
    }

    fn tick(&mut self, buffers: impl IntoIterator<Item = BufferId>) {
        let now = self.now;
        buffers
            .into_iter()
            .for_each(|buffer| self.spans.entry(buffer).or_insert(now..now).end = now + 1);
        self.now += 1;
    }

    /// A buffer whose bytes the target of `kernel` can take over, if that runs at `time`.
    pub(super) fn overwritten(
        &self,
        kernel: &Kernel,
        time: usize,
        buffers: &[Buffer],
    ) -> Option<BufferId> {
        let target = kernel.target.buffer;
        let is_free = |&buffer: &BufferId| {
            buffer != target
                && buffers[buffer].is_workspace()
                && self.spans[&buffer].start < time
                && self.spans[&buffer].end == time + 1
                && kernel.may_overwrite(buffer)
        };
        let is_new = buffers[target].is_workspace() && self.spans[&target].start == time;
        kernel.loads().map(|place| place.buffer).find(is_free).filter(|_| is_new)
    }
}

/// Tensors at their offsets in a block of bytes.
#[derive(Default)]
pub(crate) struct Image {
    tensors: Vec<(usize, Tensor)>,
    pub(crate) size: usize,
}

impl Image {
    pub(crate) fn bytes(&self) -> Vec<u8> {
        let mut image = vec![0; self.size];
        for (offset, tensor) in &self.tensors {
            let bytes = tensor.to_bytes();
            if tensor.dtype() == DType::I4 {
                let pairs = bytes
                    .chunks(2)
                    .map(|pair| pair[0] & 0xF | pair.get(1).map_or(0, |high| high << 4));
                image[*offset..].iter_mut().zip(pairs).for_each(|(slot, pair)| *slot = pair);
            } else {
                image[*offset..][..bytes.len()].copy_from_slice(&bytes);
            }
        }
        image
    }
}

pub(crate) struct Memory {
    /// The offset of each buffer in the workspace, the weights or the state.
    pub(crate) offsets: FxHashMap<BufferId, usize>,
    pub(crate) workspace_size: usize,
    /// What each further thread adds to the workspace.
    pub(crate) scratch_size: usize,
    /// The weights in the order of their use, which lets the processor fetch them ahead.
    pub(crate) weights: Image,
    /// The first values of the variables.
    pub(crate) state: Image,
}

impl Memory {
    pub(crate) fn has_state(&self) -> bool {
        !self.state.tensors.is_empty()
    }

    pub(super) fn plan(program: &Program<Step>, machine: &Machine) -> Self {
        let buffers = &program.buffers;
        let lifetimes = Lifetimes::of(&program.body);
        let steps = Statement::all_work(&program.body);
        let size = |buffer: BufferId| buffers[buffer].bytes().next_multiple_of(machine.alignment());
        let in_place = steps.iter().zip(&lifetimes.of_work).filter_map(|(step, &time)| {
            let kernel = step.alone.as_ref()?;
            Some((kernel.target.buffer, lifetimes.overwritten(kernel, time, buffers)?))
        });
        let in_place = FxHashMap::from_iter(in_place);
        let mut allocator = Allocator::default();
        for (&buffer, span) in
            lifetimes.spans.iter().filter(|(buffer, _)| buffers[**buffer].is_workspace())
        {
            allocator.add(buffer, size(buffer), span.clone(), in_place.get(&buffer).copied());
        }
        let (mut offsets, end) = allocator.place();

        let mut weights = Image::default();
        let mut state = Image::default();
        let variables = (0..buffers.len())
            .filter(|&buffer| matches!(buffers[buffer].storage, Storage::State(_)));
        let used_weights =
            lifetimes.spans.keys().copied().filter(|&buffer| buffers[buffer].is_weights());
        for buffer in variables.chain(used_weights) {
            let (image, tensor) = match &buffers[buffer].storage {
                Storage::State(tensor) => (&mut state, tensor),
                Storage::Weights(tensor) => (&mut weights, tensor),
                _ => continue,
            };
            offsets.insert(buffer, image.size);
            image.tensors.push((image.size, tensor.clone()));
            image.size += size(buffer);
        }
        let overread =
            steps.iter().flat_map(|step| &step.calls).map(|call| call.nest.overread()).max();
        let overread = overread.unwrap_or(0).next_multiple_of(machine.alignment());
        let scratch = steps
            .iter()
            .filter(|step| step.is_shared)
            .filter_map(|step| step.scratch)
            .map(size)
            .max();
        let scratch_size = scratch.map_or(0, |bytes| bytes + overread);
        Self { offsets, workspace_size: end + overread, scratch_size, weights, state }
    }
}
