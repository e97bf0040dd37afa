//! Accuracy metrics for the outputs of a quantized program: signal-to-noise ratio, agreement of labels, or divergence.

use std::fmt;
use std::iter::zip;

use indexmap::IndexMap;
use tensorkiln_ir::dialects::func::{EntryPoint, Func};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Ir, Symbol, Value};

use crate::noise::{Energy, power};
use crate::{Backend, Detections, Sample, tokens};

/// Below this many decibels the noise is a third of the signal, and a model counts as ruined.
pub const RUINED_BELOW: f64 = 10.0;
/// The share of wrong labels at which a model counts as ruined.
const TOLERATED_MISSES: f64 = 0.1;

/// The decibels under which an output is refused: [`RUINED_BELOW`], unless the goal `min_snr` is lower.
pub fn least_accepted(min_snr: Option<f64>) -> f64 {
    min_snr.map_or(RUINED_BELOW, |goal| goal.min(RUINED_BELOW))
}

/// The accuracy of every output of every signature.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Accuracy {
    /// The outputs that have elements, by signature. The logits of a language model are listed twice: with their ratio,
    /// and with their divergence.
    pub outputs: Vec<OutputAccuracy>,
    /// The number of samples that were measured.
    pub samples: usize,
}

/// The accuracy of one output, over all samples of its signature.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OutputAccuracy {
    /// Its name, after its signature's key and a `/` if there are several signatures.
    pub name: String,
    /// How near it is to the float model's.
    pub score: Score,
    /// Top-1 agreement and cosine similarity, if the output has rows of numbers, as a classifier or an embedding does.
    pub rows: Option<RowAccuracy>,
}

/// How near the rows of an output are, which run along its last axis.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct RowAccuracy {
    /// The share of them whose greatest element is at the right place: the top-1 agreement.
    pub top1: f64,
    /// Their mean cosine similarity to the right ones.
    pub cosine: f64,
}

/// A measure of how near an output is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Score {
    /// The signal-to-noise ratio of numbers, in decibels. It is infinite if there is no noise.
    Snr(f64),
    /// For labels, such as an argmax, of which none is nearer to the right one than another.
    Agreement {
        /// How many are wrong.
        misses: usize,
        /// How many there are.
        total: usize,
    },
    /// For the logits of a language model: the mean Kullback-Leibler divergence of their softmax.
    Divergence(f64),
}

/// What the elements of an output stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputKind {
    /// Numbers, also integers such as pixels or counts.
    Magnitudes,
    /// Classes, truth values or words.
    Labels,
    /// Each row lists the best few, among which near ties change places.
    Ranking,
}

impl Score {
    /// The ratio by which outputs are ranked and held to a goal.
    ///
    /// Labels meet any goal unless their misses exceed a tenth by two standard deviations, so that a near tie among few
    /// samples ruins nothing. Logits meet any goal unless their perplexity doubles.
    pub fn decibels(self) -> f64 {
        match self {
            Self::Snr(decibels) => decibels,
            Self::Agreement { misses, total } => {
                let expected = TOLERATED_MISSES * total as f64;
                let deviation = (expected * (1.0 - TOLERATED_MISSES)).sqrt();
                match misses as f64 > expected + 2.0 * deviation {
                    true => 10.0 * (total as f64 / misses as f64).log10(),
                    false => f64::INFINITY,
                }
            }
            Self::Divergence(_) if self.noise() <= power(RUINED_BELOW) => f64::INFINITY,
            Self::Divergence(_) => -10.0 * self.noise().log10(),
        }
    }

    /// The power of the noise as a share of the signal's.
    pub(crate) fn noise(self) -> f64 {
        match self {
            Self::Snr(decibels) => power(decibels),
            Self::Agreement { misses, total } => misses as f64 / total as f64,
            Self::Divergence(divergence) => divergence / tokens::FULL_DIVERGENCE,
        }
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Snr(decibels) => write!(f, "{decibels:.1} dB"),
            Self::Agreement { .. } => write!(f, "{:.1}% equal", 100.0 * (1.0 - self.noise())),
            Self::Divergence(divergence) => {
                write!(f, "about {:.2} times the perplexity", divergence.exp())
            }
        }
    }
}

impl RowAccuracy {
    /// Rows of zeros have no direction, and do not count.
    fn of<'a>(pairs: impl Iterator<Item = (&'a Tensor, &'a Tensor)>) -> Option<Self> {
        let greatest = |row: &[f32]| (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b]));
        let product = |a: &[f32], b: &[f32]| {
            zip(a, b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>()
        };
        let [mut count, mut agreeing, mut cosines] = [0.0; 3];
        for (expected, found) in pairs {
            let is_comparable = expected.sizes() == found.sizes() && expected.dtype().is_float();
            let length = *expected.sizes().last().filter(|&&length| length > 1 && is_comparable)?;
            for (right, row) in
                zip(expected.elements().chunks(length), found.elements().chunks(length))
            {
                if product(right, right).is_normal() {
                    let cosine =
                        product(right, row) / (product(right, right) * product(row, row)).sqrt();
                    count += 1.0;
                    agreeing += f64::from(greatest(right) == greatest(row));
                    cosines += if cosine.is_finite() { cosine } else { 0.0 };
                }
            }
        }
        (count > 0.0).then(|| Self { top1: agreeing / count, cosine: cosines / count })
    }
}

impl Accuracy {
    /// Compares what was expected of a program for each sample with what it gave. `ir` is its form in floats.
    /// Rows take another pass over the outputs, so they are measured only `with_rows`.
    pub(crate) fn between<'a>(
        ir: &Ir,
        backend: &dyn Backend,
        all: impl Iterator<Item = (&'a Sample, [&'a [Tensor]; 2])>,
        with_rows: bool,
    ) -> Self {
        let mut calls = IndexMap::<Symbol, Vec<_>>::new();
        all.for_each(|(sample, outputs)| calls.entry(sample.function).or_default().push(outputs));
        let mut outputs = Vec::new();
        for function in Func::all_public(ir) {
            let Some(own) = ir.symbol(function).and_then(|name| calls.get(&name)) else { continue };
            let Some(body) = ir.body(function) else { continue };
            let entry = EntryPoint::of(ir, function);
            let detections = Detections::of(ir, backend, function);
            let paired = |&outputs: &[&[Tensor]; 2]| match &detections {
                Some(detections) => detections.paired(outputs),
                None => outputs.map(<[_]>::to_vec),
            };
            let own = Vec::from_iter(own.iter().map(paired));
            let key = entry.signature.filter(|_| calls.len() > 1).map(|key| key + "/");
            for (at, (port, &value)) in zip(entry.outputs, ir.yielded(body)).enumerate() {
                let pairs = own.iter().map(|[expected, found]| (&expected[at], &found[at]));
                let name = key.clone().unwrap_or_default() + &port.name;
                let kind = kind(ir, backend, value);
                let rows = (with_rows && detections.is_none() && kind == OutputKind::Magnitudes)
                    .then(|| RowAccuracy::of(pairs.clone()))
                    .flatten();
                let of_tokens = tokens::are_logits(ir, value).then(|| divergence(pairs.clone()));
                let scores = [(score(kind, pairs), rows), (of_tokens.flatten(), None)];
                outputs.extend(scores.into_iter().filter_map(|(score, rows)| {
                    Some(OutputAccuracy { name: name.clone(), score: score?, rows })
                }));
            }
        }
        Self { outputs, samples: calls.values().map(Vec::len).sum() }
    }

    /// The [`decibels`](Score::decibels) of the worst output.
    pub fn decibels(&self) -> f64 {
        self.outputs.iter().map(|output| output.score.decibels()).fold(f64::INFINITY, f64::min)
    }

    /// The output of numbers that has the most noise, unless none has any.
    pub fn noisiest(&self) -> Option<&OutputAccuracy> {
        self.worst(|score| matches!(score, Score::Snr(decibels) if decibels < f64::INFINITY))
    }

    /// The output of labels that agrees least.
    pub fn least_agreeing(&self) -> Option<&OutputAccuracy> {
        self.worst(|score| matches!(score, Score::Agreement { .. }))
    }

    /// The logits of tokens that diverge most.
    pub fn most_diverging(&self) -> Option<&OutputAccuracy> {
        self.worst(|score| matches!(score, Score::Divergence(_)))
    }

    fn worst(&self, counts: fn(Score) -> bool) -> Option<&OutputAccuracy> {
        let counted = self.outputs.iter().filter(|output| counts(output.score));
        counted.max_by(|a, b| a.score.noise().total_cmp(&b.score.noise()))
    }
}

/// Follows integers back to the op that made them of floats.
fn kind(ir: &Ir, backend: &dyn Backend, mut value: Value) -> OutputKind {
    let dtype = |value: Value| ir.ty(value).expressed().dtype();
    let is_float = |value: Value| {
        dtype(value).is_some_and(|dtype| dtype.is_float() || dtype.complex_part().is_some())
    };
    if is_float(value) {
        return OutputKind::Magnitudes;
    }
    let are_numbers = dtype(value).is_some_and(DType::is_integer);
    while let Some(op) = ir.defining_op(value) {
        if let Some(kind) = backend.kind_of_integers(ir, op).filter(|_| are_numbers) {
            return kind;
        }
        match ir.operands(op).iter().find(|&&operand| ir.constant(operand).is_none()) {
            Some(&operand) if !is_float(operand) => value = operand,
            _ => break,
        }
    }
    OutputKind::Labels
}

/// `None` if there are no elements.
fn score<'a>(
    kind: OutputKind,
    pairs: impl Iterator<Item = (&'a Tensor, &'a Tensor)> + Clone,
) -> Option<Score> {
    let total = pairs.clone().map(|(expected, found)| expected.len().max(found.len())).sum();
    let score = if kind == OutputKind::Magnitudes {
        let energies = pairs.map(|(expected, found)| Energy::between(expected, found));
        Score::Snr(energies.sum::<Energy>().decibels())
    } else {
        let equal: usize = pairs.map(|(expected, found)| count_equal(kind, expected, found)).sum();
        Score::Agreement { misses: total - equal, total }
    };
    (total > 0).then_some(score)
}

fn divergence<'a>(pairs: impl Iterator<Item = (&'a Tensor, &'a Tensor)>) -> Option<Score> {
    let rows = pairs.filter_map(|(expected, found)| tokens::divergences(expected, found).ok());
    let rows = Vec::from_iter(rows.flatten());
    let mean = rows.iter().sum::<f64>() / rows.len() as f64;
    (!rows.is_empty()).then_some(Score::Divergence(mean.max(0.0)))
}

fn count_equal(kind: OutputKind, expected: &Tensor, found: &Tensor) -> usize {
    if let Some((expected, found)) = expected.to_strings().zip(found.to_strings()) {
        return zip(expected, found).filter(|(a, b)| a == b).count();
    }
    let row_length = match expected.sizes().last() {
        Some(&length) if kind == OutputKind::Ranking => length.max(1),
        _ => 1,
    };
    let expected = expected.to_vec::<i64>();
    let mut found = found.to_vec::<i64>();
    let in_row = |(wanted, row): (&[i64], &mut [i64])| {
        row.sort_unstable();
        wanted.iter().filter(|label| row.binary_search(label).is_ok()).count().min(row.len())
    };
    zip(expected.chunks(row_length), found.chunks_mut(row_length)).map(in_row).sum()
}
