//! Where backpropagation starts. A random projection of the outputs, as in Hutchinson's estimator, has a gradient
//! whose square says on average how much of a tensor's noise reaches them.

use std::cell::RefCell;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashSet;
use tensorkiln_ir::tensor::{self, DType, Tensor};
use tensorkiln_ir::{Execute, Interpreter, Ir, Owner, Value};

use crate::program::{accesses_variable, computing_ops, outputs};
use crate::{Result, Sample, samples, tokens};

pub(super) struct Probes {
    /// The tensors whose noise counts, each with the energy that it has in an average sample.
    energies: IndexMap<Value, f64>,
    /// The outputs that are logits, whose divergence counts too.
    logits: Vec<Value>,
}

impl Probes {
    pub(super) fn measure(ir: &Ir, samples: &[Sample]) -> Result<Self> {
        let watched = watched(ir);
        let seen = samples::each(
            ir,
            samples,
            &|_| Ok(()),
            || {
                let energies = std::rc::Rc::new(RefCell::new(vec![0.0; watched.len()]));
                let mut interpreter = Interpreter::new(ir);
                let sums = energies.clone();
                let watched = &watched;
                interpreter.observe(Box::new(move |value, tensor| {
                    if let Some(at) = watched.get_index_of(&value) {
                        *tensor = tensor.computed();
                        let elements = tensor.elements::<f32>();
                        let finite = elements.iter().filter(|x| x.is_finite());
                        sums.borrow_mut()[at] += finite.map(|&x| f64::from(x).powi(2)).sum::<f64>();
                    }
                }));
                (interpreter, energies)
            },
            |(interpreter, energies), at, sample| {
                samples::call(interpreter, at, sample)?;
                Ok(energies.replace(vec![0.0; watched.len()]))
            },
        )?;
        let mean =
            |at: usize| seen.iter().map(|sample| sample[at]).sum::<f64>() / seen.len() as f64;
        let energies = watched.iter().enumerate().map(|(at, &value)| (value, mean(at)));
        Ok(Self {
            energies: energies.filter(|(_, energy)| energy.is_normal()).collect(),
            logits: outputs(ir).filter(|&value| tokens::are_logits(ir, value)).collect(),
        })
    }

    /// A direction in which to project `tensor`, if `value` is watched. Noise as great as the signal counts 1.
    pub(super) fn draw(
        &self,
        value: Value,
        tensor: &Tensor,
        random: &mut fastrand::Rng,
    ) -> tensor::Result<Option<Tensor>> {
        let Some(energy) = self.energies.get(&value) else { return Ok(None) };
        let direction = random_signs(tensor.sizes(), energy.sqrt().recip(), random)?;
        if !self.logits.contains(&value) {
            return Ok(Some(direction));
        }
        tokens::add_divergence(&direction, tensor, random).map(Some)
    }
}

pub(crate) fn random_signs(
    sizes: &[usize],
    magnitude: f64,
    random: &mut fastrand::Rng,
) -> tensor::Result<Tensor> {
    let magnitude = if magnitude.is_finite() { magnitude as f32 } else { 0.0 };
    let count = sizes.iter().product();
    let signs = (0..count).map(|_| if random.bool() { magnitude } else { -magnitude });
    Tensor::from_values(DType::F32, sizes, signs.collect())
}

/// The outputs, and the floats that go where no gradient can follow: into labels, variables, custom ops or complex numbers.
fn watched(ir: &Ir) -> IndexSet<Value> {
    let mut pending = Vec::from_iter(outputs(ir));
    for op in computing_ops(ir) {
        let is_complex = |&result: &Value| ir.ty(result).dtype().is_some_and(DType::is_complex);
        let is_opaque = ir.interface::<dyn Execute>(op).is_some() && ir.regions(op).is_empty();
        if accesses_variable(ir, op) || is_opaque || ir.results(op).iter().any(is_complex) {
            pending.extend(ir.operands(op));
        }
    }
    let mut watched = IndexSet::new();
    let mut seen = FxHashSet::default();
    while let Some(value) = pending.pop() {
        match ir.owner(value) {
            _ if !seen.insert(value) || ir.is_constant(value) => {}
            _ if ir.ty(value).dtype().is_some_and(DType::is_float) => _ = watched.insert(value),
            Owner::Result(op, at) => match ir.flow_of(op, at) {
                Some([sources, _]) => pending.extend(sources),
                None => pending.extend(ir.operands(op)),
            },
            Owner::Argument(block, at) => {
                let flow = ir.block_owner(block).and_then(|owner| ir.flow_of(owner, at));
                pending.extend(flow.into_iter().flat_map(|[sources, _]| sources));
            }
        }
    }
    watched
}
