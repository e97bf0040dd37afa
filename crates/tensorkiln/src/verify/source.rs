//! Runs the source model on samples that are in the order and layout of the converted one.

use std::iter::zip;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Diagnostics, Interpreter, Ir};
use tensorkiln_quantize::Sample;

use super::program::{Call, Program, numbers};

/// A model as it was read.
pub(crate) struct Original<'a> {
    pub(crate) ir: Ir,
    /// Makes it fit for the interpreter.
    pub(crate) preparation: Pipeline,
    /// The inputs and outputs that conversion transposes.
    pub(crate) channels_last: &'a [String],
}

impl Original<'_> {
    /// `ir`, which is this model at any stage of its conversion, made fit for the interpreter.
    pub(super) fn prepared(&self, mut ir: Ir) -> Result<Ir, Diagnostics> {
        self.preparation.run(&mut ir).map(|()| ir)
    }

    /// The outputs for `samples`. Both are in the order and the layout of `converted`.
    pub(crate) fn outputs(
        &self,
        converted: &Ir,
        samples: &[Sample],
    ) -> Result<Vec<Vec<Tensor>>, Diagnostics> {
        let converted = Program::new(converted.clone());
        let source =
            Program::like(&converted, self.prepared(self.ir.clone())?, self.channels_last)?
                .with_layouts_inverted();
        let call = |sample: &Sample| {
            let mut signatures = converted.signatures.iter();
            let signature =
                signatures.position(|own| converted.symbol(own) == sample.function.as_str());
            let signature = signature.expect("the samples were made for these signatures");
            let ports = &converted.signatures[signature].interface.inputs;
            let inputs = zip(ports, &sample.inputs).map(|(port, input)| numbers(port.ty, input));
            Call { signature, inputs: inputs.collect() }
        };
        let calls = Vec::from_iter(samples.iter().map(call));
        let mut interpreter = Interpreter::new(&source.ir);
        interpreter.limit_rounds(Sample::MAX_ROUNDS.saturating_mul(calls.len() as u64));
        Ok(source.run(&mut interpreter, &calls)?)
    }
}
