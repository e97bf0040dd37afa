//! The value of a formula at one place of a loop nest, as a vector.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::DType;

use super::arithmetic::{Lanes, Operand};
use super::code::{Code, Name, memref, scalar, stored, vector};
use crate::expr::{BufferId, Expr, Node, Place};
use crate::kernel::Buffer;
use crate::layout::Layout;
use crate::{Error, Result};

/// Neighbouring positions of a loop nest.
#[derive(Clone)]
pub(super) struct Point {
    /// The first: along each axis, perhaps a loop's counter, plus a number.
    pub(super) first: Vec<(Option<Name>, usize)>,
    /// The axis along which they lie.
    pub(super) axis: usize,
    pub(super) lanes: usize,
}

impl Point {
    pub(super) fn moved(&self, axis: usize, distance: usize) -> Self {
        let mut moved = self.clone();
        moved.first[axis].1 += distance;
        moved
    }

    fn lane(&self, lane: usize) -> Self {
        Self { lanes: 1, ..self.moved(self.axis, lane) }
    }
}

/// Writes the body of one function.
pub(super) struct Writer<'a> {
    pub(super) code: Code,
    pub(super) buffers: &'a [Buffer],
    /// The buffers that it takes, each with the type that it reads or writes there.
    pub(super) parameters: IndexSet<(BufferId, DType)>,
}

pub(super) fn buffer_type(buffer: &Buffer, dtype: DType) -> String {
    memref(dtype, buffer.length * buffer.dtype.size() / dtype.size())
}

impl Writer<'_> {
    pub(super) fn lanes(&mut self, count: usize) -> Lanes<'_> {
        Lanes { code: &mut self.code, count }
    }

    /// `reduced` is what [`Node::Reduced`] stands for.
    pub(super) fn element(&mut self, expr: &Expr, at: &Point, reduced: &str) -> Result<Name> {
        self.shared(expr, at, reduced, &mut FxHashMap::default())
    }

    fn shared(
        &mut self,
        expr: &Expr,
        at: &Point,
        reduced: &str,
        done: &mut FxHashMap<*const Node, Name>,
    ) -> Result<Name> {
        if let Some(name) = done.get(&Rc::as_ptr(&expr.node)) {
            return Ok(name.clone());
        }
        let name = match &*expr.node {
            Node::Literal(scalar) => self.lanes(at.lanes).literal(scalar),
            Node::Reduced => reduced.to_owned(),
            Node::Position(layout) => self.position(layout, at, expr.dtype),
            Node::Load(place) => self.load(place, at, expr.dtype)?,
            Node::Apply(primitive, parts) => {
                let operand = |part: &Expr| {
                    let number = if let Node::Literal(scalar) = &*part.node {
                        scalar.uniform_value()
                    } else {
                        None
                    };
                    Ok(Operand {
                        name: self.shared(part, at, reduced, done)?,
                        dtype: part.dtype,
                        number,
                    })
                };
                let operands = parts.iter().map(operand).collect::<Result<Vec<_>>>()?;
                let missing = || {
                    Error::during("writing code")(format!(
                        "{primitive:?} of {} has no instruction",
                        expr.dtype
                    ))
                };
                self.lanes(at.lanes).apply(primitive, &operands, expr.dtype).ok_or_else(missing)?
            }
        };
        Ok(done.entry(Rc::as_ptr(&expr.node)).or_insert(name).clone())
    }

    /// Where `layout` points at the first of `at`, after so many `jumps` of such steps.
    fn offset(&mut self, layout: &Layout, at: &Point, jumps: &[(Name, isize)]) -> Name {
        let along = at.first.iter().zip(&layout.strides).filter(|(_, step)| **step != 0);
        let fixed = layout.offset
            + along.clone().map(|((_, number), step)| *number as isize * step).sum::<isize>();
        let counters = along.filter_map(|((counter, _), step)| Some((counter.as_ref()?, step)));
        let mut sum = self.code.index(0);
        for (count, step) in counters.chain(jumps.iter().map(|(count, step)| (count, step))) {
            let step = self.code.index(step);
            let distance =
                self.code.value(format!("arith.muli {count}, {step} overflow<nsw> : index"));
            sum = self.code.value(format!("arith.addi {sum}, {distance} overflow<nsw> : index"));
        }
        let fixed = self.code.index(fixed);
        self.code.value(format!("arith.addi {sum}, {fixed} overflow<nsw> : index"))
    }

    fn position(&mut self, layout: &Layout, at: &Point, dtype: DType) -> Name {
        let first = self.offset(layout, at, &[]);
        let wide = vector(DType::I64, at.lanes);
        let first = self.code.value(format!("arith.index_cast {first} : index to i64"));
        let first = self.code.value(format!("vector.broadcast {first} : i64 to {wide}"));
        let distances: Vec<isize> =
            (0..at.lanes as isize).map(|lane| lane * layout.strides[at.axis]).collect();
        let distances = self.code.value(format!("arith.constant dense<{distances:?}> : {wide}"));
        let all = self.code.value(format!("arith.addi {first}, {distances} : {wide}"));
        self.lanes(at.lanes).convert(&all, DType::I64, dtype)
    }

    /// The operands that name the element of `place` at the first of `at`, with the buffer's type.
    fn address(&mut self, place: &Place, at: &Point, dtype: DType) -> Result<String> {
        let mut jumps = Vec::new();
        for jump in &place.jumps {
            let count = self.element(&jump.count, &at.lane(0), "")?;
            let count = self.lanes(1).convert(&count, jump.count.dtype, DType::I64);
            let count =
                self.code.value(format!("vector.extract {count}[0] : i64 from vector<1xi64>"));
            let [low, high] =
                [0, jump.last].map(|end| self.code.value(format!("arith.constant {end} : i64")));
            let count = self.code.value(format!("arith.maxsi {count}, {low} : i64"));
            let count = self.code.value(format!("arith.minsi {count}, {high} : i64"));
            jumps.push((
                self.code.value(format!("arith.index_cast {count} : i64 to index")),
                jump.step,
            ));
        }
        let offset = self.offset(&place.layout, at, &jumps);
        let (number, _) = self.parameters.insert_full((place.buffer, dtype));
        Ok(format!("%b{number}[{offset}] : {}", buffer_type(&self.buffers[place.buffer], dtype)))
    }

    fn load(&mut self, place: &Place, at: &Point, dtype: DType) -> Result<Name> {
        let element = scalar(stored(dtype));
        let whole = vector(stored(dtype), at.lanes);
        let one = |this: &mut Self, lane| {
            this.address(place, &at.lane(lane), dtype)
                .map(|address| this.code.value(format!("memref.load {address}")))
        };
        let loaded = match Some(place.layout.strides[at.axis])
            .filter(|_| !place.jumps_along(at.axis))
        {
            Some(0) => one(self, 0).map(|loaded| {
                self.code.value(format!("vector.broadcast {loaded} : {element} to {whole}"))
            })?,
            Some(1) => self
                .address(place, at, dtype)
                .map(|address| self.code.value(format!("vector.load {address}, {whole}")))?,
            _ => {
                let each = (0..at.lanes).map(|lane| one(self, lane)).collect::<Result<Vec<_>>>()?;
                self.code.value(format!("vector.from_elements {} : {whole}", each.join(", ")))
            }
        };
        Ok(self.lanes(at.lanes).convert(&loaded, stored(dtype), dtype))
    }

    pub(super) fn store(
        &mut self,
        value: &str,
        place: &Place,
        at: &Point,
        dtype: DType,
    ) -> Result<()> {
        let value = self.lanes(at.lanes).convert(value, dtype, stored(dtype));
        let whole = vector(stored(dtype), at.lanes);
        if place.layout.strides[at.axis] == 1 {
            let address = self.address(place, at, dtype)?;
            self.code.line(format_args!("vector.store {value}, {address}, {whole}"));
            return Ok(());
        }
        for lane in 0..at.lanes {
            let address = self.address(place, &at.lane(lane), dtype)?;
            let one = self.code.value(format!(
                "vector.extract {value}[{lane}] : {} from {whole}",
                scalar(stored(dtype))
            ));
            self.code.line(format_args!("memref.store {one}, {address}"));
        }
        Ok(())
    }
}
