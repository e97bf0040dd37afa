//! How a lifted call is to be quantized, as its attribute says in the text of a protocol buffer.

use tensorkiln_ir::Diagnostic;
use tensorkiln_tf_import::text_proto::{self, Error, Field, Message};

use super::entry_function;
use super::prelude::*;

pub(super) const ATTRIBUTE: &str = "_quantization_method";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Unspecified,
    /// It stays in floats.
    Exempt,
    StaticRange,
    WeightOnly(Scales),
}

/// The scales of weights.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scales {
    One,
    PerChannel,
    Along(i128),
}

impl Method {
    pub(super) fn of(ir: &Ir, op: OpId) -> Result<Self, Diagnostic> {
        let text = ir.attrs(op).attr(ATTRIBUTE).and_then(Attr::as_str).unwrap_or_default();
        Self::parse(text)
            .map_err(|why| ir.error(op, format!("has a malformed '{ATTRIBUTE}': {why}")))
    }

    /// The scales of its weights, if `op` calls a product of which only those are to be quantized.
    pub(super) fn weights_only(self, ir: &Ir, op: OpId) -> Option<Scales> {
        let Self::WeightOnly(scales) = self else { return None };
        let name = entry_function(ir, op)?.as_str();
        (name.contains("_conv") || name.contains("_dot_general")).then_some(scales)
    }

    fn parse(text: &str) -> Result<Self, Error> {
        let message = text_proto::parse(text.as_bytes())?;
        message.allow_only(&["no_quantization", "static_range_ptq", "weight_only_ptq"])?;
        let Some(method) = message.fields().last() else { return Ok(Self::Unspecified) };
        let fields = method.message()?;
        Ok(match method.name() {
            "no_quantization" => Self::Exempt,
            "static_range_ptq" => Self::StaticRange,
            _ => Self::WeightOnly(Scales::parse(fields)?),
        })
    }
}

impl Scales {
    /// Reads the entry for operand 1.
    fn parse(method: &Message) -> Result<Self, Error> {
        fn inner<'a>(
            outer: Option<&'a Message<'a>>,
            name: &str,
        ) -> Result<Option<&'a Message<'a>>, Error> {
            outer.and_then(|message| message.get(name)).map(Field::message).transpose()
        }
        let mut scales = Self::One;
        for entry in method.all("input_quantized_types") {
            let entry = entry.message()?;
            if entry.get("key").map(Field::integer).transpose()? == Some(1) {
                let ty = inner(Some(entry), "value")?;
                scales =
                    match inner(ty, "dimension_specs")?.and_then(|specs| specs.get("dimension")) {
                        Some(axis) => Self::Along(axis.integer()?),
                        None if inner(ty, "per_tensor")?.is_some() => Self::One,
                        None => Self::PerChannel,
                    };
            }
        }
        Ok(scales)
    }
}
