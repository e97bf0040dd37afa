//! Keeps the metadata of a `.tflite` input true when its ports change their type or layout, or its subgraphs move.

use std::iter::zip;

use serde_json::{Value, json};
use tensorkiln_ir::dialects::func::{Func, Port};
use tensorkiln_ir::dialects::quant::{Mapping, Uniform};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Diagnostic, Ir, OpId, Type};
use tensorkiln_passes::to_tfl::ChannelsLast;
use tensorkiln_tflite_file::metadata::{described_subgraph, from_float, items, to_float};

use super::image::Normalization;
use super::ports::dims;
use super::{Draft, INPUTS, OUTPUTS, SUBGRAPHS, Sources, graphs, named_only};
use crate::{GraphSummary, TensorSummary};

impl Sources<'_> {
    /// Whether the converted `ir` may need other metadata than its source.
    pub(super) fn changes_ports(&self, ir: &Ir) -> bool {
        let elements = |graphs: &[GraphSummary]| {
            let ports = graphs.iter().flat_map(|graph| graph.inputs.iter().chain(&graph.outputs));
            Vec::from_iter(ports.map(|port| port.ty.element()))
        };
        !self.options.channels_last.is_empty()
            || !self.options.selection.signatures.is_empty()
            || elements(&self.graphs) != elements(&graphs(ir))
    }
}

impl Draft<'_> {
    pub(super) fn follow(&mut self) -> Result<(), Diagnostic> {
        let functions = Func::all_public(self.ir);
        let converted = graphs(self.ir);
        let mut subgraphs = items(&self.metadata.tree[SUBGRAPHS]).to_vec();
        let origins: Option<Vec<_>> =
            functions.iter().map(|&function| described_subgraph(self.ir, function)).collect();
        let is_selected = !self.sources.options.selection.signatures.is_empty();
        if let Some(origins) =
            origins.filter(|all| is_selected || !all.iter().copied().eq(0..all.len()))
        {
            let count =
                1 + origins.iter().rposition(|&origin| origin < subgraphs.len()).unwrap_or(0);
            let moved = |(&origin, graph)| {
                subgraphs.get::<usize>(origin).cloned().unwrap_or_else(|| named_only(graph))
            };
            subgraphs = zip(&origins, &converted).take(count).map(moved).collect();
        }
        let changes = zip(functions, zip(&self.sources.graphs, &converted));
        for (subgraph, (function, (before, after))) in zip(&mut subgraphs, changes) {
            for (side, before, after) in [
                (INPUTS, &before.inputs, &after.inputs),
                (OUTPUTS, &before.outputs, &after.outputs),
            ] {
                let described =
                    subgraph.get_mut(side).and_then(Value::as_array_mut).into_iter().flatten();
                for (at, (described, (before, after))) in
                    zip(described, zip(before, after)).enumerate()
                {
                    self.follow_port(
                        described,
                        before.ty,
                        after,
                        (side == INPUTS).then_some((function, at)),
                    )?;
                }
            }
        }
        self.metadata.tree[SUBGRAPHS] = subgraphs.into();
        Ok(())
    }

    /// `input` has the function and the position of a port that is one.
    fn follow_port(
        &mut self,
        described: &mut Value,
        before: Type,
        port: &TensorSummary,
        input: Option<(OpId, usize)>,
    ) -> Result<(), Diagnostic> {
        let is_named = |name: &String| Port::short_name(name) == Port::short_name(&port.name);
        if self.sources.options.channels_last.iter().any(is_named)
            && let Some(order) = ChannelsLast::order(dims(port).len())
        {
            transpose(described, order.axes())
                .map_err(|error| error.context(format!("the metadata of '{}'", port.name)))?;
        }
        if before.element() == port.ty.element() {
            return Ok(());
        }
        let bounds =
            described.get_mut("stats").and_then(Value::as_object_mut).into_iter().flatten();
        for number in bounds.filter_map(|(_, numbers)| numbers.as_array_mut()).flatten() {
            *number = from_float(restated(to_float(number), before, port.ty));
        }
        let is_image = described["content"]["content_properties_type"] == "ImageProperties";
        let normalization = Normalization::stated(described).or(Normalization::of_pixels(before));
        if let (Some((function, position)), Some(normalization), true) =
            (input, normalization, is_image)
        {
            self.feed_pixels(function, position, port, &normalization, described)?;
        }
        if let Some(dtype @ (DType::I8 | DType::I16)) = port.ty.stored().dtype() {
            self.notes.push(format!(
                "'{}' is now {dtype}, which MediaPipe Tasks may refuse; they take uint8",
                port.name
            ));
        }
        Ok(())
    }
}

/// Statistics are in the numbers that a tensor stores.
fn restated(stored: f32, before: Type, after: Type) -> f32 {
    let Mapping { scale, zero_point } =
        before.quantization().map_or(Mapping::symmetric(1.0), Uniform::mapping);
    let real = (f64::from(stored) - zero_point as f64) * scale;
    let Some(uniform) = after.quantization() else { return real as f32 };
    let Mapping { scale, zero_point } = uniform.mapping();
    let (least, greatest) = uniform.storage.range;
    (real / scale + zero_point as f64).round().clamp(least as f64, greatest as f64) as f32
}

/// Axis `at` of the new tensor is `axes[at]` of the one that is `described`.
fn transpose(described: &mut Value, axes: &[usize]) -> Result<(), Diagnostic> {
    let names = items(&described["dimension_names"]);
    if names.len() == axes.len() {
        described["dimension_names"] = axes.iter().map(|&axis| names[axis].clone()).collect();
    }
    let range = &described["content"]["range"];
    let [min, max] = ["min", "max"].map(|end| range[end].as_u64().unwrap_or(0) as usize);
    let moved = Vec::from_iter((0..axes.len()).filter(|&at| (min..=max).contains(&axes[at])));
    let Some((&first, &last)) = moved.first().zip(moved.last()).filter(|_| !range.is_null()) else {
        return Ok(());
    };
    if last - first >= moved.len() {
        let problem =
            format!("its content spans the axes {min} to {max}, which `channels_last` would part");
        return Err(
            Diagnostic::options(problem).help("`task` describes the inputs and outputs anew")
        );
    }
    described["content"]["range"] = json!({ "min": first, "max": last });
    Ok(())
}
