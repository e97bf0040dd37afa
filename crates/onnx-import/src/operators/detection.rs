//! Non-maximum suppression, as a loop over images and classes.

use tensorkiln_ir::tensor::Tensor;
use tensorkiln_nn as nn;

use super::Reader::Any;
use super::prelude::*;
use crate::binding::Binding;
use crate::graph::Importer;
use crate::loops::Round;

pub(super) const TABLE: Table = &[(STANDARD, "NonMaxSuppression", Any(suppression))];

fn suppression(importer: &mut Importer, node: &mut Node) -> Result<Vec<Binding>> {
    let b = &mut importer.b;
    let [boxes, scores] = node.required(0)?;
    let mut boxes = b.cast(boxes, DType::F32)?;
    let scores = b.cast(scores, DType::F32)?;
    if node.flag("center_point_box")? {
        let centres = b.slice(boxes, 2, [0, 2, 1])?;
        let sides = b.slice(boxes, 2, [2, 4, 1])?;
        let halves = b.times(sides, 0.5)?;
        let inputs = vec![
            b.add(onnx::Sub { a: centres, b: halves })?,
            b.add(onnx::Add { a: centres, b: halves })?,
        ];
        boxes = b.add(onnx::Concat { inputs, axis: 2 })?;
    }
    let mut setting = |at, dtype, default| match node.optional(at)? {
        Some(given) => b.single(given, dtype),
        None => Ok(b.scalar(dtype, default)),
    };
    let most = setting(2, DType::I64, 0.0)?;
    let iou_threshold = setting(3, DType::F32, 0.0)?;
    let score_threshold = setting(4, DType::F32, f64::NEG_INFINITY)?;
    // Exporters ask for as many boxes as an `i64` can count.
    let min = Some(b.scalar(DType::I64, 0.0));
    let max = Some(b.size(boxes, 1)?);
    let most = b.add(onnx::Clip { x: most, min, max })?;
    let max_output_size = b.cast(most, DType::I32)?;
    let classes = b.size(scores, 1)?;
    let classes = b.single(classes, DType::I32)?;
    let rows = b.add(onnx::Flatten { x: scores, axis: 2 })?;

    // The image, the class and the box of each that stays.
    let selected = |b: &mut Builder, position: Value| {
        let image = b.add(onnx::Div { a: position, b: classes })?;
        let class = b.add(onnx::Mod { a: position, b: classes, fmod: false })?;
        let boxes = b.add(nn::Row { sequence: boxes, position: image })?;
        let scores = b.add(nn::Row { sequence: rows, position })?;
        let kept = b.add(onnx::Suppress {
            boxes,
            scores,
            max_output_size,
            iou_threshold,
            score_threshold,
        })?;
        let kept = b.unsqueeze(kept, &[1])?;
        let shape = b.shape(kept)?;
        let inputs = vec![
            b.add(onnx::Expand { x: image, shape })?,
            b.add(onnx::Expand { x: class, shape })?,
            kept,
        ];
        b.add(onnx::Concat { inputs, axis: 1 })
    };
    let count = b.size(rows, 0)?;
    let all = if b.number(count) == Some(1.0) {
        let first = b.scalar(DType::I32, 0.0);
        selected(b, first)?
    } else {
        let none = Binding::Tensor(b.constant(Tensor::scalar(DType::I32, 0_i64).splat(&[0, 3])?));
        let results =
            importer.repeat(Some(count), None, vec![none], &mut |importer, position, round| {
                let inputs = vec![round.carried[0].tensor()?, selected(&mut importer.b, position)?];
                Ok(Round {
                    carried: vec![Binding::Tensor(
                        importer.b.add(onnx::Concat { inputs, axis: 0 })?,
                    )],
                    ..round
                })
            });
        results?[0].tensor()?
    };
    Ok(vec![Binding::Tensor(importer.b.cast(all, DType::I64)?)])
}
