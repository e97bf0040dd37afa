//! The dialect's own types.

use std::fmt;

use tensorkiln_ir::text::{List, ParseResult, Parser};
use tensorkiln_ir::{DialectType, Type};

/// `!stablehlo.token`, which orders side effects and holds no data.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Token;

/// `!stablehlo.future<...>`: the results of an asynchronous op that may not have finished.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Future(pub Vec<Type>);

impl DialectType for Token {}
impl DialectType for Future {}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("!stablehlo.token")
    }
}

impl fmt::Display for Future {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "!stablehlo.future<{}>", List(&self.0))
    }
}

pub(crate) fn parse(p: &mut Parser<'_>, mnemonic: &str) -> ParseResult<Option<Type>> {
    Ok(match mnemonic {
        "token" => Some(Type::dialect(Token)),
        "future" => Some(Type::dialect(Future(p.delimited(["<", ">"], Parser::ty)?))),
        _ => None,
    })
}
