//! Calls the prefill and decode signatures on the interpreter, as LiteRT-LM calls them.

use std::iter::{repeat, zip};
use std::time::{Duration, Instant};

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::{self, DType, Tensor};
use tensorkiln_ir::{Diagnostic, Interpreter, Ir, Symbol};

use crate::{Arrays, GraphSummary, Invocation, TensorSummary};

/// What LiteRT-LM's mask adds to the scores that do not count.
const MASKED: f32 = -0.7 * f32::MAX;

/// One text that is being fed to a program.
pub(super) struct Session<'a> {
    program: &'a Ir,
    /// How many tokens the cache holds.
    pub(super) position: usize,
    /// The outputs of the last call, among which are the caches.
    outputs: Arrays,
}

/// A call that has been made.
pub(super) struct Step {
    pub(super) invocation: Invocation,
    pub(super) results: Vec<Tensor>,
    pub(super) time: Duration,
}

impl<'a> Session<'a> {
    pub(super) fn new(program: &'a Ir) -> Self {
        Self { program, position: 0, outputs: Vec::new() }
    }

    /// Gives the next `tokens` to the signature `key`, which may have room for more.
    pub(super) fn feed(&mut self, key: &str, tokens: &[i64]) -> Result<Step, Diagnostic> {
        let program = self.program;
        let interface = |function| (function, GraphSummary::of(program, function));
        let mut signatures = Func::all_public(program).into_iter().map(interface);
        let (function, GraphSummary { signature, inputs, outputs }) = signatures
            .find(|(_, own)| own.signature.as_deref() == Some(key))
            .ok_or_else(|| Diagnostic::invalid("there is no such signature"))?;
        let tensors = inputs.iter().map(|port| self.input(port, tokens));
        let tensors: Vec<Tensor> = tensors.collect::<Result<_, _>>()?;

        let began = Instant::now();
        let name = program.symbol(function).map_or("", Symbol::as_str);
        let results = Interpreter::new(program).run(name, &tensors)?;
        let results = Vec::from_iter(results.iter().map(Tensor::computed));
        let named = |ports: &[TensorSummary], tensors| {
            zip(ports.iter().map(|port| port.name.clone()), tensors).collect()
        };
        self.position += tokens.len();
        self.outputs = named(&outputs, results.clone());
        let invocation = Invocation { signature, inputs: named(&inputs, tensors), outputs };
        Ok(Step { invocation, results, time: began.elapsed() })
    }

    /// What the last call gave under `name`.
    pub(super) fn output(&self, name: &str) -> Option<&Tensor> {
        self.outputs.iter().find(|(own, _)| own == name).map(|(_, tensor)| tensor)
    }

    fn input(&self, port: &TensorSummary, tokens: &[i64]) -> tensor::Result<Tensor> {
        let sizes = port.ty.term()?.shape().sizes().unwrap_or_default();
        let count = sizes.iter().product();
        let padded = |numbers: Vec<i64>| {
            let all = numbers.into_iter().chain(repeat(0)).take(count);
            Tensor::from_values(DType::I32, &sizes, all.collect())
        };
        match (port.name.as_str(), &sizes[..]) {
            ("tokens", _) => padded(tokens.to_vec()),
            ("input_pos", _) => padded((self.position as i64..).take(tokens.len()).collect()),
            ("mask", &[.., width]) => {
                let counts = |row, column| row < tokens.len() && column <= self.position + row;
                let entry = |at| if counts(at / width, at % width) { 0.0 } else { MASKED };
                Tensor::from_values(DType::F32, &sizes, (0..count).map(entry).collect())
            }
            (name, _) => {
                let zeros = || Tensor::scalar(DType::F32, 0.0_f32).splat(&sizes);
                self.output(name).cloned().map_or_else(zeros, Ok)
            }
        }
    }
}
