//! Scheduling for the least peak memory, by beam search over topological orders.
//!
//! The best order is NP-hard to find. The search adds one task at a time to the most promising partial
//! orders, so it is exact for a graph with few branches, and takes polynomial time for any.

use rustc_hash::FxHashSet;

/// How many partial orders of each length are kept.
const BEAM_WIDTH: usize = 64;
/// How many of the tasks that could come next are tried from each end of the list. Those at its
/// start keep to the given order, and those at its end tend to free what is live.
const CHOICES_PER_END: usize = 8;

/// A dependency graph of tasks, and the tensors that they read. Both are numbered in the order in
/// which they are added.
#[derive(Debug, Default)]
pub struct Dependencies {
    /// The bytes of the tensors that are there before any task runs.
    pub initial: u64,
    tasks: Vec<Task>,
    followers: Vec<Vec<usize>>,
    tensors: Vec<Tensor>,
}

/// Something that runs, such as an op.
#[derive(Debug, Default)]
pub struct Task {
    /// The earlier tasks that must run before.
    pub awaits: Vec<usize>,
    /// The tensors that it reads.
    pub reads: Vec<usize>,
    /// The bytes that it allocates, scratch memory included.
    pub writes: u64,
    /// The part of `writes` that is still live after it has run.
    pub leaves: u64,
}

#[derive(Debug)]
struct Tensor {
    bytes: u64,
    readers: Vec<usize>,
    outlives: bool,
}

/// The beginning of an order.
#[derive(Clone)]
struct Prefix {
    done: Vec<u64>,
    ready: Vec<usize>,
    live: u64,
    peak: u64,
}

fn is_in(set: &[u64], at: usize) -> bool {
    set[at / 64] >> (at % 64) & 1 == 1
}

impl Dependencies {
    /// Adds a tensor, which is freed after its last reader unless it `outlives` all tasks.
    pub fn add_tensor(&mut self, bytes: u64, outlives: bool) -> usize {
        self.tensors.push(Tensor { bytes, readers: Vec::new(), outlives });
        self.tensors.len() - 1
    }

    /// Adds a task. Its lists may name one thing several times.
    pub fn add_task(&mut self, mut task: Task) {
        let at = self.tasks.len();
        for list in [&mut task.awaits, &mut task.reads] {
            list.sort_unstable();
            list.dedup();
        }
        task.awaits.iter().for_each(|&earlier| self.followers[earlier].push(at));
        task.reads.iter().for_each(|&tensor| self.tensors[tensor].readers.push(at));
        self.tasks.push(task);
        self.followers.push(Vec::new());
    }

    /// The order with the lowest peak that the search finds.
    pub fn beam_search(&self) -> Vec<usize> {
        let count = self.tasks.len();
        // No order stays below what one task needs, so up to there only the live bytes tell prefixes apart.
        let needs = |task: &Task| {
            task.writes + task.reads.iter().map(|&at| self.tensors[at].bytes).sum::<u64>()
        };
        let mut beam = vec![Prefix {
            done: vec![0; count.div_ceil(64)],
            ready: (0..count).filter(|&at| self.tasks[at].awaits.is_empty()).collect(),
            live: self.initial,
            peak: self.tasks.iter().map(needs).max().unwrap_or(0),
        }];
        // For each length and prefix, the shorter prefix and the task that it was made from.
        let mut origins: Vec<Vec<(usize, usize)>> = Vec::new();
        for _ in 0..count {
            let mut choices = Vec::new();
            for (from, prefix) in beam.iter().enumerate() {
                let (early, late) = prefix.ready.split_at(prefix.ready.len().min(CHOICES_PER_END));
                for &next in early.iter().chain(late.iter().rev().take(CHOICES_PER_END)) {
                    let peak = prefix.peak.max(prefix.live + self.tasks[next].writes);
                    choices.push((peak, self.live_after(prefix, next), from, next));
                }
            }
            choices.sort_unstable();
            let mut longer = Vec::new();
            let mut made_from = Vec::new();
            let mut seen = FxHashSet::default();
            for (peak, live, from, next) in choices {
                let prefix = Prefix { peak, live, ..self.extended(&beam[from], next) };
                if seen.insert(prefix.done.clone()) {
                    longer.push(prefix);
                    made_from.push((from, next));
                }
                if longer.len() == BEAM_WIDTH {
                    break;
                }
            }
            beam = longer;
            origins.push(made_from);
        }
        let backwards = origins.iter().rev().scan(0, |prefix, made_from| {
            let (from, task) = made_from[*prefix];
            *prefix = from;
            Some(task)
        });
        let mut order: Vec<usize> = backwards.collect();
        order.reverse();
        order
    }

    /// A depth-first postorder, which computes nothing before it is needed. The beam search can
    /// miss this order when many branches are alike.
    pub fn depth_first(&self) -> Vec<usize> {
        let mut order = Vec::new();
        let mut is_seen = vec![false; self.tasks.len()];
        let ends = (0..self.tasks.len()).rev().filter(|&at| self.followers[at].is_empty());
        let mut stack: Vec<_> = ends.map(|at| (at, false)).collect();
        while let Some((at, is_ready)) = stack.pop() {
            if is_ready {
                order.push(at);
            } else if !std::mem::replace(&mut is_seen[at], true) {
                stack.push((at, true));
                stack.extend(self.tasks[at].awaits.iter().map(|&earlier| (earlier, false)));
            }
        }
        order
    }

    fn live_after(&self, prefix: &Prefix, next: usize) -> u64 {
        let is_freed = |tensor: &&Tensor| {
            !tensor.outlives
                && tensor
                    .readers
                    .iter()
                    .rev()
                    .all(|&reader| reader == next || is_in(&prefix.done, reader))
        };
        let read = self.tasks[next].reads.iter().map(|&at| &self.tensors[at]);
        prefix.live + self.tasks[next].leaves
            - read.filter(is_freed).map(|tensor| tensor.bytes).sum::<u64>()
    }

    fn extended(&self, prefix: &Prefix, next: usize) -> Prefix {
        let mut longer = prefix.clone();
        longer.done[next / 64] |= 1 << (next % 64);
        longer.ready.retain(|&task| task != next);
        for &follower in &self.followers[next] {
            if self.tasks[follower].awaits.iter().rev().all(|&task| is_in(&longer.done, task)) {
                longer
                    .ready
                    .insert(longer.ready.partition_point(|&task| task < follower), follower);
            }
        }
        longer
    }
}
