//! A function as a graph of primitives with structured control flow, in SSA form. Its variables are further arguments
//! and results.

mod blocks;
mod builder;
mod checks;
mod formulas;
mod intervals;
mod narrow;
mod softmax;
mod tables;
mod trace;
mod variables;

use std::fmt;

use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{DType, Tensor};

use crate::Status;
use intervals::Interval;
pub use trace::check_inputs;
pub(crate) use trace::trace;

/// The position of a node in its graph. Operands come before their users.
pub(crate) type NodeId = usize;

pub(crate) struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) body: Block,
    /// The first value of each variable. They are the last arguments and results of the body.
    pub(crate) variables: Vec<Tensor>,
}

#[derive(Default)]
pub(crate) struct Block {
    pub(crate) arguments: Vec<NodeId>,
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) results: Vec<NodeId>,
}

pub(crate) struct Node {
    pub(crate) dtype: DType,
    pub(crate) sizes: Vec<usize>,
    pub(crate) operands: Vec<NodeId>,
    pub(crate) kind: Kind,
    /// Bounds on its elements, if they are integers.
    pub(crate) range: Option<Interval>,
    /// Whether it only widens and scales narrow weights, which each user then does for itself.
    pub(crate) decodes_weights: bool,
}

pub(crate) enum Kind {
    /// An argument of a block, or a result of control flow.
    Given,
    Constant(Tensor),
    /// A product may sum in a wider type than its operands have. A convolution then takes what pads its
    /// input as a third operand.
    Step(Primitive),
    /// The call fails with this status if the operand, a boolean scalar, is true.
    Check(Status),
    /// A test and a body.
    Loop {
        blocks: Vec<Block>,
        results: Vec<NodeId>,
    },
    /// The operand is the position of the block that runs.
    Branch {
        blocks: Vec<Block>,
        results: Vec<NodeId>,
    },
}

impl Node {
    pub(crate) fn len(&self) -> usize {
        self.sizes.iter().product()
    }

    pub(crate) fn constant(&self) -> Option<&Tensor> {
        if let Kind::Constant(tensor) = &self.kind { Some(tensor) } else { None }
    }

    pub(crate) fn primitive(&self) -> Option<&Primitive> {
        if let Kind::Step(primitive) = &self.kind { Some(primitive) } else { None }
    }
}

impl Graph {
    /// The inputs and the outputs, without the variables.
    pub(crate) fn ports(&self) -> [&[NodeId]; 2] {
        [&self.body.arguments, &self.body.results]
            .map(|ids| &ids[..ids.len() - self.variables.len()])
    }

    fn write_block(&self, f: &mut fmt::Formatter<'_>, block: &Block, depth: usize) -> fmt::Result {
        let names =
            |ids: &[NodeId]| Vec::from_iter(ids.iter().map(|id| format!("%{id}"))).join(", ");
        let indent = "  ".repeat(depth);
        for &id in &block.nodes {
            let node = &self.nodes[id];
            let operands = names(&node.operands);
            write!(f, "{indent}%{id}: {}{:?} = ", node.dtype, node.sizes)?;
            match &node.kind {
                Kind::Given => writeln!(f, "given")?,
                Kind::Constant(_) => writeln!(f, "constant")?,
                Kind::Step(primitive) => writeln!(f, "{primitive:?} {operands}")?,
                Kind::Check(status) => writeln!(f, "fail with {status:?} if {operands}")?,
                Kind::Loop { blocks, results } | Kind::Branch { blocks, results } => {
                    let word =
                        if matches!(node.kind, Kind::Loop { .. }) { "loop" } else { "branch" };
                    writeln!(f, "{word} {operands} -> {}", names(results))?;
                    blocks.iter().try_for_each(|inner| self.write_block(f, inner, depth + 1))?;
                }
            }
        }
        writeln!(f, "{indent}yield {}", names(&block.results))
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_block(f, &self.body, 0)
    }
}
