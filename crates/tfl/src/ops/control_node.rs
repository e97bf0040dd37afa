//! The wrapper that orders an op after others with which it shares no tensor.

use tensorkiln_ir::text::{ParseResult, Parser, Printer, Syntax};
use tensorkiln_ir::{
    At, Ir, OpId, OpState, RegionId, Type, TypeKind, Use, Verifier, Verify, check,
};

use super::Yield;
use super::prelude::*;

pub(super) const OPS: OpList = ops![ControlNode];

/// Runs its one op after the nodes whose tokens it takes. Its results are those of that op, and then
/// a token of its own.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.control_node", variadic_results, implements(Verify))]
#[op(with = Syntax::Custom { parse, print })]
pub struct ControlNode {
    /// The tokens of the nodes to wait for.
    pub controls: Vec<Value>,
    /// Holds the op.
    pub body: RegionId,
}

impl ControlNode {
    /// `!tfl.control`, the type of a token.
    pub(crate) fn token_type() -> Type {
        TypeKind::Opaque("!tfl.control".into()).into()
    }

    /// Puts `op` into a node that waits for `controls`, and gives that node's token.
    pub fn wrap(ir: &mut Ir, op: OpId, controls: Vec<Value>) -> Value {
        let location = ir.location(op).clone();
        let results = ir.results(op).to_vec();
        let (body, block) = ir.new_body(&[]);
        let types = [ir.types(&results), vec![Self::token_type()]].concat();
        let node = ir.build(At::Before(op), &location, Self { controls, body }, &types);
        for (at, &result) in results.iter().enumerate() {
            ir.replace_uses(result, ir.results(node)[at]);
        }
        let token = ir.results(node)[results.len()];
        ir.move_op(op, At::End(block));
        ir.build(At::End(block), &location, Yield { operands: results }, &[]);
        token
    }

    /// Replaces each node in `scope` with its op.
    pub fn unwrap_all(ir: &mut Ir, scope: OpId) {
        // Backwards, so that a token has lost its users when its node goes.
        for node in ir.walk(scope).into_iter().rev() {
            if let Some(inner) = Self::wrapped_op(ir, node) {
                let results = ir.results(inner).to_vec();
                ir.move_op(inner, At::Before(node));
                ir.replace_op(node, &results);
            }
        }
    }

    /// The op in `node`, if that is a well-formed control node.
    pub fn wrapped_op(ir: &Ir, node: OpId) -> Option<OpId> {
        let block = ir.only_block(node).filter(|_| ir.is::<Self>(node))?;
        let inner = ir.first_op(block)?;
        let end = ir.next_op(inner).filter(|&end| ir.is::<Yield>(end))?;
        (ir.operands(end) == ir.results(inner)).then_some(inner)
    }
}

impl Verify for ControlNode {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let inner = Self::wrapped_op(v, op).ok_or("needs one op, and a yield of its results")?;
        let token = Self::token_type();
        let results = v.results(op);
        check!(
            v.types(results) == [v.types(v.results(inner)), vec![token]].concat(),
            "needs the result types of its op, and then {token}"
        );
        check!(self.controls.iter().all(|&control| v.ty(control) == token), "takes only tokens");
        let is_node = |used: Use| v.is::<Self>(used.user);
        check!(
            v.uses(results[results.len() - 1]).all(is_node),
            "gives its token to an op that is no control node"
        );
        Ok(())
    }
}

/// `(%tokens) controls OP`, or `(%tokens) REGION {attrs}`.
fn parse(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    let token = ControlNode::token_type();
    if p.sees("(") {
        let controls = p.delimited(["(", ")"], Parser::operand)?;
        state.operands = p.resolve(&controls, &vec![token; controls.len()])?;
    }
    let (body, block) = if p.eat("controls") {
        let (body, block) = p.ir().new_body(&[]);
        let inner = p.unnamed_op(block)?;
        let operands = p.ir().results(inner).to_vec();
        state.location = p.ir().location(inner).clone();
        p.ir().build(At::End(block), &state.location, Yield { operands }, &[]);
        (body, block)
    } else {
        p.body()?
    };
    p.optional_attrs(&mut state.attrs)?;
    let ir = p.ir();
    state.regions.push(body);
    state.result_types = [ir.types(ir.yielded(block)), vec![token]].concat();
    Ok(())
}

fn print(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let ir = p.ir();
    let inner = ControlNode::wrapped_op(ir, op)?;
    let controls = ir.operands(op);
    if !controls.is_empty() {
        p.text('(').values(controls).text(')');
    }
    if ir.attrs(op).is_empty() && !p.shows_locations() {
        p.text(" controls ").generic_op(inner);
    } else {
        p.space().region(ir.regions(op)[0]).attrs(op, &[]);
    }
    Some(())
}
