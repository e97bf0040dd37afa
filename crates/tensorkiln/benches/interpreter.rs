//! Prints the interpreter's least latency in milliseconds, given a model and an `.npz` of inputs.
//! `scripts/benchmark_interpreter.py` runs it beside LiteRT.

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use tensorkiln::{Model, read_npz};

const RUNS: usize = 50;

fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let [model, inputs] = &paths[..] else {
        return Err("usage: cargo bench --bench interpreter -- MODEL INPUTS.npz".into());
    };
    let model = Model::open(model, &Default::default())?;
    let inputs = read_npz(Path::new(inputs))?;
    let mut latencies = Vec::new();
    for _ in 0..RUNS {
        let start = Instant::now();
        std::hint::black_box(model.run(&inputs)?);
        latencies.push(start.elapsed());
    }
    latencies.sort();
    println!("{:.2}", latencies[0].as_secs_f64() * 1e3);
    Ok(())
}
