//! Measures what quantizing does to each output.

use std::time::Instant;

use tensorkiln_ir::{Diagnostic, Ir};
use tensorkiln_quantize::least_accepted;

use super::compare::{distances, floats};
use super::conversion::{GIVEN, RANDOM};
use super::program::{Call, Program, Results};
use super::reference::{Reference, Symptom};
use super::runtime::InterpretedCalls;
use super::{ConversionCheck, OutputNoise, Verified};
use crate::Error;

/// The most calibration samples of a signature on which the noise is measured.
const MAX_SAMPLES: usize = 8;

impl ConversionCheck<'_> {
    /// Records the quantization noise of each output in `verified`, and returns the calls that measured it.
    pub(super) fn measure_noise(
        &self,
        reference: &Reference,
        strict: &Program,
        written: &Ir,
        verified: &mut Verified,
    ) -> Result<InterpretedCalls, Error> {
        let float = Program::new(strict.ir.clone());
        let position =
            |function| float.signatures.iter().position(|signature| signature.function == function);
        // Scales suit the inputs that they were calibrated on, and random ones may lie far outside.
        let calibration =
            self.options.quantization.calibration.as_ref().filter(|_| verified.inputs == RANDOM);
        let samples = calibration
            .map(|calibration| calibration.samples(&float.ir, self.path))
            .transpose()?
            .unwrap_or_default();
        if !samples.is_empty() {
            verified.noise_inputs = "calibration samples";
        }
        let mut each = Vec::new();
        // The first round of calls has each signature once, with floats of a usual size.
        for (own, first) in strict.signatures.iter().zip(&reference.calls) {
            let signature = position(own.function).expect("both are the same program");
            let samples =
                samples.iter().filter(|sample| sample.function.as_str() == strict.symbol(own));
            let mut inputs: Vec<_> =
                samples.take(MAX_SAMPLES).map(|sample| sample.inputs.clone()).collect();
            if inputs.is_empty() {
                inputs.push(own.arguments(&first.inputs).map_err(|why| self.unverifiable(why))?);
            }
            each.extend(inputs.into_iter().map(|inputs| Call { signature, inputs }).enumerate());
        }
        each.sort_by_key(|&(round, _)| round);
        let calls = Vec::from_iter(each.into_iter().map(|(_, call)| call));
        let run = |program: &Program| program.run(&mut reference.interpreter(program), &calls);
        let exact = run(&float).map_err(|error| self.unverifiable(error))?;
        let failed = |error: Diagnostic| {
            let unrunnable = self.unrunnable(written, &error);
            unrunnable
                .unwrap_or_else(|| self.mismatch(&Symptom::Failure(error), None, "quantization"))
        };
        let program = Program::like(&float, written.clone(), &[]).map_err(failed)?;
        let start = Instant::now();
        let found = run(&program).map_err(failed)?;
        let time = start.elapsed();
        verified.quantized = of_outputs(&float, &calls, [&exact, &found]);
        // Random inputs prove nothing about a model that was quantized for others.
        let least = least_accepted(self.options.quantization.min_snr);
        let is_ruined = |noise: &&OutputNoise| noise.snr.is_some_and(|snr| snr < least);
        if let Some(noise) =
            verified.quantized.iter().find(is_ruined).filter(|_| verified.inputs == GIVEN)
        {
            let symptom =
                format!("output {}: {noise} on {GIVEN}", noise.label(float.signatures.len() > 1));
            let cause = "quantization. Choose a wider mode, or calibrate on inputs like these; \
                `min_snr` off writes the model anyway";
            return Err(self.mismatch(&symptom, None, cause));
        }
        Ok(InterpretedCalls { program, calls, time, quantized: Some([exact, found]) })
    }
}

/// Compares the results that `calls` have in the `float` program with those in the quantized one.
pub(super) fn of_outputs(
    float: &Program,
    calls: &[Call],
    [exact, found]: [&Results; 2],
) -> Vec<OutputNoise> {
    let mut all = Vec::new();
    for (number, signature) in float.signatures.iter().enumerate() {
        let detections = float.detections(number);
        let own = (0..calls.len()).filter(|&call| calls[call].signature == number);
        let own = Vec::from_iter(own.map(|call| match &detections {
            Some(detections) => detections.paired([&exact[call], &found[call]]),
            None => [exact[call].clone(), found[call].clone()],
        }));
        for (at, port) in signature.outputs().enumerate() {
            let mut signal = 0.0;
            let mut noise = 0.0;
            let mut equal = 0;
            let mut count = 0;
            for [exact, found] in &own {
                let exact = &exact[at];
                let found = &found[at];
                let numbers = floats(exact);
                // A result of another shape counts as all lost.
                let distances = match exact.sizes() == found.sizes() {
                    true => distances(exact, found),
                    false => numbers.clone().unwrap_or_else(|| vec![1.0; exact.len()]),
                };
                count += distances.len();
                equal += distances.iter().filter(|&&distance| distance == 0.0).count();
                for (x, distance) in
                    numbers.iter().flatten().zip(distances).filter(|pair| pair.0.is_finite())
                {
                    signal += x * x;
                    noise += distance * distance;
                }
            }
            all.push(OutputNoise {
                signature: signature.interface.signature.clone(),
                name: port.name.clone(),
                snr: (signal > 0.0).then(|| 10.0 * f64::log10(signal / noise)),
                equal: equal as f64 / count.max(1) as f64,
                count,
            });
        }
    }
    all
}
