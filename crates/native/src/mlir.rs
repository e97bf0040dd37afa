//! Has MLIR verify a module, lower it to its LLVM dialect, and translate that.

use std::cell::RefCell;
use std::rc::Rc;

use inkwell::context::AsContextRef;
use melior::dialect::DialectRegistry;
use melior::ir::Module;
use melior::pass::PassManager;
use melior::utility::{
    parse_pass_pipeline, register_all_dialects, register_all_llvm_translations, register_all_passes,
};

use crate::{Error, Result};

const PIPELINE: &str = "builtin.module(symbol-dce, lower-affine, func.func(cse, loop-invariant-code-motion), convert-scf-to-cf, \
    convert-vector-to-llvm, convert-math-to-llvm, finalize-memref-to-llvm, convert-func-to-llvm{use-bare-ptr-memref-call-conv}, \
    convert-arith-to-llvm, convert-cf-to-llvm, convert-ub-to-llvm, reconcile-unrealized-casts)";

pub(crate) fn translate<'c>(
    text: &str,
    llvm: &'c inkwell::context::Context,
) -> Result<inkwell::module::Module<'c>> {
    let registry = DialectRegistry::new();
    let context = melior::Context::new();
    let messages = Rc::new(RefCell::new(String::new()));
    register_all_dialects(&registry);
    register_all_passes();
    context.append_dialect_registry(&registry);
    register_all_llvm_translations(&context);
    let heard = messages.clone();
    context.attach_diagnostic_handler(move |diagnostic| {
        heard.borrow_mut().push_str(&format!("{diagnostic} at {}; ", diagnostic.location()));
        true
    });
    let failure = |stage| Error::during(stage)(messages.borrow());

    let mut module = Module::parse(&context, text).ok_or_else(|| failure("parsing MLIR"))?;
    let passes = PassManager::new(&context);
    parse_pass_pipeline(passes.as_operation_pass_manager(), PIPELINE)
        .map_err(Error::during("setting up MLIR"))?;
    passes.run(&mut module).map_err(|_| failure("lowering MLIR"))?;
    #[allow(unsafe_code, reason = "melior does not wrap the translation")]
    // SAFETY: both handles are alive for the call. The module that it gives belongs to `llvm` and to nobody
    // else, so inkwell may own it, once it is known not to be null.
    unsafe {
        let raw = mlir_sys::mlirTranslateModuleToLLVMIR(
            module.as_operation().to_raw(),
            llvm.as_ctx_ref().cast(),
        );
        if raw.is_null() {
            Err(failure("translating MLIR"))
        } else {
            Ok(inkwell::module::Module::new(raw.cast()))
        }
    }
}
