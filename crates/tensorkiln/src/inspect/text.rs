//! An inspection for the terminal.

use std::collections::BTreeMap;
use std::fmt;

use super::{Inspection, Layer, short};
use crate::summary::{Size, printable};

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_converted {
            writeln!(f, "This describes the .tflite file that `convert` writes for the model.\n")?;
        }
        self.write_layers(f)?;
        writeln!(f, "\n{}", self.summary)?;
        writeln!(f, "weights   {}", listed(&self.weights, |bytes| Size(bytes).to_string()))?;
        writeln!(f, "tensors   {}", listed(&self.activations, |count| count.to_string()))?;
        write!(f, "work      {} multiply-adds", grouped(self.multiply_adds()))?;
        let counted = || self.layers.iter().filter(|layer| layer.multiply_adds > 0);
        if counted().any(|layer| layer.has_unknown_sizes) {
            write!(f, ", with unknown sizes taken as 1 (*)")?;
        }
        if counted().any(|layer| layer.depth > 0) {
            write!(f, ", with each loop and branch counted once")?;
        }
        for (target, unsupported) in &self.targets {
            match &unsupported[..] {
                [] => write!(f, "\ntarget    {target}: fits")?,
                [first, others @ ..] => {
                    write!(
                        f,
                        "\ntarget    {target}: does not fit as it is: {}",
                        printable(&first.to_string())
                    )?;
                    if !others.is_empty() {
                        write!(f, " (and {} more)", others.len())?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Inspection {
    fn write_layers(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = ["op", "output", "weights", "", "multiply-adds ", "name"].map(String::from);
        let rows: Vec<_> = self.layers.iter().map(row).collect();
        let width = |column: usize| rows.iter().chain([&title]).map(|row| row[column].len()).max();
        let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|column| width(column).unwrap_or(0));
        let line = |[op, output, bytes, storage, work, name]: &[String; 6]| {
            format!("{op:<a$}  {output:<b$}  {bytes:>c$} {storage:<d$}  {work:>e$} {name}")
        };
        writeln!(f, "{}", line(&title))?;
        let has_several = self.layers.windows(2).any(|pair| pair[0].graph != pair[1].graph);
        for (at, (layer, row)) in self.layers.iter().zip(&rows).enumerate() {
            if has_several && (at == 0 || self.layers[at - 1].graph != layer.graph) {
                writeln!(f, "[{}]", printable(layer.graph))?;
            }
            writeln!(f, "{}", line(row).trim_end())?;
        }
        Ok(())
    }
}

fn row(layer: &Layer) -> [String; 6] {
    let unless_zero = |count: u64, text: String| if count == 0 { String::new() } else { text };
    let mark = if layer.has_unknown_sizes { '*' } else { ' ' };
    [
        format!("{}{}", "  ".repeat(layer.depth), layer.kind),
        match &layer.outputs[..] {
            [_, _, _, ..] => format!("{} tensors", layer.outputs.len()),
            few => short(few),
        },
        unless_zero(layer.weight_bytes, Size(layer.weight_bytes).to_string()),
        layer.weight_storage.clone().unwrap_or_default(),
        unless_zero(layer.multiply_adds, format!("{}{mark}", grouped(layer.multiply_adds))),
        printable(
            &layer
                .line
                .as_ref()
                .map_or(layer.name.clone(), |line| format!("{} ({line})", layer.name)),
        ),
    ]
}

fn listed(amounts: &BTreeMap<String, u64>, shown: fn(u64) -> String) -> String {
    let parts = amounts.iter().map(|(storage, &amount)| format!("{} in {storage}", shown(amount)));
    if amounts.is_empty() { "none".to_owned() } else { parts.collect::<Vec<_>>().join(", ") }
}

/// `number` with commas between its thousands.
fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
