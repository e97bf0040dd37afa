//! The flags that select a part of a model.

use crate::Selection;
use clap::Args;
use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::tensor::{Dim, Shape};

#[derive(Args)]
#[command(next_help_heading = "Signatures, inputs and outputs")]
pub(super) struct SelectionFlags {
    /// The signature to use; repeat it for several [default: all, or serving_default for `run` and `compile`]
    #[arg(long = "signature", alias = "saved_model_signature_key", value_name = "KEY")]
    signatures: Vec<String>,
    /// The tag set of a SavedModel's graph [default: its only graph, or else `serve`]
    #[arg(long, alias = "saved_model_tag_set", value_name = "T", value_delimiter = ',')]
    tags: Vec<String>,
    /// The inputs, in order: names in a SavedModel's signature, or any tensors of a GraphDef or an ONNX model
    #[arg(long, alias = "input_arrays", value_name = "A,B", value_delimiter = ',')]
    inputs: Vec<String>,
    /// The outputs, in order, named as for --inputs
    #[arg(long, alias = "output_arrays", value_name = "C,D", value_delimiter = ',')]
    outputs: Vec<String>,
    /// Fix the shape of an input, such as its batch size; `?` leaves a dimension dynamic, and `NAME=` is a scalar;
    /// repeat it for several
    #[arg(long = "input-shape", value_name = "NAME=1,224,224,3", value_parser = parse_shape)]
    input_shapes: Vec<(String, Shape)>,
}

impl From<SelectionFlags> for Selection {
    fn from(flags: SelectionFlags) -> Self {
        let trimmed =
            |names: Vec<String>| names.iter().map(|name| name.trim().to_owned()).collect();
        let mut selection = Self::default();
        selection.signatures = flags.signatures;
        selection.tags = trimmed(flags.tags);
        selection.inputs = trimmed(flags.inputs);
        selection.outputs = trimmed(flags.outputs);
        selection.input_shapes = flags.input_shapes;
        selection
    }
}

fn parse_shape(text: &str) -> Result<(String, Shape), Diagnostic> {
    let (name, sizes) = text.rsplit_once('=').ok_or_else(|| {
        Diagnostic::options("write the input's name, `=` and its sizes, as in image=1,224,224,3")
    })?;
    Ok((name.trim().to_owned(), parse_sizes(sizes)?))
}

pub(super) fn parse_sizes(sizes: &str) -> Result<Shape, Diagnostic> {
    let dim = |size: &str| match (size.trim(), size.trim().parse::<i32>()) {
        ("?" | "-1" | "None", _) => Ok(Dim::UNKNOWN),
        (_, Ok(size @ 0..)) => Ok(Dim::from_signed(size.into())),
        _ => Err(Diagnostic::options(format!("'{size}' is not a size"))
            .help(format!("use a number from 0 to {}, or `?`", i32::MAX))),
    };
    let dims = if sizes.trim().is_empty() {
        Vec::new()
    } else {
        sizes.split(',').map(dim).collect::<Result<_, _>>()?
    };
    Ok(Shape::new(dims))
}
