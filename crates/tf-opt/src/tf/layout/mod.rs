//! Choosing between NHWC and NCHW, and moving the transposes that this leaves.

mod mover;
mod relayout;

pub use mover::{Direction, Mover};

use tensorkiln_ir::op::OpList;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::tensor::{DType, Dim};
use tensorkiln_ir::{Attr, AttrValue, Ir, OpId, ops};
use tensorkiln_tf_dialect::devices::{DEVICE, Device, DeviceName};
use tensorkiln_tf_dialect::*;

use relayout::transpose_around;

const FORCED_FORMAT: PassOption =
    PassOption::text("force-data-format", "The format for all ops, `NHWC` or `NCHW`");

/// Gives convolutions, biases, batch norms and `MaxPool` the format that is fastest on the GPUs in
/// the module's `tf.devices`, with transposes around them.
pub static LAYOUT_ASSIGNMENT: Pass = Pass::new(
    "tf-layout-assignment",
    Anchor::Function,
    "Switch ops to the data format that suits the module's GPUs, with transposes around them",
    assign,
)
.with_options(&[FORCED_FORMAT]);

const DIRECTION: PassOption = PassOption::choice(
    "direction",
    "Towards which end of the function (`begin`)",
    &["begin", "end"],
);
const FOLD_IN_OPS: PassOption = PassOption::flag_on_by_default(
    "fold-transpose-in-ops",
    "Towards the end, also cross batch norms, `MaxPool`, `Mean` and `Pad` by changing them",
);

/// Moves transposes through the ops that TensorFlow moves them through. See [`Mover`].
pub static MOVE_TRANSPOSES: Pass = Pass::new(
    "tf-move-transposes",
    Anchor::Function,
    "Move transposes through additions, `Relu` and `Tanh`, and bypass those that cancel",
    move_transposes,
)
.with_options(&[DIRECTION, FOLD_IN_OPS]);

const CONVOLUTIONS: OpList = ops![Conv2D, Conv2DBackpropFilter, Conv2DBackpropInput];
const BATCH_NORMS: OpList = ops![FusedBatchNormV2, FusedBatchNormV3];

fn move_transposes(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    let direction = match context.options.text(DIRECTION) {
        Some("end") => Direction::End,
        _ => Direction::Begin,
    };
    let folds = direction == Direction::End && context.options.flag(FOLD_IN_OPS);
    let may_cross = |ir: &Ir, op| {
        ir.is_any(op, ops![Add, AddV2, Relu, Tanh])
            || folds && (ir.is_any(op, BATCH_NORMS) || ir.is_any(op, ops![MaxPool, Mean, Pad]))
    };
    Mover::new(direction, &may_cross).run(ir, function);
    Ok(())
}

fn assign(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    let mut gpus = Device::all_of(ir, ir.parent_op(function).unwrap_or(function))?;
    gpus.retain(|device| device.name.is("GPU"));
    let forced = context.options.text(FORCED_FORMAT).filter(|format| !format.is_empty());
    let others: OpList = ops![BiasAdd, FusedBatchNormGradV3, MaxPool];
    for op in ir.walk(function) {
        if [CONVOLUTIONS, BATCH_NORMS, others].iter().any(|kinds| ir.is_any(op, kinds)) {
            let wanted = match forced {
                Some(format) => DataFormat::from_attr(&Attr::from(format)),
                None => fastest_format(ir, op, &gpus),
            };
            wanted.and_then(|wanted| switch(ir, op, wanted));
        }
    }
    Ok(())
}

fn switch(ir: &mut Ir, op: OpId, wanted: DataFormat) -> Option<()> {
    let format = ir.attrs(op).get("data_format").unwrap_or(DataFormat::Nhwc);
    let (_, by) = format.other().filter(|&(other, _)| other == wanted)?;
    transpose_around(ir, op, &by, &|rw, x, by| Transpose::of(rw, x, by, DType::I64))
        .then_some(())?;
    // TensorFlow spells out each list that follows the format.
    for (name, default) in [("dilations", vec![1_i64; 4]), ("explicit_paddings", Vec::new())] {
        if ir.def(op).declares_attr(name) && !ir.attrs(op).contains(name) {
            ir.attrs_mut(op).set(name, default);
        }
    }
    Some(())
}

/// The format in which cuDNN runs `op` best, if it may run on a GPU and that matters.
fn fastest_format(ir: &Ir, op: OpId, gpus: &[Device]) -> Option<DataFormat> {
    let placement = DeviceName::parse(&ir.attrs(op).get::<String>(DEVICE).unwrap_or_default())?;
    let is_inference = ir.is_any(op, BATCH_NORMS) && ir.attrs(op).get("is_training") == Some(false);
    if gpus.is_empty() || placement.kind.is_some() && !placement.is("GPU") || is_inference {
        return None;
    }
    let dtype = ir.ty(ir.result(op)).dtype();
    let has_tensor_cores = gpus.iter().all(|gpu| gpu.capability >= Some((7, 0)));
    let prefers_nhwc = if ir.is::<BiasAdd>(op) || ir.is::<MaxPool>(op) {
        ir.is::<BiasAdd>(op)
    } else if dtype == Some(DType::F16) && has_tensor_cores {
        true
    } else if let Some(Conv2D { filter, strides, dilations, .. }) = ir.get(op) {
        matches!(dtype?, DType::F16 | DType::F32).then_some(())?;
        let &[height, width, _, _] = ir.ty(filter).shape()?.dims().ok()? else { return None };
        // Such a convolution is one matrix product.
        [height, width] == [Dim::ONE; 2] && strides.iter().chain(&dilations).all(|&step| step == 1)
    } else {
        false
    };
    Some(if prefers_nhwc { DataFormat::Nhwc } else { DataFormat::Nchw })
}
