//! Static and dynamic slices, and `dynamic_update_slice`.

use tensorkiln_ir::tensor::Span;
use tensorkiln_ir::text::{List, Parser, Syntax};

use super::prelude::*;
use super::syntax::{parse_ending, print_ending};

pub(super) const OPS: OpList = ops![Slice, RealDynamicSlice, DynamicSlice, DynamicUpdateSlice];

fn span(start: i64, limit: i64, stride: i64, size: Dim) -> Result<Span> {
    let fits = 0 <= start
        && start <= limit
        && stride > 0
        && size.get().is_none_or(|size| limit as usize <= size);
    ensure!(fits, "{start}:{limit}:{stride} is not a range of an axis of size {size}");
    Ok(Span { begin: Some(start), end: Some(limit), step: stride })
}

/// A range of each axis.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.slice", pure, implements(Semantics), with = SLICE_SYNTAX)]
pub struct Slice {
    /// The input.
    pub operand: Value,
    /// The first position along each axis.
    pub start_indices: Ints,
    /// The position at which each axis stops.
    pub limit_indices: Ints,
    /// The step along each axis.
    pub strides: Ints,
}

const RANGES: [&str; 3] = ["start_indices", "limit_indices", "strides"];

/// `%x [0:4, 1:9:2] : signature`
const SLICE_SYNTAX: Syntax = Syntax::Custom {
    parse: |p, state| {
        let range = |p: &mut Parser<'_>| {
            let start = p.integer()?;
            let limit = p.expect(":").and_then(|()| p.integer())?;
            Ok([start, limit, if p.eat(":") { p.integer()? } else { 1 }])
        };
        let operand = p.operand()?;
        let ranges = p.delimited(["[", "]"], range)?;
        for (at, name) in RANGES.into_iter().enumerate() {
            state.attrs.set(name, Ints(ranges.iter().map(|range| range[at]).collect()));
        }
        parse_ending(p, state, &[operand])
    },
    print: |p, op| {
        let slice: Slice = p.ir().get(op)?;
        let ranges = slice.ranges().ok()?.map(|[start, limit, stride]| match stride {
            1 => format!("{start}:{limit}"),
            _ => format!("{start}:{limit}:{stride}"),
        });
        print_ending(
            p.space().value(slice.operand).text(format_args!(" [{}]", List(ranges))),
            op,
            &RANGES,
        )
    },
};

impl Slice {
    fn ranges(&self) -> Result<impl Iterator<Item = [i64; 3]> + Clone> {
        let rank = self.strides.len();
        ensure!(
            self.start_indices.len() == rank && self.limit_indices.len() == rank,
            "each axis needs a range"
        );
        Ok((0..rank)
            .map(|axis| [self.start_indices[axis], self.limit_indices[axis], self.strides[axis]]))
    }
}

impl Semantics for Slice {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = m[self.operand].with_rank(self.strides.len())?;
        let axes = self.ranges()?.zip(x.dims()?);
        let spans = axes.map(|([start, limit, stride], &size)| span(start, limit, stride, size));
        let spans = spans.collect::<Result<Vec<_>>>()?;
        let sizes = spans.iter().map(|span| Dim::new(span.resolve(i64::MAX as usize).1));
        Ok(x.slice(&spans)?.with_shape(&Shape::new(sizes))?.into())
    }
}

/// A [`Slice`] whose ranges are operands.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.real_dynamic_slice", pure, implements(Semantics))]
#[op(syntax = "{operands} {attrs} : {signature}")]
pub struct RealDynamicSlice {
    /// The input.
    pub operand: Value,
    /// The first position along each axis.
    pub start_indices: Value,
    /// The position at which each axis stops.
    pub limit_indices: Value,
    /// The step along each axis.
    pub strides: Value,
}

impl Semantics for RealDynamicSlice {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.operand];
        let lists = [self.start_indices, self.limit_indices, self.strides];
        let [starts, limits, strides] =
            lists.map(|list| m[list].with_shape(&Shape::of(&[x.rank()?]))?.ints());
        let start_indices = Ints(starts?);
        let limit_indices = Ints(limits?);
        let strides = Ints(strides?);
        Slice { operand: self.operand, start_indices, limit_indices, strides }.define(m)
    }
}

/// The scalars that say where a block starts.
fn corner(m: &Math, x: Value, starts: &[Value]) -> Result<Vec<Term>> {
    m[x].with_rank(starts.len())?;
    let start = |&start: &Value| {
        let dtype = m[start].dtype();
        ensure!(
            dtype.is_integer() && dtype == m[starts[0]].dtype(),
            "the starts must be integers of one type"
        );
        m[start].with_rank(0)?.to_index()
    };
    starts.iter().map(start).collect()
}

/// A block of fixed size from a computed start, which is moved so that the block lies inside.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.dynamic_slice", pure, implements(Semantics))]
#[op(syntax = "{operands}, sizes = {slice_sizes} {attrs} : {signature}")]
pub struct DynamicSlice {
    /// The input.
    pub operand: Value,
    /// The first position along each axis.
    pub start_indices: Vec<Value>,
    /// The size to read along each axis.
    pub slice_sizes: Ints,
}

impl Semantics for DynamicSlice {
    fn define(&self, m: &Math) -> Result<Terms> {
        let mut x = m[self.operand].with_rank(self.slice_sizes.len())?;
        let sizes = self.slice_sizes.dims()?;
        for (axis, start) in corner(m, self.operand, &self.start_indices)?.iter().enumerate() {
            span(0, self.slice_sizes[axis], 1, x.dims()?[axis])?;
            x = x.slice_from(axis, start, sizes[axis])?;
        }
        Ok(x.with_shape(&Shape::new(sizes))?.into())
    }
}

/// Replaces a block from a computed start, which is moved so that the block lies inside.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.dynamic_update_slice", pure, implements(Semantics))]
#[op(syntax = "{operands} {attrs} : {signature}")]
pub struct DynamicUpdateSlice {
    /// The input.
    pub operand: Value,
    /// The block's new contents.
    pub update: Value,
    /// The first position along each axis.
    pub start_indices: Vec<Value>,
}

impl Semantics for DynamicUpdateSlice {
    fn define(&self, m: &Math) -> Result<Terms> {
        let start = match &corner(m, self.operand, &self.start_indices)?[..] {
            [] => Term::from_ints(DType::I32, &[]),
            starts => Term::stack(starts, 0)?,
        };
        Ok(m[self.operand].dynamic_update_slice(&m[self.update], &start)?.into())
    }
}
