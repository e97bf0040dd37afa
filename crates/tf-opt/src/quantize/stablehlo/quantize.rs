//! Makes lifted functions, and the ops between them that only move elements, compute on integers.

use hlo::quantized::{self, Bounds};
use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::func::Call;
use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::pass::PassOption;
use tensorkiln_ir::rewrite::Rewriter;
use tensorkiln_ir::{Diagnostic, Diagnostics, Use};

use super::method::{self, Method};
use super::prelude::*;
use super::{entry_function, product_in, remove_dead_ops};
use crate::quantize::spots::Absorbed;

/// Absorbs `quantization.dcast` and `qcast` into the ops between them. A lifted `tf.XlaCallModule` becomes a call
/// of a function named `quantized_*`. If one cannot, nothing changes.
pub static QUANTIZE: Pass = Pass::new(
    "tf-stablehlo-quantize",
    Anchor::Module,
    "Make lifted functions and same-scale ops compute on the integers that casts declare",
    run,
)
.with_options(&[PER_CHANNEL]);

const PER_CHANNEL: PassOption = PassOption::flag_on_by_default(
    "enable-per-channel-quantized-weight",
    "Refuse products on integers whose weights have a scale per channel",
);
const QUANTIZED: &str = "quantized_";

fn run(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    let mut symbols = SymbolTable::of(ir, module);
    let mut planned = Vec::new();
    let mut errors = Vec::new();
    for call in ir.walk(module) {
        let Some(name) = entry_function(ir, call).filter(|_| spots::is_quantizable(ir, call))
        else {
            continue;
        };
        let method = Method::of(ir, call).unwrap_or_else(|error| {
            errors.push(error);
            Method::Exempt
        });
        let is_hybrid = method.weights_only(ir, call).is_some();
        let Some(casts) = Absorbed::of(ir, call, is_hybrid).filter(|_| method != Method::Exempt)
        else {
            continue;
        };
        match quantized_copy(
            ir,
            symbols.lookup(name),
            &casts,
            method,
            context.options.flag(PER_CHANNEL),
        ) {
            Ok(function) => planned.push((call, is_hybrid, name, function)),
            Err(why) => {
                errors.push(why.context(format!("cannot have {name} quantized")).of(ir, call))
            }
        }
    }
    if !errors.is_empty() {
        planned.into_iter().for_each(|(.., function)| ir.erase(function));
        return Diagnostics::check(errors);
    }
    for &(call, is_hybrid, name, function) in &planned {
        let stem = name.as_str().strip_prefix(spots::PREFIX).unwrap_or(name.as_str());
        let callee = symbols.fresh(&format!("{QUANTIZED}{stem}"));
        ir.attrs_mut(function).set("sym_name", callee.as_str().to_owned());
        let casts = Absorbed::of(ir, call, is_hybrid).expect("no other call absorbs its casts");
        let mut state = OpState::of(Call { callee, operands: casts.operands.clone() })
            .located(ir.location(call));
        ir.attrs(call)
            .attr(method::ATTRIBUTE)
            .into_iter()
            .for_each(|attr| state.attrs.set(method::ATTRIBUTE, attr.clone()));
        let added = ir.insert(At::Before(call), state.returning(&ir.types(&casts.results)));
        casts.replace_with(ir, added);
    }
    let mentioned: FxHashSet<_> = ir.symbols_used_within(module).into_iter().collect();
    for (_, _, name, _) in planned {
        if let Some(floats) = symbols
            .lookup(name)
            .filter(|&function| ir.is_private(function) && !mentioned.contains(&name))
        {
            ir.erase(floats);
        }
    }
    remove_dead_ops(ir, module)?;
    spots::absorb_casts(ir, module, quantize_same_scale_op);
    remove_dead_ops(ir, module)
}

/// Adds a copy of `function` that takes and gives what `casts` declare.
fn quantized_copy(
    ir: &mut Ir,
    function: Option<OpId>,
    casts: &Absorbed,
    method: Method,
    per_channel: bool,
) -> Result<OpId, Diagnostic> {
    let operands = ir.types(&casts.operands);
    let results = ir.types(&casts.results);
    let function = function
        .filter(|&function| ir.only_block(function).is_some())
        .ok_or_else(|| Diagnostic::invalid("there is no such function of one block"))?;
    let floats = |types: &[Type]| types.iter().map(|ty| ty.expressed()).collect::<Vec<_>>();
    let (inputs, outputs) = Func::signature(ir, function);
    if Type::unify_all(&floats(&operands), inputs)
        .and(Type::unify_all(&floats(&results), outputs))
        .is_none()
    {
        return Err(Diagnostic::invalid(format!(
            "it does not take {:?} and give {:?}",
            floats(&operands),
            floats(&results)
        )));
    }
    let has_channels =
        operands.iter().any(|ty| ty.quantization().is_some_and(|uniform| uniform.axis.is_some()));
    match method {
        Method::WeightOnly(_) => {
            if floats(&results) != results {
                return Err(Diagnostic::invalid("only its weights may have casts"));
            }
        }
        Method::StaticRange => {
            if results.len() != 1 {
                return Err(Diagnostic::invalid("it must have one result"));
            }
            if has_channels && !per_channel {
                return Err(Diagnostic::options(format!(
                    "its weights have a scale per channel, despite {}",
                    PER_CHANNEL.usage()
                )));
            }
        }
        _ => return Err(Diagnostic::invalid(format!("the call has no '{}'", method::ATTRIBUTE))),
    }
    let copy = ir.copy_op(function, At::After(function), &mut Default::default());
    retype(ir, copy, method, &operands, &results).map(|()| copy).inspect_err(|_| ir.erase(copy))
}

fn retype(
    ir: &mut Ir,
    function: OpId,
    method: Method,
    inputs: &[Type],
    results: &[Type],
) -> Result<(), Diagnostic> {
    for (argument, &ty) in ir.defined_by(function).into_iter().zip(inputs) {
        ir.set_type(argument, ty);
    }
    if method == Method::StaticRange {
        quantize_body(ir, function, results[0]).ok_or_else(|| {
            Diagnostic::unsupported(
                "it is no gather, sum, or product with a bias and an activation",
            )
        })?;
    }
    Func::update_type(ir, function);
    remove_dead_ops(ir, function)?;
    for op in ir.walk(function).into_iter().filter(|&op| ir.def(op).is_in(&hlo::DIALECT)) {
        quantized::check(ir, op)
            .map_err(|why| Diagnostic::unsupported(format!("'{}' {why}", ir.name(op))))?;
    }
    if Func::signature(ir, function).1 != results {
        return Err(Diagnostic::invalid(format!("it does not give {results:?}")));
    }
    Ok(())
}

/// Follows the new types of the arguments of `function` through to a `result`.
fn quantize_body(ir: &mut Ir, function: OpId, result: Type) -> Option<()> {
    let exit = ir.last_op(ir.body(function)?)?;
    let last = ir.defining_op(ir.operands(exit)[0])?;
    let (operand, bounds) = match product_in(ir, function) {
        Some(product) => {
            let (sums, bounds) = Bounds::of(ir, last).unwrap_or((ir.result(last), Bounds::NONE));
            accumulate(ir, product, sums).map(|()| (sums, bounds))?
        }
        None if ir.previous_op(last).is_some() => return None,
        None if ir.is::<hlo::Add>(last) => {
            ir.set_type(ir.result(last), result);
            return Some(());
        }
        None => {
            let hlo::Gather { operand, .. } = ir.get(last)?;
            let has_one_scale = ir.ty(operand).quantization()?.axis.is_none();
            set_element(ir, ir.result(last), ir.ty(operand).element());
            has_one_scale.then_some((ir.result(last), Bounds::NONE))?
        }
    };
    let rounded = Rewriter::before(ir, exit, |rw| {
        let rounded = rw.add_typed(hlo::UniformQuantize { operand }, result);
        bounds.apply(rw, rounded)
    });
    ir.set_operand(Use::new(exit, 0), rounded.ok()?);
    Some(())
}

/// Makes `product`, and the `sums` of that and a bias if there is one, integers of 32 bits.
fn accumulate(ir: &mut Ir, product: OpId, sums: Value) -> Option<()> {
    let element = Type::dialect(quantized::accumulator(ir, product)?);
    if sums != ir.result(product) {
        let hlo::Add { rhs, .. } =
            ir.producer(sums).filter(|add: &hlo::Add| add.lhs == ir.result(product))?;
        if let Some((bias, axes)) = quantized::as_broadcast(ir, rhs) {
            let bias = ir.ty(bias).quantization()?;
            let axis = bias.axis.and_then(|axis| Some(*axes.get(axis)? as usize));
            set_element(ir, rhs, Type::dialect(Uniform { axis, ..bias.clone() }));
        }
    }
    [ir.result(product), sums].into_iter().for_each(|value| set_element(ir, value, element));
    Some(())
}

fn set_element(ir: &mut Ir, value: Value, element: Type) {
    ir.set_type(value, ir.ty(value).with_element(element));
}

/// Alone, such an op would not gain what its casts cost, so it needs a quantized neighbour.
fn quantize_same_scale_op(ir: &mut Ir, op: OpId) -> Option<Vec<Value>> {
    let casts = quantized::keeps_scale(ir, op).then(|| Absorbed::of(ir, op, false))??;
    let is_quantized = |other| match ir.get(other) {
        Some(Call { callee, .. }) => {
            callee.as_str().starts_with(QUANTIZED) && spots::is_on_integers(ir, other)
        }
        None => quantized::keeps_scale(ir, other),
    };
    casts.neighbours(ir).any(is_quantized).then_some(())?;
    let element = |values: &[Value]| ir.ty(values[0]).element();
    let may_rescale = ir.is::<hlo::Select>(op) || ir.is::<hlo::Concatenate>(op);
    let is_per_axis =
        element(&casts.results).quantization().is_some_and(|uniform| uniform.axis.is_some());
    (may_rescale || is_per_axis || element(&casts.operands) == element(&casts.results))
        .then_some(())?;
    let copy = casts.copy(ir);
    quantized::quantize_body(ir, copy);
    if quantized::check(ir, copy).is_err() {
        ir.erase(copy);
        return None;
    }
    casts.replace_with(ir, copy);
    Some(ir.results(copy).to_vec())
}
