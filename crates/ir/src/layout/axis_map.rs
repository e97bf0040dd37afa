//! Axis maps: which axes of an op's operands and results correspond.

use super::Permutation;

/// A label for each axis of a tensor, as in an einsum, in ascending order. Axes that share a label
/// stay adjacent, like the parts of an axis that a reshape splits. An axis of size 1 may have no
/// label, and can then go anywhere.
pub type Labels = Vec<Option<usize>>;

/// Which axes of an op's operands and results correspond. The op must stay correct under any order
/// of its labels, apart from the pinned ones.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AxisMap {
    /// The positions of the operands that have a layout, and their labels.
    pub operands: Vec<(usize, Labels)>,
    /// The labels of each result.
    pub results: Vec<Labels>,
    /// The labels that must keep their places, such as the axis of a softmax.
    pub pinned: Vec<usize>,
    /// How many ops another layout adds, to reorder sizes that are only known at run time.
    pub added_ops: usize,
}

/// How an op's labels, operands and results are permuted in one candidate layout.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Arrangement {
    /// How the labels are reordered.
    pub labels: Permutation,
    /// The positions of the operands that have a layout, and how each is transposed.
    pub operands: Vec<(usize, Permutation)>,
    /// How each result is transposed.
    pub results: Vec<Permutation>,
}

/// An operand or a result, by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Port {
    Operand(usize),
    Result(usize),
}

impl AxisMap {
    /// The map of an op that has no other constraints.
    pub fn new(operands: Vec<(usize, Labels)>, results: Vec<Labels>) -> Self {
        Self { operands, results, ..Self::default() }
    }

    fn ports(&self) -> impl Iterator<Item = (Port, &Labels)> {
        let operands = self.operands.iter().map(|(at, labels)| (Port::Operand(*at), labels));
        let results = self.results.iter().enumerate();
        operands.chain(results.map(|(at, labels)| (Port::Result(at), labels)))
    }

    /// The arrangement in which `port` is transposed `by` a permutation. Labels that the port
    /// lacks keep their places.
    pub(super) fn arrange(&self, port: Port, by: &Permutation) -> Option<Arrangement> {
        let (_, given) = self.ports().find(|(other, _)| *other == port)?;
        let count = self.ports().flat_map(|(_, labels)| labels).flatten().max();
        let mut order: Vec<usize> = (0..count.map_or(0, |last| last + 1)).collect();
        for (place, label) in distinct(given).into_iter().zip(distinct(&by.apply(given)?)) {
            order[place] = label;
        }
        let labels = Permutation::new(order)?;
        let places = labels.inverse();
        let labelled = |order: &Permutation| {
            Vec::from_iter(order.axes().iter().copied().filter(|&axis| given[axis].is_some()))
        };
        let keeps_groups = labelled(&sorted(given, &places)) == labelled(by);
        let keeps_pin = self.pinned.iter().all(|&label| labels.axes().get(label) == Some(&label));
        if !keeps_groups || !keeps_pin {
            return None;
        }
        let order_of = |other, own| if other == port { by.clone() } else { sorted(own, &places) };
        let operands =
            self.operands.iter().map(|(at, labels)| (*at, order_of(Port::Operand(*at), labels)));
        let results =
            self.results.iter().enumerate().map(|(at, labels)| order_of(Port::Result(at), labels));
        Some(Arrangement { operands: operands.collect(), results: results.collect(), labels })
    }
}

fn distinct(labels: &Labels) -> Vec<usize> {
    let mut distinct: Vec<usize> = labels.iter().copied().flatten().collect();
    distinct.dedup();
    distinct
}

/// Orders axes by the `places` of their labels. Those without a label stay.
fn sorted(labels: &Labels, places: &Permutation) -> Permutation {
    let mut axes: Vec<usize> = (0..labels.len()).collect();
    let slots: Vec<usize> = axes.iter().copied().filter(|&axis| labels[axis].is_some()).collect();
    let mut moved = slots.clone();
    moved.sort_by_key(|&axis| labels[axis].map(|label| places.axes()[label]));
    slots.into_iter().zip(moved).for_each(|(slot, axis)| axes[slot] = axis);
    Permutation::new(axes).expect("axes were only reordered")
}
