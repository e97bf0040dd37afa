//! One thread's part of a step: which rows it takes, and where its buffers and windows are.

use super::elements::in_bytes;
use super::pointer::Pointer;
use super::value::Value;
use super::{Slot, Writer};
use crate::plan::{Argument, Call, Step};
use crate::program::{BufferId, Storage};

/// Where a step is: in its outer loops, and in which round.
struct Round<'a, 'c> {
    step: &'a Step,
    frame: Pointer<'c>,
    scratch: Pointer<'c>,
    outer: &'a [Value<'c>],
    number: Value<'c>,
}

impl<'c> Writer<'_, 'c> {
    pub(super) fn buffer(&self, buffer: BufferId, frame: Pointer<'c>) -> Pointer<'c> {
        let block = match self.plan.program.buffers[buffer].storage {
            Storage::Input(at) => return frame.entry(Slot::Inputs as usize).entry(at),
            Storage::Output(at) => return frame.entry(Slot::Outputs as usize).entry(at),
            Storage::State(_) => Slot::State,
            Storage::Workspace => Slot::Workspace,
            Storage::Weights(_) => Slot::Weights,
        };
        frame.entry(block as usize).offset(self.plan.memory.offsets[&buffer])
    }

    /// The part of `step` that falls to one `thread` out of so many `threads`.
    pub(super) fn step(&self, step: &Step, frame: Pointer<'c>, [thread, threads]: [Value<'c>; 2]) {
        let b = self.builder;
        let rounds = step.rounds as i64;
        let total = b.index(step.rounds * step.outer.iter().product::<usize>());
        let [first, end] = [thread, thread + 1]
            .map(|thread| total / threads * thread + (total % threads).min(thread));
        let Some(scratch) = step.scratch else {
            let round = Round { step, frame, scratch: frame, outer: &[], number: first };
            let rows = [first, end].map(|round| round * step.calls[0].rows.step as i64);
            return self.call_on_rows(&step.calls[0], &round, rows);
        };
        // The first thread has its windows among the other buffers, and the rest have theirs after all.
        let memory = &self.plan.memory;
        let further = (thread - 1) * memory.scratch_size as i64 + memory.workspace_size as i64;
        let own = thread.equals(0).select(b.index(memory.offsets[&scratch]), further);
        let scratch = frame.entry(Slot::Workspace as usize).plus(own);
        let warm_up = step.calls.iter().map(|call| call.rows.warm_up()).max().unwrap_or(0);
        b.repeat([first / rounds, (end + (rounds - 1)) / rounds], 1, |position| {
            let inner = |axis: usize| step.outer[axis + 1..].iter().product::<usize>() as i64;
            let outer = Vec::from_iter(
                (0..step.outer.len()).map(|axis| position / inner(axis) % step.outer[axis] as i64),
            );
            let [first, end] =
                [first, end].map(|bound| (bound - position * rounds).max(0).min(rounds));
            b.when(first.is_below(end), || {
                b.repeat([first - warm_up as i64, end], 1, |number| {
                    self.round(&Round { step, frame, scratch, outer: &outer, number }, first);
                });
            });
        });
    }

    /// `first` is the first round whose results this thread gives.
    fn round(&self, round: &Round<'_, 'c>, first: Value<'c>) {
        for call in &round.step.calls {
            let step = call.rows.step as i64;
            let fresh = call.rows.fresh();
            let needed = (first * step + call.rows.needed.start as i64).max(0);
            let start = (round.number * step + fresh.start as i64).max(needed);
            self.call_on_rows(call, round, [start, round.number * step + fresh.end as i64]);
        }
        for window in round.step.windows.iter().filter(|window| window.carried() > 0) {
            let start = round.scratch.offset(window.offset);
            start.move_from(start.offset(window.advance), window.carried());
        }
    }

    /// Calls `stage` on the rows from `start` to `end`, as far as it has them.
    fn call_on_rows(&self, call: &Call, round: &Round<'_, 'c>, [start, end]: [Value<'c>; 2]) {
        let end = end.min(call.nest.size() as i64);
        self.builder.when(start.is_below(end), || {
            let pointers =
                call.arguments.iter().map(|argument| self.pointer(argument, round, start));
            self.call(&call.nest, &Vec::from_iter(pointers), end - start);
        });
    }

    fn pointer(&self, argument: &Argument, round: &Round<'_, 'c>, row: Value<'c>) -> Pointer<'c> {
        let elements = row * argument.stride as i64 + argument.offset as i64;
        if let Some(window) = round.step.window(argument.buffer) {
            let origin = round.number * window.advance as i64 + window.bytes.start as i64;
            return round
                .scratch
                .offset(window.offset)
                .plus(in_bytes(elements, argument.dtype) - origin);
        }
        let outer = round.outer.iter().zip(&argument.outer);
        let elements =
            outer.fold(elements, |sum, (&position, &stride)| sum + position * stride as i64);
        self.buffer(argument.buffer, round.frame).plus(in_bytes(elements, argument.dtype))
    }
}
