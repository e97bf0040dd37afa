//! MLIR as text or bytecode, in any dialects that the compiler has. A StableHLO artifact is such bytecode.

use tensorkiln_ir::dialects::func::{Call, Func};
use tensorkiln_ir::{Diagnostic, Ir, Registry, SymbolTable, bytecode, text};

use super::{Frontend, Source, mistakes};
use crate::{Error, Selection};

pub(super) struct Mlir;

impl Frontend for Mlir {
    fn description(&self) -> &'static str {
        "MLIR text or bytecode"
    }

    fn recognizes(&self, source: &Source) -> Result<bool, Diagnostic> {
        let is_text = source.is_text() && mistakes::lookalike(source).is_none();
        Ok(is_text || source.bytes().starts_with(bytecode::MAGIC))
    }

    fn import(
        &self,
        source: &Source,
        registry: &Registry,
        selection: &Selection,
    ) -> Result<Ir, Error> {
        let path = source.path();
        let mut ir = if source.bytes().is_empty() {
            return Err(Error::refused(path, Diagnostic::invalid("the file is empty")));
        } else if !source.bytes().starts_with(bytecode::MAGIC) {
            let name = path.to_string_lossy();
            let text = source.text()?;
            text::parse(registry, &name, text).map_err(|errors| errors.quoting(&name, text))?
        } else {
            bytecode::read(registry, source.bytes().clone())
                .map_err(|errors| Error::refused(path, errors))?
        };
        name_inputs_after_callees(&mut ir);
        selection.apply(&mut ir).map_err(|error| Error::refused(path, error))?;
        Ok(ir)
    }
}

/// For symbolic sizes JAX wraps its function in another, whose arguments have no location.
fn name_inputs_after_callees(ir: &mut Ir) {
    let symbols = SymbolTable::of(ir, ir.root());
    for function in Func::all_public(ir) {
        let Some(body) = ir.body(function) else { continue };
        for (at, argument) in ir.arguments(body).to_vec().into_iter().enumerate() {
            if ir.value_location(argument).kind().is_some() {
                continue;
            }
            let passed_as = ir.uses(argument).find_map(|used| {
                let callee = symbols.lookup(ir.get::<Call>(used.user)?.callee)?;
                ir.arguments(ir.body(callee)?).get(used.index()).copied()
            });
            if let Some(parameter) = passed_as {
                ir.set_argument_location(body, at, ir.value_location(parameter).clone());
            }
        }
    }
}
