//! What calibration found, by the names of tensors, and its form in JSON.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use tensorkiln_ir::Diagnostic;

use crate::drift::Drifts;
use crate::histogram::Histogram;
use crate::{Error, Range, Result};

const FORMAT: u32 = 2;

/// Parts of the distance from 0 to an end of a tensor's range.
pub(crate) const CLIPPED_TO: [f32; 8] = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2];
/// The noise in the outputs, as a share of their power, if the low end is clipped to each of those, and the high one.
pub(crate) type Clipping = [[f32; CLIPPED_TO.len()]; 2];

/// The values that tensors take, by name or by a pattern for names.
#[derive(Clone, Debug, Default)]
pub struct Statistics {
    pub(crate) named: BTreeMap<String, Record>,
    patterns: Vec<(Regex, Record)>,
    /// The layers that needed more precision, each with the scheme that it had and the one that it got.
    pub(crate) raised: BTreeMap<String, [String; 2]>,
    pub(crate) drifts: Drifts,
}

/// The values of one tensor. Without a histogram, its range is used as it is.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) range: Range,
    pub(crate) histogram: Histogram,
    pub(crate) channels: Option<PerChannel>,
    pub(crate) clipping: Option<Clipping>,
}

impl Record {
    /// Whether a few vast values, such as stand-ins for infinity, would leave the others no step at all.
    pub(crate) fn is_unbounded(&self) -> bool {
        let magnitude = self.range.magnitude();
        let dwarfs = |median: f32| magnitude > 65536.0 * f64::from(median);
        magnitude > 1e30
            || magnitude > 1e6 && self.histogram.median_magnitude().is_some_and(dwarfs)
            || self.histogram.has_non_finite()
    }
}

impl From<Range> for Record {
    fn from(range: Range) -> Self {
        Self { range, histogram: Histogram::default(), channels: None, clipping: None }
    }
}

/// Figures for each position along the last axis.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PerChannel {
    pub(crate) min: Vec<f32>,
    pub(crate) max: Vec<f32>,
    pub(crate) mean: Vec<f32>,
    /// The number of values that each had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) count: Option<usize>,
    /// Empty if it is not known, as is the next.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) variance: Vec<f32>,
    /// The noise in the outputs, as a share of their power, if each element of the channel has noise of variance 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) sensitivity: Vec<f32>,
}

#[derive(Deserialize)]
struct Header {
    format: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    #[serde(default, rename = "format")]
    _format: u32,
    tensors: Vec<Entry>,
    #[serde(default)]
    raised: BTreeMap<String, [String; 2]>,
    #[serde(default)]
    drifts: Drifts,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pattern: Option<String>,
    min: f32,
    max: f32,
    #[serde(default, skip_serializing_if = "Histogram::is_empty")]
    histogram: Histogram,
    #[serde(skip_serializing_if = "Option::is_none")]
    channels: Option<PerChannel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    clipping: Option<Clipping>,
}

impl Statistics {
    /// Reads what [`to_json`](Self::to_json) or a person wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        if let Ok(Header { format: Some(format) }) = serde_json::from_str(text)
            && format > FORMAT
        {
            return Err(Error::Format(format));
        }
        let Stored { tensors, raised, drifts, .. } = serde_json::from_str(text)?;
        let mut statistics = Self { raised, drifts, ..Self::default() };
        for (entry, number) in tensors.into_iter().zip(1..) {
            statistics.insert(entry).map_err(|problem| Error::Entry {
                part: "tensor",
                number,
                problem,
            })?;
        }
        Ok(statistics)
    }

    /// Gives the tensor called `name` this range.
    pub fn set(&mut self, name: &str, range: Range) -> Result<()> {
        self.named.insert(name.to_owned(), range.checked()?.into());
        Ok(())
    }

    /// Gives this range to each tensor that no entry so far matches.
    pub fn set_default(&mut self, range: Range) -> Result<()> {
        self.patterns.push((Regex::new(".*").expect("it is valid"), range.checked()?.into()));
        Ok(())
    }

    fn insert(
        &mut self,
        Entry { name, pattern, min, max, histogram, channels, clipping }: Entry,
    ) -> Result<(), Diagnostic> {
        let range = Range { low: min, high: max }.checked().map_err(Diagnostic::invalid)?;
        let is_sound = |channels: &PerChannel| {
            let is_whole = |list: &Vec<f32>| {
                list.len() == channels.min.len() && list.iter().all(|x| x.is_finite())
            };
            let is_power = |list: &Vec<f32>| {
                list.is_empty() || is_whole(list) && list.iter().all(|&x| x >= 0.0)
            };
            [&channels.min, &channels.max, &channels.mean].into_iter().all(is_whole)
                && [&channels.variance, &channels.sensitivity].into_iter().all(is_power)
        };
        if !channels.iter().all(is_sound) {
            return Err(Diagnostic::invalid(
                "each channel needs a finite min, max and mean, and no variance or sensitivity below 0",
            ));
        }
        let record = Record { range, histogram, channels, clipping };
        match (name, pattern) {
            (Some(name), None) => drop(self.named.insert(name, record)),
            (None, Some(pattern)) => {
                let regex = Regex::new(&pattern).map_err(|why| {
                    Diagnostic::invalid(format!("{pattern:?} is no regular expression: {why}"))
                })?;
                self.patterns.push((regex, record));
            }
            _ => return Err(Diagnostic::invalid("it needs either a name or a pattern")),
        }
        Ok(())
    }

    /// The statistics with a line per tensor, in the oldest format that holds them.
    pub fn to_json(&self) -> String {
        let line = |name, pattern, record: &Record| {
            let Record { range: Range { low, high }, histogram, channels, clipping } =
                record.clone();
            let entry = Entry { name, pattern, min: low, max: high, histogram, channels, clipping };
            serde_json::to_string(&entry).expect("records hold nothing that JSON cannot")
        };
        let named = self.named.iter().map(|(name, record)| line(Some(name.clone()), None, record));
        let patterns =
            self.patterns.iter().map(|(regex, record)| line(None, Some(regex.to_string()), record));
        let lines: Vec<_> = named.chain(patterns).collect();
        let lines = lines.join(",\n");
        let is_weighed = |record: &Record| {
            let has_more = |channels: &PerChannel| {
                channels.count.is_some()
                    || !channels.variance.is_empty()
                    || !channels.sensitivity.is_empty()
            };
            record.clipping.is_some() || record.channels.as_ref().is_some_and(has_more)
        };
        let mut records = self.named.values().chain(self.patterns.iter().map(|(_, record)| record));
        if self.raised.is_empty() && self.drifts.is_empty() && !records.any(is_weighed) {
            return format!("{{\"format\": 1, \"tensors\": [\n{lines}\n]}}\n");
        }
        let raised = serde_json::to_string(&self.raised).expect("they are strings");
        let drifts = serde_json::to_string(&self.drifts).expect("they are numbers");
        format!(
            "{{\"format\": {FORMAT}, \"tensors\": [\n{lines}\n],\n\"raised\": {raised},\n\"drifts\": {drifts}}}\n"
        )
    }

    /// The record of this name, or else that of the first pattern which occurs in it.
    pub(crate) fn get(&self, name: &str) -> Option<&Record> {
        self.named.get(name).or_else(|| self.by_pattern(name))
    }

    pub(crate) fn by_pattern(&self, name: &str) -> Option<&Record> {
        Some(&self.patterns.iter().find(|(regex, _)| regex.is_match(name))?.1)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.named.is_empty() && self.patterns.is_empty()
    }

    /// The measured entries that may belong to other tensors than the `names` that they have now.
    /// Ops of one name are told apart by number, so if one is gone, the others may have moved up.
    pub(crate) fn renumbered(&self, names: &[String]) -> BTreeSet<&str> {
        fn stem(name: &str) -> &str {
            let numbered =
                name.rsplit_once(';').filter(|(_, number)| number.parse::<u32>().is_ok());
            numbered.map_or(name, |(stem, _)| stem)
        }
        let known: FxHashSet<_> = names.iter().collect();
        let measured = self.named.iter().filter(|(_, record)| !record.histogram.is_empty());
        let (present, gone): (Vec<_>, Vec<_>) =
            measured.map(|(name, _)| name).partition(|name| known.contains(name));
        let stems: FxHashSet<_> = gone.into_iter().map(|name| stem(name)).collect();
        present.into_iter().map(String::as_str).filter(|name| stems.contains(stem(name))).collect()
    }

    /// The names and patterns that match none of `names`.
    pub(crate) fn idle_entries(&self, names: &[String]) -> Vec<&str> {
        let known: FxHashSet<_> = names.iter().collect();
        let named = self.named.keys().filter(|name| !known.contains(name)).map(String::as_str);
        let patterns = self.patterns.iter().map(|(regex, _)| regex);
        named
            .chain(
                patterns
                    .filter(|pattern| !names.iter().any(|name| pattern.is_match(name)))
                    .map(Regex::as_str),
            )
            .collect()
    }
}
