//! Takes out of loops what they do not change, and picks the branches that are known.

use tensorkiln_ir::RegionId;
use tensorkiln_ir::dialects::func::retained;

use super::prelude::*;

/// JAX passes a loop's weights around it. After this pass the loop uses them directly, so that they
/// are constants inside it too.
pub static SIMPLIFY_CONTROL_FLOW: Pass = Pass::new(
    "stablehlo-simplify-control-flow",
    Anchor::Function,
    "Stop loops carrying unchanged values, and inline known branches",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    for op in ir.walk(function) {
        if let Some(branch) = known_branch(ir, op) {
            inline_branch(ir, op, branch);
        }
    }
    // Inner loops first, since an outer one's value may pass through them.
    for op in ir.walk(function).into_iter().rev() {
        drop_unchanged_values(ir, op);
    }
    Ok(())
}

fn known_branch(ir: &Ir, op: OpId) -> Option<RegionId> {
    let selector =
        || ir.term(*ir.operands(op).first()?).ok()?.tensor().ok()?.to_vec::<i64>().first().copied();
    match (ir.get::<If>(op), ir.get::<Case>(op)) {
        (Some(choice), _) => {
            Some(if selector()? != 0 { choice.true_branch } else { choice.false_branch })
        }
        (_, Some(choice)) if choice.branches.len() == 1 => Some(choice.branches[0]),
        (_, Some(choice)) => Some(choice.branch(selector()?)),
        _ => None,
    }
}

fn inline_branch(ir: &mut Ir, op: OpId, branch: RegionId) -> Option<()> {
    let body = ir.entry(branch)?;
    ir.move_contents(body, At::Before(op));
    for (result, value) in ir.results(op).to_vec().into_iter().zip(ir.yielded(body).to_vec()) {
        ir.replace_uses_casting(result, value, Some(&DIALECT));
    }
    ir.erase(op);
    Some(())
}

fn drop_unchanged_values(ir: &mut Ir, op: OpId) -> Option<()> {
    let While { operand, cond, body } = ir.get(op)?;
    let (cond, body) = (ir.entry(cond)?, ir.entry(body)?);
    let stands_for =
        |ir: &Ir, at: usize| [ir.arguments(cond)[at], ir.arguments(body)[at], ir.results(op)[at]];
    let changes = |at: usize| {
        let is_passed_on = [ir.arguments(body)[at], operand[at]].contains(&ir.yielded(body)[at]);
        !is_passed_on || ir.types(&stands_for(ir, at)) != [ir.ty(operand[at]); 3]
    };
    let changes: Vec<bool> = (0..operand.len()).map(changes).collect();
    for (at, &initial) in operand.iter().enumerate().filter(|(at, _)| !changes[*at]) {
        stands_for(ir, at).into_iter().for_each(|value| ir.replace_uses(value, initial));
    }
    let keep = |at: usize| changes[at];
    for user in [op, ir.last_op(body)?] {
        ir.set_operands(user, &retained(ir.operands(user).to_vec(), keep));
    }
    ir.retain_arguments(cond, keep);
    ir.retain_arguments(body, keep);
    ir.retain_results(op, keep);
    Some(())
}
