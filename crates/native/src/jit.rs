//! Compiles a function into this process, and runs it.

use std::num::NonZeroUsize;
use std::ptr;

use inkwell::OptimizationLevel;
use inkwell::context::Context;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, OpId};

use crate::emit::{MAIN, Slot};
use crate::{ALIGNMENT, Error, Machine, Result, Status, graph, llvm, lower, plan};

/// Takes the address of a frame, and the number of a thread.
type Task = unsafe extern "C" fn(usize, usize);

/// Bytes at the alignment that the code expects.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; ALIGNMENT]);

/// The header's `tensorkiln_pool`.
#[repr(C)]
struct Pool<'a> {
    threads: usize,
    run: extern "C" fn(&ThreadPool, usize, Task, usize),
    context: &'a ThreadPool,
}

#[allow(unsafe_code, reason = "this calls the generated code")]
extern "C" fn run_on_each(pool: &ThreadPool, _: usize, task: Task, frame: usize) {
    // SAFETY: the code passes a task of its own with its frame, and each thread writes apart from the others.
    pool.broadcast(|thread| unsafe { task(frame, thread.index()) });
}

/// Computes the results of `function`, which must hold no calls, on so many `threads`. Its variables start with
/// their first values.
pub fn run(
    ir: &Ir,
    function: OpId,
    inputs: &[Tensor],
    threads: NonZeroUsize,
) -> Result<Vec<Tensor>> {
    let machine = Machine::new(None, None)?;
    let graph = graph::trace(ir, function, &machine)?;
    let [taken, given] =
        graph.ports().map(|ids| Vec::from_iter(ids.iter().map(|&id| &graph.nodes[id])));
    let fits = |at: usize| {
        let pair = inputs.get(at).zip(taken.get(at));
        pair.is_some_and(|(x, node)| (x.dtype(), x.sizes()) == (node.dtype, &node.sizes))
    };
    if let Some(at) = (0..inputs.len().max(taken.len())).find(|&at| !fits(at)) {
        return Err(Error::Input(at));
    }
    let plan = plan::plan(lower::program(&graph, &machine)?, &machine)?;
    let context = Context::create();
    let engine = llvm::for_jit(&context, &plan, &machine)?
        .create_jit_execution_engine(OptimizationLevel::Default)
        .map_err(Error::during("starting the JIT"))?;
    let main = engine.get_function_address(MAIN).map_err(Error::during("compiling"))?;
    let workers = ThreadPoolBuilder::new().num_threads(threads.get()).build();
    let workers = workers.map_err(Error::during("starting threads"))?;
    let pool = Pool { threads: workers.current_num_threads(), run: run_on_each, context: &workers };

    let length = |node: &graph::Node| node.len() * node.dtype.size();
    let memory = &plan.memory;
    let mut inputs = inputs
        .iter()
        .map(|input| lines(input.byte_len(), &input.to_bytes()))
        .collect::<Result<Vec<_>>>()?;
    let mut outputs =
        given.iter().map(|output| lines(length(output), &[])).collect::<Result<Vec<_>>>()?;
    let mut workspace =
        lines(memory.workspace_size + (pool.threads - 1) * memory.scratch_size, &[])?;
    let mut state = lines(memory.state.size, &memory.state.bytes())?;
    let mut weights = lines(memory.weights.size, &memory.weights.bytes())?;
    let address = |lines: &mut Vec<CacheLine>| lines.as_mut_ptr().expose_provenance();
    let tables =
        [&mut inputs, &mut outputs].map(|ports| Vec::from_iter(ports.iter_mut().map(address)));
    let mut frame = [0; Slot::COUNT];
    frame[Slot::Inputs as usize] = tables[0].as_ptr().expose_provenance();
    frame[Slot::Outputs as usize] = tables[1].as_ptr().expose_provenance();
    frame[Slot::Workspace as usize] = address(&mut workspace);
    frame[Slot::State as usize] = address(&mut state);
    frame[Slot::Weights as usize] = address(&mut weights);
    frame[Slot::Pool as usize] = ptr::from_ref(&pool).expose_provenance();
    frame[Slot::Threads as usize] = pool.threads;
    let frame_address = frame.as_mut_ptr().expose_provenance();
    #[allow(unsafe_code, reason = "this calls the generated code")]
    // SAFETY: the function has this signature, and `engine` keeps it mapped. Each block in the frame has the size
    // that the code was made for.
    workers.install(|| unsafe { std::mem::transmute::<usize, Task>(main)(frame_address, 0) });
    if let Some(&status) =
        Status::ALL.iter().find(|&&status| status as usize == frame[Slot::Status as usize])
    {
        return Err(Error::Failed(status));
    }

    let output = |(node, lines): (&&graph::Node, &Vec<CacheLine>)| {
        let bytes: Vec<u8> = lines.iter().flat_map(|line| line.0).take(length(node)).collect();
        Ok(Tensor::from_bytes(node.dtype, &node.sizes, bytes.into())?)
    };
    given.iter().zip(&outputs).map(output).collect()
}

/// At least `length` bytes, which start with `contents`.
fn lines(length: usize, contents: &[u8]) -> Result<Vec<CacheLine>> {
    let mut lines = Vec::new();
    let count = length.div_ceil(ALIGNMENT);
    lines.try_reserve_exact(count).map_err(|_| Error::TooLarge(length as u128))?;
    lines.resize(count, CacheLine([0; ALIGNMENT]));
    lines
        .iter_mut()
        .zip(contents.chunks(ALIGNMENT))
        .for_each(|(line, bytes)| line.0[..bytes.len()].copy_from_slice(bytes));
    Ok(lines)
}
