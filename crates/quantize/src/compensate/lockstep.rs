//! Runs a function on many samples an op at a time, so that each layer can be changed once its inputs are known.
//! Only the tensors that later ops need are held, and the weights of one op.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{BlockId, Datum, Interpreter, Ir, OpId, Owner, Value};

use crate::{Backend, Error, Result, Sample, samples};

pub(super) struct Lockstep {
    body: BlockId,
    /// What each value holds for each sample.
    data: FxHashMap<Value, Vec<Datum>>,
    count: usize,
    last: Option<OpId>,
}

impl Lockstep {
    pub(super) fn start(ir: &Ir, body: BlockId, samples: &[Sample]) -> Result<Self> {
        let mut data = FxHashMap::default();
        for (at, &argument) in ir.arguments(body).iter().enumerate() {
            let stored = |sample: &Sample| {
                Ok(Datum::Tensor(samples::stored(ir.ty(argument), &sample.inputs[at])?))
            };
            data.insert(argument, samples.iter().map(stored).collect::<Result<_>>()?);
        }
        Ok(Self { body, data, count: samples.len(), last: None })
    }

    /// What `value` holds for each sample, if that varies and is still held.
    pub(super) fn tensors(&self, value: Value) -> Option<Vec<&Tensor>> {
        self.data.get(&value)?.iter().map(|datum| datum.tensor().ok()).collect()
    }

    /// Runs the ops before `end` that have not run.
    pub(super) fn run_until(&mut self, ir: &Ir, backend: &dyn Backend, end: OpId) -> Result<()> {
        loop {
            let next = self.last.map_or_else(|| ir.ops(self.body).next(), |last| ir.next_op(last));
            let Some(op) = next.filter(|&op| op != end && ir.is_before(op, end)) else {
                return Ok(());
            };
            self.run(ir, backend, op)?;
            self.last = Some(op);
        }
    }

    /// Runs `op`, unless it gives the same for all samples. Such an op is run when its result is needed.
    fn run(&mut self, ir: &Ir, backend: &dyn Backend, op: OpId) -> Result<()> {
        let (varying, fixed): (Vec<_>, Vec<_>) =
            ir.needed_by(op).partition(|value| self.data.contains_key(value));
        if varying.is_empty() {
            return Ok(());
        }
        let fixed: Vec<_> = fixed
            .into_iter()
            .map(|value| Ok((value, constant(ir, backend, value)?)))
            .collect::<Result<_>>()?;
        let of_sample = |at: usize| {
            let own = varying.iter().map(|value| (*value, self.data[value][at].clone()));
            let mut interpreter = Interpreter::new(ir);
            interpreter.limit_rounds(Sample::MAX_ROUNDS);
            let results = interpreter
                .run_alone(op, own.chain(fixed.iter().cloned()))
                .map_err(Error::Broken)?;
            Ok(Vec::from_iter(results.into_iter().map(computed)))
        };
        let results: Vec<Result<_>> = (0..self.count).into_par_iter().map(of_sample).collect();
        let results: Vec<_> = results.into_iter().collect::<Result<_>>()?;
        for (at, &result) in ir.results(op).iter().enumerate() {
            self.data.insert(result, results.iter().map(|own| own[at].clone()).collect());
        }
        let is_later = |user| {
            ir.ancestor_in(self.body, user).is_some_and(|user| user != op && ir.is_before(op, user))
        };
        for value in
            varying.iter().chain(ir.results(op)).filter(|&&value| !ir.users(value).any(is_later))
        {
            self.data.remove(value);
        }
        Ok(())
    }
}

fn computed(datum: Datum) -> Datum {
    match datum {
        Datum::Tensor(tensor) => Datum::Tensor(tensor.computed()),
        other => other,
    }
}

/// A value that depends on no input.
fn constant(ir: &Ir, backend: &dyn Backend, value: Value) -> Result<Datum> {
    let (op, at) = match ir.owner(value) {
        Owner::Result(op, at) => (op, at),
        Owner::Argument(..) => unreachable!("arguments vary, and are held while they are needed"),
    };
    let operands = ir.needed_by(op).map(|value| Ok((value, constant(ir, backend, value)?)));
    let operands: Vec<_> = operands.collect::<Result<_>>()?;
    Ok(match Interpreter::new(ir).run_alone(op, operands).map_err(Error::Broken)?.swap_remove(at) {
        Datum::Tensor(tensor) => Datum::Tensor(samples::laid_out(ir, backend, value, &tensor)),
        other => other,
    })
}
