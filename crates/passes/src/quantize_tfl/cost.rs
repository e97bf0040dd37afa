//! A cost model of LiteRT's kernels, by which the quantizer picks the layers to raise. Its unit is the time of one
//! multiply-add of floats in a large dense layer. The rates are rounded from timings of single ops on LiteRT 2.3 with
//! XNNPACK, on one x86 core. Those for microcontrollers are guesses at a core with a DSP extension and an FPU,
//! and at an Ethos-U55 with 128 multipliers beside it.

use tensorkiln_ir::OpId;
use tensorkiln_quantize::{Work, likely_sizes};
use tensorkiln_tfl::kernels::releases::V2_7;
use tensorkiln_tfl::target::{Target, Targets, ethos_u};

use super::prelude::*;

/// The arithmetic on which an op runs.
#[derive(Clone, Copy, PartialEq)]
enum Arithmetic {
    Int8,
    Int16,
    /// Floats that the kernel rounds to 8 bits.
    Hybrid,
    Float,
}

/// The cost of a call from the application, beside which the ops of a tiny model hardly count.
const PER_CALL: f64 = 1e6;
const PER_CAST: f64 = 8.0;
/// The cost of a byte of weights in the file. Loading one takes about a tenth of this, but small files are the point.
const PER_BYTE: f64 = 30.0;

/// Before 2.7, LiteRT could not widen weights that have a scale per channel.
pub(super) fn has_fast_floats(ir: &Ir) -> bool {
    let is_old = |target: &Target| matches!(target, Target::LiteRt(release) if *release < V2_7);
    !is_microcontroller(ir) && !Targets::of(ir).iter().any(is_old)
}

fn is_microcontroller(ir: &Ir) -> bool {
    Targets::of(ir).iter().any(|target| target.is_microcontroller())
}

fn has_npu(ir: &Ir) -> bool {
    Targets::of(ir).contains(&Target::EthosU)
}

/// The cost of starting a kernel.
fn dispatch(ir: &Ir) -> f64 {
    if is_microcontroller(ir) { 500.0 } else { 10_000.0 }
}

pub(super) fn of_cast(ir: &Ir, elements: usize) -> f64 {
    dispatch(ir) + if has_npu(ir) { 0.5 } else { PER_CAST } * elements as f64
}

/// The time of `op`, and the room that its constants take.
pub(super) fn of_op(ir: &Ir, op: OpId, work: Work) -> f64 {
    let bytes: f64 = ir.operands(op).iter().filter_map(|&operand| stored(ir, operand)).sum();
    time(ir, op, work) + bytes * PER_BYTE
}

/// How many times as long as the `float` program the `quantized` one takes on XNNPACK, unless the target is another.
pub(super) fn slowdown(float: &Ir, quantized: &Ir) -> Option<f64> {
    let is_on_cpu = Targets::of(float).iter().all(|target| matches!(target, Target::LiteRt(_)));
    is_on_cpu.then(|| (PER_CALL + total_time(quantized)) / (PER_CALL + total_time(float)))
}

/// Loops count once.
fn total_time(ir: &Ir) -> f64 {
    let sizes = |&value: &Value| likely_sizes(ir, value).unwrap_or_default();
    let of_op = |op: OpId| {
        let result = ir.results(op).first().filter(|&&result| stored(ir, result).is_none())?;
        let operands = Vec::from_iter(ir.operands(op).iter().map(sizes));
        let operands = Vec::from_iter(operands.iter().map(Vec::as_slice));
        Opcode::of(ir, op)
            .map(|_| time(ir, op, Work { operands: &operands, result: &sizes(result) }))
    };
    ir.walk(ir.root()).into_iter().filter_map(of_op).sum()
}

fn time(ir: &Ir, op: OpId, work: Work) -> f64 {
    let count = |sizes: &[usize]| sizes.iter().map(|&size| size as f64).product::<f64>();
    let bits = |value: &Value| Some(ir.ty(*value).quantization()?.storage.bits);
    let operands = ir.operands(op);
    let activations = operands.iter().filter(|&&operand| !ir.is_constant(operand));
    let arithmetic = match activations.chain(ir.results(op)).find_map(bits) {
        Some(16) => Arithmetic::Int16,
        Some(_) => Arithmetic::Int8,
        None if operands.iter().any(|operand| bits(operand).is_some()) => Arithmetic::Hybrid,
        None => Arithmetic::Float,
    };
    let results = count(work.result);
    let data =
        operands.iter().zip(work.operands).filter(|(operand, _)| stored(ir, **operand).is_none());
    let elements = data.map(|(_, sizes)| count(sizes)).fold(results, f64::max);
    let products = match ir.def(op).get::<tfl::Weighted>() {
        Some(roles) => {
            let filter = work.operands[roles.filter];
            results * count(filter)
                / filter.get(roles.channel_axis).map_or(1.0, |&channels| channels as f64)
        }
        None if ir.is::<tfl::BatchMatMul>(op) => {
            let from_end = usize::from(ir.attrs(op).get("adj_x") == Some(true));
            results * work.operands[0].iter().nth_back(from_end).map_or(1.0, |&depth| depth as f64)
        }
        None => 0.0,
    };
    let [per_product, per_element] = rates(ir, op, arithmetic);
    dispatch(ir) + products * per_product + elements * per_element
}

/// The bytes of the constant that `value` is, or is widened from.
fn stored(ir: &Ir, value: Value) -> Option<f64> {
    let value = ir.producer(value).map_or(value, |tfl::Dequantize { input }| input);
    let constant = ir.constant(value)?;
    Some(constant.len() as f64 * constant.dtype().bits() as f64 / 8.0)
}

/// The cost of a multiply-add, and of an element of the largest activation.
fn rates(ir: &Ir, op: OpId, arithmetic: Arithmetic) -> [f64; 2] {
    use Arithmetic::*;
    let is_on_npu = |bits| has_npu(ir) && !ethos_u::falls_back_to_cpu(ir, op, bits);
    if is_microcontroller(ir) {
        return match arithmetic {
            Int8 if is_on_npu(8) => [0.01, 0.25],
            Int16 if is_on_npu(16) => [0.02, 0.5],
            Int8 => [1.0, 10.0],
            Int16 => [2.0, 15.0],
            Hybrid | Float => [6.0, 20.0],
        };
    }
    let code = Opcode::of(ir, op);
    match (code, arithmetic) {
        _ if Movement::of(ir, op) == Some(Movement::Reshape) => [0.0, 0.0],
        _ if Movement::of(ir, op).is_some() => [0.0, if arithmetic == Int16 { 30.0 } else { 8.0 }],
        (Some(Opcode::Quantize | Opcode::Dequantize), _) => [0.0, PER_CAST],
        // XNNPACK has no kernels for 16 bits, nor for these in 8, so LiteRT's plain ones run.
        (Some(Opcode::DepthwiseConv2d), Int16) => [100.0, 0.0],
        (Some(Opcode::Gelu | Opcode::Logistic | Opcode::Tanh), Int16) => [0.0, 130.0],
        (_, Int16) => [35.0, 400.0],
        (Some(Opcode::BatchMatMul), Int8) => [20.0, 0.0],
        (Some(Opcode::HardSwish | Opcode::L2Normalization | Opcode::Softmax), Int8) => [0.0, 280.0],
        (Some(Opcode::DepthwiseConv2d), _) => [3.5, 0.0],
        (Some(Opcode::Softmax | Opcode::Gelu), _) => [0.0, 20.0],
        (Some(Opcode::Mean | Opcode::Sum), _) => [0.0, 4.0],
        (_, Int8) => [0.25, 12.0],
        (_, Hybrid) => [0.25, 20.0],
        (_, Float) => [1.0, 10.0],
    }
}
