//! Has MLIR verify a module, lower it to its LLVM dialect, and translate that.

use std::cell::RefCell;
use std::rc::Rc;

use inkwell::context::AsContextRef;
use melior::dialect::DialectRegistry;
use melior::ir::operation::OperationLike;
use melior::pass::{PassManager, conversion};
use melior::utility::{register_all_dialects, register_all_llvm_translations};

use crate::plan::Plan;
use crate::{Error, Machine, Result, Show, Stage, emit};

const DIALECTS: [&str; 6] = ["arith", "func", "llvm", "math", "scf", "vector"];

pub(super) fn translate<'c>(
    plan: &Plan,
    machine: &Machine,
    llvm: &'c inkwell::context::Context,
    show: Show<'_>,
) -> Result<inkwell::module::Module<'c>> {
    let registry = DialectRegistry::new();
    let context = melior::Context::new();
    let messages = Rc::new(RefCell::new(String::new()));
    register_all_dialects(&registry);
    context.append_dialect_registry(&registry);
    register_all_llvm_translations(&context);
    DIALECTS.iter().for_each(|name| _ = context.get_or_load_dialect(name));
    let heard = messages.clone();
    context.attach_diagnostic_handler(move |diagnostic| {
        heard.borrow_mut().push_str(&format!("{diagnostic}; "));
        true
    });
    let failure = |stage| Error::during(stage)(messages.borrow());

    let mut module = emit::module(&context, plan, machine)?;
    show(Stage::Mlir, &module.as_operation());
    if !module.as_operation().verify() {
        return Err(failure("verifying MLIR"));
    }
    let passes = PassManager::new(&context);
    passes.enable_verifier(false);
    passes.add_pass(conversion::create_scf_to_control_flow());
    passes.add_pass(conversion::create_to_llvm());
    passes.add_pass(conversion::create_reconcile_unrealized_casts());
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
