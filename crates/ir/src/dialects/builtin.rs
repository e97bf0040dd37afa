//! The `builtin` dialect.

use crate::text::{ParseResult, Parser, Printer, Syntax};
use crate::{Attr, Dialect, Op, OpId, OpState, RegionId, Symbol, Value, ops};

/// The `builtin` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: &[ops![Module, UnrealizedConversionCast]],
    bytecode: Some(&crate::bytecode::BUILTIN),
    ..Dialect::named("builtin")
};

/// Holds functions and other symbols.
#[derive(Clone, Debug, Op)]
#[op(name = "builtin.module", dialect = DIALECT, results = 0, isolated, symbol_table)]
#[op(with = Syntax::Custom { parse: parse_module, print: print_module })]
pub struct Module {
    /// One block, with no terminator.
    pub body: RegionId,
    /// The module's own name.
    pub sym_name: Option<String>,
}

fn parse_module(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    if p.sees("@") {
        state.attrs.set("sym_name", Attr::from(p.symbol()?.as_str()));
    }
    p.keyword_attrs(&mut state.attrs)?;
    state.regions.push(p.body()?.0);
    Ok(())
}

fn print_module(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let module: Module = p.ir().get(op)?;
    p.ir().only_block(op)?;
    if let Some(name) = module.sym_name {
        p.space().text(Symbol::new(&name));
    }
    p.keyword_attrs(op, &["sym_name"]).space().body(module.body);
    Some(())
}

/// A placeholder for a conversion between types, with no semantics of its own.
#[derive(Clone, Debug, Op)]
#[op(name = "builtin.unrealized_conversion_cast", dialect = DIALECT, variadic_results, pure)]
#[op(syntax = "{?{inputs} : {operand_types}?} to {result_types} {attrs}")]
pub struct UnrealizedConversionCast {
    /// The values to convert.
    pub inputs: Vec<Value>,
}
