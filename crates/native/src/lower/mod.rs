//! From primitives to kernels. Each node becomes a formula for its elements, in which rearranging costs
//! nothing, and a kernel stores a formula only where it would otherwise be computed twice.

mod fusion;
mod indexing;
mod reductions;
mod winograd;

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::primitive::{self as p, Primitive};
use tensorkiln_ir::tensor::{self, DType, Tensor, Term};

use crate::graph::{Block, Graph, Kind, NodeId};
use crate::program::layout::{Direction, broadcast_axes, picked_axes};
use crate::program::{
    Buffer, BufferId, Expr, Kernel, Node, Place, Program, Rebuilder, Statement, Storage,
};
use crate::{Error, Machine, Result};
use fusion::Placement;

/// A longer chain of steps is stored, which bounds recursion and the size of a kernel.
const MAX_DEPTH: usize = 96;

/// A tensor, as a formula over its own axes.
#[derive(Clone)]
struct Array {
    sizes: Vec<usize>,
    expr: Expr,
}

impl Array {
    fn along(&self, origin: &[(usize, isize)], axes: &[(usize, Direction)]) -> Self {
        Self {
            sizes: axes.iter().map(|(size, _)| *size).collect(),
            expr: self.expr.along(origin, axes),
        }
    }

    fn broadcast(&self, sizes: &[usize]) -> Self {
        if self.sizes == sizes {
            self.clone()
        } else {
            self.along(&[], &broadcast_axes(&self.sizes, sizes))
        }
    }

    fn repeating(scalar: Tensor, sizes: &[usize]) -> Self {
        Self { sizes: sizes.to_vec(), expr: Expr::literal(scalar) }
    }

    /// The place that a stored array loads.
    fn place(&self) -> Place {
        self.expr.as_place().expect("the array is stored").clone()
    }
}

struct Lowerer<'a> {
    graph: &'a Graph,
    /// Whether speed matters more than the size of the object.
    may_grow_weights: bool,
    placements: Vec<Placement>,
    arrays: FxHashMap<NodeId, Array>,
    buffers: Vec<Buffer>,
    statements: Vec<Statement<Kernel>>,
    /// The reductions that wait for the kernel that uses them, by their target.
    pending: FxHashMap<BufferId, Kernel>,
}

pub(crate) fn program(graph: &Graph, machine: &Machine) -> Result<Program<Kernel>> {
    let mut lowerer = Lowerer {
        graph,
        may_grow_weights: !machine.is_microcontroller(),
        placements: fusion::placements(graph),
        arrays: FxHashMap::default(),
        buffers: Vec::new(),
        statements: Vec::new(),
        pending: FxHashMap::default(),
    };
    let [inputs, outputs] = graph.ports();
    let mut inputs = lowerer.buffers_like(inputs, Storage::Input);
    let mut outputs = lowerer.buffers_like(outputs, Storage::Output);
    for first in &graph.variables {
        let variable = lowerer.buffer(first.dtype(), first.sizes(), Storage::State(first.clone()));
        inputs.push(variable.clone());
        outputs.push(variable);
    }
    let body = lowerer.block(&graph.body, &inputs, &outputs)?;
    Ok(Program { buffers: lowerer.buffers, body })
}

impl Lowerer<'_> {
    fn buffer(&mut self, dtype: DType, sizes: &[usize], storage: Storage) -> Array {
        let place = Place::dense(self.buffers.len(), dtype, sizes);
        self.buffers.push(Buffer { dtype, length: sizes.iter().product(), storage });
        Array { sizes: sizes.to_vec(), expr: Expr::load(place) }
    }

    /// `storage` gets the position in `ids`.
    fn buffers_like(&mut self, ids: &[NodeId], storage: fn(usize) -> Storage) -> Vec<Array> {
        let nodes = ids.iter().map(|&id| &self.graph.nodes[id]).enumerate();
        nodes.map(|(at, node)| self.buffer(node.dtype, &node.sizes, storage(at))).collect()
    }

    /// Appends `kernel`, after the reductions that it reads. It becomes the last step of one if it can.
    fn run(&mut self, mut kernel: Kernel) {
        for buffer in kernel.loads().map(|place| place.buffer).collect::<Vec<_>>() {
            let Some(first) = self.pending.remove(&buffer) else { continue };
            match kernel.after(&first) {
                Some(fused) => kernel = fused,
                None => self.statements.push(Statement::Run(first)),
            }
        }
        self.statements.push(Statement::Run(kernel));
    }

    /// Runs the reductions that `expr` reads.
    fn flush(&mut self, expr: &Expr) {
        self.statements.extend(
            expr.loads().filter_map(|load| self.pending.remove(&load.buffer)).map(Statement::Run),
        );
    }

    fn write(&mut self, target: Place, array: &Array) {
        if !array.sizes.contains(&0) {
            self.run(Kernel::map(&array.sizes, target, array.expr.clone()));
        }
    }

    /// A dense copy of `array`.
    fn copied(&mut self, array: &Array) -> Array {
        let copy = self.buffer(array.expr.dtype, &array.sizes, Storage::Workspace);
        self.write(copy.place(), array);
        copy
    }

    /// `array` as a load, in whatever layout it has.
    fn stored(&mut self, array: &Array) -> Array {
        if array.expr.as_place().is_none() {
            return self.copied(array);
        }
        self.flush(&array.expr);
        array.clone()
    }

    /// `array` as a load, or as a formula that decodes weights.
    fn stored_or_decoded(&mut self, array: &Array) -> Array {
        let is_weights =
            |place: &Place| place.jumps.is_empty() && self.buffers[place.buffer].is_weights();
        if array.expr.loads().all(is_weights) { array.clone() } else { self.stored(array) }
    }

    fn reshaped(&mut self, array: &Array, sizes: &[usize]) -> Array {
        let attempt = |array: &Array| {
            let mut replace = |place: Place| {
                Some(Node::Load(Place {
                    layout: place.layout.reshaped(&array.sizes, sizes)?,
                    ..place
                }))
            };
            Rebuilder::new(&mut replace).expr(&array.expr)
        };
        let expr = attempt(array).or_else(|| attempt(&self.copied(array)));
        Array { sizes: sizes.to_vec(), expr: expr.expect("a dense layout takes any shape") }
    }

    /// The statements that compute the results of `block` into `results`, which may be its `arguments`.
    fn block(
        &mut self,
        block: &Block,
        arguments: &[Array],
        results: &[Array],
    ) -> Result<Vec<Statement<Kernel>>> {
        let outer = std::mem::take(&mut self.statements);
        self.arrays.extend(block.arguments.iter().copied().zip(arguments.iter().cloned()));
        for &id in &block.nodes {
            self.node(id)?;
        }
        let is_same = |a: &Place, b: &Place| (a.buffer, &a.layout) == (b.buffer, &b.layout);
        let found = block
            .results
            .iter()
            .map(|id| self.arrays[id].clone())
            .zip(results.iter().map(Array::place));
        let changed: Vec<_> = found
            .filter(|(array, target)| {
                !array.expr.as_place().is_some_and(|place| is_same(place, target))
            })
            .collect();
        // Next values may be formulas of the present ones, so none is overwritten before all are computed.
        let is_overwritten =
            |place: &Place| changed.iter().any(|(_, target)| target.buffer == place.buffer);
        let safe = |(array, _): &(Array, Place)| {
            let waiting = array.expr.loads().filter_map(|place| self.pending.get(&place.buffer));
            let is_endangered =
                array.expr.loads().chain(waiting.flat_map(Kernel::loads)).any(is_overwritten);
            if is_endangered { self.copied(array) } else { array.clone() }
        };
        for (array, (_, target)) in
            changed.iter().map(safe).collect::<Vec<_>>().iter().zip(&changed)
        {
            self.write(target.clone(), array);
        }
        Ok(std::mem::replace(&mut self.statements, outer))
    }

    fn node(&mut self, id: NodeId) -> Result<()> {
        let node = &self.graph.nodes[id];
        if self.placements[id] == Placement::Unused {
            return Ok(());
        }
        let operands: Vec<Array> =
            node.operands.iter().map(|operand| self.arrays[operand].clone()).collect();
        let array = match &node.kind {
            Kind::Given => return Ok(()),
            &Kind::Check(status) => {
                let flag = self.copied(&operands[0]).place().buffer;
                self.statements.push(Statement::Check { flag, status });
                return Ok(());
            }
            Kind::Loop { blocks, results } => return self.while_loop(blocks, &operands, results),
            Kind::Branch { blocks, results } => return self.branch(blocks, &operands[0], results),
            _ if node.sizes.contains(&0) => {
                self.buffer(node.dtype, &node.sizes, Storage::Workspace)
            }
            Kind::Constant(tensor) => self.constant(tensor)?,
            Kind::Step(primitive) => match fusion::operation(self.graph, id) {
                Some(operation) => {
                    let parts = operands.iter().map(|operand| operand.broadcast(&node.sizes).expr);
                    let expr = Expr::apply(node.dtype, operation, parts.collect());
                    Array { sizes: node.sizes.clone(), expr }
                }
                None => self.step(id, primitive, &operands)?,
            },
        };
        let is_free = node.decodes_weights || matches!(*array.expr.node, Node::Literal(_));
        let stays =
            is_free || self.placements[id] != Placement::Stored && array.expr.depth < MAX_DEPTH;
        if !stays && self.placements[id] != Placement::Stored {
            // Other parts of the formula may still read these.
            self.flush(&array.expr);
        }
        let array = if stays { array } else { self.stored(&array) };
        self.arrays.insert(id, array);
        Ok(())
    }

    fn constant(&mut self, tensor: &Tensor) -> tensor::Result<Array> {
        let in_dtype = |tensor: Tensor, dtype| Term::from(tensor).convert(dtype)?.tensor().cloned();
        let (stored, computed) = match tensor.dtype() {
            DType::I2 | DType::I4 => (DType::I4, DType::I8),
            DType::U2 | DType::U4 => (DType::U8, DType::U8),
            dtype => (dtype, dtype),
        };
        let distinct = tensor.unrepeated();
        if let Some(scalar) =
            Some(&distinct).filter(|distinct| distinct.is_small()).and_then(Tensor::uniform)
        {
            return Ok(Array::repeating(in_dtype(scalar, computed)?, tensor.sizes()));
        }
        let weights = Storage::Weights(in_dtype(distinct.clone(), stored)?);
        Ok(self.buffer(stored, distinct.sizes(), weights).broadcast(tensor.sizes()))
    }

    fn step(&mut self, id: NodeId, primitive: &Primitive, operands: &[Array]) -> Result<Array> {
        let node = &self.graph.nodes[id];
        let sizes = &node.sizes[..];
        Ok(match (primitive, operands) {
            (Primitive::Reshape(_), [x]) => self.reshaped(x, sizes),
            (Primitive::Broadcast(_), [x]) => x.broadcast(sizes),
            (Primitive::Transpose(p::Transpose(order)), [x]) => {
                x.along(&[], &picked_axes(&x.sizes, order.iter().copied()))
            }
            (Primitive::Slice(p::Slice(spans)), [x]) => {
                let origin: Vec<_> = spans
                    .iter()
                    .enumerate()
                    .map(|(axis, span)| (axis, span.resolve(x.sizes[axis]).0 as isize))
                    .collect();
                let axes = spans
                    .iter()
                    .enumerate()
                    .map(|(axis, span)| (sizes[axis], vec![(axis, span.step as isize)]));
                x.along(&origin, &axes.collect::<Vec<_>>())
            }
            (Primitive::Bitcast(_), [x]) => self.bitcast(x, node.dtype, sizes),
            (&Primitive::Concat(p::Concat(axis)), parts) => self.concatenate(parts, axis, sizes),
            (Primitive::Pad(p::Pad(amounts)), [x, filler]) => {
                let filler = self.reshaped(filler, &[]);
                let edges: Vec<_> = amounts
                    .iter()
                    .map(|&[before, after]| ([before as i64, after as i64], 1))
                    .collect();
                self.padded(x, &edges, &filler)
            }
            (Primitive::Gather(gather), [x, indices]) => {
                let last = x.sizes[gather.axis] as i128 - 1;
                let range = self.graph.nodes[node.operands[1]].range;
                self.gathered(
                    gather,
                    x,
                    indices,
                    range.is_some_and(|range| range.is_within(0, last)),
                    sizes,
                )
            }
            (&Primitive::Scatter(p::Scatter(function)), [x, rows, updates]) => {
                self.scattered(function, x, rows, updates)
            }
            (Primitive::DynamicUpdateSlice(_), [x, block, start]) => {
                self.dynamic_update_slice(x, block, start)
            }
            (Primitive::Reduce(reduce), [x]) => self.reduced_along(reduce, x, sizes),
            (Primitive::Slide(slide), [x]) => self.reduce_window(slide, x, sizes)?,
            (Primitive::Contraction(contraction), [x, y]) => {
                self.dot_general(contraction, x, y, node)
            }
            (Primitive::Convolution(p::Convolution(windows)), [x, filter, filler @ ..]) => {
                self.convolved(windows, [x, filter], filler.first(), node)?
            }
            _ => return Err(Error::during("lowering")(format!("{primitive:?} has no kernel"))),
        })
    }

    fn while_loop(
        &mut self,
        blocks: &[Block],
        initial: &[Array],
        results: &[NodeId],
    ) -> Result<()> {
        let carried: Vec<Array> = initial.iter().map(|array| self.copied(array)).collect();
        let flag = self.buffers_like(&blocks[0].results, |_| Storage::Workspace);
        let test = self.block(&blocks[0], &carried, &flag)?;
        let body = self.block(&blocks[1], &carried, &carried)?;
        self.statements.push(Statement::Loop { test, flag: flag[0].place().buffer, body });
        self.arrays.extend(results.iter().copied().zip(carried));
        Ok(())
    }

    fn branch(&mut self, blocks: &[Block], index: &Array, results: &[NodeId]) -> Result<()> {
        let index = self.copied(index).place().buffer;
        let targets = self.buffers_like(results, |_| Storage::Workspace);
        let arms =
            blocks.iter().map(|block| self.block(block, &[], &targets)).collect::<Result<_>>()?;
        self.statements.push(Statement::Branch { index, arms });
        self.arrays.extend(results.iter().copied().zip(targets));
        Ok(())
    }
}
