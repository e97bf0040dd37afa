//! How each op treats the channels of its operands, which tells cross-layer equalization where a factor may pass.

use tensorkiln_ir::OpId;
use tensorkiln_quantize::Channels;

use super::gates;
use super::prelude::*;

pub(super) fn of(ir: &Ir, op: OpId) -> Channels {
    let operands = ir.operands(op);
    let rank = |value| ir.ty(value).term().and_then(|term| term.rank()).ok();
    let is_last = |axis: i64| axis == -1 || Some(axis as usize + 1) == rank(operands[0]);
    match Opcode::of(ir, op) {
        _ if ir.def(op).get::<tfl::Weighted>().is_some() => Channels::Weighed,
        _ if Movement::of(ir, op) == Some(Movement::Reshape) => Channels::Kept(vec![0]),
        Some(
            Opcode::Relu
            | Opcode::Relu6
            | Opcode::LeakyRelu
            | Opcode::Prelu
            | Opcode::MaxPool2d
            | Opcode::AveragePool2d
            | Opcode::Pad
            | Opcode::MirrorPad
            | Opcode::ResizeBilinear
            | Opcode::ResizeNearestNeighbor,
        ) => Channels::Kept(vec![0]),
        Some(Opcode::Mean | Opcode::Sum | Opcode::ReduceMax)
            if ir
                .term(operands[1])
                .and_then(|axes| axes.ints())
                .is_ok_and(|axes| !axes.into_iter().any(is_last)) =>
        {
            Channels::Kept(vec![0])
        }
        Some(Opcode::HardSwish) => Channels::Gated { gain: 1.0 / 6.0 },
        _ if let Some(reach) = gates::reach(ir, op) => Channels::Gate { reach },
        Some(Opcode::Add | Opcode::Sub) => Channels::Kept(vec![0, 1]),
        Some(Opcode::Mul) => {
            let is_gate = |value| {
                ir.producer::<tfl::Logistic>(value).is_some()
                    || ir.ty(value) != ir.ty(ir.result(op))
            };
            Channels::Kept(vec![usize::from(is_gate(operands[0]))])
        }
        Some(Opcode::Concatenation) if ir.attrs(op).get("axis").is_some_and(is_last) => {
            Channels::Joined
        }
        _ => Channels::Mixed,
    }
}
