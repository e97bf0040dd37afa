//! Compiles a function of static shapes to machine code that needs no runtime.
//!
//! ```text
//! ops ─► primitives ─► fused kernels ─► tiles, bands, memory ─► MLIR ─► LLVM IR ─► object or JIT
//!    graph         lower            plan                    emit    llvm
//! ```
//!
//! Each op is traced through its dialect's integer kernel or its own definition, so nothing here names one.
//!
//! ```
//! use tensorkiln_ir::dialects::func::Func;
//! use tensorkiln_ir::tensor::{DType, Tensor};
//!
//! let source = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
//!     %y = stablehlo.multiply %x, %x : tensor<2xf32>
//!     return %y : tensor<2xf32>
//! }";
//! let ir = tensorkiln_ir::text::parse(&tensorkiln_passes::registry(), "square.mlir", source)?;
//! let x = Tensor::vector(DType::F32, vec![2.0_f32, 3.0]);
//! let y = tensorkiln_native::run(&ir, Func::all_public(&ir)[0], &[x], 1.try_into()?)?;
//! assert_eq!(y[0].to_vec::<f32>(), [4.0, 9.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod emit;
mod error;
mod graph;
mod header;
mod jit;
mod llvm;
mod lower;
mod machine;
mod plan;
mod program;

pub use error::{Error, Status};
pub use graph::check_inputs;
pub use header::{HEADER_MARK, Name};
pub use jit::run;
pub use machine::Machine;

use std::fmt::Display;

use tensorkiln_ir::{Ir, OpId};

type Result<T, E = Error> = std::result::Result<T, E>;

/// The alignment of the workspace and the state, as the caller passes them.
const ALIGNMENT: usize = 64;

/// A function as an object file, with the C header that declares it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The object file, which holds the weights too.
    pub object: Vec<u8>,
    /// The declarations of `NAME_run` and the functions around it.
    pub header: String,
    /// The bytes of scratch memory that a call on one thread needs.
    pub workspace_size: usize,
    /// The bytes that the variables need, if there are any.
    pub state_size: Option<usize>,
}

/// A form that a function has on its way to machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The primitives that its ops come to.
    Primitives,
    /// The fused kernels and their buffers.
    Kernels,
    /// The kernels' tiles and bands, and the offsets of the buffers.
    Plan,
    /// The loops in MLIR's own dialects.
    Mlir,
    /// The optimized LLVM IR.
    Llvm,
    /// The instructions.
    Assembly,
}

impl Stage {
    /// All stages, in their order.
    pub const ALL: [Self; 6] =
        [Self::Primitives, Self::Kernels, Self::Plan, Self::Mlir, Self::Llvm, Self::Assembly];

    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Primitives => "primitives",
            Self::Kernels => "kernels",
            Self::Plan => "plan",
            Self::Mlir => "mlir",
            Self::Llvm => "llvm",
            Self::Assembly => "assembly",
        }
    }
}

/// Gets each stage, whose text is made only if it is displayed. No text has the weights.
pub type Show<'a> = &'a dyn Fn(Stage, &dyn Display);

/// Compiles `function`, which must hold no calls.
pub fn compile(ir: &Ir, function: OpId, name: &Name, machine: &Machine) -> Result<Compiled> {
    compile_showing(ir, function, name, machine, &|_, _| {})
}

/// Like [`compile`], and passes each stage to `show`.
pub fn compile_showing(
    ir: &Ir,
    function: OpId,
    name: &Name,
    machine: &Machine,
    show: Show<'_>,
) -> Result<Compiled> {
    let graph = graph::trace(ir, function, machine)?;
    show(Stage::Primitives, &graph);
    let kernels = lower::program(&graph, machine)?;
    show(Stage::Kernels, &kernels);
    let plan = plan::plan(kernels, machine)?;
    show(Stage::Plan, &plan);
    let memory = &plan.memory;
    Ok(Compiled {
        object: llvm::object(&plan, name, machine, show)?,
        header: header::of(ir, function, name, machine, memory),
        workspace_size: memory.workspace_size,
        state_size: memory.has_state().then_some(memory.state.size),
    })
}
