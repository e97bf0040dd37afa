//! The error of each layer, and its form as a table.

use std::fmt;

use crate::Scheme;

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
    /// The same if only this result were rounded and clipped.
    pub rounding_snr: f64,
}

pub(crate) const HEADINGS: [&str; 6] =
    ["layer", "op", "scheme", "SNR, dB", "rounding alone, dB", "source"];

impl LayerNoise {
    pub(crate) fn cells(&self) -> [String; 6] {
        [
            self.name.escape_debug().to_string(),
            self.kind.clone(),
            self.scheme.to_string(),
            decibels(self.snr),
            decibels(self.rounding_snr),
            self.line.as_deref().unwrap_or("-").escape_debug().to_string(),
        ]
    }
}

fn decibels(ratio: f64) -> String {
    if ratio == f64::INFINITY { "exact".to_owned() } else { format!("{ratio:.1}") }
}

impl Report {
    pub(crate) fn conclusion(&self) -> String {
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
        let rows: Vec<_> = [HEADINGS.map(str::to_owned)]
            .into_iter()
            .chain(self.layers.iter().map(LayerNoise::cells))
            .collect();
        let [_, kinds, schemes, totals, owns, lines] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].len()).max().unwrap_or(0)
        });
        let has_lines = self.layers.iter().any(|layer| layer.line.is_some());
        // Names come last, since they can be very long.
        for [name, kind, scheme, total, own, line] in rows {
            let line = if has_lines { format!("{line:lines$}  ") } else { String::new() };
            writeln!(
                f,
                "{kind:kinds$}  {scheme:schemes$}  {total:>totals$}  {own:>owns$}  {line}{name}"
            )?;
        }
        f.write_str(&self.conclusion())
    }
}
