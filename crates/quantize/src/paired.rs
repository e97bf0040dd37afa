//! Runs a float program and its quantized form on the same samples, and shows their tensors side by side.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Interpreter, Ir, Value};

use crate::Result;
use crate::samples::{self, Sweep};

/// What one sample gave.
pub(crate) struct Paired<T> {
    pub(crate) findings: T,
    /// The outputs of the float program, and of the quantized one.
    pub(crate) outputs: [Vec<Tensor>; 2],
}

/// `twins` gives for some values of the `quantized` program the one of the `exact` program that each stands for. `visit`
/// gets such a value with its exact tensor and its own, which it may replace.
pub(crate) fn run<T: Default + Send>(
    [exact, quantized]: [&Ir; 2],
    sweep: &Sweep,
    twins: &FxHashMap<Value, Value>,
    visit: impl Fn(&mut T, Value, &Tensor, &mut Tensor) + Sync,
) -> Result<Vec<Paired<T>>> {
    let [exact, quantized] = &[exact, quantized].map(|ir| samples::materialized(ir, sweep.backend));
    let mut awaiting = FxHashMap::<Value, Vec<Value>>::default();
    twins.iter().for_each(|(&own, &twin)| awaiting.entry(twin).or_default().push(own));
    let awaiting = &awaiting;
    let visit = &visit;
    let start = || {
        let waiting = Rc::new(RefCell::new(FxHashMap::<Value, VecDeque<Tensor>>::default()));
        let findings = Rc::new(RefCell::new(T::default()));
        let mut first = Interpreter::new(exact);
        let seen = waiting.clone();
        first.observe(Box::new(move |value, tensor| {
            for &own in awaiting.get(&value).into_iter().flatten() {
                *tensor = tensor.computed();
                seen.borrow_mut().entry(own).or_default().push_back(tensor.clone());
            }
        }));
        let mut second = Interpreter::new(quantized);
        let pending = waiting.clone();
        let found = findings.clone();
        second.observe(Box::new(move |value, tensor| {
            if let Some(exact) = pending.borrow_mut().get_mut(&value).and_then(VecDeque::pop_front)
            {
                *tensor = tensor.computed();
                visit(&mut found.borrow_mut(), value, &exact, tensor);
            }
        }));
        (first, second, waiting, findings)
    };
    samples::each(
        exact,
        sweep.samples,
        &|done| sweep.advance(done),
        start,
        |(first, second, waiting, findings), at, sample| {
            waiting.borrow_mut().clear();
            let outputs = [samples::call(first, at, sample)?, samples::call(second, at, sample)?];
            Ok(Paired { findings: findings.take(), outputs })
        },
    )
}
