//! Weight-only quantization of a `tf` program: weights are stored in 8 bits and dequantized at run
//! time.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::func::Return;
use tensorkiln_ir::tensor::{self, Shape, Tensor, Term, Unary};
use tensorkiln_ir::{Dense, Location, Owner, Traits};
use tensorkiln_quantize::spanning_type;

use super::prelude::*;
use super::{partitioned_call, tidy};

/// Replaces each `tf.Const` of `f32` or `bf16` that reaches a product or a gather with integers, and a call that
/// scales them. Weights that are not all finite stay.
pub static QUANTIZE_WEIGHTS: Pass = Pass::new(
    "quant-quantize-weights",
    Anchor::Module,
    "Store the constants that reach products and gathers in 8 bits",
    run,
);

#[rustfmt::skip]
const WEIGHTED: OpList = ops![
    tf::BatchMatMulV2, tf::Conv2D, tf::Conv3D, tf::DepthwiseConv2dNative, tf::Einsum, tf::Gather,
    tf::GatherV2, tf::MatMul, tf::ResourceGather, tf::XlaConvV2, tf::XlaGather,
];
#[rustfmt::skip]
const PASS_THROUGH: OpList = ops![
    tf::Cast, tf::ExpandDims, tf::Identity, tf::Reshape, tf::Squeeze, tf::Transpose,
    tf::XlaSharding,
];
const DEQUANTIZE: &str = "composite_dequantize_uniform";
/// Past this many, the names of functions are numbered, so that they do not grow with the model.
const MAX_UNDERSCORES: usize = 16;

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    tidy(ir, module)?;
    let functions = Func::all_in(ir, module);
    let constants: Vec<_> =
        functions.iter().map(|&function| hoist_constants(ir, function)).collect();
    let mut symbols = SymbolTable::of(ir, module);
    let weights = reaching_weighted_ops(ir, module, &symbols);
    for (function, constants) in functions.into_iter().zip(constants) {
        for op in constants.into_iter().rev() {
            let is_weights = ir.is::<tf::Const>(op) && weights.contains(&ir.result(op));
            if let Some((stored, scale)) =
                is_weights.then(|| quantized(ir, ir.result(op))).flatten()
            {
                let spellings =
                    (0..=MAX_UNDERSCORES).map(|count| format!("{DEQUANTIZE}{}", "_".repeat(count)));
                let free =
                    spellings.into_iter().find(|name| symbols.lookup(Symbol::new(name)).is_none());
                let name = symbols.fresh(free.as_deref().unwrap_or(DEQUANTIZE));
                let widening = add_widening(ir, name, scale, ir.ty(ir.result(op)).element());
                ir.move_op(widening, At::After(function));
                symbols.insert(ir, widening);
                replace(ir, op, stored, name);
            }
        }
    }
    Ok(())
}

/// Moves the constants to the start of `function` and merges equal ones, so that each is widened once, and
/// outside all loops. Gives them in their new order.
fn hoist_constants(ir: &mut Ir, function: OpId) -> Vec<OpId> {
    let Some(body) = ir.body(function) else { return Vec::new() };
    let mut known = FxHashMap::default();
    let mut hoisted = FxHashSet::default();
    for op in ir.walk(function) {
        let Some(tensor) = ir.results(op).first().and_then(|&result| ir.constant(result)) else {
            continue;
        };
        // A cluster or an island keeps its own.
        let is_foreign = |outer| !ir.def(outer).is_in(&tf::DIALECT);
        if ir.ancestors(op).skip(1).take_while(|&outer| outer != function).any(is_foreign) {
            continue;
        }
        let first =
            *known.entry((ir.def(op), ir.ty(ir.result(op)), tensor.identity())).or_insert(op);
        if first != op {
            ir.replace_op(op, &[ir.result(first)]);
            continue;
        }
        if !ir.previous_op(op).is_some_and(|previous| hoisted.contains(&previous)) {
            ir.move_op(op, At::Start(body));
        }
        hoisted.insert(op);
    }
    ir.walk(function).into_iter().filter(|&op| ir.has(op, Traits::CONSTANT)).collect()
}

/// The values whose elements reach an op with weights unchanged. It goes backwards from those ops.
fn reaching_weighted_ops(ir: &Ir, module: OpId, symbols: &SymbolTable) -> FxHashSet<Value> {
    let mut pending = Vec::new();
    let mut passed = FxHashMap::<Value, Vec<Value>>::default();
    for op in ir.walk(module) {
        let repeated = ir.get(op).map(|cycle: tf::While| cycle.body);
        if let Some(body) =
            repeated.or(ir.callee(op)).and_then(|name| ir.body(symbols.lookup(name)?))
        {
            for (&argument, &operand) in ir.arguments(body).iter().zip(ir.operands(op)) {
                if repeated.is_none() || is_returned(ir, argument) {
                    passed.entry(argument).or_default().push(operand);
                }
            }
        } else if ir.is_any(op, WEIGHTED) || ir.name(op) == "tf.XlaDotV2" {
            pending.extend(ir.operands(op));
        }
    }
    let mut found = FxHashSet::default();
    while let Some(value) = pending.pop() {
        match ir.owner(value) {
            _ if !found.insert(value) => {}
            Owner::Result(op, _) if ir.is_any(op, PASS_THROUGH) => pending.extend(ir.operands(op)),
            _ => pending.extend(passed.get(&value).into_iter().flatten()),
        }
    }
    found
}

/// Whether the body of a loop hands `argument` on as it is.
fn is_returned(ir: &Ir, argument: Value) -> bool {
    let ends = |op| ir.has(op, Traits::TERMINATOR);
    ir.users(argument)
        .any(|op| ends(op) || ir.is::<tf::Identity>(op) && ir.users(ir.result(op)).any(ends))
}

/// The integers for a constant, and their scale.
fn quantized(ir: &Ir, value: Value) -> Option<(Tensor, f64)> {
    let weights = ir
        .constant(value)
        .filter(|constant| matches!(constant.dtype(), DType::F32 | DType::BF16))?;
    let uniform = spanning_type(weights, None)?;
    let scale = uniform.mapping().scale;
    let element = Type::dialect(uniform);
    let store = || -> tensor::Result<_> {
        let stored = element
            .quantize_by(Unary::RoundAway, Term::from(weights.clone()).convert(DType::F32)?)?;
        Ok(stored.tensor()?.clone())
    };
    Some((store().ok()?, scale))
}

/// Adds the function that multiplies integers of any shape by `scale`.
fn add_widening(ir: &mut Ir, name: Symbol, scale: f64, element: Type) -> OpId {
    let (function, body) =
        Func::append(ir, name.as_str(), &[Type::tensor(Shape::UNRANKED, DType::I8)]);
    let floats = Type::tensor(Shape::UNRANKED, element);
    let x = ir.arguments(body)[0];
    let mut add = |state: OpState, ty| {
        let op = ir.insert(At::End(body), state.returning(&[ty]));
        ir.result(op)
    };
    let mut x = add(OpState::of(tf::Cast { x, truncate: false }), floats);
    let dtype = element.dtype().unwrap_or(DType::F32);
    let scale = Dense::from(Tensor::scalar(dtype, scale as f32));
    if scale.tensor().uniform_value() != Some(1.0) {
        let ty = if dtype == DType::F32 { scale.ty() } else { floats };
        let y = add((tf::DIALECT.constant)(scale), ty);
        x = add(OpState::of(tf::Mul { x, y }), floats);
    }
    ir.build(At::End(body), &Location::UNKNOWN, Return { operands: vec![x] }, &[]);
    Func::update_type(ir, function);
    Func::make_private(ir, function);
    function
}

/// The `tf.Identity` keeps TensorFlow from folding the call into floats again.
fn replace(ir: &mut Ir, constant: OpId, stored: Tensor, widening: Symbol) {
    let at = At::Before(constant);
    let location = ir.location(constant).clone();
    let stored = ir.insert(at, (tf::DIALECT.constant)(stored.into()).located(&location));
    let input = ir.result(stored);
    let identity = ir.build(at, &location, tf::Identity { input }, &[ir.ty(input)]);
    let mut call =
        partitioned_call(widening).located(&location).returning(&ir.types(ir.results(constant)));
    call.operands.push(ir.result(identity));
    let call = ir.insert(at, call);
    ir.replace_op(constant, &[ir.result(call)]);
}
