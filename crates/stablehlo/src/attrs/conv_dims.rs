//! The layouts of a convolution, spelled `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`.

use tensorkiln_ir::tensor::Result;
use tensorkiln_ir::text::{List, ParseResult, Parser};

use super::{ConvDims, Ints};

/// The letters of the two axes that are not spatial, for the input, the kernel and the output.
const LETTERS: [[&str; 2]; 3] = [["b", "f"], ["i", "o"], ["b", "f"]];

impl ConvDims {
    /// Takes, for the input, the kernel and the output, the two lettered axes and the spatial ones.
    pub(crate) fn new([input, kernel, output]: [([i64; 2], Ints); 3]) -> Self {
        Self {
            input_batch_dimension: input.0[0],
            input_feature_dimension: input.0[1],
            input_spatial_dimensions: input.1,
            kernel_input_feature_dimension: kernel.0[0],
            kernel_output_feature_dimension: kernel.0[1],
            kernel_spatial_dimensions: kernel.1,
            output_batch_dimension: output.0[0],
            output_feature_dimension: output.0[1],
            output_spatial_dimensions: output.1,
        }
    }

    /// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`, for any number of `spatial` axes.
    pub(crate) fn channels_last(spatial: usize) -> Self {
        let image = || ([0, spatial as i64 + 1], (1..=spatial).collect());
        Self::new([
            image(),
            ([spatial as i64, spatial as i64 + 1], (0..spatial).collect()),
            image(),
        ])
    }

    /// The axes of the input and the output as `[batch, spatial.., feature]`, and between them
    /// those of the kernel as `[spatial.., input, output]`.
    pub fn orders(&self) -> Result<[Vec<usize>; 3]> {
        let rank = self.input_spatial_dimensions.len() + 2;
        let order = |parts: [&[i64]; 3]| {
            let axes = Ints(parts.concat());
            tensorkiln_ir::tensor::ensure!(
                axes.len() == rank,
                "the layouts differ in their spatial axes"
            );
            axes.axes(rank)
        };
        Ok([
            order([
                &[self.input_batch_dimension],
                &self.input_spatial_dimensions,
                &[self.input_feature_dimension],
            ])?,
            order([
                &self.kernel_spatial_dimensions,
                &[self.kernel_input_feature_dimension],
                &[self.kernel_output_feature_dimension],
            ])?,
            order([
                &[self.output_batch_dimension],
                &self.output_spatial_dimensions,
                &[self.output_feature_dimension],
            ])?,
        ])
    }
}

pub(crate) fn parse_layouts(p: &mut Parser<'_>) -> ParseResult<ConvDims> {
    let input = parse_layout(p, LETTERS[0])?;
    if !p.times() {
        return p.expected("'x'");
    }
    let kernel = parse_layout(p, LETTERS[1])?;
    p.expect("->")?;
    Ok(ConvDims::new([input, kernel, parse_layout(p, LETTERS[2])?]))
}

fn parse_layout(p: &mut Parser<'_>, letters: [&str; 2]) -> ParseResult<([i64; 2], Ints)> {
    let label = |p: &mut Parser<'_>| match p.word() {
        Some(letter) => Ok(letter.to_owned()),
        None => Ok(p.integer()?.to_string()),
    };
    let labels = p.delimited(["[", "]"], label)?;
    let find =
        |wanted: &str| labels.iter().position(|label| label == wanted).map(|axis| axis as i64);
    let spatial = (0..labels.len().saturating_sub(2)).map(|number| find(&number.to_string()));
    match (letters.map(find), spatial.collect()) {
        ([Some(first), Some(second)], Some(spatial)) => Ok(([first, second], Ints(spatial))),
        _ => p.fail(format!(
            "the layout before this needs {} and the numbers from 0, each once",
            List(letters)
        )),
    }
}

/// `None` unless each layout names all its axes once.
pub(crate) fn spell_layouts(dims: &ConvDims) -> Option<String> {
    let [mut input, kernel, mut output] = dims.orders().ok()?;
    for image in [&mut input, &mut output] {
        let last = image.len() - 1;
        image[..last].rotate_left(1);
    }
    let spell = |order: Vec<usize>, letters: [&str; 2]| {
        let labels =
            (0..order.len() - 2).map(|number| number.to_string()).chain(letters.map(str::to_owned));
        let mut placed: Vec<_> = order.into_iter().zip(labels).collect();
        placed.sort();
        List(placed.iter().map(|(_, label)| label)).to_string()
    };
    Some(format!(
        "[{}]x[{}]->[{}]",
        spell(input, LETTERS[0]),
        spell(kernel, LETTERS[1]),
        spell(output, LETTERS[2])
    ))
}
