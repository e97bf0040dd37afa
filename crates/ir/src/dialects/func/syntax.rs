//! The custom form of a function.

use super::{Func, set_unless_empty};
use crate::text::{ParseResult, Parser, Printer, Results};
use crate::{Attr, Attrs, OpId, OpState, Symbol, Type};

pub(super) const VISIBILITIES: [&str; 3] = ["public", "private", "nested"];
const SPELLED_OUT: [&str; 5] =
    ["sym_name", "function_type", "sym_visibility", "arg_attrs", "res_attrs"];

pub(super) fn parse(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    if let Some(visibility) = VISIBILITIES.into_iter().find(|word| p.eat(word)) {
        state.attrs.set("sym_visibility", Attr::from(visibility));
    }
    state.attrs.set("sym_name", Attr::from(p.symbol()?.as_str()));

    let mut named = Vec::new();
    let inputs = p.delimited(["(", ")"], |p| {
        if !p.sees("%") {
            return annotated_type(p);
        }
        let mut argument = p.argument()?;
        let mut attrs = Attrs::new();
        p.optional_attrs(&mut attrs)?;
        argument.location = p.optional_location()?.unwrap_or(argument.location);
        let ty = argument.ty;
        named.push(argument);
        Ok((ty, attrs))
    })?;
    let results = match p.eat("->") {
        true if p.sees("(") => p.delimited(["(", ")"], annotated_type)?,
        true => vec![(p.ty()?, Attrs::new())],
        false => Vec::new(),
    };
    let (inputs, argument_attrs) = inputs.into_iter().unzip();
    let (results, result_attrs) = results.into_iter().unzip();
    state.attrs.set("function_type", Type::function(inputs, results));
    set_unless_empty(&mut state.attrs, "arg_attrs", argument_attrs);
    set_unless_empty(&mut state.attrs, "res_attrs", result_attrs);

    p.keyword_attrs(&mut state.attrs)?;
    state.regions.push(if p.sees("{") { p.region(named)? } else { p.ir().new_region() });
    Ok(())
}

fn annotated_type(p: &mut Parser<'_>) -> ParseResult<(Type, Attrs)> {
    let ty = p.ty()?;
    let mut attrs = Attrs::new();
    p.optional_attrs(&mut attrs).map(|()| (ty, attrs))
}

pub(super) fn print(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let ir = p.ir();
    let function: Func = ir.get(op)?;
    let (inputs, results) = function.function_type.signature()?;
    let argument_attrs = Func::argument_attrs(ir, op);
    let result_attrs = Func::result_attrs(ir, op);
    let arguments = ir.entry(function.body).map(|entry| ir.arguments(entry));
    if arguments.is_some_and(|arguments| ir.types(arguments) != inputs) {
        return None;
    }

    if let Some(visibility) = function.sym_visibility {
        p.space().text(visibility);
    }
    p.space().text(Symbol::new(&function.sym_name)).text('(');
    p.separated(inputs.iter().zip(argument_attrs).enumerate(), |p, (index, (&ty, attrs))| {
        let Some(argument) = arguments.map(|arguments| arguments[index]) else {
            return print_annotated(p, (ty, attrs));
        };
        print_annotated(p.value(argument).text(": "), (ty, attrs))
            .location(ir.value_location(argument))
    });
    p.text(')');
    if function.res_attrs.is_some() {
        p.text(" -> (")
            .separated(results.iter().copied().zip(result_attrs), print_annotated)
            .text(')');
    } else if !results.is_empty() {
        p.text(" -> ").text(Results(results));
    }
    p.keyword_attrs(op, &SPELLED_OUT);
    if arguments.is_some() {
        p.space().body(function.body);
    }
    Some(())
}

fn print_annotated<'p, 'a>(
    p: &'p mut Printer<'a>,
    (ty, attrs): (Type, Attrs),
) -> &'p mut Printer<'a> {
    if attrs.is_empty() { p.text(ty) } else { p.text(ty).space().attr(&Attr::Dict(attrs)) }
}
