//! The value of a formula at one place of a loop nest, and the loads and stores that it takes.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::DType;

use super::arithmetic;
use super::builder::Builder;
use super::microkernels::Microkernels;
use super::pointer::Pointer;
use super::value::Value;
use crate::program::{Expr, Jump, Node, Operation, Place};

/// Neighbouring positions of a loop nest.
#[derive(Clone)]
pub(super) struct Point<'c> {
    /// The first: along each axis, perhaps a loop's counter, plus a number.
    pub(super) first: Vec<(Option<Value<'c>>, usize)>,
    /// The axis along which they lie.
    pub(super) axis: usize,
    pub(super) lanes: usize,
    /// What [`Node::Reduced`] stands for there.
    pub(super) reduced: Option<Value<'c>>,
}

impl<'c> Point<'c> {
    pub(super) fn moved(&self, axis: usize, distance: usize) -> Self {
        let mut moved = self.clone();
        moved.first[axis].1 += distance;
        moved
    }

    pub(super) fn counted(&self, axis: usize, counter: Value<'c>) -> Self {
        let mut counted = self.clone();
        counted.first[axis].0 = Some(counter);
        counted
    }

    fn lane(&self, lane: usize) -> Self {
        Self { lanes: 1, reduced: None, ..self.moved(self.axis, lane) }
    }
}

/// A pointer, and a number of elements after it.
pub(super) type Address<'c> = (Pointer<'c>, isize);

/// Writes the formulas of one kernel.
pub(super) struct Elements<'c> {
    pub(super) builder: &'c Builder<'c>,
    pub(super) isa: &'static dyn Microkernels,
    pub(super) parameters: Vec<Pointer<'c>>,
    /// The axis along which places may be packed.
    pub(super) column: usize,
    /// An operation that had no instruction. The module is then discarded.
    pub(super) missing: Cell<Option<(Operation, DType)>>,
}

/// The values of the parts of a formula at one point.
type Done<'c> = FxHashMap<*const Node, Value<'c>>;

/// The type in which elements are stored.
fn stored(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

/// The bytes of so many `elements`, of which those of 4 bits come in pairs.
pub(super) fn in_bytes(elements: Value<'_>, dtype: DType) -> Value<'_> {
    if dtype == DType::I4 { elements >> 1 } else { elements * dtype.size() as i64 }
}

impl<'c> Elements<'c> {
    pub(super) fn value(&self, expr: &Expr, at: &Point<'c>) -> Value<'c> {
        self.part(expr, at, &mut Done::default())
    }

    fn part(&self, expr: &Expr, at: &Point<'c>, done: &mut Done<'c>) -> Value<'c> {
        if let Some(&value) = done.get(&Rc::as_ptr(&expr.node)) {
            return value;
        }
        let value = match &*expr.node {
            Node::Literal(scalar) => self.builder.literal(scalar, at.lanes),
            Node::Reduced => at.reduced.expect("only a kernel's value has it"),
            Node::Load(place) => self.load(place, at, done),
            Node::Apply(operation, parts) => {
                let operands = Vec::from_iter(parts.iter().map(|part| self.part(part, at, done)));
                let applied = arithmetic::apply(self.isa, *operation, parts, &operands, expr.dtype);
                self.or_missing(applied, *operation, expr.dtype, at.lanes)
            }
        };
        done.insert(Rc::as_ptr(&expr.node), value);
        value
    }

    /// `value`, or else some value of `dtype` in its place.
    pub(super) fn or_missing(
        &self,
        value: Option<Value<'c>>,
        operation: Operation,
        dtype: DType,
        lanes: usize,
    ) -> Value<'c> {
        value.unwrap_or_else(|| {
            self.missing.set(Some((operation, dtype)));
            self.builder.integer(dtype, 0).splat(lanes)
        })
    }

    /// From one lane of `at` to the next.
    fn lane_stride(&self, place: &Place, axis: usize) -> isize {
        place
            .column_stride
            .filter(|_| axis == self.column)
            .map_or(place.stride(axis), |stride| stride as isize)
    }

    /// Where `place` is at the first of `at`, after its jumps by these `counts`.
    pub(super) fn address(
        &self,
        place: &Place,
        at: &Point<'c>,
        counts: &[Value<'c>],
    ) -> Address<'c> {
        let counters =
            at.first.iter().zip(&place.layout.strides).filter_map(|(&(counter, _), &stride)| {
                counter.filter(|_| stride != 0).map(|counter| counter * stride as i64)
            });
        let jumps = place
            .jumps
            .iter()
            .zip(counts)
            .map(|(jump, &count)| self.limited(jump, count) * jump.step as i64);
        let start = self.parameters[place.buffer];
        let pointer = counters
            .chain(jumps)
            .fold(start, |pointer, distance| pointer.plus(in_bytes(distance, place.dtype)));
        let fixed = at
            .first
            .iter()
            .enumerate()
            .map(|(axis, &(_, number))| number as isize * self.lane_stride(place, axis));
        (pointer, place.layout.offset + fixed.sum::<isize>())
    }

    fn limited(&self, jump: &Jump, count: Value<'c>) -> Value<'c> {
        let word = self.builder.word;
        match count.dtype {
            _ if jump.is_in_range => count.to(word),
            dtype if dtype.bits() < word.bits() => count.to(word).max(0).min(jump.last as i64),
            _ => count.max(0).min(jump.last as i64).to(word),
        }
    }

    /// So many neighbouring elements of `dtype`.
    pub(super) fn run(
        &self,
        (pointer, offset): Address<'c>,
        dtype: DType,
        lanes: usize,
    ) -> Value<'c> {
        if dtype != DType::I4 {
            return pointer
                .offset(offset * dtype.size() as isize)
                .load(stored(dtype), lanes)
                .to(dtype);
        }
        let skipped = offset.rem_euclid(2) as usize;
        let pairs =
            pointer.offset(offset.div_euclid(2)).load(DType::I8, (skipped + lanes).div_ceil(2));
        // Each half goes to a byte of its own, and then extends its sign. Vectors shift 16 bits best.
        let wide = pairs.to(DType::U8).to(DType::U16);
        let halves = ((wide | wide << 4) & 0x0F0F).bits_as(DType::I8).part(skipped, lanes);
        (halves ^ 8) - 8
    }

    fn load(&self, place: &Place, at: &Point<'c>, done: &mut Done<'c>) -> Value<'c> {
        let stride = self.lane_stride(place, at.axis);
        if !place.jumps_along(at.axis) {
            let counts =
                Vec::from_iter(place.jumps.iter().map(|jump| self.value(&jump.count, &at.lane(0))));
            let one = |lane: usize| {
                self.run(self.address(place, &at.lane(lane), &counts), place.dtype, 1)
            };
            return match stride {
                0 => one(0).splat(at.lanes),
                1 => self.run(self.address(place, at, &counts), place.dtype, at.lanes),
                _ => Value::concat(&Vec::from_iter((0..at.lanes).map(one))),
            };
        }
        let counts =
            Vec::from_iter(place.jumps.iter().map(|jump| self.part(&jump.count, at, done)));
        if let ([Jump { step: 1, last: 255, .. }], &[indices]) = (&place.jumps[..], &counts[..])
            && (stride, place.dtype.bits(), indices.dtype) == (0, 8, DType::U8)
            && let (table, offset) = self.address(place, at, &[])
            && let Some(entries) = self.isa.look_up(table.offset(offset), indices)
        {
            return entries.to(place.dtype);
        }
        let one = |lane: usize| {
            let counts = Vec::from_iter(counts.iter().map(|count| count.lane(lane)));
            self.run(self.address(place, &at.lane(lane), &counts), place.dtype, 1)
        };
        Value::concat(&Vec::from_iter((0..at.lanes).map(one)))
    }

    /// The jumps of `place` must be the same in all lanes.
    pub(super) fn store(&self, value: Value<'c>, place: &Place, at: &Point<'c>) {
        let value = value.to(stored(value.dtype));
        let counts =
            Vec::from_iter(place.jumps.iter().map(|jump| self.value(&jump.count, &at.lane(0))));
        let pointer = |lane: usize| {
            let (pointer, offset) = self.address(place, &at.lane(lane), &counts);
            pointer.offset(offset * value.dtype.size() as isize)
        };
        match self.lane_stride(place, at.axis) {
            1 => pointer(0).store(value),
            _ => (0..at.lanes).for_each(|lane| pointer(lane).store(value.lane(lane))),
        }
    }
}
