//! The two custom forms of a reduction:
//!
//! ```text
//! (%x init: %zero) applies stablehlo.add across dimensions = [1] : signature
//! (%x init: %a), (%y init: %b) across dimensions = [1] : signature
//!  reducer(%x0: type, %x1: type) (%y0: type, %y1: type) { ... }
//! ```

use tensorkiln_ir::text::{ParseResult, Parser, Printer, Syntax};
use tensorkiln_ir::{At, Ir, OpDef, OpState, Traits};

use super::prelude::*;
use super::syntax::{parse_ending, print_ending, short, spelled};
use super::{Reduce, Return};

pub(super) const SYNTAX: Syntax = Syntax::Custom { parse, print };

fn parse(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    let mut operands = Vec::new();
    let mut initials = Vec::new();
    while p.eat("(") {
        operands.push(p.operand()?);
        p.expect("init").and_then(|()| p.expect(":"))?;
        initials.push(p.operand()?);
        p.expect(")")?;
        p.eat(",");
    }
    operands.extend(initials);
    let function = if p.eat("applies") { Some(parse_function(p)?) } else { None };
    ["across", "dimensions", "="].into_iter().try_for_each(|token| p.expect(token))?;
    state.attrs.set("dimensions", short::<Ints>(p)?);
    parse_ending(p, state, &operands)?;

    if let Some(def) = function {
        let &[input, _] = &state.operands[..] else { return p.fail("'applies' takes one input") };
        let ir = p.ir();
        let location = &state.location;
        let scalar = Type::scalar(ir.ty(input).element());
        let (region, block) = ir.new_body(&[scalar; 2]);
        let mut step = OpState::new(def).located(location).returning(&[scalar]);
        step.operands = ir.arguments(block).to_vec();
        let step = ir.insert(At::End(block), step);
        ir.build(At::End(block), location, Return { results: vec![ir.result(step)] }, &[]);
        state.regions.push(region);
        return Ok(());
    }
    p.expect("reducer")?;
    let mut left = Vec::new();
    let mut right = Vec::new();
    while p.eat("(") {
        left.push(p.located_argument()?);
        p.expect(",")?;
        right.push(p.located_argument()?);
        p.expect(")")?;
    }
    left.extend(right);
    state.regions.push(p.region(left)?);
    Ok(())
}

fn parse_function(p: &mut Parser<'_>) -> ParseResult<&'static OpDef> {
    let found =
        crate::DIALECT.op_defs().find(|def| def.has(Traits::ELEMENTWISE) && p.eat(def.name()));
    found.map_or_else(|| p.expected("an elementwise op of stablehlo"), Ok)
}

/// The op that is all of the body, if the short form can say so.
fn only_function(ir: &Ir, op: OpId) -> Option<&'static str> {
    let body = ir.only_block(op)?;
    let &[input, _] = ir.operands(op) else { return None };
    let step = ir.first_op(body)?;
    let scalar = Type::scalar(ir.ty(input).element());
    let is_all = ir.ops(body).count() == 2
        && ir.operands(step) == ir.arguments(body)
        && ir.yielded(body) == ir.results(step);
    let is_plain = ir.has(step, Traits::COMMUTATIVE)
        && ir.def(step).is_in(&crate::DIALECT)
        && ir.ops(body).all(|op| ir.attrs(op).is_empty());
    (is_all && is_plain && ir.types(&[ir.operands(step), ir.results(step)].concat()) == [scalar; 3])
        .then(|| ir.name(step))
}

fn print(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let ir = p.ir();
    let reduce = ir.get::<Reduce>(op)?;
    let arguments = ir.arguments(ir.only_block(op)?);
    let count = reduce.operands.len() / 2;
    (arguments.len() == 2 * count && reduce.operands.len() == 2 * count && count > 0)
        .then_some(())?;
    p.separated(0..count, |p, at| {
        p.text('(')
            .value(reduce.operands[at])
            .text(" init: ")
            .value(reduce.operands[count + at])
            .text(')')
    });
    let function = only_function(ir, op);
    if let Some(name) = function {
        p.text(" applies ").text(name);
    }
    print_ending(
        p.text(" across dimensions = ").text(spelled(reduce.dimensions)),
        op,
        &["dimensions"],
    );
    if function.is_none() {
        p.new_line().text(" reducer");
        for at in 0..count {
            p.text('(')
                .separated([arguments[at], arguments[count + at]], Printer::argument)
                .text(") ");
        }
        p.body(reduce.body);
    }
    Some(())
}
