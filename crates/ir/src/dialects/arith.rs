//! The constant of the `arith` dialect.

use crate::text::{ParseResult, Parser, Printer, Syntax};
use crate::{Attr, Dense, Dialect, Op, OpId, OpState, Verifier, Verify, check, ops};

/// The `arith` dialect.
pub static DIALECT: Dialect =
    Dialect { ops: &[ops![Constant]], allows_undeclared_ops: true, ..Dialect::named("arith") };

/// A constant of exactly its attribute's type.
#[derive(Clone, Debug, Op)]
#[op(name = "arith.constant", dialect = DIALECT, pure, constant, implements(Verify))]
#[op(with = Syntax::Custom { parse: parse_constant, print: print_constant })]
pub struct Constant {
    /// A number or a dense tensor.
    pub value: Attr,
}

/// A [`Constant`] that holds a tensor.
pub fn constant(value: Dense) -> OpState {
    let ty = value.ty();
    OpState::of(Constant { value: Attr::Dense(value) }).returning(&[ty])
}

impl Verify for Constant {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let ty = v.ty(v.result(op));
        check!(self.value.ty() == Some(ty), "needs a value of its result's type {ty}");
        Ok(())
    }
}

/// Reads `{attrs} value`, the custom form of this and other dialects' constants.
pub fn parse_constant(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    p.optional_attrs(&mut state.attrs)?;
    let value = p.attr()?;
    let Some(ty) = value.ty() else { return p.fail("a constant's value needs a type") };
    state.attrs.set("value", value);
    state.result_types.push(ty);
    Ok(())
}

/// Writes what [`parse_constant`] reads.
pub fn print_constant(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let value = p.ir().attrs(op).attr("value")?;
    value.ty().filter(|&ty| ty == p.ir().ty(p.ir().result(op)))?;
    p.attrs(op, &["value"]).space().attr(value);
    Some(())
}
