//! Branches and loops. Their regions may use values from outside, and each becomes a subgraph.

use tensorkiln_ir::RegionId;
use tensorkiln_ir::control::{Branch, Loop};

use super::prelude::*;

pub(super) const OPS: OpList = ops![If, While, Yield];

const SUBGRAPHS: &[Slot] = &[Slot::Subgraph(0), Slot::Subgraph(1)];

/// Runs one of two regions.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.if", variadic_results, effects_of_body, with = Branch::If)]
#[op(with = Builtin::new(Opcode::If).options(OptionsTable::If, SUBGRAPHS))]
pub struct If {
    /// The condition.
    pub cond: Value,
    /// Taken if `cond` holds.
    pub then_region: RegionId,
    /// Taken otherwise.
    pub else_region: RegionId,
}

/// Applies `body` to the operands for as long as `cond` holds of them. Operands beyond the
/// regions' arguments come out as they went in.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.while", variadic_results, effects_of_body, with = Loop)]
#[op(with = Builtin::new(Opcode::While).options(OptionsTable::While, SUBGRAPHS))]
pub struct While {
    /// The values that the loop starts with.
    pub input: Vec<Value>,
    /// Says whether to go on.
    pub cond: RegionId,
    /// Gives the next round's values.
    pub body: RegionId,
}

/// Leaves a region.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.yield", results = 0, pure, terminator)]
pub struct Yield {
    /// What the region gives.
    pub operands: Vec<Value>,
}
