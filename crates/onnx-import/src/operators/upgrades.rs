//! Brings the nodes of older opsets to the form of the newest.

use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Attr, AttrValue};

use super::prelude::*;

pub(super) const TABLE: Table = &[
    (STANDARD, "Scatter", Tensors(|b, node| build(b, node, onnx::ScatterElements::def()))),
    (
        STANDARD,
        "Upsample",
        Tensors(|b, node| apply(b, node).and_then(|()| build(b, node, onnx::Resize::def()))),
    ),
    (
        STANDARD,
        "Softmax",
        Tensors(|b, node| softmax(b, node, |b, x, axis| b.add(onnx::Softmax { x, axis }))),
    ),
    (
        STANDARD,
        "LogSoftmax",
        Tensors(|b, node| softmax(b, node, |b, x, axis| b.add(onnx::LogSoftmax { x, axis }))),
    ),
    (
        STANDARD,
        "Hardmax",
        Tensors(|b, node| softmax(b, node, |b, x, axis| b.add(onnx::Hardmax { x, axis }))),
    ),
];

/// The attributes that have become inputs, with the position of each.
fn promoted(op_type: &str) -> &'static [(&'static str, usize)] {
    match op_type {
        "Clip" => &[("min", 1), ("max", 2)],
        "DFT" => &[("axis", 2)],
        "Pad" => &[("pads", 1), ("value", 2)],
        "Slice" => &[("starts", 1), ("ends", 2), ("axes", 3)],
        "Split" => &[("split", 1)],
        "Squeeze" | "Unsqueeze" => &[("axes", 1)],
        "TopK" => &[("k", 1)],
        "Upsample" => &[("scales", 1)],
        _ if op_type.starts_with("Reduce") => &[("axes", 1)],
        _ => &[],
    }
}

pub(super) fn apply(b: &mut Builder, node: &mut Node) -> Result<()> {
    if node.op_type == "DFT" && node.version < 20 {
        node.default("axis", 1_i64);
    }
    for &(name, position) in promoted(node.op_type) {
        if let Some(attr) = node.attrs.remove(name) {
            let numbers = numbers(&attr).ok_or_else(|| {
                Diagnostic::invalid(format!("its attribute '{name}' must have numbers"))
            })?;
            node.set_input(position, b.constant(numbers));
        }
    }
    match (node.op_type, node.version) {
        ("Upsample", _) | ("Resize", ..11) => {
            let [x, scales] = node.required(0)?;
            node.set_inputs(&[Some(x), None, Some(scales)])?;
            node.attrs.set("coordinate_transformation_mode", onnx::Coordinates::Asymmetric);
            node.attrs.set("nearest_mode", onnx::Rounding::Simple);
            rename_mode(node);
        }
        ("GridSample", _) => rename_mode(node),
        ("RoiAlign", ..16) => {
            node.default("coordinate_transformation_mode", onnx::RegionCoordinates::OutputHalfPixel)
        }
        ("HammingWindow", ..29) => {
            node.default("alpha", 25.0 / 46.0);
            node.default("beta", 21.0 / 46.0);
        }
        ("BatchNormalization", _) => {
            node.allow("training_mode", 0_i64);
            node.allow("spatial", 1_i64);
        }
        ("GroupNormalization", ..21) => {
            // The scale and the bias were for each group.
            let x = node.input(0)?;
            let depth = b.known_size(x, 1)? / node.attrs.get("num_groups").unwrap_or(1_i64).max(1);
            node.set_input(0, x);
            for at in [1, 2] {
                let x = b.reshape(node.input(at)?, &[-1, 1])?;
                let shape = b.ints(&[1, depth]);
                let repeated = b.add(onnx::Expand { x, shape })?;
                node.set_input(at, b.reshape(repeated, &[-1])?);
            }
        }
        ("ScatterElements" | "ScatterND", _) => node.allow("reduction", "none".to_owned()),
        // A sorted result is among those that are allowed.
        ("TopK", _) => drop(node.attrs.remove("sorted")),
        _ => {}
    }
    Ok(())
}

/// An attribute as the constant that holds the same.
pub(super) fn numbers(attr: &Attr) -> Option<Tensor> {
    let integers = || {
        i64::from_attr(attr)
            .map(|one| Tensor::scalar(DType::I64, one))
            .or_else(|| Some(Tensor::vector::<i64>(DType::I64, Vec::from_attr(attr)?)))
    };
    let floats = || {
        f64::from_attr(attr)
            .map(|one| Tensor::scalar(DType::F32, one))
            .or_else(|| Some(Tensor::vector::<f64>(DType::F32, Vec::from_attr(attr)?)))
    };
    integers().or_else(floats)
}

fn rename_mode(node: &mut Node) {
    if let Some(kernel) =
        node.attrs.get::<String>("mode").as_deref().and_then(|mode| mode.strip_prefix("bi"))
    {
        node.attrs.set("mode", kernel.to_owned());
    }
}

/// Adds an op that works along an axis.
type Along = fn(&mut Builder, Value, i64) -> Result<Value>;

fn softmax(b: &mut Builder, node: &mut Node, add: Along) -> Result<Vec<Value>> {
    let axis = node.attr_or("axis", if node.version < 13 { 1 } else { -1 })?;
    Ok(vec![along_rows(b, node.input(0)?, axis, node.version, add)?])
}

/// Before opset 13, all axes from `axis` on are one row.
pub(super) fn along_rows(
    b: &mut Builder,
    x: Value,
    axis: i64,
    version: i64,
    add: Along,
) -> Result<Value> {
    let like = b.term(x)?;
    if version >= 13 || axis == -1 || like.axis(axis).is_ok_and(|axis| Ok(axis) == like.axis(-1)) {
        return add(b, x, axis);
    }
    let rows = b.add(onnx::Flatten { x, axis })?;
    let rows = add(b, rows, 1)?;
    b.reshape_like(rows, x)
}
