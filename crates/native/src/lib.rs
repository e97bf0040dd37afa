//! Compiles a function of static shapes to machine code that needs no runtime.
//!
//! ```text
//! ops ─► primitives ─► fused kernels ─► tiled loops ─► MLIR ─► LLVM IR ─► object or JIT
//!  graph          lower           schedule        emit     mlir      llvm
//! ```
//!
//! Each op is traced through its own definition, so nothing here names one.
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
mod expr;
mod formulas;
mod graph;
mod header;
mod jit;
mod kernel;
mod layout;
mod llvm;
mod lower;
mod machine;
mod memory;
mod mlir;
mod schedule;

pub use error::Error;
pub use graph::check_inputs;
pub use header::{HEADER_MARK, Name};
pub use jit::run;
pub use machine::Machine;

use tensorkiln_ir::{Ir, OpId};

type Result<T, E = Error> = std::result::Result<T, E>;

/// A function as an object file, with the C header that declares it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The object file, which holds the weights too.
    pub object: Vec<u8>,
    /// The declarations of `NAME_workspace_size` and `NAME_run`.
    pub header: String,
    /// The bytes of scratch memory that a call needs.
    pub workspace_size: usize,
}

/// Compiles `function`, which must hold no calls.
pub fn compile(ir: &Ir, function: OpId, name: &Name, machine: &Machine) -> Result<Compiled> {
    let source = emit::module(lower::program(&graph::trace(ir, function)?)?, machine.vectors(), 1)?;
    let context = inkwell::context::Context::create();
    let module = llvm::build(&context, &source, name, machine)?;
    Ok(Compiled {
        object: machine.object(&module)?,
        header: header::of(ir, function, name, source.workspace_size),
        workspace_size: source.workspace_size,
    })
}
