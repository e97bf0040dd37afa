//! The control and token types, which carry no data.

use std::fmt;
use std::sync::LazyLock;

use tensorkiln_ir::text::{ParseResult, Parser};
use tensorkiln_ir::{DialectType, Ir, Type, Value};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Edge(&'static str);

impl DialectType for Edge {}

impl fmt::Display for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "!tf_executor.{}", self.0)
    }
}

/// The type of a control dependency: "this op has run".
pub fn control() -> Type {
    static CONTROL: LazyLock<Type> = LazyLock::new(|| Type::dialect(Edge("control")));
    *CONTROL
}

/// The type that ties the sink of a loop's back edge to its source.
pub fn token() -> Type {
    Type::dialect(Edge("token"))
}

pub(crate) fn parse(_: &mut Parser<'_>, mnemonic: &str) -> ParseResult<Option<Type>> {
    Ok(match mnemonic {
        "control" => Some(control()),
        "token" => Some(token()),
        _ => None,
    })
}

/// Splits operands or results into the data and the control dependencies that follow it.
pub(crate) fn split_controls<'a>(ir: &Ir, values: &'a [Value]) -> (&'a [Value], &'a [Value]) {
    values.split_at(values.iter().take_while(|&&value| ir.ty(value) != control()).count())
}
