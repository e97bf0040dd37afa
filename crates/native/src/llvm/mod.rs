//! From a plan to an optimized LLVM module, and from that to an object file.

mod detection;
mod interface;
mod mlir;

use std::fmt;

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::FileType;
use inkwell::values::FunctionValue;

use crate::emit::{KERNEL, MAIN};
use crate::machine::Architecture;
use crate::plan::{Image, Plan};
use crate::{ALIGNMENT, Error, Machine, Name, Result, Show, Stage};
use interface::Interface;

/// Code must reach its data within 32 bits on any target, with room for itself.
const MAX_REACH: usize = i32::MAX as usize - (64 << 20);
const WEIGHTS: &str = "tensorkiln.weights";
const FIRST_STATE: &str = "tensorkiln.state";

/// The object file that has the C interface and the weights.
pub(crate) fn object(
    plan: &Plan,
    name: &Name,
    machine: &Machine,
    show: Show<'_>,
) -> Result<Vec<u8>> {
    let memory = &plan.memory;
    let in_ram =
        if machine.word().bits() < 64 { memory.workspace_size + memory.state.size } else { 0 };
    let reach = memory.weights.size + memory.state.size + in_ram;
    if reach > MAX_REACH {
        return Err(Error::TooLarge(reach as u128));
    }
    let context = Context::create();
    let module = translate(&context, plan, machine, show)?;
    // Their bytes come last, so that no stage is shown with them.
    let data = [(WEIGHTS, &memory.weights), (FIRST_STATE, &memory.state)].map(|(name, image)| {
        let global = module.add_global(context.i8_type().array_type(image.size as u32), None, name);
        global.set_constant(true);
        global.set_alignment(machine.alignment().min(ALIGNMENT) as u32);
        global.as_pointer_value()
    });
    let interface = Interface::new(&module, machine);
    interface.add_functions(name, memory, data).map_err(Error::during("writing the interface"))?;
    optimize(&module, machine)?;
    show(Stage::Llvm, &fmt::from_fn(|f| f.write_str(&module.to_string())));
    let write = |module: &Module<'_>, kind| machine.inner.write_to_memory_buffer(module, kind);
    let assembly = |f: &mut fmt::Formatter<'_>| match write(&module.clone(), FileType::Assembly) {
        Ok(text) => f.write_str(&String::from_utf8_lossy(text.as_slice())),
        Err(message) => write!(f, "{message}"),
    };
    show(Stage::Assembly, &fmt::from_fn(assembly));
    define(&module, WEIGHTS, &memory.weights);
    define(&module, FIRST_STATE, &memory.state);
    let object = write(&module, FileType::Object).map_err(Error::during("writing machine code"))?;
    Ok(object.as_slice().to_vec())
}

/// The optimized module in which [`MAIN`] is all that is visible.
pub(crate) fn for_jit<'c>(
    context: &'c Context,
    plan: &Plan,
    machine: &Machine,
) -> Result<Module<'c>> {
    let module = translate(context, plan, machine, &|_, _| {})?;
    module.get_function(MAIN).iter().for_each(|main| main.set_linkage(Linkage::External));
    optimize(&module, machine).map(|()| module)
}

fn define(module: &Module<'_>, name: &str, image: &Image) {
    if let Some(global) = module.get_global(name) {
        global.set_initializer(&module.get_context().const_string(&image.bytes(), false));
        global.set_linkage(Linkage::Private);
    }
}

fn translate<'c>(
    context: &'c Context,
    plan: &Plan,
    machine: &Machine,
    show: Show<'_>,
) -> Result<Module<'c>> {
    let module = mlir::translate(plan, machine, context, show)?;
    module.set_triple(&machine.inner.get_triple());
    module.set_data_layout(&machine.inner.get_target_data().get_data_layout());
    Interface::new(&module, machine)
        .define_sharing()
        .map_err(Error::during("writing the interface"))?;
    for function in module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
        function.set_linkage(Linkage::Internal);
        if function.get_name().to_bytes().starts_with(KERNEL.as_bytes()) {
            // One vast function would take long to compile, and a profile could not tell its layers apart.
            add_flag(function, "noinline");
        }
    }
    Ok(module)
}

fn optimize(module: &Module<'_>, machine: &Machine) -> Result<()> {
    let cpu = machine.inner.get_cpu();
    let features = machine.inner.get_feature_string();
    for function in module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
        add_flag(function, "nounwind");
        // The JIT takes the processor from these, and from nowhere else.
        add_default(function, "target-cpu", &cpu.to_string_lossy());
        add_default(function, "target-features", &features.to_string_lossy());
        if matches!(machine.architecture(), Architecture::X86 | Architecture::Aarch64) {
            add_default(function, "tune-cpu", &machine.cpu);
        }
    }
    module.verify().map_err(Error::during("verifying LLVM IR"))?;
    // The code is vectorized and unrolled already.
    let options = PassBuilderOptions::create();
    options.set_loop_vectorization(false);
    options.set_loop_slp_vectorization(false);
    options.set_loop_interleaving(false);
    options.set_loop_unrolling(false);
    module.run_passes("default<O2>", &machine.inner, options).map_err(Error::during("optimizing"))
}

fn add_flag(function: FunctionValue<'_>, property: &str) {
    let context = function.get_type().get_context();
    let attribute = context.create_enum_attribute(Attribute::get_named_enum_kind_id(property), 0);
    function.add_attribute(AttributeLoc::Function, attribute);
}

/// Gives `function` the attribute `key`, unless it has that already.
fn add_default(function: FunctionValue<'_>, key: &str, value: &str) {
    if function.get_string_attribute(AttributeLoc::Function, key).is_none() {
        let attribute = function.get_type().get_context().create_string_attribute(key, value);
        function.add_attribute(AttributeLoc::Function, attribute);
    }
}
