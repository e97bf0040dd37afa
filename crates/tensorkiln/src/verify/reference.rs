//! The source model's outputs as the reference, and the comparison of another program with them.

use std::fmt;

use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Diagnostic, Interpreter, Ir};

use super::compare::{Agreement, Difference, Expected, jittered};
use super::program::{Call, Program, Results};
use super::random::MAX_ROUNDS;
use super::report::OutputNoise;

/// The error that any float may have, as a share of its tensor's scale.
const TOLERANCE: f64 = 1e-4;
/// The same where the source rounds to scales of its own. One step more or less spreads through all later layers.
pub(super) const QUANTIZED_TOLERANCE: f64 = 5e-2;
/// Where it rounds over each tensor's own range, the error may have this share of an output's energy, which is 6 dB.
/// That rounding is left to the kernels, and on random tokens it alone costs a transformer all but 10 dB.
const DYNAMIC_NOISE: f64 = 0.25;
/// How often the source runs with noise to show what rounding can do. Each run finds about half of
/// the near ties, so it takes more to be sure about the last few.
const NOISY_RUNS: u64 = 6;
const NOISY_RUNS_FOR_TIES: u64 = 24;

/// The source, some calls, and their outputs.
pub(super) struct Reference<'a> {
    pub(super) source: &'a Program,
    pub(super) calls: Vec<Call>,
    pub(super) tolerance: f64,
    /// The absolute error that any float may have.
    pub(super) floor: f64,
    pub(super) rounds_dynamically: bool,
    expected: Vec<Vec<Expected>>,
    max_rounds: u64,
}

/// How a program fails to do what the source does.
pub(super) enum Symptom {
    Failure(Diagnostic),
    Output {
        label: String,
        difference: Box<Difference>,
    },
    /// A quantized output's noise on a runtime, and on the interpreter.
    Ruined {
        label: String,
        noise: Box<[OutputNoise; 2]>,
    },
}

impl<'s> Reference<'s> {
    pub(super) fn new(
        source: &'s Program,
        calls: Vec<Call>,
        max_rounds: u64,
    ) -> Result<Self, Diagnostic> {
        let mut interpreter = Interpreter::new(&source.ir);
        interpreter.limit_rounds(max_rounds);
        let results = source.run(&mut interpreter, &calls)?;
        // Lowering may bring loops of its own.
        let max_rounds = 2 * interpreter.rounds() + MAX_ROUNDS;
        drop(interpreter);
        let expected =
            results.into_iter().map(|outputs| outputs.into_iter().map(Expected::new).collect());
        let tolerance = tolerance(&source.ir);
        Ok(Self {
            source,
            calls,
            tolerance,
            floor: 0.0,
            rounds_dynamically: false,
            expected: expected.collect(),
            max_rounds,
        })
    }

    /// An interpreter that stops a loop which runs far longer than the source's.
    pub(super) fn interpreter<'a>(&self, program: &'a Program) -> Interpreter<'a> {
        let mut interpreter = Interpreter::new(&program.ir);
        interpreter.limit_rounds(self.max_rounds);
        interpreter
    }

    pub(super) fn run(&self, program: &Program) -> Result<Results, Symptom> {
        program.run(&mut self.interpreter(program), &self.calls).map_err(Symptom::Failure)
    }

    /// The agreement of each output of each signature, over the calls that `results` cover.
    pub(super) fn compare(&self, results: &Results) -> Result<Vec<Vec<Agreement>>, Symptom> {
        let signatures = &self.source.signatures;
        let mut all: Vec<_> = signatures
            .iter()
            .map(|signature| vec![Agreement::default(); signature.interface.outputs.len()])
            .collect();
        for (number, Call { signature, .. }) in self.calls[..results.len()].iter().enumerate() {
            for (at, (expected, found)) in
                self.expected[number].iter().zip(&results[number]).enumerate()
            {
                let tolerance =
                    match self.rounds_dynamically && expected.is_near(found, DYNAMIC_NOISE) {
                        true => f64::MAX,
                        false => self.tolerance,
                    };
                let agreement =
                    expected.compare(found, tolerance, self.floor).map_err(|difference| {
                        let label =
                            format!("{}, in call {}", self.label(*signature, at), number + 1);
                        Symptom::Output { label, difference: Box::new(difference) }
                    })?;
                all[*signature][at] = all[*signature][at].and(agreement);
            }
        }
        Ok(all)
    }

    /// What messages call an output.
    pub(super) fn label(&self, signature: usize, output: usize) -> String {
        let name = &self.source.signatures[signature].interface.outputs[output].name;
        match self.source.signatures.len() {
            1 => format!("output {name:?}"),
            _ => format!("output {name:?} of {}", self.source.label(signature)),
        }
    }

    /// Whether the source disagrees with itself.
    pub(super) fn is_random(&self) -> bool {
        self.run(self.source).and_then(|again| self.compare(&again)).is_err()
    }

    /// Reruns the source with noise in its floats to find the outputs that are sensitive to rounding, until that
    /// explains `results`. No fixed tolerance suits an argmax or a catastrophic cancellation.
    pub(super) fn allow_for_rounding(&mut self, results: &Results) {
        for seed in 0..NOISY_RUNS_FOR_TIES {
            match self.compare(results) {
                Err(Symptom::Output { difference, .. })
                    if seed < NOISY_RUNS || difference.is_sparse() => {}
                _ => return,
            }
            let ir = &self.source.ir;
            let mut interpreter = self.interpreter(self.source);
            interpreter.observe(Box::new(move |value, tensor| {
                if ir.constant(value).is_none()
                    && let Some(noisy) = jittered(tensor, seed)
                {
                    *tensor = noisy;
                }
            }));
            let rounded = self.source.run(&mut interpreter, &self.calls).unwrap_or_default();
            let pairs = self.expected.iter_mut().flatten().zip(rounded.iter().flatten());
            pairs.for_each(|(expected, rounded)| expected.allow(rounded));
        }
    }
}

/// A source that computes in half precision is itself off by a few of its steps.
fn tolerance(ir: &Ir) -> f64 {
    let is_constant = |&value: &_| ir.constant(value).is_some();
    let values = ir.walk(ir.root()).into_iter().flat_map(|op| ir.results(op)).copied();
    let dtypes =
        values.filter(|value| !is_constant(value)).filter_map(|value| ir.ty(value).dtype());
    let halves = dtypes.filter(|dtype| matches!(dtype, DType::F16 | DType::BF16));
    let steps =
        halves.filter_map(|dtype| Some(0.5_f64.powi(dtype.float_format()?.mantissa_bits as i32)));
    steps.map(|step| 4.0 * step).fold(TOLERANCE, f64::max)
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ruined { label, noise } => {
                write!(f, "output {label}: {}; on the interpreter: {}", noise[0], noise[1])
            }
            Self::Failure(error) => write!(f, "it fails where the source runs: {error}"),
            Self::Output { label, difference } => write!(f, "{label}: {difference}"),
        }
    }
}
