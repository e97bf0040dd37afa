//! Gather and scatter.

use tensorkiln_ir::tensor::Addressing;

use super::body::{Body, alike, only_types};
use super::prelude::*;

pub(super) const OPS: OpList = ops![Gather, DynamicGather, Scatter, TorchIndexSelect];

/// The dimension numbers, which a gather and a scatter share under different names. "Windows" is the
/// gather's result or the scatter's updates.
struct DimensionNumbers<'a> {
    /// The axes of the windows that run within a window.
    within: &'a Ints,
    /// The operand's axes that a window covers one element of, and that the windows leave out.
    dropped: &'a Ints,
    batching: [&'a Ints; 2],
    indexed: &'a Ints,
    index_axis: i64,
}

/// Checked [`DimensionNumbers`].
struct Plan {
    addressing: Addressing,
    /// The operand's axes that the windows have.
    kept: Vec<usize>,
    /// The axes of the windows, as those that run over the places and then those within.
    order: Vec<usize>,
}

impl DimensionNumbers<'_> {
    /// `window` gives the sizes along `kept` or along all axes, from `kept` and `order`.
    fn plan(
        &self,
        x: &Term,
        indices: &Term,
        window: impl FnOnce(&[usize], &[usize]) -> Result<Vec<Dim>>,
    ) -> Result<Plan> {
        ensure!(indices.dtype().is_integer(), "indices must be integers, not {}", indices.dtype());
        let rank = x.rank()?;
        let index_axis = Ints(vec![self.index_axis]).axes(indices.rank()? + 1)?[0];
        let starts =
            if index_axis == indices.rank()? { indices.expand_dims(-1)? } else { indices.clone() };
        let places = starts.rank()? - 1;
        let starts = starts.move_axis(index_axis, places)?;
        let fits = starts.dims()?[places].unify(Dim::new(self.indexed.len())).is_ok();
        ensure!(fits, "each index must have {} elements", self.indexed.len());

        let [own_batch, index_batch] = self.batching;
        let with_batch = |axes: &Ints| Ints([&axes[..], own_batch].concat()).axes(rank);
        let absent = with_batch(self.dropped)?;
        let _ = with_batch(self.indexed)?;
        ensure!(
            [self.within, self.dropped, own_batch].iter().all(|axes| axes.is_sorted()),
            "lists of axes must be sorted"
        );
        ensure!(own_batch.len() == index_batch.len(), "the batching axes must come in pairs");
        let mut batching = Vec::new();
        for (own, theirs) in
            own_batch.axes(rank)?.into_iter().zip(index_batch.axes(indices.rank()?)?)
        {
            ensure!(
                theirs != index_axis,
                "the axis of the index vectors cannot be a batching axis"
            );
            x.dims()?[own].unify(indices.dims()?[theirs])?;
            batching.push([own, theirs - usize::from(theirs > index_axis)]);
        }
        let kept: Vec<usize> = (0..rank).filter(|axis| !absent.contains(axis)).collect();
        ensure!(
            kept.len() == self.within.len(),
            "a window has {} axes, not {}",
            kept.len(),
            self.within.len()
        );
        let within = self.within.axes(places + kept.len())?;
        let order: Vec<usize> = (0..places + kept.len())
            .filter(|axis| !within.contains(axis))
            .chain(within.clone())
            .collect();

        let window = window(&kept, &order)?;
        ensure!(window.len() == rank, "a window needs {rank} sizes");
        for (axis, (length, size)) in window.iter().zip(x.dims()?).enumerate() {
            let limit = if absent.contains(&axis) { Some(1) } else { size.get() };
            ensure!(
                limit.is_none() || length.get() <= limit,
                "a window of size {length} is too large for axis {axis}"
            );
        }
        Ok(Plan {
            addressing: Addressing { starts, indexed: self.indexed.axes(rank)?, batching, window },
            kept,
            order,
        })
    }
}

impl Plan {
    /// The sizes of the windows, in `order`.
    fn dims(&self) -> Result<Vec<Dim>> {
        let within = self.kept.iter().map(|&axis| self.addressing.window[axis]);
        Ok(self.addressing.places()?.iter().copied().chain(within).collect())
    }
}

fn gather(x: &Term, indices: &Term, dims: &GatherDims, sizes: Vec<Dim>) -> Result<Terms> {
    let roles = DimensionNumbers {
        within: &dims.offset_dims,
        dropped: &dims.collapsed_slice_dims,
        batching: [&dims.operand_batching_dims, &dims.start_indices_batching_dims],
        indexed: &dims.start_index_map,
        index_axis: dims.index_vector_dim,
    };
    let mut plan = roles.plan(x, indices, |_, _| Ok(sizes))?;
    for (axis, size) in plan.addressing.window.iter_mut().enumerate() {
        *size = if plan.kept.contains(&axis) { *size } else { Dim::ONE };
    }
    let dims = plan.dims()?;
    let windows = if x.is_opaque() || indices.is_opaque() {
        Term::unknown(x.dtype(), Shape::new(dims))
    } else if dims.contains(&Dim::new(0)) {
        x.literal(0.0).broadcast_to(&dims)?
    } else {
        plan.addressing.read(x)?.reshape(&dims)?
    };
    Ok(windows.transpose_to(&plan.order)?.into())
}

/// Reads a window at each start, after moving it so that it lies inside.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.gather", pure, implements(Semantics))]
pub struct Gather {
    /// The input.
    pub operand: Value,
    /// Where each window starts.
    pub start_indices: Value,
    /// The role of each axis.
    pub dimension_numbers: GatherDims,
    /// The size to read along each axis.
    pub slice_sizes: Ints,
    /// A promise that the starts ascend.
    #[op(default)]
    pub indices_are_sorted: bool,
}

impl Semantics for Gather {
    fn define(&self, m: &Math) -> Result<Terms> {
        gather(
            &m[self.operand],
            &m[self.start_indices],
            &self.dimension_numbers,
            self.slice_sizes.dims()?,
        )
    }
}

/// A [`Gather`] whose window's sizes are an operand.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.dynamic_gather", pure, implements(Semantics))]
pub struct DynamicGather {
    /// The input.
    pub operand: Value,
    /// Where each window starts.
    pub start_indices: Value,
    /// The size to read along each axis.
    pub slice_sizes: Value,
    /// The role of each axis.
    pub dimension_numbers: GatherDims,
    /// A promise that the starts ascend.
    #[op(default)]
    pub indices_are_sorted: bool,
}

impl Semantics for DynamicGather {
    fn define(&self, m: &Math) -> Result<Terms> {
        gather(
            &m[self.operand],
            &m[self.start_indices],
            &self.dimension_numbers,
            m[self.slice_sizes].to_dims()?,
        )
    }
}

/// Combines a window of updates into the inputs at each start. What falls outside is skipped.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.scatter", variadic_results, pure, implements(Semantics))]
pub struct Scatter {
    /// The inputs, the indices, and then the updates for each input.
    pub operands: Vec<Value>,
    /// The role of each axis.
    pub scatter_dimension_numbers: ScatterDims,
    /// A promise that the starts ascend.
    #[op(default)]
    pub indices_are_sorted: bool,
    /// A promise that no element is updated twice.
    #[op(default)]
    pub unique_indices: bool,
    /// Combines the present elements with their updates.
    pub update_computation: RegionId,
}

impl Semantics for Scatter {
    fn define(&self, m: &Math) -> Result<Terms> {
        ensure!(self.operands.len() % 2 == 1, "each input needs its updates");
        let count = self.operands.len() / 2;
        let body = Body::new(m, self.update_computation)?;
        let xs = body.promoted(&alike(m, &self.operands[..count])?)?;
        let indices = &m[self.operands[count]];
        let updates = body.promoted(&alike(m, &self.operands[count + 1..])?)?;
        let dims = &self.scatter_dimension_numbers;
        let roles = DimensionNumbers {
            within: &dims.update_window_dims,
            dropped: &dims.inserted_window_dims,
            batching: [&dims.input_batching_dims, &dims.scatter_indices_batching_dims],
            indexed: &dims.scatter_dims_to_operand_dims,
            index_axis: dims.index_vector_dim,
        };
        let plan = roles.plan(&xs[0], indices, |kept, order| {
            let ordered = updates[0].transpose(order)?;
            let mut window = vec![Dim::ONE; xs[0].rank()?];
            for (&axis, &size) in kept.iter().rev().zip(ordered.dims()?.iter().rev()) {
                window[axis] = size;
            }
            Ok(window)
        })?;
        let addressing = &plan.addressing;
        let shape = Shape::new(plan.dims()?);
        let full = [addressing.places()?, &addressing.window].concat();
        let updates = updates
            .iter()
            .map(|update| update.transpose(&plan.order)?.with_shape(&shape)?.reshape(&full));
        let updates = updates.collect::<Result<Vec<_>>>()?;
        if let Some(types) =
            only_types(&[&xs, &updates, std::slice::from_ref(indices)], &xs, xs[0].dims()?)
        {
            return Ok(types);
        }
        let function = body.as_function();
        let written = addressing.write(&xs, &updates, |tables, rows, updates| {
            if function.is_some() || body.replaces() {
                return tables
                    .iter()
                    .zip(updates)
                    .map(|(table, new)| table.scatter(rows, new, function))
                    .collect();
            }
            Term::scatter_by(tables, rows, updates, self.unique_indices, &|old, new| {
                body.combine(old, new)
            })
        })?;
        Ok(written.into())
    }
}

/// Picks positions along an axis. The first `batch_dims` axes of both operands run in step.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.torch_index_select", pure, implements(Semantics))]
pub struct TorchIndexSelect {
    /// The tensor to pick from.
    pub operand: Value,
    /// The positions.
    pub index: Value,
    /// The axis of `operand` to pick along.
    pub dim: i64,
    /// How many leading axes are shared with `index`.
    pub batch_dims: i64,
}

impl Semantics for TorchIndexSelect {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.operand];
        let index = m[self.index].to_index()?;
        let index = index.fitted(Dim::ONE, x.dim(self.dim)?)?;
        Ok(x.take(&index, self.dim, self.batch_dims)?.into())
    }
}
