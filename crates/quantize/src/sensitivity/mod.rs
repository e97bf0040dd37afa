//! Sensitivity analysis: how much the noise of each tensor matters to the outputs. One backward pass per sample gives
//! that for all tensors at once, so the time is linear in the size of the model.

mod harm;
mod probes;
mod sums;
mod tape;
mod tensors;

use std::cell::RefCell;
use std::rc::Rc;

use tensorkiln_ir::{Interpreter, Ir};

pub(crate) use harm::{Link, Tradeoff, assess};
use probes::Probes;
pub(crate) use probes::random_signs;
use tape::{Step, Tape};
pub(crate) use tensors::of_tensors;

use crate::Result;
use crate::samples::{self, Sweep};

/// Runs each sample forwards and backwards, and gives what `visit` makes of its steps.
fn backpropagate<T: Default + Send>(
    ir: &Ir,
    sweep @ &Sweep { backend, samples, .. }: &Sweep,
    visit: impl Fn(&mut T, &Step) + Sync,
) -> Result<Vec<T>> {
    let ir = &samples::materialized(ir, backend);
    sweep.advance(0)?;
    let probes = Probes::measure(ir, samples)?;
    let start = || {
        let tape = Rc::new(RefCell::new(Tape::default()));
        let mut interpreter = Interpreter::new(ir);
        let recorder = tape.clone();
        interpreter.observe(Box::new(move |value, tensor| {
            recorder.borrow_mut().record(ir, value, tensor)
        }));
        (interpreter, tape)
    };
    let step = |done| sweep.advance(done);
    samples::each(ir, samples, &step, start, |(interpreter, tape), at, sample| {
        let mut findings = T::default();
        samples::call(interpreter, at, sample)?;
        tape.take()
            .backpropagate(ir, backend, &probes, at as u64, |step| visit(&mut findings, step))?;
        Ok(findings)
    })
}
