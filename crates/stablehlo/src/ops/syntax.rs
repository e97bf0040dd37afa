//! Pieces of custom assembly formats that several ops share.

use tensorkiln_ir::text::{Operand, ParseResult, Parser, Printer};
use tensorkiln_ir::{Attr, AttrValue, OpId, OpState, Type};

/// Reads a `T` in its short form.
pub(super) fn short<T: AttrValue>(p: &mut Parser<'_>) -> ParseResult<Attr> {
    match T::SHORT {
        Some(short) => (short.parse)(p),
        None => p.attr(),
    }
}

/// Spells `value` in its short form.
pub(super) fn spelled<T: AttrValue>(value: T) -> String {
    let attr = value.into_attr();
    T::SHORT.and_then(|short| (short.print)(&attr)).unwrap_or_else(|| attr.to_string())
}

/// Reads `{attrs} : (operand types) -> result types`.
pub(super) fn parse_ending<'a>(
    p: &mut Parser<'a>,
    state: &mut OpState,
    operands: &[Operand<'a>],
) -> ParseResult<()> {
    parse_ending_or(p, state, operands, |p| p.signature())
}

/// Like [`parse_ending`], where `abbreviated` reads the types if they are not a signature.
pub(super) fn parse_ending_or<'a>(
    p: &mut Parser<'a>,
    state: &mut OpState,
    operands: &[Operand<'a>],
    abbreviated: impl FnOnce(&mut Parser<'a>) -> ParseResult<(Vec<Type>, Vec<Type>)>,
) -> ParseResult<()> {
    p.optional_attrs(&mut state.attrs)?;
    p.expect(":")?;
    let (inputs, results) = if p.sees("(") { p.signature()? } else { abbreviated(p)? };
    state.operands = p.resolve(operands, &inputs)?;
    state.result_types = results;
    Ok(())
}

/// Writes what [`parse_ending`] reads.
pub(super) fn print_ending(p: &mut Printer<'_>, op: OpId, spelled_out: &[&str]) -> Option<()> {
    p.attrs(op, spelled_out).text(" : ").signature(op);
    Some(())
}
