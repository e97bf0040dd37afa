//! Decides how kernels run: their tiles, their order, which of them share a loop, and where their buffers lie.

mod bands;
mod copies;
mod fusion;
mod memory;
mod nest;
mod order;
mod packing;
mod placement;
mod step;
mod tiles;

use std::fmt;

use crate::program::{Kernel, Program};
use crate::{Machine, Result};
pub(crate) use memory::{Image, Memory};
pub(crate) use nest::{Argument, Nest};
pub(crate) use step::{Call, Step};
pub(crate) use tiles::{Form, HORIZONTAL_SUMS};

pub(crate) struct Plan {
    pub(crate) program: Program<Step>,
    pub(crate) memory: Memory,
}

pub(crate) fn plan(mut program: Program<Kernel>, machine: &Machine) -> Result<Plan> {
    copies::coalesce(&mut program);
    let tiled = packing::tile_and_pack(program, machine)?;
    let reordered = machine.is_microcontroller().then(|| order::for_least_memory(&tiled));
    let plans = [tiled].into_iter().chain(reordered.into_iter().flatten()).map(|tiled| {
        let program = fusion::fuse(tiled, machine);
        Plan { memory: Memory::plan(&program, machine), program }
    });
    Ok(plans.min_by_key(|plan| plan.memory.workspace_size).expect("the given order is one"))
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.program)?;
        let mut offsets = Vec::from_iter(&self.memory.offsets);
        offsets.sort_unstable();
        offsets.iter().try_for_each(|(buffer, offset)| writeln!(f, "b{buffer} at byte {offset}"))
    }
}
