//! Compiles a function into this process, and runs it.

use std::sync::atomic::{AtomicUsize, Ordering};

use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::{AddressSpace, OptimizationLevel};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, OpId};

use crate::emit::{self, BARRIER, MAIN};
use crate::memory::ALIGNMENT;
use crate::{Error, Machine, Result, graph, llvm, lower};

/// Takes an array of all the pointers that [`MAIN`] takes, and the number of the thread.
const ENTRY: &str = "tensorkiln.entry";
type Entry = unsafe extern "C" fn(*const *mut u8, u64);

/// A thread at the barrier spins this often before it yields.
const SPINS: usize = 2000;

/// Bytes at the alignment that the code expects.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; ALIGNMENT]);

/// Lies in the line before the workspace, where the code's calls can find it.
#[repr(C)]
struct Barrier {
    threads: usize,
    arrivals: AtomicUsize,
}

#[allow(unsafe_code, reason = "the generated code calls this")]
extern "C" fn wait(workspace: *mut u8) {
    // SAFETY: `run` passes a workspace that follows a `Barrier` in one allocation, which outlives the threads.
    let Barrier { threads, arrivals } = unsafe { &*workspace.sub(ALIGNMENT).cast::<Barrier>() };
    let all = (arrivals.fetch_add(1, Ordering::AcqRel) + 1).next_multiple_of(*threads);
    for spin in (0..).take_while(|_| arrivals.load(Ordering::Acquire) < all) {
        if spin < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
}

/// Computes the results of `function`, which must hold no calls, on so many `threads`.
pub fn run(
    ir: &Ir,
    function: OpId,
    inputs: &[Tensor],
    threads: std::num::NonZeroUsize,
) -> Result<Vec<Tensor>> {
    let graph = graph::trace(ir, function)?;
    let machine = Machine::new(None, None)?;
    let context = Context::create();
    let [taken, given] = [&graph.body.arguments, &graph.body.results]
        .map(|ids| ids.iter().map(|&id| &graph.nodes[id]).collect::<Vec<_>>());
    let fits = |at: usize| {
        inputs
            .get(at)
            .zip(taken.get(at))
            .is_some_and(|(x, node)| (x.dtype(), x.sizes()) == (node.dtype, &node.sizes))
    };
    if let Some(at) = (0..inputs.len().max(taken.len())).find(|&at| !fits(at)) {
        return Err(Error::Input(at));
    }
    let source = emit::module(lower::program(&graph)?, machine.vectors(), threads.get())?;
    let module = llvm::translate(&context, &source, &machine)?;
    add_entry(&module).map_err(Error::during("writing the interface"))?;
    let module = llvm::optimize(module, &machine)?;
    let engine = module
        .create_jit_execution_engine(OptimizationLevel::Default)
        .map_err(Error::during("starting the JIT"))?;
    module
        .get_function(BARRIER)
        .iter()
        .for_each(|function| engine.add_global_mapping(function, wait as *const () as usize));
    let address = engine.get_function_address(ENTRY).map_err(Error::during("compiling"))?;

    let length = |node: &graph::Node| node.sizes.iter().product::<usize>() * node.dtype.size();
    let mut memory = inputs
        .iter()
        .map(|input| lines(input.byte_len(), &input.to_bytes()))
        .collect::<Result<Vec<_>>>()?;
    memory
        .extend(given.iter().map(|output| lines(length(output), &[])).collect::<Result<Vec<_>>>()?);
    let barrier = [threads.get().to_ne_bytes(), 0_usize.to_ne_bytes()].concat();
    memory.extend([
        lines(ALIGNMENT + source.workspace_size, &barrier)?,
        lines(source.weights_size, &source.weight_bytes())?,
    ]);
    let mut pointers: Vec<usize> =
        memory.iter_mut().map(|buffer| buffer.as_mut_ptr().expose_provenance()).collect();
    pointers[source.parameters] += ALIGNMENT;
    #[allow(unsafe_code, reason = "this calls the generated code")]
    // SAFETY: `add_entry` gave the function this signature, and `engine` keeps it mapped. Each buffer has the
    // size that the code was made for, and threads write apart from each other between two barriers.
    let call = |thread: usize| unsafe {
        std::mem::transmute::<usize, Entry>(address)(pointers.as_ptr().cast(), thread as u64)
    };
    std::thread::scope(|scope| {
        (1..threads.get()).for_each(|thread| _ = scope.spawn(move || call(thread)));
        call(0);
    });

    let output = |(node, lines): (&&graph::Node, &Vec<CacheLine>)| {
        let bytes: Vec<u8> = lines.iter().flat_map(|line| line.0).take(length(node)).collect();
        Ok(Tensor::from_bytes(node.dtype, &node.sizes, bytes.into())?)
    };
    given.iter().zip(&memory[inputs.len()..]).map(output).collect()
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

fn add_entry(module: &Module) -> Result<(), inkwell::builder::BuilderError> {
    let context = module.get_context();
    let main = module.get_function(MAIN).expect("each source has it");
    let builder = context.create_builder();
    let pointer = context.ptr_type(AddressSpace::default());
    let count = main.count_params() - 1;
    let entry = module.add_function(
        ENTRY,
        context.void_type().fn_type(&[pointer.into(), context.i64_type().into()], false),
        None,
    );
    let given: Vec<_> = entry.get_param_iter().collect();
    builder.position_at_end(context.append_basic_block(entry, ""));
    let mut arguments =
        llvm::load_pointers(&builder, given[0].into_pointer_value(), count as usize)?;
    arguments.push(given[1].into());
    builder.build_call(main, &arguments, "")?;
    builder.build_return(None).map(drop)
}
