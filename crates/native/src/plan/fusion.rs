//! Chooses the [bands](super::bands), by dynamic programming over each run of kernels. On a microcontroller they
//! lower the peak of memory. Elsewhere they lower the traffic beyond the cache: a softmax, a norm, attention or
//! an inverted residual block then works on a few rows at a time.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::bands::{Band, Chain, NeedsMoreRows, View};
use super::memory::Lifetimes;
use super::step::{Rows, Step};
use super::tiles::Tiled;
use crate::Machine;
use crate::program::{Accesses, Buffer, Program, Statement};

/// The most kernels in a band. A padded layer has five.
const MAX_KERNELS: usize = 64;
/// The most outer loops, such as a batch and the heads of attention.
const MAX_OUTER_LOOPS: usize = 2;
/// The rows per round that are tried, as multiples of the fewest.
const MULTIPLES: [usize; 12] = [1, 2, 3, 4, 6, 7, 8, 12, 14, 24, 48, 96];
/// A product needs so many rows per round to fill its tiles.
const MIN_PRODUCT_ROWS: usize = 12;
/// Threads share out the rounds, and each repeats those that warm up.
const MIN_ROUNDS: usize = 4;
/// What a kernel's call costs, as bytes from beyond the cache.
const CALL_COST: f64 = 300.0;

/// One way to run some neighbouring kernels.
struct Choice {
    kernels: Range<usize>,
    /// The band, with the sizes of its outer loops. A kernel alone has none.
    band: Option<(Vec<usize>, Band)>,
    /// The bytes of the workspace that are in use meanwhile.
    memory: usize,
    /// How much longer it takes than the kernels alone.
    cost: f64,
}

pub(super) fn fuse(program: Program<Tiled>, machine: &Machine) -> Program<Step> {
    let counts = program.access_counts();
    let lifetimes = Lifetimes::of(&program.body);
    let mut buffers = program.buffers;
    let mut times = lifetimes.of_work.iter().copied();
    let body = Statement::map_runs(program.body, &mut |kernels: Vec<Tiled>| {
        let times = Vec::from_iter(times.by_ref().take(kernels.len()));
        let run = Run {
            machine,
            kernels: &kernels,
            times,
            buffers: &buffers,
            counts: &counts,
            lifetimes: &lifetimes,
        };
        let chosen = run.best();
        let steps = chosen.into_iter().flat_map(|Choice { kernels: range, band, .. }| match band {
            Some((outer, band)) => {
                Step::of_band(&kernels[range], outer, band, &mut buffers, machine)
            }
            None => vec![Step::of_kernel(&kernels[range.start], &buffers, machine)],
        });
        steps.collect()
    });
    Program { buffers, body }
}

struct Run<'a> {
    machine: &'a Machine,
    kernels: &'a [Tiled],
    /// When each kernel runs, on the clock of `lifetimes`.
    times: Vec<usize>,
    buffers: &'a [Buffer],
    counts: &'a [usize],
    lifetimes: &'a Lifetimes,
}

impl Run<'_> {
    /// The choices that cover the run at the least cost, among those that have the lowest peak.
    fn best(&self) -> Vec<Choice> {
        let mut choices = Vec::from_iter((0..self.kernels.len()).map(|last| self.ending_at(last)));
        let mut peaks = vec![0];
        for ending in &choices {
            let peak =
                ending.iter().map(|choice| peaks[choice.kernels.start].max(choice.memory)).min();
            peaks.push(peak.unwrap_or(0));
        }
        let limit = peaks[self.kernels.len()];
        let mut costs = vec![(0.0, 0)];
        for ending in &choices {
            let allowed = ending.iter().enumerate().filter(|(_, choice)| choice.memory <= limit);
            let totals =
                allowed.map(|(at, choice)| (costs[choice.kernels.start].0 + choice.cost, at));
            costs.push(
                totals.min_by(|x, y| f64::total_cmp(&x.0, &y.0)).unwrap_or((f64::INFINITY, 0)),
            );
        }
        let mut chosen = Vec::new();
        let mut end = self.kernels.len();
        while end > 0 {
            let choice = choices[end - 1].swap_remove(costs[end].1);
            end = choice.kernels.start;
            chosen.push(choice);
        }
        chosen.reverse();
        chosen
    }

    /// The kernel at `last` alone, and the bands that it ends.
    fn ending_at(&self, last: usize) -> Vec<Choice> {
        let alone = last..last + 1;
        let mut choices = vec![Choice {
            memory: self.memory(&alone, None),
            kernels: alone,
            band: None,
            cost: 0.0,
        }];
        let Some(earliest) = self.earliest(last) else { return choices };
        let sink = &self.kernels[last].kernel;
        for outer in (0..sink.kept.min(MAX_OUTER_LOOPS + 1)).map(|count| &sink.sizes[..count]) {
            let kernels = &self.kernels[earliest..=last];
            let views =
                Vec::from_iter(kernels.iter().map(|tiled| View::new(tiled, outer, self.buffers)));
            for first in (earliest..last).filter(|&first| self.starts_a_buffer(first)) {
                let chain = Chain {
                    kernels: &kernels[first - earliest..],
                    views: &views[first - earliest..],
                    buffers: self.buffers,
                    counts: self.counts,
                    alignment: self.machine.alignment(),
                };
                let kernels = first..last + 1;
                choices.extend(self.best_band(&chain, outer).map(|(cost, band)| Choice {
                    memory: self.memory(&kernels, Some(&band)),
                    kernels,
                    band: Some((outer.to_vec(), band)),
                    cost,
                }));
            }
        }
        choices
    }

    fn starts_a_buffer(&self, at: usize) -> bool {
        self.lifetimes.spans[&self.kernels[at].kernel.target.buffer].start == self.times[at]
    }

    /// The first kernel that may share a band with the one at `last`, if any buffer since is worth it. In a band,
    /// nothing is written after it was read.
    fn earliest(&self, last: usize) -> Option<usize> {
        let mut written = FxHashSet::default();
        let candidates = (last.saturating_sub(MAX_KERNELS - 1)..=last).rev();
        let is_safe = |&at: &usize| {
            let accesses = self.kernels[at].accesses();
            written.insert(self.kernels[at].kernel.target.buffer);
            accesses.iter().all(|access| access.writes || !written.contains(&access.buffer))
        };
        let least =
            if self.machine.is_microcontroller() { 256 } else { self.machine.cache_bytes() / 16 };
        let is_large = |&at: &usize| {
            at < last && self.buffers[self.kernels[at].kernel.target.buffer].bytes() >= least
        };
        let safe = Vec::from_iter(candidates.take_while(is_safe));
        safe.iter().any(is_large).then(|| safe[safe.len() - 1])
    }

    /// The band of the whole `chain` with the best number of rows per round, and its cost.
    fn best_band(&self, chain: &Chain<'_>, outer: &[usize]) -> Option<(f64, Band)> {
        let size = chain.views.last()?.as_ref()?.size;
        let mut fewest = 1;
        let band = loop {
            match chain.band(fewest) {
                Ok(band) => break band,
                Err(NeedsMoreRows(factor)) if fewest * factor <= size => fewest *= factor,
                Err(_) => return None,
            }
        };
        if band.rows[0].is_none() || band.windows.is_empty() {
            return None;
        } else if self.machine.is_microcontroller() {
            let calls =
                band.rounds * outer.iter().product::<usize>() * band.rows.iter().flatten().count();
            return Some((calls as f64 * CALL_COST, band));
        }
        let steps = MULTIPLES.iter().map(|multiple| multiple * fewest).filter(|&step| step <= size);
        let bands = steps.filter_map(|step| chain.band(step).ok());
        let costed = bands.filter_map(|band| Some((self.traffic(chain, outer, &band)?, band)));
        costed.min_by(|x, y| f64::total_cmp(&x.0, &y.0))
    }

    /// The bytes from beyond the cache that `band` adds, which should be negative. `None` if it leaves a product
    /// too few rows, or threads too few rounds.
    fn traffic(&self, chain: &Chain<'_>, outer: &[usize], band: &Band) -> Option<f64> {
        let cache = self.machine.cache_bytes() as f64;
        let misses = |bytes: f64, fitting: f64| (bytes / fitting - 1.0).clamp(0.0, 1.0);
        let mut repeated = 0.0;
        let mut calls = 0.0;
        for ((tiled, view), rows) in chain.kernels.iter().zip(chain.views).zip(&band.rows) {
            let Some((view, rows)) = view.as_ref().zip(rows.as_ref()) else { continue };
            let has_other_rows = view.kept > outer.len() + 2;
            if tiled.kernel.factors().is_some() && !has_other_rows && rows.step < MIN_PRODUCT_ROWS {
                return None;
            }
            repeated += view.repeated_bytes(self.buffers) as f64;
            calls += CALL_COST;
        }
        let held = band.scratch as f64;
        let carried: f64 = band.windows.iter().map(|window| window.carried() as f64).sum();
        let passed: f64 = band.windows.iter().map(|window| window.advance as f64).sum();
        // What is read again comes in order, so much of the wait for it is hidden.
        let again = repeated * (0.05 + 0.5 * misses(held + repeated, cache));
        let round = calls + again + 3.0 * passed * misses(held, 0.4 * cache) + 0.3 * carried;
        let saved = band.windows.iter().map(|window| {
            let bytes = self.buffers[window.buffer].bytes() as f64;
            3.0 * bytes * (0.05 + misses(bytes, 0.3 * cache))
        });
        let loops: usize = outer.iter().product();
        let warm_up = band.rows.iter().flatten().map(Rows::warm_up).max().unwrap_or(0);
        let is_shareable = loops * band.rounds >= MIN_ROUNDS * warm_up.max(1);
        is_shareable.then(|| round * (loops * (band.rounds + warm_up)) as f64 - saved.sum::<f64>())
    }

    /// The bytes of the workspace that are in use while `kernels` run. They matter only on a microcontroller.
    fn memory(&self, kernels: &Range<usize>, band: Option<&Band>) -> usize {
        if !self.machine.is_microcontroller() {
            return 0;
        }
        let windows = band.map_or(&[][..], |band| &band.windows);
        let during = self.times[kernels.start]..self.times[kernels.end - 1] + 1;
        let shared = match band {
            None => self.lifetimes.overwritten(
                &self.kernels[kernels.start].kernel,
                during.start,
                self.buffers,
            ),
            Some(_) => None,
        };
        let is_whole = |buffer: usize| {
            self.buffers[buffer].is_workspace()
                && shared != Some(buffer)
                && windows.iter().all(|window| window.buffer != buffer)
        };
        let live = self
            .lifetimes
            .spans
            .iter()
            .filter(|(_, span)| span.start < during.end && during.start < span.end);
        let whole = live
            .filter(|(buffer, _)| is_whole(**buffer))
            .map(|(&buffer, _)| self.buffers[buffer].bytes());
        whole.sum::<usize>() + band.map_or(0, |band| band.scratch)
    }
}
