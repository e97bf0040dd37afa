//! Replaces each op that an active target lacks with ops that all of them have.

use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::pass::{PassResult, Pipeline};
use tensorkiln_ir::rewrite::{Declined, Driver, Lowering, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Dim, Shape};
use tensorkiln_ir::transforms::CSE;
use tensorkiln_ir::{Ir, OpId, Traits, Type, Value, require, rules};

use super::ethos_u::{self, search_negation};
use super::{Target, Targets, in_force};
use crate::{
    Activation, ArgMax, ArgMin, BatchMatMul, Cast, Conv2d, DepthwiseConv2d, Dequantize,
    FullyConnected, Gather, GatherNd, Gelu, Padding, Quantize, Reshape, TARGET, Weighted,
    WeightsFormat, build,
};

/// When the ops are replaced.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    BeforeQuantizing,
    /// Nothing is folded, as that would widen weights again.
    AfterQuantizing,
}

/// Rewrites the ops that a target lacks. A model that has none stays as it is.
pub(super) fn run(ir: &mut Ir, stage: Stage) -> PassResult {
    if ir.walk(ir.root()).into_iter().all(|op| in_force::is_supported(ir, op)) {
        return Ok(());
    }
    let common = rules![
        multiply_as_dense,
        flatten_rows,
        convolve_rows,
        drop_idle_padding,
        unfuse_activation,
        search_in_i32,
        skip_widening,
        narrow_indices
    ];
    let driver = |last| Driver::new(common.into_iter().chain(last));
    let driver = match stage {
        // An NPU may have on integers what its CPU lacks on floats.
        Stage::BeforeQuantizing if Targets::of(ir) == [Target::EthosU] => {
            Driver::new(rules![by_definition_unless_for_npu])
        }
        Stage::BeforeQuantizing => driver(rules![by_definition_unless_gelu, in_floats]),
        Stage::AfterQuantizing => {
            driver(rules![search_negation, by_definition, in_floats]).without_folding()
        }
    };
    driver.run(ir, ir.root())?;
    Pipeline::of(&[&CSE]).run(ir)
}

fn is_lacking(rw: &Rewriter) -> bool {
    !in_force::is_supported(rw, rw.root())
}

fn is_quantized(rw: &Rewriter, value: Value) -> bool {
    rw.ty(value).quantization().is_some()
}

/// A quantized `batch_matmul(x, w)` becomes `fully_connected(x, w)`, which takes more kinds of weights.
fn multiply_as_dense(rw: &mut Rewriter, product: BatchMatMul) -> Rewrite {
    require!(is_quantized(rw, product.x) && !product.adj_x && is_lacking(rw));
    let stored = rw.known(product.y)?;
    let rows = usize::from(!product.adj_y);
    let uniform = rw.ty(product.y).quantization().matched()?;
    require!(stored.rank()? == 2 && uniform.axis.is_none_or(|axis| axis == rows));
    let element = Type::dialect(Uniform { axis: uniform.axis.map(|_| 0), ..uniform.clone() });
    let filter = build::constant(rw, stored.move_axis(rows, 0)?.tensor()?.clone(), element);
    let bias = build::zero_bias(rw, product.x, filter)?;
    rw.replace_with(FullyConnected {
        keep_num_dims: true,
        ..FullyConnected::plain(product.x, filter, bias)
    })
}

/// `dense(x, keep_num_dims)` becomes `reshape(dense(x))`. Its definition would spell out every single product.
fn flatten_rows(rw: &mut Rewriter, dense: FullyConnected) -> Rewrite {
    require!(dense.keep_num_dims && is_lacking(rw));
    let result = rw.ty(rw.output());
    let dims = result.shape().matched()?.dims()?;
    let (&columns, rows) = dims.split_last().matched()?;
    let flat = Shape::new([Dim::product(rows), columns]);
    let product = rw.add_typed(
        FullyConnected { keep_num_dims: false, ..dense },
        Type::tensor(flat, result.element()),
    );
    require!(build::is_describable(dims));
    require!(in_force::is_supported(rw, rw.defining_op(product).matched()?));
    let shape = build::shape(rw, dims)?;
    rw.replace_with(Reshape { input: product, shape })
}

/// `dense(x, w)` becomes `reshape(conv(reshape(x), w))` with a 1×1 filter. Convolutions took a scale per channel long
/// before dense layers did.
fn convolve_rows(rw: &mut Rewriter, dense: FullyConnected) -> Rewrite {
    require!(is_quantized(rw, dense.input) && is_lacking(rw));
    require!(dense.weights_format == WeightsFormat::Default);
    let weights = rw.ty(dense.filter);
    require!(weights.quantization().is_some_and(|uniform| uniform.axis == Some(0)));
    let stored = rw.known(dense.filter)?;
    let [channels, depth] = stored.dims_array()?;
    let result = rw.ty(rw.output());
    let result_dims = result.shape().matched()?.dims()?;
    require!(build::is_describable(result_dims));
    let rows = Dim::product(result_dims).divide(channels.known()?)?;

    let filter = stored.reshape(&[channels, Dim::ONE, Dim::ONE, depth])?;
    let filter = build::constant(rw, filter.tensor()?.clone(), weights.element());
    let bias = match rw.ty(dense.bias).is_none() {
        true => build::zero_bias(rw, dense.input, filter)?,
        false => dense.bias,
    };
    let as_pixels =
        |ty: Type, size| Type::tensor(Shape::new([Dim::ONE, Dim::ONE, rows, size]), ty.element());
    let shape = build::ints(rw, [1, 1, rows.signed(), depth.signed()])?;
    let input =
        rw.add_typed(Reshape { input: dense.input, shape }, as_pixels(rw.ty(dense.input), depth));
    let conv = Conv2d { activation: dense.activation, ..Conv2d::plain(input, filter, bias) };
    let product = rw.add_typed(conv, as_pixels(result, channels));
    require!(in_force::is_supported(rw, rw.defining_op(product).matched()?));
    let shape = build::shape(rw, result_dims)?;
    rw.replace_with(Reshape { input: product, shape })
}

/// `conv(x, SAME)` becomes `conv(x, VALID)` if that gives as many results, since the windows are then the same.
fn drop_idle_padding(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!((rw.is::<Conv2d>(op) || rw.is::<DepthwiseConv2d>(op)) && is_lacking(rw));
    require!(rw.attrs(op).get("padding") == Some(Padding::Same));
    let mut state = rw.state(op);
    state.attrs.set("padding", Padding::Valid);
    let valid = rw.add_state(state);
    let plane = |ty: Type| Shape::new(ty.shape()?.dims().ok()?.get(1..3)?.iter().copied()).sizes();
    require!(plane(rw.infer_types(valid)?[0]) == Some(plane(rw.ty(rw.output())).matched()?));
    require!(in_force::is_supported(rw, valid));
    rw.replace(rw.result(valid))
}

/// `op(x, activation)` becomes `activation(op(x))`. Unlike the op's definition, this keeps its bias and works on
/// quantized tensors.
fn unfuse_activation(rw: &mut Rewriter, op: OpId) -> Rewrite {
    let activation = Activation::fused_in(rw, op);
    require!(activation != Activation::None && rw.has(op, Traits::PURE) && is_lacking(rw));
    let mut state = rw.state(op);
    state.attrs.set(Activation::ATTRIBUTE, Activation::None);
    state.attrs.remove(crate::VERSION);
    let plain = rw.add_state(state);
    require!(in_force::is_supported(rw, plain));
    let clamp = activation.as_op(rw.result(plain)).matched()?;
    let clamp = rw.add_state(clamp.returning(&[rw.ty(rw.output())]));
    rw.replace(rw.result(clamp))
}

/// An `arg_max(x)` or `arg_min(x)` in `i64` becomes a cast of one in `i32`. The next two rules drop the cast where they
/// can.
fn search_in_i32(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.is::<ArgMax>(op) || rw.is::<ArgMin>(op));
    let positions = rw.ty(rw.output());
    require!(positions.dtype() == Some(DType::I64) && is_lacking(rw));
    let mut state = rw.state(op);
    state.result_types = vec![positions.with_element(DType::I32)];
    let search = rw.add_state(state);
    require!(in_force::is_supported(rw, search));
    rw.replace_with(Cast { input: rw.result(search) })
}

/// The `i32` that `value` was widened from.
fn before_widening(rw: &Rewriter, value: Value) -> Result<Value, Declined> {
    let Cast { input } = rw.producer(value)?;
    require!(
        [input, value].map(|operand| rw.ty(operand).dtype()) == [DType::I32, DType::I64].map(Some)
    );
    Ok(input)
}

/// `cast(cast(x, i64), t)` becomes `cast(x, t)`, for an `x` of `i32`.
fn skip_widening(rw: &mut Rewriter, cast: Cast) -> Rewrite {
    let input = before_widening(rw, cast.input)?;
    require!(is_lacking(rw));
    match rw.ty(rw.output()).dtype() {
        Some(DType::I32) => rw.replace(input),
        _ => rw.replace_with(Cast { input }),
    }
}

/// `gather(x, i)` takes its indices in `i32`, if they are constant or were widened from that.
fn narrow_indices(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!((rw.is::<Gather>(op) || rw.is::<GatherNd>(op)) && is_lacking(rw));
    let mut state = rw.state(op);
    let indices = state.operands[1];
    state.operands[1] = before_widening(rw, indices).or_else(|_| {
        require!(rw.known(indices)?.dtype() == DType::I64);
        build::narrow(rw, indices)
    })?;
    rw.replace_with_state(state)
}

/// Like [`by_definition`], but leaves GELU to the quantizer, which has a better form. The steps of its definition span
/// too many magnitudes for integers.
fn by_definition_unless_gelu(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(!rw.is::<Gelu>(op));
    by_definition(rw, op)
}

/// Like [`by_definition`], but leaves the ops that the NPU will take in 8 bits.
fn by_definition_unless_for_npu(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(!ethos_u::is_bound_for_npu(rw, op));
    by_definition(rw, op)
}

/// An op that a target lacks becomes its definition, lowered to the kernels that every target has.
fn by_definition(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.has(op, Traits::PURE) && is_lacking(rw) && !ethos_u::fails_in_floats(rw, op));
    Lowering::new(rw, &TARGET).replace_by_definition()
}

/// A quantized `op(x)` becomes `quantize(op(dequantize(x)))`. Layers are left out, since their weights would grow
/// fourfold unasked.
fn in_floats(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.has(op, Traits::PURE) && rw.def(op).get::<Weighted>().is_none());
    require!(!rw.is::<Quantize>(op) && !rw.is::<Dequantize>(op) && is_lacking(rw));
    require!(rw.operands(op).iter().chain(rw.results(op)).any(|&value| is_quantized(rw, value)));
    let mut state = rw.state(op);
    state.attrs.remove(crate::VERSION);
    for operand in &mut state.operands {
        if is_quantized(rw, *operand) {
            *operand = rw.add_typed(Dequantize { input: *operand }, rw.ty(*operand).expressed());
            require!(in_force::is_supported(rw, rw.defining_op(*operand).matched()?));
        }
    }
    let declared = state.result_types.clone();
    state.result_types = declared.iter().map(|ty| ty.expressed()).collect();
    let on_floats = rw.add_state(state);
    let mut results = rw.results(on_floats).to_vec();
    for (result, ty) in results.iter_mut().zip(declared) {
        if ty.quantization().is_some() {
            let rounded = rw.add_state(build::quantize(*result, ty));
            *result = rw.result(rounded);
        }
    }
    rw.replace_all(&results)
}
