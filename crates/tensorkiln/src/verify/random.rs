//! Finds random inputs that a model takes. Nothing declares which sizes and integers those are, so
//! the source is tried on a few.

use fastrand::Rng;
use tensorkiln_ir::interfaces::{Access, Streaming};
use tensorkiln_ir::tensor::{Bytes, DType, Shape, Tensor};
use tensorkiln_ir::{Diagnostic, Interpreter, Ir};

use super::program::{Call, Program, numbers};

/// Random inputs may keep a loop from ever ending.
pub(super) const MAX_ROUNDS: u64 = 100_000;
const MAX_ELEMENTS: usize = 1 << 24;

/// What to try for an unknown first size, and for the others. A size of 1 hides errors, so it comes last.
const SIZES: [[usize; 2]; 12] = [
    [2, 7],
    [3, 3],
    [2, 16],
    [2, 64],
    [2, 224],
    [2, 1024],
    [2, 16_000],
    [16, 16],
    [1024, 3],
    [16_000, 1],
    [1, 64],
    [1, 1],
];
/// No usual network shrinks an image of this size to nothing.
const MIN_IMAGE: usize = 64;
/// Half-open ranges. Nearly any model takes one of the first, and the second say more.
const SAFE_INTEGERS: [[i64; 2]; 3] = [[0, 2], [1, 2], [0, 1]];
const VARIED_INTEGERS: [[i64; 2]; 3] = [[0, 40], [1, 40], [0, 5]];
const FLOATS: [[f64; 2]; 2] = [[-1.0, 1.0], [0.05, 0.95]];
/// The second call has floats this much larger, which reach the bounds of activations.
const GAIN: f64 = 8.0;

/// How the inputs of a signature are drawn.
#[derive(Clone)]
struct Plan {
    sizes: [usize; 2],
    /// Whether the first size is for the first unknown axis, as in a state of `[layers, batch, width]`.
    skips_known_axes: bool,
    floats: [f64; 2],
    /// One range per input.
    integers: Vec<[i64; 2]>,
    seed: u64,
}

struct Search<'a> {
    source: &'a Program,
    signature: usize,
    shapes: Vec<Shape>,
    words: Vec<Bytes>,
}

/// Whether a call can depend on an earlier one.
pub(super) fn has_variables(ir: &Ir) -> bool {
    ir.walk(ir.root()).into_iter().any(|op| {
        ir.def(op).get() == Some(&Access::Read) || ir.def(op).get::<Streaming>().is_some()
    })
}

/// Two calls of `signature` that `source` can run, with the sizes that `converted` has fixed.
pub(super) fn calls(
    source: &Program,
    converted: &Program,
    signature: usize,
) -> Result<[Call; 2], Diagnostic> {
    let ports = &source.signatures[signature].interface.inputs;
    let shape = |at: usize| {
        let declared = ports[at].ty.shape().cloned().unwrap_or(Shape::UNRANKED);
        declared.unify(&converted.signatures[signature].input_shape(at)).unwrap_or(declared)
    };
    let shapes = (0..ports.len()).map(shape).collect();
    let search = Search { source, signature, shapes, words: words(&source.ir) };
    let (mut plan, mut flaws) = search.first_plan()?;
    let mut improve = |plan: &mut Plan, change: &dyn Fn(&mut Plan)| {
        let mut changed = plan.clone();
        change(&mut changed);
        let Some(found) = search.flaws(&changed).ok().filter(|&found| found <= flaws) else {
            return false;
        };
        *plan = changed;
        flaws = found;
        true
    };
    for (at, port) in ports.iter().enumerate() {
        // A mask runs with other integers too, but then saturates all that follows.
        if port.ty.dtype().is_some_and(DType::is_integer) && !port.name.contains("mask") {
            let pixels = (port.ty.dtype() == Some(DType::U8)).then_some([0, 256]);
            let mut ranges = pixels.into_iter().chain(VARIED_INTEGERS);
            ranges.any(|range| improve(&mut plan, &|trial| trial.integers[at] = range));
        }
    }
    let first = search.draw(&plan)?;
    // State may have the size of an earlier input.
    if search.has_unknown_sizes() && !has_variables(&source.ir) {
        improve(&mut plan, &|trial| trial.sizes = trial.sizes.map(|size| size + 1));
    }
    let _ = [GAIN, 1.0].into_iter().any(|gain| {
        improve(&mut plan, &|trial| {
            trial.seed += 1;
            trial.floats = trial.floats.map(|x| x * gain);
        })
    });
    Ok([first, search.draw(&plan)?])
}

impl Search<'_> {
    fn has_unknown_sizes(&self) -> bool {
        self.shapes.iter().any(|shape| shape.sizes().is_none())
    }

    /// Of the first sizes that run, the plan with the fewest flaws.
    fn first_plan(&self) -> Result<(Plan, f64), Diagnostic> {
        let ports = &self.source.signatures[self.signature].interface.inputs;
        let has =
            |kind: fn(DType) -> bool| ports.iter().any(|port| port.ty.dtype().is_some_and(kind));
        let options = |matters: bool| if matters { usize::MAX } else { 1 };
        let mut best = None::<(Plan, f64)>;
        let mut errors = Vec::new();
        let all = [false, true].into_iter().flat_map(|skips| SIZES.map(|sizes| (sizes, skips)));
        for (sizes, skips_known_axes) in all.take(options(self.has_unknown_sizes())) {
            if skips_known_axes && !self.shapes.iter().any(starts_known) {
                break;
            }
            for range in SAFE_INTEGERS.into_iter().take(options(has(DType::is_integer))) {
                for floats in FLOATS.into_iter().take(options(has(DType::is_float))) {
                    let seed = 16 * self.signature as u64;
                    let plan = Plan {
                        sizes,
                        skips_known_axes,
                        floats,
                        integers: vec![range; ports.len()],
                        seed,
                    };
                    match self.flaws(&plan) {
                        Ok(0.0) => return Ok((plan, 0.0)),
                        Ok(flaws) if best.as_ref().is_none_or(|best| flaws < best.1) => {
                            best = Some((plan, flaws));
                        }
                        Ok(_) => {}
                        Err(error) => errors.push(error),
                    }
                }
            }
            // A pool over an image that has shrunk to nothing gives no number.
            let may_be_too_small = |flaws: f64| flaws >= 1.0 && sizes[1] < MIN_IMAGE;
            if let Some(best) = best.take_if(|best| !may_be_too_small(best.1)) {
                return Ok(best);
            }
        }
        best.ok_or_else(|| errors.swap_remove(0))
    }

    /// The share of each output that is useless for a comparison, being empty or not finite, summed over the outputs.
    fn flaws(&self, plan: &Plan) -> Result<f64, Diagnostic> {
        let mut interpreter = Interpreter::new(&self.source.ir);
        interpreter.limit_rounds(MAX_ROUNDS);
        let results = self.source.run(&mut interpreter, &[self.draw(plan)?])?;
        let flaw = |output: &Tensor| match output.len() {
            0 => 1.0,
            count if output.dtype().is_float() => {
                output.to_vec::<f64>().iter().filter(|x| !x.is_finite()).count() as f64
                    / count as f64
            }
            _ => 0.0,
        };
        Ok(results.iter().flatten().map(flaw).sum())
    }

    fn draw(&self, plan: &Plan) -> Result<Call, Diagnostic> {
        let signature = &self.source.signatures[self.signature];
        let mut rng = Rng::with_seed(plan.seed);
        let mut inputs = Vec::new();
        for (at, port) in signature.interface.inputs.iter().enumerate() {
            let refuse = |why: &str| {
                let message = format!("has the input {:?}, {why}", port.name);
                Diagnostic::unsupported(message).of(&self.source.ir, signature.function)
            };
            let dtype = port.ty.stored().dtype().ok_or_else(|| refuse("which is not a tensor"))?;
            let dims = self.shapes[at].dims().map_err(|_| refuse("whose rank is unknown"))?;
            let first = dims.iter().position(|dim| !dim.is_known() || !plan.skips_known_axes);
            let size = |axis| plan.sizes[usize::from(Some(axis) != first)];
            let sizes = Vec::from_iter(
                dims.iter().enumerate().map(|(axis, dim)| dim.get().unwrap_or(size(axis))),
            );
            let count = sizes.iter().try_fold(1_usize, |count, &size| count.checked_mul(size));
            let limit =
                if self.shapes[at].sizes().is_some() { 16 * MAX_ELEMENTS } else { MAX_ELEMENTS };
            let count = count
                .filter(|&count| count <= limit)
                .ok_or_else(|| refuse("which is too large"))?;
            let [low, high] = match (dtype.integer_range(), port.ty.quantization()) {
                (Some((low, high)), Some(_)) => [low as i64, high as i64 + 1],
                _ if dtype == DType::Bool => [0, 2],
                _ => plan.integers[at],
            };
            let mut float = || plan.floats[0] + rng.f64() * (plan.floats[1] - plan.floats[0]);
            let drawn = if dtype.is_float() {
                Tensor::from_values(dtype, &sizes, (0..count).map(|_| float()).collect())
            } else if dtype.is_complex() {
                Tensor::from_values(dtype, &sizes, (0..count).map(|_| [float(), float()]).collect())
            } else if dtype == DType::String {
                let word = |_| self.words[rng.usize(..self.words.len())].clone();
                Tensor::from_strings(&sizes, (0..count).map(word).collect())
            } else {
                Tensor::from_values(dtype, &sizes, (0..count).map(|_| rng.i64(low..high)).collect())
            };
            inputs.push(numbers(port.ty, &drawn.map_err(|why| refuse(&format!("but {why}")))?));
        }
        Ok(Call { signature: self.signature, inputs })
    }
}

/// Whether `shape` has unknown sizes, but not as its first.
fn starts_known(shape: &Shape) -> bool {
    shape.dims().is_ok_and(|dims| dims.iter().position(|dim| !dim.is_known()) > Some(0))
}

/// The model's own strings, such as its vocabulary, and a fifth as many that it does not know.
fn words(ir: &Ir) -> Vec<Bytes> {
    let values = ir.walk(ir.root()).into_iter().flat_map(|op| ir.results(op));
    let mut words: Vec<_> =
        values.filter_map(|&value| ir.constant(value)?.to_strings()).flatten().collect();
    words.extend((0..words.len() / 5 + 1).map(|at| Bytes::from(format!("unknown {at}"))));
    words
}
