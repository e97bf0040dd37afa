//! An inspection as JSON.

use serde_json::{Map, Value, json};
use tensorkiln_ir::{Diagnostic, Type};

use super::{Inspection, Layer};
use crate::{GraphSummary, TensorSummary};

impl Inspection {
    /// Returns the inspection as a JSON object.
    pub fn to_json(&self) -> String {
        let summary = &self.summary;
        let ops: Map<_, _> =
            summary.ops.iter().map(|&(kind, count)| (kind.into(), count.into())).collect();
        let targets = self.targets.iter().map(|(target, unsupported)| {
            let reasons: Vec<_> = unsupported.iter().map(Diagnostic::to_string).collect();
            (target.to_string(), json!({ "fits": unsupported.is_empty(), "misfits": reasons }))
        });
        let mut all = json!({
            "converted": self.is_converted,
            "size": summary.size,
            "min_runtime_version": summary.min_runtime_version,
            "signatures": Vec::from_iter(summary.graphs.iter().map(signature)),
            "ops": ops,
            "layers": Vec::from_iter(self.layers.iter().map(layer)),
            "multiply_adds": self.multiply_adds(),
            "weights": self.weights,
            "activations": self.activations,
            "targets": Map::from_iter(targets),
            "notes": summary.notes,
        });
        if let Some(metadata) = &summary.metadata {
            all["metadata"] = metadata.as_json().clone();
        }
        if let Some(bundle) = &summary.bundle {
            all["bundle"] = json!({
                "sections": bundle.sections,
                "context_length": bundle.context_length,
                "start_token": bundle.start_token,
                "stop_tokens": bundle.stop_tokens,
                "chat_template": bundle.chat_template,
            });
        }
        format!("{all:#}\n")
    }
}

fn signature(graph: &GraphSummary) -> Value {
    let named = |TensorSummary { name, ty }: &TensorSummary| {
        let mut described = tensor(ty);
        described["name"] = json!(name);
        described
    };
    let [inputs, outputs] =
        [&graph.inputs, &graph.outputs].map(|all| Vec::from_iter(all.iter().map(named)));
    json!({ "key": graph.signature, "inputs": inputs, "outputs": outputs })
}

fn layer(layer: &Layer) -> Value {
    json!({
        "name": layer.name,
        "line": layer.line,
        "op": layer.kind,
        "graph": layer.graph,
        "depth": layer.depth,
        "outputs": Vec::from_iter(layer.outputs.iter().map(tensor)),
        "weight_bytes": layer.weight_bytes,
        "weight_storage": layer.weight_storage,
        "multiply_adds": layer.multiply_adds,
        "has_unknown_sizes": layer.has_unknown_sizes,
    })
}

fn tensor(ty: &Type) -> Value {
    let dims = ty.shape().and_then(|shape| shape.dims().ok());
    let mut described = json!({
        "type": ty.stored().dtype().map_or("handle", |dtype| dtype.name()),
        "shape": dims.map(|dims| Vec::from_iter(dims.iter().map(|dim| dim.signed()))),
    });
    if let Some(mapping) = ty.quantization().and_then(|uniform| uniform.mappings.only()) {
        described["scale"] = json!(mapping.scale);
        described["zero_point"] = json!(mapping.zero_point);
    }
    described
}
