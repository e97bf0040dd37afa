//! Legalizes loops and branches to `tfl.while` and `tfl.if`. A multi-way branch becomes a chain of `if`s.

use std::iter::zip;

use tensorkiln_ir::control::Branch;
use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::tensor::{DType, Shape, Tensor};
use tensorkiln_ir::{At, Attrs, Ir, Op, OpDef, OpId, OpState, RegionId, Semantics, Type, Value};

use crate::{Activation, Add, DIALECT, Equal, If, While, Yield};

/// Replaces the loops and branches of any dialect with `tfl`'s.
pub static LEGALIZE_CONTROL_FLOW: Pass = Pass::new(
    "tfl-legalize-control-flow",
    Anchor::Function,
    "Convert loops and branches to tfl ops",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    for op in ir.walk(function) {
        carry_all_operands(ir, op);
        let in_formula =
            ir.ancestors(op).any(|outer| ir.interface::<dyn Semantics>(outer).is_some());
        let (kind, blocks) = match (ir.as_loop(op), ir.as_branch(op)) {
            _ if in_formula || ir.def(op).is_in(&DIALECT) => continue,
            (Some(blocks), _) => (None, blocks.to_vec()),
            (_, Some((kind, blocks))) if blocks.len() > 1 => (Some(kind), blocks),
            _ => continue,
        };
        for block in blocks {
            ir.last_op(block).inspect(|&end| become_plain(ir, end, Yield::def()));
        }
        match kind {
            None => {
                become_plain(ir, op, While::def());
                merge_equal_counters(ir, op);
            }
            Some(Branch::If) => become_plain(ir, op, If::def()),
            _ => {
                let index = ir.operands(op)[0];
                let branches = ir.regions(op).to_vec();
                let chain = choose(ir, op, At::Before(op), index, &branches, 0);
                let results = ir.results(chain).to_vec();
                ir.replace_op(op, &results);
            }
        }
    }
    Ok(())
}

/// An outlined loop lists last, as operands, the values that its regions use from outside. Here they
/// become values that it carries unchanged.
fn carry_all_operands(ir: &mut Ir, op: OpId) -> Option<()> {
    let While { input, cond, body } = ir.get(op)?;
    let cond = ir.entry(cond)?;
    let body = ir.entry(body)?;
    let carried = ir.arguments(body).len();
    let end = ir.last_op(body)?;
    for (at, &operand) in input.iter().enumerate().skip(carried) {
        for block in [cond, body] {
            ir.add_argument(block, ir.ty(operand), ir.value_location(operand).clone());
        }
        if at == ir.operands(end).len() {
            ir.push_operand(end, operand);
        }
    }
    Some(())
}

/// Merges induction variables with the same start and step, leaving the later unused. TensorFlow gives each loop a
/// counter beside the model's own.
fn merge_equal_counters(ir: &mut Ir, op: OpId) -> Option<()> {
    let [_, body] = ir.as_loop(op)?;
    let mut counters: Vec<(_, Vec<Value>)> = Vec::new();
    for at in 0..ir.operands(op).len() {
        let integer = |value| ir.term(value).ok()?.int().ok();
        let argument = ir.arguments(body)[at];
        let next = ir.producer(ir.yielded(body)[at]);
        let Some(Add { lhs, rhs, activation: Activation::None }) = next else { continue };
        let Some(course) =
            integer(ir.operands(op)[at]).zip(integer(rhs)).filter(|_| lhs == argument)
        else {
            continue;
        };
        let [_, holders] = ir.flow_of(op, at)?;
        let key = (course, ir.types(&holders));
        match counters.iter().find(|(known, _)| *known == key) {
            Some((_, first)) => {
                zip(holders, first).for_each(|(old, &new)| ir.replace_uses(old, new))
            }
            None => counters.push((key, holders)),
        }
    }
    Some(())
}

fn become_plain(ir: &mut Ir, op: OpId, def: &'static OpDef) {
    ir.set_def(op, def);
    *ir.attrs_mut(op) = Attrs::new();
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
    let location = ir.location(case).clone();
    let types = ir.types(ir.results(case));
    let number =
        ir.insert(at, arith::constant(Tensor::scalar(DType::I32, first).into()).located(&location));
    let truth = Type::tensor(Shape::of(&[]), DType::Bool);
    let is_chosen = ir.build(at, &location, Equal { lhs: index, rhs: ir.result(number) }, &[truth]);
    let else_region = match branches[1..] {
        [last] => last,
        ref rest => {
            let (region, block) = ir.new_body(&[]);
            let inner = choose(ir, case, At::End(block), index, rest, first + 1);
            ir.build(
                At::End(block),
                &location,
                Yield { operands: ir.results(inner).to_vec() },
                &[],
            );
            region
        }
    };
    let choice = If { cond: ir.result(is_chosen), then_region: branches[0], else_region };
    ir.insert(at, OpState::of(choice).located(&location).returning(&types))
}
