//! The legality check that ends a conversion to `tfl`: LiteRT must have a kernel for every op.

use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::func::{EntryPoint, Func, Return};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{Diagnostic, Diagnostics, ErrorKind, Ir, OpId, Value, tensor};

use crate::builtin::Builtin;
use crate::kernels::{Fusion, Kernel, Usage};
use crate::{Activation, CallOnce, Custom, NoValue, PseudoQconst, State, Yield};

/// Fails unless LiteRT can run every op. It reports all that it cannot, each with the reason that
/// a conversion recorded, and leaves out those that fail only because an earlier one did.
pub static RUNTIME_VERIFY: Pass = Pass::new(
    "tfl-runtime-verify",
    Anchor::Function,
    "Report every op that LiteRT cannot run",
    run,
);

fn run(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    // Such a function is left only for the sake of an op that is reported.
    let name = ir.symbol(function);
    let initializes = |op| ir.get(op).map(|call: CallOnce| call.session_init_function.0) == name;
    if ir.is_private(function) && !ir.walk(ir.root()).into_iter().any(initializes) {
        return Ok(());
    }
    let Some(body) = ir.only_block(function) else {
        return Err(Diagnostic::unsupported("has several blocks, but a LiteRT graph has one")
            .of(ir, function)
            .into());
    };
    let mut errors = Vec::new();
    // Values about which nothing is known because of an error that is already reported.
    let mut obscured = FxHashSet::default();
    for (&argument, port) in ir.arguments(body).iter().zip(EntryPoint::of(ir, function).inputs) {
        if is_unranked(ir, argument) {
            let name = port.name;
            let error = Diagnostic::dynamic(format!("the input '{name}' has no known rank"));
            let error = error.help(format!("pass `input_shapes` {name}=1,2,3"));
            errors.push(error.at(ir.value_location(argument)));
            obscured.insert(argument);
        }
    }
    // The ops inside an illegal op get no errors of their own.
    let is_reachable = |&op: &OpId| {
        ir.ancestors(op)
            .skip(1)
            .take_while(|&outer| outer != function)
            .all(|outer| Builtin::of(ir, outer).is_some())
    };
    let has_custom_ops = ir.walk(function).into_iter().any(|op| ir.is::<Custom>(op));
    for op in ir.walk(function).into_iter().skip(1).filter(is_reachable) {
        let recorded = context.reasons.get(&op);
        let Err(mut reason) = check(ir, op, recorded, has_custom_ops) else { continue };
        if reason.kind == ErrorKind::Dynamic && reason.help.is_none() {
            reason = reason.help("fixing sizes with `input_shapes` may help");
        }
        let is_lowerable = recorded.is_some() || Builtin::of(ir, op).is_some();
        if !is_lowerable || !ir.operands(op).iter().any(|operand| obscured.contains(operand)) {
            errors.push(reason.context("cannot be converted").of(ir, op));
        }
        obscured.extend(ir.results(op).iter().filter(|&&result| is_unranked(ir, result)));
    }
    if errors.is_empty()
        && ir.walk(function).len() == 2
        && Func::signature(ir, function).1.is_empty()
    {
        errors.push(ir.error(function, "has no outputs"));
    }
    Diagnostics::check(errors)
}

fn is_unranked(ir: &Ir, value: Value) -> bool {
    ir.ty(value).shape().is_some_and(|shape| shape.rank().is_none())
}

fn check(
    ir: &Ir,
    op: OpId,
    recorded: Option<&Diagnostic>,
    has_custom_ops: bool,
) -> Result<(), Diagnostic> {
    let is_constant = ir
        .results(op)
        .first()
        .is_some_and(|&result| ir.constant(result).is_some() && ir.ty(result).dtype().is_some());
    if is_constant
        || ir.is::<PseudoQconst>(op)
        || ir.is::<State>(op)
        || ir.is::<NoValue>(op)
        || ir.is::<Return>(op)
        || ir.is::<Yield>(op)
    {
        return Ok(());
    }
    let Some(usage) = Usage::of(ir, op) else {
        if let Some(callee) = ir.callee(op) {
            let error = Diagnostic::unsupported(format!("{callee} cannot be inlined"));
            return Err(error.help("it must have one block, and lead to no recursion"));
        }
        let mut unknown = Diagnostic::unsupported("no conversion to LiteRT's ops is known");
        if !ir.def(op).is_declared() {
            unknown = unknown.help("`allow_custom_ops` leaves it to a kernel of your own");
        }
        return Err(recorded.cloned().unwrap_or(unknown));
    };
    // An application may have a kernel of its own under the name of a known custom op.
    if let Err(error @ tensor::Error::Invalid(_)) = ir.infer_types(op)
        && !ir.is::<Custom>(op)
    {
        return Err(error.into());
    }
    // Only its kernel knows what a custom op gives, and the runtime infers the rest from that.
    let follows_custom =
        ir.operands(op).iter().any(|&operand| is_unranked(ir, operand)) && has_custom_ops;
    if !ir.is::<Custom>(op)
        && !follows_custom
        && ir.results(op).iter().any(|&result| is_unranked(ir, result))
    {
        return Err(tensor::Error::Unknown("the rank of its result").into());
    }
    match (Activation::fused_in(ir, op), Kernel::fusion(ir, op)) {
        (Activation::None, _) => {}
        (_, Some(Fusion::Refused)) => {
            return Err(Diagnostic::unsupported("LiteRT's kernel takes no fused activation")
                .help("make that an op"));
        }
        (Activation::Tanh, Some(Fusion::Clamp)) => {
            return Err(Diagnostic::unsupported("LiteRT's kernel would ignore the fused TANH")
                .help("make that an op"));
        }
        _ => {}
    }
    if !State::missing(ir, op).is_empty() {
        return Err(Diagnostic::unsupported(
            "LiteRT's kernel keeps its own states, which can only start from zeros",
        ));
    }
    usage.check()
}
