//! Branches and loops, for front ends that have no ops of their own for them.

use tensorkiln_ir::control::{Branch, Loop};
use tensorkiln_ir::op::OpList;
use tensorkiln_ir::{Op, RegionId, Value, ops};

use crate::Scan;

pub(crate) const OPS: OpList = ops![If, While, Scan, Yield];

/// Runs one of two regions.
#[derive(Clone, Debug, Op)]
#[op(name = "nn.if", variadic_results, effects_of_body, with = Branch::If)]
pub struct If {
    /// One boolean.
    pub condition: Value,
    /// Taken if that holds.
    pub then_region: RegionId,
    /// Taken otherwise.
    pub else_region: RegionId,
}

/// Applies `body` to the operands for as long as `condition` holds of them.
#[derive(Clone, Debug, Op)]
#[op(name = "nn.while", variadic_results, effects_of_body, with = Loop)]
pub struct While {
    /// The values that the loop starts with.
    pub carried: Vec<Value>,
    /// Says whether to go on.
    pub condition: RegionId,
    /// Gives the next round's values.
    pub body: RegionId,
}

/// Leaves a region.
#[derive(Clone, Debug, Op)]
#[op(name = "nn.yield", results = 0, pure, terminator)]
pub struct Yield {
    /// What the region gives.
    pub operands: Vec<Value>,
}
