//! Tidying up after a quantizer that works by inserting casts. It marks those `volatile` that the
//! model does not declare.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::quant::Scaling;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{self, Term};
use tensorkiln_ir::{Attr, Dense, Diagnostic, Ir, OpId, Traits, Type, Value, require, rules};

use super::boundary::{Adaptor, caller};
use tensorkiln_tfl::kernels::Kernel;
use tensorkiln_tfl::*;

const KEEP_ADAPTORS: PassOption = PassOption::flag(
    "emit-quant-adaptor-ops",
    "Keep float inputs and outputs, with the casts that they need",
);
const PURE_CUSTOM_OPS: PassOption = PassOption::list(
    "enable-no-side-effect",
    "The custom ops that may go if they are unused, as `First=true,Second=false`",
);

/// Removes the casts and stateful ops that a quantized function does not need, and folds the layout
/// of its weights. A function that is private or called keeps its signature.
pub static POST_QUANTIZE: Pass = Pass::new(
    "tfl-post-quantize",
    Anchor::Function,
    "Remove needless casts and unused ops from a quantized function",
    post_quantize,
)
.with_options(&[KEEP_ADAPTORS, PURE_CUSTOM_OPS]);

/// Removes the volatile casts that [`POST_QUANTIZE`] does, and those at the boundary too.
pub static REMOVE_QDQ: Pass = Pass::new(
    "tfl-post-quantize-remove-qdq",
    Anchor::Function,
    "Remove every volatile pair of quantize and dequantize",
    |ir, function, _| Ok(apply(ir, function, rules![drop_volatile_pair, fold_volatile_constant])?),
);

/// Folding would dequantize the weights.
pub(super) fn apply(ir: &mut Ir, function: OpId, rules: Vec<Rule>) -> Result<(), Diagnostic> {
    Driver::new(rules).without_folding().run(ir, function).map(drop)
}

fn post_quantize(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    let pure = pure_custom_ops(context.options.list(PURE_CUSTOM_OPS))
        .map_err(|why| why.of(ir, function))?;
    apply(ir, function, vec![Rule::new("drop_unused", move |rw, op| drop_unused(rw, op, &pure))])?;
    merge_requantizations(ir, function);
    if !context.options.flag(KEEP_ADAPTORS) && !ir.is_private(function) {
        let mut adaptors = Adaptor::all(ir, function);
        adaptors.retain(
            |adaptor| !matches!(*adaptor, Adaptor::Output(op, _) if !ir.has_one_use(ir.result(op))),
        );
        if !adaptors.is_empty() && caller(ir, function).is_none() {
            adaptors.into_iter().for_each(|adaptor| adaptor.absorb(ir));
            Func::update_type(ir, function);
        }
    }
    let rules =
        rules![drop_inner_volatile_pair, fold_volatile_constant, fold_transpose, fold_reshape];
    apply(ir, function, rules)?;
    merge_requantizations(ir, function);
    Ok(())
}

fn pure_custom_ops<'a>(entries: impl Iterator<Item = &'a str>) -> Result<Vec<String>, Diagnostic> {
    let mut pure = Vec::new();
    for entry in entries {
        match entry.rsplit_once('=') {
            Some((name, "true")) => pure.push(name.to_owned()),
            Some((_, "false")) => {}
            _ => {
                return Err(Diagnostic::options(format!(
                    "needs NAME=true or NAME=false for a custom op, not {entry:?}"
                )));
            }
        }
    }
    Ok(pure)
}

/// A recurrent op writes only to its own state, which nothing else shows.
fn drop_unused(rw: &mut Rewriter, op: OpId, pure_custom_ops: &[String]) -> Rewrite {
    require!(
        rw.is::<Lstm>(op)
            || rw.is::<UnidirectionalSequenceLstm>(op)
            || rw.is::<Svdf>(op)
            || rw
                .get(op)
                .is_some_and(|custom: Custom| pure_custom_ops.contains(&custom.custom_code))
    );
    rw.replace_all(&[])
}

/// Lets each kernel that can give any scale give the one to which its result is cast.
fn merge_requantizations(ir: &mut Ir, function: OpId) {
    for op in ir.walk(function) {
        if let Some(Quantize { input }) = ir.get(op)
            && let wanted = ir.ty(ir.result(op))
            && ir.has_one_use(input)
            && can_give(ir, input, wanted) == Some(true)
        {
            ir.set_type(input, wanted);
            ir.replace_op(op, &[input]);
        }
    }
}

fn can_give(ir: &Ir, result: Value, wanted: Type) -> Option<bool> {
    let from = ir.ty(result).quantization()?;
    let to = wanted.quantization()?;
    let scaling =
        Kernel::of(ir.def(ir.defining_op(result)?))?.integer_scaling(from.storage.bits)?;
    let is_free = matches!(scaling, Scaling::Free | Scaling::Sum | Scaling::Product);
    Some(is_free && from.storage.dtype() == to.storage.dtype() && to.axis.is_none())
}

fn is_volatile(ir: &Ir, value: Value) -> bool {
    ir.defining_op(value).is_some_and(|op| ir.attrs(op).contains("volatile"))
}

/// `dequantize(quantize(x))` becomes `x` if the `quantize` is volatile.
fn drop_volatile_pair(rw: &mut Rewriter, op: Dequantize) -> Rewrite {
    require!(is_volatile(rw, op.input));
    drop_pair(rw, op)
}

/// Leaves the pairs at the boundary, from which `tfl-modify-io-nodes` takes the types of ports.
fn drop_inner_volatile_pair(rw: &mut Rewriter, op: Dequantize) -> Rewrite {
    let first: Quantize = rw.producer(op.input)?;
    let output = rw.output();
    let is_only_returned =
        rw.has_one_use(output) && rw.users(output).all(|user| rw.has(user, Traits::TERMINATOR));
    require!(rw.defining_op(first.input).is_some() && !is_only_returned);
    drop_volatile_pair(rw, op)
}

/// `dequantize(quantize(x))` becomes `x`, or `dequantize(x)` if `x` is quantized. This skips the
/// rounding.
pub(super) fn drop_pair(rw: &mut Rewriter, op: Dequantize) -> Rewrite {
    let Quantize { input } = rw.producer(op.input)?;
    match rw.ty(input).quantization() {
        Some(_) => rw.replace_with(Dequantize { input }),
        None => rw.replace(input),
    }
}

/// `dequantize(constant)` becomes a constant of floats if its operand is volatile.
fn fold_volatile_constant(rw: &mut Rewriter, op: Dequantize) -> Rewrite {
    require!(is_volatile(rw, op.input));
    let numbers = dequantized(rw, op.input)?;
    let numbers = rw.add_known(&numbers)?;
    rw.replace(numbers)
}

/// The numbers that a quantized constant stands for.
pub(super) fn dequantized(rw: &Rewriter, constant: Value) -> Result<Term, Declined> {
    let ty = rw.ty(constant);
    let stored = rw.known(constant)?;
    // TensorFlow spells unsigned storage as signless integers.
    let storage = ty.quantization().matched()?.storage.dtype();
    let is_respelled = stored.dtype() != storage && stored.dtype().bits() == storage.bits();
    Ok(ty.dequantize(if is_respelled { stored.bitcast(storage)? } else { stored })?)
}

fn fold_transpose(rw: &mut Rewriter, Transpose { input, perm }: Transpose) -> Rewrite {
    let permutation = rw.known(perm)?;
    rearrange(rw, input, |stored| stored.transpose_by(&permutation))
}

pub(super) fn fold_reshape(rw: &mut Rewriter, Reshape { input, shape }: Reshape) -> Rewrite {
    let declared = rw.ty(rw.output()).shape().filter(|shape| shape.sizes().is_some());
    let dims = declared.map_or_else(
        || rw.known(shape)?.to_dims().map_err(Declined::from),
        |shape| Ok(shape.dims()?.to_vec()),
    )?;
    rearrange(rw, input, |stored| stored.reshape(&dims))
}

/// Replaces the root with the quantized constant `input`, whose elements are moved.
fn rearrange(
    rw: &mut Rewriter,
    input: Value,
    moved: impl FnOnce(Term) -> tensor::Result<Term>,
) -> Rewrite {
    let PseudoQconst { value: Attr::Dense(stored), .. } = rw.producer(input)? else {
        return Err(Declined::NO_MATCH);
    };
    let element = rw.ty(rw.output()).element();
    require!(element.quantization().is_some());
    let tensor = moved(stored.tensor().clone().into())?.tensor()?.clone();
    let qtype = Type::tensor(tensor.shape(), element);
    let value = Attr::Dense(Dense::with_element(tensor, stored.ty().element()).matched()?);
    let constant = rw.add_typed(PseudoQconst { qtype, value }, qtype);
    rw.replace(constant)
}
