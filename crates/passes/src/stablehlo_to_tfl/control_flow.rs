//! Loops and branches keep their regions. A `case` becomes a chain of `if`s.

use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::tensor::{Shape, Tensor};
use tensorkiln_ir::{At, Ir, Op, OpId, OpState, RegionId, Type};

use super::is_source;
use super::prelude::*;

pub(super) fn lower(ir: &mut Ir, function: OpId) {
    for op in ir.walk(function).into_iter().filter(|&op| is_source(ir, op)).collect::<Vec<_>>() {
        if ir.is::<hlo::While>(op) {
            ir.set_def(op, tfl::While::def());
        } else if ir.is::<hlo::If>(op) {
            ir.set_def(op, tfl::If::def());
        } else if let Some(hlo::Case { index, branches }) =
            ir.get(op).filter(|case: &hlo::Case| case.branches.len() > 1)
        {
            let chain = choose(ir, op, At::Before(op), index, &branches, 0);
            let results = ir.results(chain).to_vec();
            ir.replace_op(op, &results);
        } else if ir.is::<hlo::Return>(op)
            && ir.parent_op(op).is_some_and(|parent| ir.def(parent).is_in(&tfl::DIALECT))
        {
            ir.set_def(op, tfl::Yield::def());
        }
    }
}

/// An `if` that picks among two or more `branches`, the first of which has the number `first`. Any
/// other index picks the last.
fn choose(
    ir: &mut Ir,
    case: OpId,
    at: At,
    index: Value,
    branches: &[RegionId],
    first: i64,
) -> OpId {
    let (location, types) = (ir.location(case).clone(), ir.types(ir.results(case)));
    let number =
        ir.insert(at, arith::constant(Tensor::scalar(DType::I32, first).into()).located(&location));
    let truth = Type::tensor(Shape::of(&[]), DType::Bool);
    let is_chosen =
        ir.build(at, &location, tfl::Equal { lhs: index, rhs: ir.result(number) }, &[truth]);
    let else_region = match branches[1..] {
        [last] => last,
        ref rest => {
            let (region, block) = ir.new_body(&[]);
            let inner = choose(ir, case, At::End(block), index, rest, first + 1);
            ir.build(
                At::End(block),
                &location,
                tfl::Yield { operands: ir.results(inner).to_vec() },
                &[],
            );
            region
        }
    };
    let choice = tfl::If { cond: ir.result(is_chosen), then_region: branches[0], else_region };
    ir.insert(at, OpState::of(choice).located(&location).returning(&types))
}
