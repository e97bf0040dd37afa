//! From primitives to kernels. Each node becomes a formula for its elements, in which rearranging costs
//! nothing, and a kernel stores a formula only where it would otherwise be computed twice.

mod fusion;
mod indexing;
mod reductions;

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::primitive::{self as p, Primitive};
use tensorkiln_ir::tensor::{DType, Tensor};

use crate::expr::{BufferId, Expr, Node, Place, Rebuilder};
use crate::graph::{Block, Graph, Kind, NodeId};
use crate::kernel::{Buffer, Kernel, Program, Statement, Storage};
use crate::layout::{Direction, Layout, broadcast_axes, same_axes};
use crate::{Error, Result};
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
    placements: Vec<Placement>,
    arrays: FxHashMap<NodeId, Array>,
    buffers: Vec<Buffer>,
    statements: Vec<Statement<Kernel>>,
    /// The reductions that wait for the kernel that uses them, by their target.
    pending: FxHashMap<BufferId, Kernel>,
}

pub(crate) fn program(graph: &Graph) -> Result<Program> {
    let (arrays, buffers, statements, pending) = Default::default();
    let mut l = Lowerer {
        graph,
        placements: fusion::placements(graph),
        arrays,
        buffers,
        statements,
        pending,
    };
    let [inputs, outputs] = [&graph.body.arguments, &graph.body.results]
        .map(|ids| l.buffers_like(ids, || Storage::Parameter));
    let body = l.block(&graph.body, &inputs, &outputs)?;
    Ok(Program { inputs: inputs.len(), buffers: l.buffers, body })
}

impl Lowerer<'_> {
    fn buffer(&mut self, dtype: DType, sizes: &[usize], storage: Storage) -> Array {
        self.buffers.push(Buffer { dtype, length: sizes.iter().product(), storage });
        Array {
            sizes: sizes.to_vec(),
            expr: Expr::load(dtype, Place::dense(self.buffers.len() - 1, sizes)),
        }
    }

    fn buffers_like(&mut self, ids: &[NodeId], storage: fn() -> Storage) -> Vec<Array> {
        let nodes = &self.graph.nodes;
        ids.iter().map(|&id| self.buffer(nodes[id].dtype, &nodes[id].sizes, storage())).collect()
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
        self.run(Kernel::map(&array.sizes, target, array.expr.clone()));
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

    fn reshaped(&mut self, array: &Array, sizes: &[usize]) -> Array {
        let attempt = |array: &Array| {
            Rebuilder::of_layouts(&|layout| layout.reshaped(&array.sizes, sizes)).expr(&array.expr)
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
        // A loop's next values may be formulas of its present ones, so none is overwritten before all are computed.
        let is_overwritten =
            |place: &Place| changed.iter().any(|(_, target)| target.buffer == place.buffer);
        let safe = |(array, _): &(Array, Place)| {
            self.flush_if_repeated(results, arguments, array);
            if array.expr.loads().any(is_overwritten) { self.copied(array) } else { array.clone() }
        };
        for (array, (_, target)) in
            changed.iter().map(safe).collect::<Vec<_>>().iter().zip(&changed)
        {
            self.write(target.clone(), array);
        }
        Ok(std::mem::replace(&mut self.statements, outer))
    }

    /// In the body of a loop, a reduction must read the arguments before any is overwritten.
    fn flush_if_repeated(&mut self, results: &[Array], arguments: &[Array], array: &Array) {
        if std::ptr::eq(results, arguments) {
            self.flush(&array.expr);
        }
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
            Kind::Loop { blocks, results } => return self.while_loop(blocks, &operands, results),
            Kind::Branch { blocks, results } => return self.branch(blocks, &operands[0], results),
            _ if node.sizes.contains(&0) => {
                self.buffer(node.dtype, &node.sizes, Storage::Workspace)
            }
            Kind::Constant(tensor) => self.constant(tensor),
            Kind::Step(primitive) if fusion::is_elementwise(self.graph, id) => {
                let operands =
                    operands.iter().map(|operand| operand.broadcast(&node.sizes).expr).collect();
                Array {
                    sizes: node.sizes.clone(),
                    expr: Expr::apply(node.dtype, primitive.clone(), operands),
                }
            }
            Kind::Step(primitive) => self.step(primitive, &operands, node.dtype, &node.sizes)?,
        };
        let is_free = matches!(*array.expr.node, Node::Literal(_) | Node::Position(_));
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

    fn constant(&mut self, tensor: &Tensor) -> Array {
        let distinct = tensor.unrepeated();
        match distinct.uniform().filter(|_| distinct.is_small()) {
            Some(scalar) => Array::repeating(scalar, tensor.sizes()),
            None => self
                .buffer(tensor.dtype(), distinct.sizes(), Storage::Weights(distinct.clone()))
                .broadcast(tensor.sizes()),
        }
    }

    fn step(
        &mut self,
        primitive: &Primitive,
        operands: &[Array],
        dtype: DType,
        sizes: &[usize],
    ) -> Result<Array> {
        Ok(match (primitive, operands) {
            (Primitive::Reshape(_), [x]) => self.reshaped(x, sizes),
            (Primitive::Broadcast(_), [x]) => x.broadcast(sizes),
            (Primitive::Transpose(p::Transpose(order)), [x]) => {
                x.along(&[], &picked_axes(&x.sizes, order))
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
            (Primitive::Iota(_), []) => Array {
                sizes: sizes.to_vec(),
                expr: Expr::new(dtype, Node::Position(Layout::dense(sizes))),
            },
            (Primitive::Bitcast(_), [x]) => self.bitcast(x, dtype, sizes),
            (&Primitive::Concat(p::Concat(axis)), parts) => self.concatenate(parts, axis, sizes),
            (Primitive::Pad(p::Pad(amounts)), [x, filler]) => {
                let filler = self.reshaped(filler, &[]);
                let edges: Vec<_> = amounts
                    .iter()
                    .map(|&[before, after]| ([before as i64, after as i64], 1))
                    .collect();
                self.padded(x, &edges, &filler)
            }
            (Primitive::Gather(gather), [x, indices]) => self.gathered(gather, x, indices, sizes),
            (&Primitive::Scatter(p::Scatter(function)), [x, rows, updates]) => {
                self.scattered(function, x, rows, updates)
            }
            (Primitive::DynamicUpdateSlice(_), [x, block, start]) => {
                self.dynamic_update_slice(x, block, start)
            }
            (Primitive::Reduce(reduce), [x]) => self.reduced_along(reduce, x, sizes),
            (Primitive::Slide(slide), [x]) => self.reduce_window(slide, x, sizes)?,
            (Primitive::Contraction(contraction), [x, y]) => {
                self.dot_general(contraction, x, y, sizes)
            }
            (Primitive::Convolution(p::Convolution(windows)), [x, filter]) => {
                self.convolved(windows, x, filter, sizes)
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
        let flag = self.buffers_like(&blocks[0].results, || Storage::Workspace);
        let test = self.block(&blocks[0], &carried, &flag)?;
        let body = self.block(&blocks[1], &carried, &carried)?;
        self.statements.push(Statement::Loop { test, flag: flag[0].place().buffer, body });
        self.arrays.extend(results.iter().copied().zip(carried));
        Ok(())
    }

    fn branch(&mut self, blocks: &[Block], index: &Array, results: &[NodeId]) -> Result<()> {
        let index = self.copied(index).place().buffer;
        let targets = self.buffers_like(results, || Storage::Workspace);
        let arms =
            blocks.iter().map(|block| self.block(block, &[], &targets)).collect::<Result<_>>()?;
        self.statements.push(Statement::Branch { index, arms });
        self.arrays.extend(results.iter().copied().zip(targets));
        Ok(())
    }
}

/// The axes of `sizes` at these positions.
fn picked_axes(sizes: &[usize], positions: &[usize]) -> Vec<(usize, Direction)> {
    let all = same_axes(sizes);
    positions.iter().map(|&axis| all[axis].clone()).collect()
}
