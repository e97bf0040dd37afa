//! The ops of StableHLO for which LiteRT has kernels, and its own `reduce_window`.

use std::iter::zip;

use tensorkiln_ir::tensor::{Binary, Dim, DimensionNumbers, Error, Padding, Shape, Window};
use tensorkiln_ir::{Datum, Diagnostic, Execute, Interpreter, OpId, RegionId};

use super::listed::{listed, terms};
use super::prelude::*;
use crate::builtin::Slot::{Bool as Flag, Int, Long, Longs, Subgraph, Subgraphs};

/// The operands of an op of two, which have one shape.
fn alike<'m>(m: &'m Math, inputs: &[Value]) -> Result<[&'m Term; 2]> {
    let [x, y] = terms(m, inputs)?;
    x.shape().unify(y.shape()).map(|_| [x, y])
}

/// What `function` means for elements of `dtype`.
fn for_type(function: Binary, dtype: DType) -> Binary {
    match function {
        Binary::Add | Binary::Max if dtype == Bool => Binary::Or,
        Binary::Mul | Binary::Min if dtype == Bool => Binary::And,
        _ => function,
    }
}

macro_rules! elementwise {
    ($($name:ident $text:literal $function:ident),*) => {
        listed! { ELEMENTWISE; $(#[op(pure, implements(Semantics))] $name $text;)* }
        $(impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let [x, y] = alike(m, &self.inputs)?;
                Ok(x.binary(for_type(Binary::$function, x.dtype()), y)?.into())
            }
        })*
    };
}

elementwise! {
    StablehloAdd "stablehlo_add" Add,
    StablehloMultiply "stablehlo_multiply" Mul,
    StablehloMaximum "stablehlo_maximum" Max,
    StablehloMinimum "stablehlo_minimum" Min,
    StablehloAnd "stablehlo_and" And,
    StablehloShiftLeft "stablehlo_shift_left" ShiftLeft
}

listed! { OPS;
    #[op(pure, implements(Semantics))]
    StablehloPad "stablehlo_pad"
    StablehloPad [Longs("edge_padding_low"), Longs("edge_padding_high"), Longs("interior_padding")] {
        #[op(default)]
        edge_padding_low: Vec<i64>,
        #[op(default)]
        edge_padding_high: Vec<i64>,
        #[op(default)]
        interior_padding: Vec<i64>,
    };
    #[op(pure, implements(Semantics))]
    StablehloGather "stablehlo_gather" StablehloGather [
        Longs("offset_dims"), Longs("collapsed_slice_dims"), Longs("start_index_map"), Long("index_vector_dim"),
        Longs("slice_sizes"), Flag("indices_are_sorted"),
    ] {
        #[op(default)]
        offset_dims: Vec<i64>,
        #[op(default)]
        collapsed_slice_dims: Vec<i64>,
        #[op(default)]
        start_index_map: Vec<i64>,
        #[op(default)]
        index_vector_dim: i64,
        #[op(default)]
        slice_sizes: Vec<i64>,
    };
    #[op(pure, implements(Semantics))]
    StablehloScatter "stablehlo_scatter" StablehloScatter [
        Flag("indices_are_sorted"), Longs("update_window_dims"), Longs("inserted_window_dims"),
        Longs("scatter_dims_to_operand_dims"), Long("index_vector_dim"), Flag("unique_indices"), Subgraph(0),
    ] {
        #[op(default)]
        update_window_dims: Vec<i64>,
        #[op(default)]
        inserted_window_dims: Vec<i64>,
        #[op(default)]
        scatter_dims_to_operand_dims: Vec<i64>,
        #[op(default)]
        index_vector_dim: i64,
        body: RegionId,
    };
    #[op(pure, implements(Semantics))]
    StablehloReduceWindow "stablehlo_reduce_window" StablehloReduceWindow [
        Longs("window_dimensions"), Longs("window_strides"), Longs("base_dilations"), Longs("window_dilations"),
        Longs("padding"), Subgraph(0),
    ] {
        #[op(default)]
        window_dimensions: Vec<i64>,
        #[op(default)]
        window_strides: Vec<i64>,
        #[op(default)]
        base_dilations: Vec<i64>,
        #[op(default)]
        window_dilations: Vec<i64>,
        #[op(default)]
        padding: Vec<i64>,
        body: RegionId,
    };
    /// The operands are the input, the initial value, and the window's sizes, strides and dilations.
    #[op(pure, implements(Semantics))]
    ReduceWindow "reduce_window" ReduceWindow [Int("reduce_function")] {
        #[op(default)]
        reduce_function: i32,
    };
    /// Runs the branch that its first operand picks, or else the last, on the other operands.
    #[op(effects_of_body, implements(Execute))]
    StablehloCase "stablehlo_case" StablehloCase [Subgraphs] {
        branches: Vec<RegionId>,
    };
}

/// The function that `body` is, or `None` if it has no op. The kernels look at no more than its op code.
fn function_of(m: &Math, body: RegionId) -> Result<Option<Binary>> {
    let ir = m.ir();
    let ops = ir.entry(body).into_iter().flat_map(|block| ir.ops(block));
    Ok(Some(match Vec::from_iter(ops.filter_map(|op| Opcode::of(ir, op)))[..] {
        [] => return Ok(None),
        [Opcode::Add | Opcode::StablehloAdd] => Binary::Add,
        [Opcode::Mul | Opcode::StablehloMultiply] => Binary::Mul,
        [Opcode::Maximum | Opcode::StablehloMaximum] => Binary::Max,
        [Opcode::Minimum | Opcode::StablehloMinimum] => Binary::Min,
        [Opcode::LogicalAnd | Opcode::StablehloAnd] => Binary::And,
        [Opcode::LogicalOr | Opcode::StablehloOr] => Binary::Or,
        _ => {
            return Err(Error::Unsupported(
                "a body that is not one sum, product or extreme".into(),
            ));
        }
    }))
}

/// The kernels read the first element of any tensor as a scalar.
fn scalar(x: &Term) -> Result<Term> {
    x.reshape(&[])
}

impl Semantics for StablehloPad {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [x, filler] = terms(m, &self.inputs)?;
        let amounts = [&self.edge_padding_low[..], &self.edge_padding_high, &self.interior_padding];
        Ok(x.pad_apart(&scalar(filler)?, amounts)?.into())
    }
}

fn as_dims(sizes: &[i64]) -> Result<Vec<Dim>> {
    ensure!(sizes.iter().all(|&size| size >= 0), "the sizes {sizes:?} must not be negative");
    Ok(sizes.iter().copied().map(Dim::from_signed).collect())
}

impl Semantics for StablehloGather {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [x, indices] = terms(m, &self.inputs)?;
        let roles = DimensionNumbers {
            within: &self.offset_dims,
            dropped: &self.collapsed_slice_dims,
            batching: [&[]; 2],
            indexed: &self.start_index_map,
            index_axis: self.index_vector_dim,
        };
        Ok(roles.gather(x, indices, as_dims(&self.slice_sizes)?)?.into())
    }
}

impl Semantics for StablehloScatter {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [x, indices, updates] = terms(m, &self.inputs)?.map(std::slice::from_ref);
        let function = function_of(m, self.body)?.map(|function| for_type(function, x[0].dtype()));
        let roles = DimensionNumbers {
            within: &self.update_window_dims,
            dropped: &self.inserted_window_dims,
            batching: [&[]; 2],
            indexed: &self.scatter_dims_to_operand_dims,
            index_axis: self.index_vector_dim,
        };
        let written = roles.scatter(x, &indices[0], updates, &|tables, rows, updates| {
            Ok(vec![tables[0].scatter(rows, &updates[0], function)?])
        });
        Ok(written?.into())
    }
}

/// Combines `initial` with the elements under each position of a window that has no padding.
fn reduce_window(
    x: &Term,
    initial: &Term,
    function: Binary,
    [sizes, strides, dilations]: [&[i64]; 3],
) -> Result<Terms> {
    let function = for_type(function, x.dtype());
    let x = x.with_rank(sizes.len())?;
    let mut dims = Vec::new();
    let mut windows = Vec::new();
    for (axis, (taps, &size)) in zip(as_dims(sizes)?, x.dims()?).enumerate() {
        let [stride, dilation] = [strides, dilations].map(|steps| *steps.get(axis).unwrap_or(&1));
        let window = Window::new(stride, dilation, Padding::Valid)?;
        ensure!(taps != Dim::new(0), "a window must not be empty");
        dims.push(window.positions(size, taps).unwrap_or(Dim::new(0)));
        windows.push((axis, taps.known()?, window));
    }
    if dims.contains(&Dim::new(0)) {
        return Ok(initial.broadcast_to(&dims)?.into());
    }
    let slide = |x: Term, (axis, taps, window)| x.slide(function, axis, taps, window);
    let reduced = windows.into_iter().try_fold(x, slide)?.with_shape(&Shape::new(dims))?;
    Ok(reduced.binary(function, initial)?.into())
}

impl Semantics for StablehloReduceWindow {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [x, initial] = terms(m, &self.inputs)?;
        let function = function_of(m, self.body)?;
        let function = function.ok_or_else(|| Error::Invalid("its body has no op".into()))?;
        let axes = 0..self.window_dimensions.len();
        let edge =
            |side| axes.clone().map(move |axis| *self.padding.get(2 * axis + side).unwrap_or(&0));
        let gap =
            |axis| self.base_dilations.get(axis).map_or(0, |step: &i64| step.saturating_sub(1));
        let amounts: [Vec<i64>; 3] =
            [edge(0).collect(), edge(1).collect(), axes.clone().map(gap).collect()];
        let initial = scalar(initial)?;
        let padded = x.pad_apart(&initial, amounts.each_ref().map(Vec::as_slice))?;
        let window = [&self.window_dimensions[..], &self.window_strides, &self.window_dilations];
        reduce_window(&padded, &initial, function, window)
    }
}

impl Semantics for ReduceWindow {
    fn define(&self, m: &Math) -> Result<Terms> {
        use Binary::{Add, And, Max, Min, Mul, Or};
        let [x, initial, sizes, strides, dilations] = terms(m, &self.inputs)?;
        let code = self.reduce_function;
        let function = [Add, Mul, Min, Max, And, Or].get((code as usize).wrapping_sub(1));
        let function = function.ok_or_else(|| Error::Invalid(format!("{code} is no function")))?;
        let window = [sizes.ints()?, strides.ints()?, dilations.ints()?];
        reduce_window(x, &scalar(initial)?, *function, window.each_ref().map(Vec::as_slice))
    }
}

impl Execute for StablehloCase {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        operands: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        let index =
            operands.first().and_then(|index| Term::from(index.tensor().ok()?.clone()).int().ok());
        let branch = index.and_then(|at| self.branches.get(at as usize).or(self.branches.last()));
        let &branch =
            branch.ok_or_else(|| interpreter.ir().error(op, "needs an index and a branch"))?;
        interpreter.run_region(op, branch, operands[1..].to_vec())
    }
}
