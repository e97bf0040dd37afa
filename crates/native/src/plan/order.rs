//! Orders the kernels for the least peak of memory, with the search that also orders ops for TFLite Micro.

use rustc_hash::FxHashMap;
use tensorkiln_ir::order::{Dependencies, Task};

use super::tiles::Tiled;
use crate::program::{Accesses, Buffer, BufferId, Program, Statement};

/// The program in other orders that may need less memory.
pub(super) fn for_least_memory(program: &Program<Tiled>) -> Vec<Program<Tiled>> {
    let counts = program.access_counts();
    let reordered = |search: fn(&Dependencies) -> Vec<usize>| {
        let mut is_changed = false;
        let body = Statement::map_runs(program.body.clone(), &mut |kernels: Vec<Tiled>| {
            let order = search(&dependencies(&kernels, &program.buffers, &counts));
            is_changed |= !order.is_sorted();
            order.into_iter().map(|at| kernels[at].clone()).collect()
        });
        is_changed.then(|| Program { buffers: program.buffers.clone(), body })
    };
    [Dependencies::beam_search, Dependencies::depth_first]
        .into_iter()
        .filter_map(reordered)
        .collect()
}

/// A buffer takes up memory from its first write on. Later writes count as reads.
fn dependencies(kernels: &[Tiled], buffers: &[Buffer], counts: &[usize]) -> Dependencies {
    let mut inside = FxHashMap::<BufferId, usize>::default();
    kernels
        .iter()
        .flat_map(Tiled::accesses)
        .for_each(|access| *inside.entry(access.buffer).or_default() += 1);
    let mut dependencies = Dependencies::default();
    let mut tensors = FxHashMap::default();
    // For each buffer, its last writer and the readers since.
    let mut history = FxHashMap::<BufferId, (Option<usize>, Vec<usize>)>::default();
    for (at, tiled) in kernels.iter().enumerate() {
        let mut task = Task::default();
        for access in tiled.accesses() {
            let buffer = &buffers[access.buffer];
            let (writer, readers) = history.entry(access.buffer).or_default();
            task.awaits.extend(*writer);
            if access.writes {
                task.awaits.extend(readers.drain(..).filter(|&reader| reader != at));
                *writer = Some(at);
            } else {
                readers.push(at);
            }
            if !buffer.is_workspace() {
                continue;
            }
            let bytes = buffer.bytes() as u64;
            let is_new = !tensors.contains_key(&access.buffer);
            let outlives = inside[&access.buffer] < counts[access.buffer];
            let tensor = *tensors
                .entry(access.buffer)
                .or_insert_with(|| dependencies.add_tensor(bytes, outlives));
            match (is_new, access.writes) {
                (true, true) => (task.writes, task.leaves) = (bytes, bytes),
                (true, false) => dependencies.initial += bytes,
                _ => {}
            }
            task.reads.extend(Some(tensor).filter(|_| !(is_new && access.writes)));
        }
        dependencies.add_task(task);
    }
    dependencies
}
