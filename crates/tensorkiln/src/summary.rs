//! The summary of a converted model.

use std::cmp::Reverse;
use std::fmt;

use indexmap::{IndexMap, IndexSet};
use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};
use tensorkiln_ir::{Ir, OpId, Type};
use tensorkiln_tfl as tfl;
use tensorkiln_tflite_file::Layout;

use crate::{Accuracy, MetadataSummary, OutputAccuracy, Report, Rnn, RowAccuracy, Verified};

/// The result of a conversion. Its `Display` form is the summary that the command prints.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The subgraphs, in the file's order.
    pub graphs: Vec<GraphSummary>,
    /// Each kind of op with its count, the most frequent first.
    pub ops: Vec<(&'static str, usize)>,
    /// The length of the file in bytes.
    pub size: u64,
    /// The oldest LiteRT or StableHLO that reads it, such as `2.9.0`. Text states none.
    pub min_runtime_version: Option<String>,
    /// Warnings and advice for the user.
    pub notes: Vec<String>,
    /// The signal-to-noise ratio of the noisiest output on the samples, in decibels, if it was measured.
    pub snr: Option<f64>,
    /// The accuracy of each output against the source, if there are calibration samples.
    pub accuracy: Option<Accuracy>,
    /// The quantization error of each layer, if [`Quantization::report`](crate::Quantization::report) was set.
    pub report: Option<Report>,
    /// The result of [`Options::verify`](crate::Options::verify), if that was set.
    pub verified: Option<Verified>,
    /// What the file holds beside the model, if it is a `.litertlm` bundle.
    pub bundle: Option<BundleSummary>,
    /// Its model metadata, if it has any.
    pub metadata: Option<MetadataSummary>,
}

/// What a `.litertlm` bundle holds beside its model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BundleSummary {
    /// A description of each section, in the file's order.
    pub sections: Vec<String>,
    /// The most tokens of a prompt and its replies together, if the bundle says.
    pub context_length: Option<usize>,
    /// The token that the runtime puts before the first prompt: its id, or its text in quotes.
    pub start_token: Option<String>,
    /// The tokens that end a reply, in the same form.
    pub stop_tokens: Vec<String>,
    /// The Jinja template that makes a prompt of messages.
    pub chat_template: Option<String>,
}

impl fmt::Display for BundleSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let template = if self.chat_template.is_some() { "a" } else { "no" };
        writeln!(
            f,
            "bundle    {}, with {template} chat template",
            printable(&self.sections.join(", "))
        )?;
        self.context_length
            .iter()
            .try_for_each(|length| writeln!(f, "context   {length} tokens"))?;
        writeln!(f, "start     {}", self.start_token.as_deref().unwrap_or("no token"))?;
        writeln!(f, "stop      {}", self.stop_tokens.join(", "))
    }
}

/// The interface of one subgraph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GraphSummary {
    /// The key of its signature, if it has one.
    pub signature: Option<String>,
    /// Its inputs, in order.
    pub inputs: Vec<TensorSummary>,
    /// Its outputs, in order.
    pub outputs: Vec<TensorSummary>,
}

/// An input or output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorSummary {
    /// Its name in the signature, or else the tensor's.
    pub name: String,
    /// Its shape and element type.
    pub ty: Type,
}

impl GraphSummary {
    pub(crate) fn of(ir: &Ir, function: OpId) -> Self {
        let tensors = |ports: Vec<Port>, types: &[Type]| {
            ports
                .into_iter()
                .zip(types)
                .map(|(port, &ty)| TensorSummary { name: port.name, ty })
                .collect()
        };
        let entry = EntryPoint::of(ir, function);
        let (inputs, outputs) = Func::signature(ir, function);
        Self {
            signature: entry.signature,
            inputs: tensors(entry.inputs, inputs),
            outputs: tensors(entry.outputs, outputs),
        }
    }
}

impl fmt::Display for GraphSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(signature) = &self.signature {
            writeln!(f, "signature {}", printable(signature))?;
        }
        for (role, tensors) in [("input", &self.inputs), ("output", &self.outputs)] {
            for (name, ty) in abridged(tensors) {
                write!(f, "{role:<9} {}: {}", printable(&name), describe(ty))?;
                if let Some(mapping) = ty.quantization().and_then(|uniform| uniform.mappings.only())
                {
                    write!(
                        f,
                        ", scale {}, zero point {}",
                        mapping.scale as f32, mapping.zero_point
                    )?;
                }
                writeln!(f)?;
            }
        }
        Ok(())
    }
}

/// The names and types of `tensors`. A long run that differs only in a number, as the layers' caches do, is one entry.
fn abridged(tensors: &[TensorSummary]) -> Vec<(String, Type)> {
    const MAX_LISTED: usize = 8;
    let stem = |tensor: &TensorSummary| tensor.name.trim_end_matches(char::is_numeric).to_owned();
    let entries = |run: &[TensorSummary]| match run {
        [first, .., last] if run.len() > MAX_LISTED => {
            vec![(format!("{} to {}", first.name, last.name), first.ty)]
        }
        _ => run.iter().map(|tensor| (tensor.name.clone(), tensor.ty)).collect(),
    };
    tensors.chunk_by(|a, b| a.ty == b.ty && stem(a) == stem(b)).flat_map(entries).collect()
}

impl Summary {
    pub(crate) fn of_tflite(ir: &Ir, layout: &Layout, rnn: Rnn) -> Self {
        let runtime = Some(layout.min_runtime_version().to_string());
        let mut summary = Self::new(ir, layout.ops(), layout.size(), runtime);
        summary.add_notes(ir, rnn);
        summary.metadata = MetadataSummary::of(ir);
        summary
    }

    #[cfg(feature = "stablehlo")]
    pub(crate) fn of_stablehlo(ir: &Ir, size: u64, version: Option<String>) -> Self {
        let computes =
            |&op: &OpId| !ir.has(op, tensorkiln_ir::Traits::CONSTANT) && !ir.results(op).is_empty();
        let ops = ir.walk(ir.root()).into_iter().filter(computes);
        Self::new(ir, &Vec::from_iter(ops.map(|op| ir.def(op).short_name())), size, version)
    }

    fn new(ir: &Ir, ops: &[&'static str], size: u64, min_runtime_version: Option<String>) -> Self {
        let graphs = Func::all_public(ir)
            .into_iter()
            .map(|function| GraphSummary::of(ir, function))
            .collect();
        let mut counts = IndexMap::<_, usize>::new();
        for &name in ops {
            *counts.entry(name).or_default() += 1;
        }
        let mut ops: Vec<_> = counts.into_iter().collect();
        ops.sort_by_key(|&(name, count)| (Reverse(count), name));
        Self {
            graphs,
            ops,
            size,
            min_runtime_version,
            notes: Vec::new(),
            snr: None,
            accuracy: None,
            report: None,
            verified: None,
            bundle: None,
            metadata: None,
        }
    }

    fn add_notes(&mut self, ir: &Ir, rnn: Rnn) {
        let ops = ir.walk(ir.root());
        if ops.iter().any(|&op| ir.is::<tfl::State>(op)) {
            let advice = "call reset_all_variables() before each new sequence";
            self.notes
                .push(format!("a fused recurrent op keeps its state between calls; {advice}"));
        }
        let loops = ops.iter().filter(|&&op| rnn == Rnn::Fused && ir.is::<tfl::While>(op));
        let reason = |&op: &OpId| ir.attrs(op).get::<String>(tfl::passes::NOT_FUSED);
        self.notes
            .extend(loops.filter_map(reason).map(|why| format!("a loop is not fused: {why}")));
        let advice = |custom: tfl::Custom| {
            let who = if custom.comes_with_litert() {
                "an op resolver other than LiteRT's"
            } else {
                "the application"
            };
            format!("{who} must register the custom op {:?}", custom.custom_code)
        };
        self.notes
            .extend(IndexSet::<_>::from_iter(ops.iter().filter_map(|&op| ir.get(op)).map(advice)));
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.report.iter().try_for_each(|report| writeln!(f, "{report}\n"))?;
        self.graphs.iter().try_for_each(|graph| write!(f, "{graph}"))?;
        let kinds: Vec<_> =
            self.ops.iter().map(|(name, count)| format!("{count} {name}")).collect();
        let total: usize = self.ops.iter().map(|(_, count)| count).sum();
        writeln!(f, "ops       {total}{}{}", if total == 0 { "" } else { ": " }, kinds.join(", "))?;
        self.bundle.iter().try_for_each(|bundle| write!(f, "{bundle}"))?;
        self.metadata.iter().try_for_each(|metadata| write!(f, "{metadata}"))?;
        write!(f, "size      {}", Size(self.size))?;
        self.min_runtime_version
            .iter()
            .try_for_each(|version| write!(f, ", for runtime {version} or later"))?;
        self.accuracy.iter().try_for_each(|accuracy| write_worst_outputs(f, accuracy))?;
        self.verified.iter().try_for_each(|verified| write!(f, "\n{verified}"))?;
        self.notes.iter().try_for_each(|note| write!(f, "\nnote      {note}"))
    }
}

pub(crate) fn write_worst_outputs(f: &mut fmt::Formatter<'_>, accuracy: &Accuracy) -> fmt::Result {
    let worst = [
        ("noise", accuracy.noisiest(), "below the signal"),
        ("labels", accuracy.least_agreeing(), "to the source's"),
        ("tokens", accuracy.most_diverging(), "of the source"),
    ];
    for (heading, output, relation) in worst {
        let Some(OutputAccuracy { name, score, rows, .. }) = output else { continue };
        write!(f, "\n{heading:<9} {score} {relation} on {} samples", accuracy.samples)?;
        if accuracy.outputs.iter().any(|other| other.name != *name) {
            write!(f, ", at worst, in {}", printable(name))?;
        }
        if let Some(RowAccuracy { top1, cosine, .. }) = rows {
            write!(
                f,
                "\nquality   top-1 agreement {:.1}% and cosine {cosine:.4} with the source",
                100.0 * top1
            )?;
        }
    }
    Ok(())
}

/// A tensor's type as it is stored, such as `f32[1, ?]`.
pub(crate) fn describe(ty: Type) -> String {
    format!("{}{}", ty.stored().element(), ty.shape().map(ToString::to_string).unwrap_or_default())
}

/// A number of bytes, which displays in a fitting unit.
pub(crate) struct Size(pub(crate) u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            bytes @ 0..1_000 => write!(f, "{bytes} bytes"),
            bytes @ 1_000..1_000_000 => write!(f, "{:.1} kB", bytes as f64 / 1e3),
            bytes => write!(f, "{:.1} MB", bytes as f64 / 1e6),
        }
    }
}

/// Escapes the control and invisible characters of `text`, for a terminal.
pub(crate) fn printable(text: &str) -> String {
    let escaped =
        |c| if matches!(c, '"' | '\'' | '\\') { c.to_string() } else { c.escape_debug().collect() };
    text.chars().map(escaped).collect()
}
