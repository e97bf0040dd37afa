//! Calibration statistics, by the names of tensors.

mod json;

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::drift::Drifts;
use crate::histogram::Histogram;
use crate::{Range, Result};

/// The fractions of each end of a range at which the harm of clipping is measured.
pub(crate) const CLIPPED_TO: [f32; 8] = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2];
/// For the low end and the high end, the noise in the outputs if it is clipped to each of [`CLIPPED_TO`], as a share of
/// their power.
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
    /// It is empty if it is not known, and so is `sensitivity`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) variance: Vec<f32>,
    /// The noise in the outputs, as a share of their power, if each element of the channel has noise of variance 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) sensitivity: Vec<f32>,
}

impl Statistics {
    pub(crate) fn of(records: impl Iterator<Item = (String, Record)>) -> Self {
        Self { named: records.collect(), ..Self::default() }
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
