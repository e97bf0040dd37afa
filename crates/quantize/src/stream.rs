//! Streaming models, whose caller feeds outputs back to inputs as their state.

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::func::{EntryPoint, Func};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Interpreter, Ir, Symbol, SymbolTable, Use, Value};

use crate::program::{has_state, is_float};
use crate::{Error, Quantizer, Result, Sample, samples};

/// An output that the caller passes to an input of the next call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feedback {
    /// The function that has both.
    pub function: Symbol,
    /// The position of the output.
    pub output: usize,
    /// The position of the input.
    pub input: usize,
}

fn is_zero(tensor: &Tensor) -> bool {
    tensor.slabs().iter().all(|slab| slab.to_vec::<f32>().iter().all(|&x| x == 0.0))
}

/// `outputs`, with the vast ones on disk until they are compared.
pub(crate) fn spill_large(outputs: Vec<Tensor>) -> Vec<Tensor> {
    const VAST: usize = 16 << 20;
    outputs.into_iter().map(|own| if own.byte_len() > VAST { own.spilled() } else { own }).collect()
}

impl Feedback {
    /// Runs `stream` in order, and puts into each sample the state that the one before it gave.
    pub fn fill_in(all: &[Self], ir: &Ir, stream: &mut [Sample]) -> Result<()> {
        if all.is_empty() {
            return Ok(());
        }
        let mut interpreter = Interpreter::new(ir);
        let mut last = FxHashMap::default();
        for (at, sample) in stream.iter_mut().enumerate() {
            Self::pass_on(all, &last, sample);
            last.insert(sample.function, samples::call(&mut interpreter, at, sample)?);
        }
        Ok(())
    }

    fn pass_on(all: &[Self], last: &FxHashMap<Symbol, Vec<Tensor>>, sample: &mut Sample) {
        for feedback in all.iter().filter(|feedback| feedback.function == sample.function) {
            if let Some(outputs) = last.get(&sample.function) {
                sample.inputs[feedback.input] = outputs[feedback.output].clone();
            }
        }
    }
}

impl Quantizer<'_> {
    /// Whether a call depends on those before it.
    pub(crate) fn is_stream(&self, ir: &Ir) -> bool {
        has_state(ir) || !self.feedback.is_empty()
    }

    /// The outputs of each sample. The program, which should be [materialized](samples::materialized), gets its own
    /// state back, so that its errors build up as they would on a device. A sample whose state is all zeros starts a
    /// new stream.
    pub(crate) fn outputs(&self, ir: &Ir, samples: &[Sample]) -> Result<Vec<Vec<Tensor>>> {
        let sweep = self.sweep("measuring", samples);
        if self.feedback.is_empty() {
            return samples::each(
                ir,
                samples,
                &|done| sweep.advance(done),
                || Interpreter::new(ir),
                |interpreter, at, sample| Ok(spill_large(samples::call(interpreter, at, sample)?)),
            );
        }
        let mut interpreter = Interpreter::new(ir);
        let mut last = FxHashMap::default();
        let call = |(at, sample): (usize, &Sample)| {
            sweep.advance(at)?;
            let mut sample = sample.clone();
            let mut own =
                self.feedback.iter().filter(|feedback| feedback.function == sample.function);
            if !own.all(|feedback| is_zero(&sample.inputs[feedback.input])) {
                Feedback::pass_on(self.feedback, &last, &mut sample);
            }
            let outputs = samples::call(&mut interpreter, at, &sample)?;
            last.insert(sample.function, outputs.clone());
            Ok(outputs)
        };
        samples.iter().enumerate().map(call).collect()
    }

    /// For each use by which a function returns its state, the argument that takes it.
    pub(crate) fn fed_back(&self, ir: &Ir) -> FxHashMap<Use, Value> {
        let symbols = SymbolTable::of(ir, ir.root());
        let ends = |feedback: &Feedback| {
            let body = ir.body(symbols.lookup(feedback.function)?)?;
            Some((
                Use::new(ir.last_op(body)?, feedback.output),
                *ir.arguments(body).get(feedback.input)?,
            ))
        };
        self.feedback.iter().filter_map(ends).collect()
    }

    /// An input that is always zero would get a range that has nothing to do with its real values.
    pub(crate) fn check_inputs_vary(&self, ir: &Ir) -> Result<()> {
        for function in Func::all_public(ir) {
            let own = Vec::from_iter(
                self.samples.iter().filter(|sample| ir.symbol(function) == Some(sample.function)),
            );
            let arguments = ir.body(function).map_or(&[][..], |body| ir.arguments(body));
            for (at, (&argument, port)) in
                arguments.iter().zip(EntryPoint::of(ir, function).inputs).enumerate()
            {
                let is_read = ir.users(argument).any(|user| self.backend.reads_elements(ir, user));
                let needs_range = is_float(ir, argument)
                    && is_read
                    && self.statistics.get(&port.tensor).is_none();
                let mut tensors = own
                    .iter()
                    .map(|sample| &sample.inputs[at])
                    .filter(|input| !input.is_empty())
                    .peekable();
                if needs_range && tensors.peek().is_some() && tensors.all(is_zero) {
                    return Err(Error::AlwaysZero { input: port.name, tensor: port.tensor });
                }
            }
        }
        Ok(())
    }
}
