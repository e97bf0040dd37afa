//! The report on the error of each layer, and its form as a table.

mod measure;
mod page;

use std::fmt;

use crate::Scheme;
pub(crate) use measure::measure;

/// The error of each layer. It displays as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The layers that give floats and could be quantized, in the order in which they run.
    pub layers: Vec<LayerNoise>,
    /// The signal-to-noise ratio of the worst output, in decibels.
    pub snr: f64,
    /// The number of samples that were measured.
    pub samples: usize,
}

/// The error in the result of one layer. A ratio is infinite if there is none.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerNoise {
    /// The name of that result.
    pub name: String,
    /// The line of the model's source that it comes from, if that is known.
    pub line: Option<String>,
    /// The kind of op.
    pub kind: String,
    /// How it is stored and computed.
    pub scheme: Scheme,
    /// The signal-to-noise ratio in decibels, with the errors of all earlier layers.
    pub snr: f64,
    /// The signal-to-noise ratio in decibels if only this result were rounded and clipped.
    pub rounding_snr: f64,
    /// An estimate of the noise that this layer alone causes in the outputs, as a share of their power.
    pub harm: f64,
}

const HEADINGS: [&str; 7] =
    ["layer", "op", "scheme", "harm", "outputs, dB", "result, dB", "source"];

impl LayerNoise {
    /// The signal-to-noise ratio that the outputs would have if only this layer were quantized, in decibels.
    pub fn output_snr(&self) -> f64 {
        -10.0 * self.harm.log10()
    }
}

fn decibels(ratio: f64) -> String {
    if ratio == f64::INFINITY { "exact".to_owned() } else { format!("{ratio:.1}") }
}

impl Report {
    /// The layers, the most harmful first.
    pub fn by_harm(&self) -> Vec<&LayerNoise> {
        self.ranking().into_iter().map(|at| &self.layers[at]).collect()
    }

    /// The positions of the layers, the most harmful first.
    fn ranking(&self) -> Vec<usize> {
        let mut positions = Vec::from_iter(0..self.layers.len());
        positions.sort_by(|&a, &b| self.layers[b].harm.total_cmp(&self.layers[a].harm));
        positions
    }

    /// The part of all layers' harm that `harm` is.
    fn share(&self) -> impl Fn(f64) -> f64 + use<> {
        let total: f64 = self.layers.iter().map(|layer| layer.harm).sum();
        move |harm| if total > 0.0 { harm / total } else { 0.0 }
    }

    /// A row under [`HEADINGS`] for each layer, the most harmful first.
    fn rows(&self) -> Vec<[String; 7]> {
        let share = self.share();
        let row = |layer: &LayerNoise| {
            [
                layer.name.escape_debug().to_string(),
                layer.kind.clone(),
                layer.scheme.to_string(),
                format!("{:.1}%", 100.0 * share(layer.harm)),
                decibels(layer.output_snr()),
                decibels(layer.snr),
                layer.line.as_deref().unwrap_or("-").escape_debug().to_string(),
            ]
        };
        self.by_harm().into_iter().map(row).collect()
    }

    fn conclusion(&self) -> String {
        let ratio = if self.snr == f64::INFINITY {
            "no error".to_owned()
        } else {
            format!("{:.1} dB", self.snr)
        };
        format!("At worst, the outputs have {ratio} on {} samples.", self.samples)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows: Vec<_> = [HEADINGS.map(str::to_owned)].into_iter().chain(self.rows()).collect();
        let [_, kinds, schemes, shares, alones, results, lines] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].len()).max().unwrap_or(0)
        });
        let has_lines = self.layers.iter().any(|layer| layer.line.is_some());
        // Names come last, since they can be very long.
        for [name, kind, scheme, share, alone, result, line] in rows {
            let line = if has_lines { format!("{line:lines$}  ") } else { String::new() };
            write!(f, "{kind:kinds$}  {scheme:schemes$}  {share:>shares$}  ")?;
            writeln!(f, "{alone:>alones$}  {result:>results$}  {line}{name}")?;
        }
        f.write_str(&self.conclusion())
    }
}
