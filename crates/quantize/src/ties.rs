//! Which ops run on integers, and the same-scale constraints (ties) that their kernels put on tensors.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::quant::{Scaling, Uniform};
use tensorkiln_ir::{Ir, OpId, Use, Value};

use crate::program::{
    accesses_variable, computing_ops, float_uses, has_floats, is_control_flow, is_float,
};
use crate::{Backend, Layers, Scheme};

/// The integers on which an op runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Width {
    pub(crate) bits: u32,
    pub(crate) is_symmetric: bool,
}

impl Width {
    /// Integers of 8 bits have a zero point, and those of 16 have none.
    pub(crate) fn usual(bits: u32) -> Self {
        Self { bits, is_symmetric: bits == 16 }
    }
}

/// For each op that is meant to run on integers, how it does, or why it cannot.
pub(crate) type Kernels = FxHashMap<OpId, Result<(Width, Scaling), &'static str>>;

/// Operands that must arrive with the scale of some values.
pub(crate) struct Tie {
    pub(crate) sources: Vec<Use>,
    pub(crate) receivers: Vec<Value>,
    pub(crate) width: Width,
    /// Whether the receivers' elements are among the sources', so that no other elements matter.
    pub(crate) selects: bool,
}

pub(crate) fn kernels(ir: &Ir, backend: &dyn Backend, layers: &Layers) -> Kernels {
    let kernel = |op| {
        let Scheme::Integer { bits, is_symmetric, .. } = layers.scheme(ir, op) else { return None };

        let kernel =
            || backend.kernel(ir, op, bits).map(|scaling| (Width { bits, is_symmetric }, scaling));
        let is_typeless = |kernel: &Result<_, _>| matches!(kernel, Ok((_, Scaling::Unread)));
        (has_floats(ir, op) && !backend.is_cast(ir, op) && backend.is_candidate(ir, op))
            .then(kernel)
            .filter(|kernel| !is_typeless(kernel))
            .map(|kernel| (op, kernel))
    };
    computing_ops(ir).into_iter().filter_map(kernel).collect()
}

/// Whether `op` runs on integers, and its results are only elements of its operands.
pub(crate) fn only_selects(kernels: &Kernels, op: OpId) -> bool {
    matches!(kernels.get(&op), Some(Ok((_, Scaling::Selects))))
}

/// Takes the integer kernels from those of `ops` that are meant to have one.
pub(crate) fn keep_in_floats(kernels: &mut Kernels, ops: &[OpId], why: &'static str) {
    for &op in ops {
        kernels.entry(op).and_modify(|kernel| *kernel = Err(why));
    }
}

/// The ties of all ops, in an order in which values flow. The ops on a variable run on integers only
/// if they all do, and on the same.
pub(crate) fn ties(ir: &Ir, backend: &dyn Backend, kernels: &mut Kernels) -> Vec<Tie> {
    let mut ties = Vec::new();
    let mut carried = Vec::new();
    let mut variables = BTreeMap::<_, Vec<_>>::new();
    for op in computing_ops(ir) {
        match kernels.get(&op) {
            _ if backend.is_cast(ir, op) => ties.extend(declared(ir, op)),
            _ if accesses_variable(ir, op) => {
                let name =
                    ir.defining_op(ir.operands(op)[0]).and_then(|handle| ir.resource_name(handle));
                variables.entry(name).or_default().push(op);
            }
            Some(&Ok((width, _))) if is_control_flow(ir, op) => {
                carried.extend(flows(ir, op, kernels, width))
            }
            Some(&Ok((width, scaling @ (Scaling::Selects | Scaling::Blends)))) => {
                ties.push(across(ir, &[op], width, scaling == Scaling::Selects));
            }
            _ => {}
        }
    }
    let has_unnamed = variables.contains_key(&None);
    for ops in variables.into_values() {
        match kernels.get(&ops[0]).copied() {
            Some(Ok(kernel))
                if !has_unnamed && ops.iter().all(|op| kernels.get(op) == Some(&Ok(kernel))) =>
            {
                carried.push(across(ir, &ops, kernel.0, true));
            }
            _ => keep_in_floats(kernels, &ops, "its variable holds floats"),
        }
    }
    ties.extend(carried.into_iter().rev());
    ties.retain(|tie| !tie.receivers.is_empty());
    ties
}

/// The tie from the operands of `ops` to their results.
fn across(ir: &Ir, ops: &[OpId], width: Width, selects: bool) -> Tie {
    let results = ops.iter().flat_map(|&op| ir.results(op)).copied();
    let receivers = results.filter(|&result| is_float(ir, result)).collect();
    Tie {
        sources: ops.iter().flat_map(|&op| float_uses(ir, op)).collect(),
        receivers,
        width,
        selects,
    }
}

/// One tie for each float that a loop carries or a branch gives, unless its last step must stay in floats.
fn flows(ir: &Ir, op: OpId, kernels: &Kernels, width: Width) -> Vec<Tie> {
    let ends =
        |blocks: &[_]| blocks.iter().filter_map(|&block| ir.last_op(block)).collect::<Vec<_>>();
    let senders = match ir.as_loop(op) {
        Some([_, body]) => [vec![op], ends(&[body])].concat(),
        None => ends(&ir.as_branch(op).map(|(_, blocks)| blocks).unwrap_or_default()),
    };
    let tie = |index| {
        let [sources, receivers] =
            ir.flow_of(op, index).filter(|_| is_float(ir, ir.results(op)[index]))?;
        let is_exempt = |inner: OpId| matches!(kernels.get(&inner), Some(Err(_)));
        let is_inside = |&inner: &OpId| ir.parent_op(inner) == Some(op);
        let mut makers =
            sources.iter().filter_map(|&source| ir.defining_op(source)).filter(is_inside);
        let mut readers =
            receivers.iter().flat_map(|&receiver| ir.users(receiver)).filter(is_inside);
        // A bound that the condition only reads is passed on as it came.
        let stays_float = match makers.clone().next() {
            Some(_) => makers.any(is_exempt),
            None => readers.any(is_exempt),
        };
        (!stays_float).then(|| Tie {
            sources: senders.iter().map(|&sender| Use::new(sender, index)).collect(),
            receivers,
            width,
            selects: true,
        })
    };
    (0..ir.results(op).len()).filter_map(tie).collect()
}

/// The type of `value`, if it is one on which kernels compute.
pub(crate) fn kernel_type(ir: &Ir, value: Value) -> Option<&'static Uniform> {
    let is_usual = |uniform: &&Uniform| {
        uniform.axis.is_none() && uniform.storage.signed && [8, 16].contains(&uniform.storage.bits)
    };
    ir.ty(value).quantization().filter(is_usual)
}

/// A cast that the model came with ties its float side to the integers that it declares.
fn declared(ir: &Ir, cast: OpId) -> Option<Tie> {
    let input = *ir.operands(cast).first()?;
    let result = *ir.results(cast).first()?;
    let (integers, sources, receivers) = match (is_float(ir, input), is_float(ir, result)) {
        (true, false) => (result, vec![Use::new(cast, 0)], vec![result]),
        (false, true) => (input, Vec::new(), vec![input, result]),
        _ => return None,
    };
    let bits = kernel_type(ir, integers)?.storage.bits;
    Some(Tie { sources, receivers, width: Width::usual(bits), selects: true })
}
