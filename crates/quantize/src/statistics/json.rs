//! Statistics as JSON. Every earlier format stays readable.

use std::collections::BTreeMap;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use tensorkiln_ir::Diagnostic;

use super::{Clipping, PerChannel, Record, Statistics};
use crate::drift::Drifts;
use crate::histogram::Histogram;
use crate::{Error, Range, Result};

const FORMAT: u32 = 2;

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

    fn insert(
        &mut self,
        Entry { name, pattern, min, max, histogram, channels, clipping }: Entry,
    ) -> Result<(), Diagnostic> {
        let range = Range { low: min, high: max }.checked().map_err(Diagnostic::invalid)?;

        if !channels.iter().all(PerChannel::is_sound) {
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

        let mut records = self.named.values().chain(self.patterns.iter().map(|(_, record)| record));
        if self.raised.is_empty() && self.drifts.is_empty() && records.all(Record::fits_format_1) {
            return format!("{{\"format\": 1, \"tensors\": [\n{lines}\n]}}\n");
        }
        let raised = serde_json::to_string(&self.raised).expect("they are strings");
        let drifts = serde_json::to_string(&self.drifts).expect("they are numbers");
        format!(
            "{{\"format\": {FORMAT}, \"tensors\": [\n{lines}\n],\n\"raised\": {raised},\n\"drifts\": {drifts}}}\n"
        )
    }
}

impl Record {
    fn fits_format_1(&self) -> bool {
        let is_plain = |channels: &PerChannel| {
            channels.count.is_none()
                && channels.variance.is_empty()
                && channels.sensitivity.is_empty()
        };
        self.clipping.is_none() && self.channels.as_ref().is_none_or(is_plain)
    }
}

impl PerChannel {
    fn is_sound(&self) -> bool {
        let is_whole =
            |list: &Vec<f32>| list.len() == self.min.len() && list.iter().all(|x| x.is_finite());
        let is_power =
            |list: &Vec<f32>| list.is_empty() || is_whole(list) && list.iter().all(|&x| x >= 0.0);
        [&self.min, &self.max, &self.mean].into_iter().all(is_whole)
            && [&self.variance, &self.sensitivity].into_iter().all(is_power)
    }
}
