//! Measures what quantizing does to each output.

use super::compare::{distances, floats};
use super::program::{Call, Program, Results};
use super::report::OutputNoise;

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
