//! Arm's Ethos-U NPUs. Their compiler, Vela, takes an integer `.tflite` file, and leaves each op that the NPU lacks
//! to TFLite Micro on the CPU. So a model is rewritten into the forms that the NPU has, and the rest must fit `micro`.

mod definitions;
mod forms;
mod windows;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{PassResult, Pipeline};
use tensorkiln_ir::rewrite::{Declined, Driver, Root, Rule};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::transforms::CSE;
use tensorkiln_ir::{Diagnostic, Ir, OpDef, OpId, Value, require};

use super::{Target, Targets, unroll};
use crate::Custom;
use crate::kernels::Usage;
pub(super) use forms::search_negation;

const EDGE_TPU: &str = "edgetpu-custom-op";

/// Rewrites what the NPU lacks, floats as well as quantized tensors. `tfl-optimize` would undo some of it.
pub(super) fn fit(ir: &mut Ir) -> PassResult {
    unroll::loops(ir)?;
    driver(Vec::new()).run(ir, ir.root())?;
    Pipeline::of(&[&CSE]).run(ir)
}

/// Replaces ops on floats by their definitions, where that keeps them on the NPU.
pub(super) fn expand(ir: &mut Ir) -> PassResult {
    driver(definitions::rules()).run(ir, ir.root())?;
    Pipeline::of(&[&CSE]).run(ir)
}

/// Fits the ops that the quantizer has put in, and picks the views on which the NPU is fast. Folding would widen its
/// weights again.
pub(super) fn refit(ir: &mut Ir) -> PassResult {
    driver(forms::late_rules()).without_folding().run(ir, ir.root())?;
    Ok(())
}

fn driver(last: Vec<Rule>) -> Driver {
    Driver::new([windows::rules(), forms::rules(), last].into_iter().flatten())
}

/// Each op that Vela leaves to the CPU, with the reason.
pub fn cpu_ops(ir: &Ir) -> Vec<(OpId, &'static str)> {
    let reason = |op| Usage::of(ir, op)?.check_ethos_u().err();
    ir.walk(ir.root()).into_iter().filter_map(|op| Some((op, reason(op)?))).collect()
}

/// Whether the module is being fitted to an NPU that lacks `op` for activations of `bits` bits.
pub fn falls_back_to_cpu(ir: &Ir, op: OpId, bits: u32) -> bool {
    Targets::of(ir).contains(&Target::EthosU)
        && Usage::of(ir, op).is_some_and(|usage| usage.on_integers(bits).check_ethos_u().is_err())
}

/// Whether the NPU takes `op`, or will once its floats have become 8 bits.
pub(super) fn is_bound_for_npu(ir: &Ir, op: OpId) -> bool {
    Usage::of(ir, op).is_some_and(|usage| {
        let usage = if usage.holds(DType::F32) { usage.on_integers(8) } else { usage };
        usage.check_ethos_u().is_ok()
    })
}

/// Whether the module is being fitted to an NPU whose compiler fails on `op` as long as that has floats. The quantizer
/// or [`search_negation`] mends such an op, so it must not be decomposed.
pub(super) fn fails_in_floats(ir: &Ir, op: OpId) -> bool {
    Targets::of(ir).contains(&Target::EthosU)
        && Usage::of(ir, op).is_some_and(|usage| usage.is_vela_fault_of_floats())
}

/// `value`, if its op is bound for the NPU.
fn on_npu(ir: &Ir, value: Value) -> Result<Value, Declined> {
    require!(ir.defining_op(value).is_some_and(|op| is_bound_for_npu(ir, op)));
    Ok(value)
}

/// An error if the NPU would have nothing to do, since the model is in floats or for another NPU.
pub(super) fn lack_of_work(ir: &Ir) -> Option<Diagnostic> {
    let usages = || ir.walk(ir.root()).into_iter().filter_map(|op| Usage::of(ir, op));
    let is_idle = usages().all(|usage| usage.check_ethos_u().is_err());
    let function = Func::all_public(ir).first().copied()?;
    let is_for_coral = |&op: &OpId| ir.get(op).is_some_and(|op: Custom| op.custom_code == EDGE_TPU);
    if let Some(op) = ir.walk(ir.root()).into_iter().find(is_for_coral) {
        let error = Diagnostic::unsupported("is a program that was compiled for an Edge TPU");
        return Some(error.help("take the file that `edgetpu_compiler` was given").of(ir, op));
    }
    (is_idle && usages().any(|usage| usage.holds(DType::F32))).then(|| {
        let error =
            Diagnostic::unsupported("the NPU has no floats, so it could run none of the ops");
        error
            .help("use `quantize` int8 with `calibration` and `io_type` int8")
            .at(ir.location(function))
    })
}

/// An error for each signature with an input or an output of `bool`, on which Vela fails.
pub(super) fn truth_values(ir: &Ir) -> impl Iterator<Item = Diagnostic> {
    let has_truth_values = |&function: &OpId| {
        let (inputs, outputs) = Func::signature(ir, function);
        inputs.iter().chain(outputs).any(|ty| ty.dtype() == Some(DType::Bool))
    };
    Func::all_public(ir).into_iter().filter(has_truth_values).map(|function| {
        let error = Diagnostic::unsupported("Vela fails on an input or an output of bool");
        error.help("make it int32 in the model, and cast there").at(ir.location(function))
    })
}

/// A rule's root, if Vela would leave it to the CPU even in 8 bits.
struct OnCpu<T>(T);

impl<T: Root> Root for OnCpu<T> {
    fn kind() -> Option<&'static OpDef> {
        T::kind()
    }

    fn bind(ir: &Ir, op: OpId) -> Option<Self> {
        T::bind(ir, op)
            .filter(|_| Usage::of(ir, op).is_some() && !is_bound_for_npu(ir, op))
            .map(Self)
    }
}
