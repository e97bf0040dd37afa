//! Tokens, and the ops that they order: transfers to and from a host or another process.

use super::prelude::*;
use crate::{Future, Token};

pub(super) const OPS: OpList =
    ops![CreateToken, AfterAll, Infeed, Outfeed, Send, Recv, AsyncStart, AsyncDone];

fn check_tokens<'a>(
    v: &Verifier<'_>,
    tokens: impl IntoIterator<Item = &'a Value>,
) -> Result<(), String> {
    tokens
        .into_iter()
        .try_for_each(|&value| check_types("a token", &[v.ty(value)], &[Type::dialect(Token)]))
}

/// Implements `Verify` for ops whose last operand and last result are tokens.
macro_rules! ordered_by_tokens {
    ($($name:ident),*) => {$(
        impl Verify for $name {
            fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
                check_tokens(v, [&self.token, v.results(op).last().ok_or("must give a token")?])
            }
        }
    )*};
}

ordered_by_tokens!(Infeed, Outfeed, Send, Recv);

/// Implements `Verify` and `Execute` for ops that make a token from tokens.
macro_rules! join_tokens {
    ($($name:ident),*) => {$(
        impl Verify for $name {
            fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
                check_tokens(v, v.operands(op).iter().chain(v.results(op)))
            }
        }

        impl Execute for $name {
            fn execute(&self, _: &mut Interpreter<'_>, _: OpId, _: Vec<Datum>) -> Outcome {
                Ok(vec![Datum::Nothing])
            }
        }
    )*};
}

join_tokens!(CreateToken, AfterAll);

/// A token that waits for nothing.
#[derive(Clone, Debug, Op)]
#[op(
    name = "stablehlo.create_token",
    pure,
    implements(Verify, Execute),
    syntax = "{attrs} : {result_types}"
)]
pub struct CreateToken {}

/// A token that waits for all of its operands.
#[derive(Clone, Debug, Op)]
#[op(
    name = "stablehlo.after_all",
    pure,
    implements(Verify, Execute),
    syntax = "{inputs} {attrs} : {type}"
)]
pub struct AfterAll {
    /// The tokens to wait for.
    pub inputs: Vec<Value>,
}

/// Reads values from the host.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.infeed", variadic_results, implements(Verify))]
pub struct Infeed {
    /// Orders this op after others.
    pub token: Value,
    /// Options for the host.
    pub infeed_config: Option<Attr>,
    /// The order in memory of each result's axes.
    pub layout: Option<Vec<Vec<i64>>>,
}

/// Writes values to the host.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.outfeed", implements(Verify))]
pub struct Outfeed {
    /// The values to write.
    pub inputs: Vec<Value>,
    /// Orders this op after others.
    pub token: Value,
    /// Options for the host.
    pub outfeed_config: Option<Attr>,
}

/// Writes values to a channel.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.send", implements(Verify))]
pub struct Send {
    /// The values to write.
    pub inputs: Vec<Value>,
    /// Orders this op after others.
    pub token: Value,
    /// The channel between the processes.
    pub channel_handle: Channel,
    /// Whether the other end is the host.
    #[op(default)]
    pub is_host_transfer: bool,
    /// For each transfer, the ids of its sender and its receiver.
    pub source_target_pairs: Option<Attr>,
}

/// Reads values from a channel.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.recv", variadic_results, implements(Verify))]
pub struct Recv {
    /// Orders this op after others.
    pub token: Value,
    /// The channel between the processes.
    pub channel_handle: Channel,
    /// Whether the other end is the host.
    #[op(default)]
    pub is_host_transfer: bool,
    /// For each transfer, the ids of its sender and its receiver.
    pub source_target_pairs: Option<Attr>,
}

/// Starts its body without waiting for it.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.async_start", effects_of_body, implements(Verify, Execute))]
pub struct AsyncStart {
    /// The arguments of the body.
    pub operands: Vec<Value>,
    /// The work to start.
    pub body: RegionId,
}

fn awaited(v: &Verifier<'_>, future: Value) -> Result<&'static [Type], String> {
    let Future(types) =
        v.ty(future).downcast().ok_or_else(|| format!("needs a future, not {}", v.ty(future)))?;
    Ok(types)
}

impl Verify for AsyncStart {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_region(v, self.body, &v.types(&self.operands), awaited(v, v.result(op))?)
    }
}

impl Execute for AsyncStart {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        operands: Vec<Datum>,
    ) -> Outcome {
        Ok(vec![Datum::Tuple(interpreter.run_region(op, self.body, operands)?)])
    }
}

/// Waits for the results of an [`AsyncStart`].
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.async_done", variadic_results, implements(Verify, Execute))]
pub struct AsyncDone {
    /// The future to wait for.
    pub operand: Value,
}

impl Verify for AsyncDone {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_types("results", &v.types(v.results(op)), awaited(v, self.operand)?)
    }
}

impl Execute for AsyncDone {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        mut operands: Vec<Datum>,
    ) -> Outcome {
        match operands.pop() {
            Some(Datum::Tuple(results)) => Ok(results),
            _ => Err(Diagnostic::execution("needs a future").of(interpreter.ir(), op)),
        }
    }
}
