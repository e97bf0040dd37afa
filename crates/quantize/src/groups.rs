//! Tensors that share a scale, found by union-find, and the range of each such group.
//!
//! A tie can always be met by a cast, so grouping is a matter of accuracy and not of correctness. An operand
//! joins the group of its op's result unless that would make it coarser for its other readers.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::quant::{Scaling, Storage, Uniform};
use tensorkiln_ir::{Ir, Owner, Use, Value};

use crate::partition::Partition;
use crate::program::{activations, is_control_flow, operand};
use crate::statistics::Record;
use crate::ties::{Kernels, Tie, Width, kernel_type};
use crate::{Backend, Range, clipping};

/// Two tensors share a group if the narrower range is at least this part of their hull.
const ALIKE: f64 = 0.75;
/// Headroom that 16-bit ranges leave for values that calibration has not seen.
pub(crate) const WIDE_HEADROOM: f32 = 1.5;

pub(crate) type Records<'a> = FxHashMap<Value, &'a Record>;

#[derive(Clone, Default)]
pub(crate) struct Group {
    /// The type that the model or a kernel prescribes.
    pub(crate) pin: Option<Uniform>,
    /// The range for the fewest bits in which an op takes or gives its members.
    pub(crate) range: Option<Range>,
    /// The range for ops that take its members in 16 bits, which need no clipping.
    unclipped: Option<Range>,
    /// The uses of its members that do more than select from them within the group.
    readers: usize,
}

pub(crate) struct Groups {
    partition: Partition<Value>,
    groups: FxHashMap<Value, Group>,
    /// For each operand that is tied, a member of the group whose scale it must have.
    pub(crate) tied: FxHashMap<Use, (Value, Width)>,
    /// How each value is stored that some tie or kernel gives as integers.
    pub(crate) stored: FxHashMap<Value, Width>,
}

impl Groups {
    pub(crate) fn new(
        ir: &Ir,
        backend: &dyn Backend,
        kernels: &Kernels,
        ties: &[Tie],
        records: &Records,
    ) -> Self {
        let mut this = Self::singletons(ir, kernels, ties);
        let reads = |used: &Use| backend.reads_elements(ir, used.user);
        let values = activations(ir);
        for &value in &values {
            let kernel = ir.defining_op(value).and_then(|op| kernels.get(&op)?.ok());
            let pin = match kernel {
                Some((Width { bits, .. }, Scaling::Fixed(mappings))) => {
                    Some(Uniform::new(Storage::full(bits, true), mappings[usize::from(bits == 16)]))
                }
                _ => None,
            };
            let range = records.get(&value).map(|record| record.range);
            let readers = ir.uses(value).filter(reads).count();
            this.groups.insert(value, Group { pin, range, unclipped: None, readers });
        }
        for tie in ties {
            for &receiver in &tie.receivers {
                let declared =
                    || Group { pin: kernel_type(ir, receiver).cloned(), ..Group::default() };
                this.groups.entry(this.leader(receiver)).or_insert_with(declared);
                this.merge(tie.receivers[0], receiver);
            }
        }
        let selected: FxHashSet<Use> =
            ties.iter().flat_map(|tie| this.join_sources(ir, tie)).collect();

        // The observed ranges have decided the groups. Each now gets the range that its readers need.
        this.groups.values_mut().for_each(|group| group.range = None);
        let is_read =
            |&member: &Value| ir.uses(member).any(|used| reads(&used) && !selected.contains(&used));
        for value in values.into_iter().filter(is_read) {
            let record = records.get(&value).copied();
            let wanted =
                record.map(|record| this.wanted_range(ir, backend, kernels, value, record));
            let group = this.group_mut(value);
            group.range = Range::hull_of([group.range, wanted]);
            group.unclipped = Range::hull_of([group.unclipped, record.map(wide_range)]);
        }
        // What nothing reads still needs a type.
        let unread: Vec<_> =
            records.iter().filter(|(value, _)| this.of(**value).range.is_none()).collect();
        unread.into_iter().for_each(|(&value, record)| this.cover(value, Some(record.range)));
        // A table holds rows that calibration has not seen.
        for (tie, used) in
            ties.iter().flat_map(|tie| tie.sources.iter().map(move |used| (tie, used)))
        {
            let table = ir.constant(operand(ir, *used)).filter(|table| table.uniform().is_none());
            if this.of(tie.receivers[0]).range.is_some() {
                this.cover(tie.receivers[0], table.and_then(|table| Range::of(table.to_vec())));
            }
        }
        this
    }

    /// Each tensor in a group of its own.
    fn singletons(ir: &Ir, kernels: &Kernels, ties: &[Tie]) -> Self {
        // What control flow gives is stored as its ties say.
        let computing = kernels.iter().filter(|(op, _)| !is_control_flow(ir, **op));
        let integer_ops =
            computing.filter_map(|(&op, kernel)| Some((ir.results(op), kernel.ok()?.0)));
        let given = integer_ops.chain(ties.iter().map(|tie| (&tie.receivers[..], tie.width)));
        let stored = given
            .flat_map(|(values, width)| values.iter().map(move |&value| (value, width)))
            .collect();
        let tied = ties
            .iter()
            .flat_map(|tie| tie.sources.iter().map(|&used| (used, (tie.receivers[0], tie.width))));
        Self {
            partition: Partition::new(),
            groups: FxHashMap::default(),
            tied: tied.collect(),
            stored,
        }
    }

    /// The member by which the group of `value` is known.
    pub(crate) fn leader(&self, value: Value) -> Value {
        self.partition.find(value)
    }

    pub(crate) fn of(&self, value: Value) -> &Group {
        static UNKNOWN: Group = Group { pin: None, range: None, unclipped: None, readers: 0 };
        self.groups.get(&self.leader(value)).unwrap_or(&UNKNOWN)
    }

    /// The range that the group of `value` covers, if that is known.
    pub(crate) fn range(&self, value: Value) -> Option<Range> {
        let group = self.of(value);
        group.pin.as_ref().map(Range::covered_by).or(group.range)
    }

    /// Like [`range`](Self::range), for integers of `bits` bits.
    pub(crate) fn range_in(&self, value: Value, bits: u32) -> Option<Range> {
        let group = self.of(value);
        let unclipped = group.unclipped.filter(|_| bits == 16 && group.pin.is_none());
        Range::hull_of([self.range(value), unclipped])
    }

    fn group_mut(&mut self, value: Value) -> &mut Group {
        self.groups.entry(self.leader(value)).or_default()
    }

    /// Widens the range of the group of `value` to hold `range`.
    fn cover(&mut self, value: Value, range: Option<Range>) {
        let group = self.group_mut(value);
        group.range = Range::hull_of([group.range, range]);
    }

    /// If both groups are pinned, the pin of `earlier` stays.
    fn merge(&mut self, earlier: Value, later: Value) {
        let leaders = [earlier, later].map(|member| self.leader(member));
        if leaders[0] == leaders[1] {
            return;
        }
        let [first, second] = leaders.map(|leader| self.groups.remove(&leader).unwrap_or_default());
        self.partition.merge(earlier, later);
        let merged = Group {
            pin: first.pin.or(second.pin),
            range: Range::hull_of([first.range, second.range]),
            unclipped: None,
            readers: first.readers + second.readers,
        };
        self.groups.insert(self.leader(earlier), merged);
    }

    /// Merges the sources of `tie` with its receivers where that loses nothing. Gives those that then
    /// need no range of their own.
    fn join_sources(&mut self, ir: &Ir, tie: &Tie) -> Vec<Use> {
        let receiver = tie.receivers[0];
        let mut selected = Vec::new();
        let sources: Vec<Value> = tie.sources.iter().map(|&used| operand(ir, used)).collect();
        for (&used, &source) in
            tie.sources.iter().zip(&sources).filter(|(_, source)| ir.constant(**source).is_none())
        {
            let from = self.of(source);
            let to = self.of(receiver);
            let own_reads =
                sources.iter().filter(|&&other| self.leader(other) == self.leader(source)).count();
            let is_private = tie.selects && from.readers <= own_reads;
            let joins = match (&from.pin, &to.pin) {
                _ if self.leader(source) == self.leader(receiver) => true,
                (Some(from), Some(to)) => from == to,
                (None, Some(_)) => is_private,
                (Some(pin), None) => {
                    let fits = |seen: Range| {
                        seen.hull(Range::covered_by(pin)).width()
                            <= Range::covered_by(pin).width() * 1.01
                    };
                    sources.iter().all(|&source| self.of(source).pin.as_ref() == Some(pin))
                        || to.range.is_some_and(fits)
                }
                (None, None) => {
                    let is_alike = from
                        .range
                        .zip(to.range)
                        .is_some_and(|(a, b)| a.width() >= ALIKE * a.hull(b).width());
                    sources.len() == 1 || is_private || is_alike
                }
            };
            if joins {
                self.merge(source, receiver);
                if tie.selects {
                    let group = self.group_mut(source);
                    group.readers = group.readers.saturating_sub(1);
                    selected.push(used);
                }
            }
        }
        selected
    }

    /// The range that `value` alone would get. Inputs and outputs are never clipped, since callers see their extremes.
    fn wanted_range(
        &self,
        ir: &Ir,
        backend: &dyn Backend,
        kernels: &Kernels,
        value: Value,
        record: &Record,
    ) -> Range {
        let is_function = |op: Option<_>| op.is_some_and(|op| ir.is::<Func>(op));
        let is_input = matches!(ir.owner(value), Owner::Argument(block, _) if is_function(ir.block_owner(block)));
        let is_output =
            ir.users(value).any(|op| ir.next_op(op).is_none() && is_function(ir.parent_op(op)));
        let of_users = ir.users(value).filter_map(|op| Some(kernels.get(&op)?.ok()?.0.bits));
        let bits =
            of_users.chain(self.stored.get(&value).map(|width| width.bits)).min().unwrap_or(8);
        match bits {
            _ if record.histogram.is_empty() => record.range,
            16 => wide_range(record),
            _ if is_input || is_output => record.range,
            _ => clipping::clipped(ir, backend, value, record, bits),
        }
    }
}

/// A range that was given, and not measured, gets no headroom.
fn wide_range(record: &Record) -> Range {
    let room = if record.histogram.is_empty() { 1.0 } else { WIDE_HEADROOM };
    Range { low: record.range.low * room, high: record.range.high * room }
}
