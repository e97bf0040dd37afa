//! Shardy's sharding annotations, which JAX leaves in its exports. They change no result, so they are
//! read only to be dropped.

use tensorkiln_ir::bytecode::Codec;
use tensorkiln_ir::dialects::builtin::UnrealizedConversionCast;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::text::{ParseResult, Parser, Syntax};
use tensorkiln_ir::{Attr, Attrs, Dialect, Ir, Op, OpState, Value, ops};

pub(crate) static DIALECT: Dialect = Dialect {
    ops: &[ops![Mesh, ShardingConstraint]],
    bytecode: Some(&CODEC),
    ..Dialect::named("sdy")
};

static CODEC: Codec = Codec {
    read_attr: |_, _| Ok(Attr::Unit),
    upgrade: |ir| {
        drop_hints(ir);
        Ok(())
    },
    ..Codec::NONE
};

/// Names an arrangement of devices.
#[derive(Clone, Debug, Op)]
#[op(name = "sdy.mesh", dialect = DIALECT, results = 0)]
#[op(with = Syntax::Custom { parse: parse_mesh, print: |_, _| None })]
struct Mesh {
    sym_name: String,
    mesh: Attr,
}

/// Its operand.
#[derive(Clone, Debug, Op)]
#[op(name = "sdy.sharding_constraint", dialect = DIALECT, pure, forwards)]
#[op(with = Syntax::Custom { parse: parse_constraint, print: |_, _| None })]
struct ShardingConstraint {
    input: Value,
    sharding: Attr,
}

fn parse_mesh(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    state.attrs.set("sym_name", p.symbol()?.as_str().to_owned());
    p.expect("=")?;
    state.attrs.set("mesh", Attr::Opaque(format!("#sdy.mesh{}", p.balanced()?).into(), None));
    p.optional_attrs(&mut state.attrs)
}

fn parse_constraint(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    let operands = p.operands()?;
    state
        .attrs
        .set("sharding", Attr::Opaque(format!("#sdy.sharding{}", p.balanced()?).into(), None));
    p.optional_attrs(&mut state.attrs)?;
    p.expect(":")?;
    state.result_types.push(p.ty()?);
    state.operands = p.resolve(&operands, &state.result_types)?;
    Ok(())
}

pub(crate) fn drop_hints(ir: &mut Ir) {
    let is_hint = |name: &str| name.starts_with("sdy.");
    let without_hints = |attrs: &Attrs| attrs.filtered(|name| !is_hint(name));
    let has_hints = |attrs: &Attrs| attrs.iter().any(|(name, _)| is_hint(name));
    for op in ir.walk(ir.root()) {
        let operands = ir.operands(op).to_vec();
        // An artifact casts between VHLO's types and Shardy's, which are the same ones here.
        let passes_on = ir.is::<ShardingConstraint>(op) || ir.is::<UnrealizedConversionCast>(op);
        if ir.is::<Mesh>(op) && ir.results(op).is_empty() {
            ir.erase(op);
        } else if passes_on
            && ir.types(&operands) == ir.types(ir.results(op))
            && operands != ir.results(op)
        {
            ir.replace_op(op, &operands);
        } else if has_hints(ir.attrs(op)) {
            *ir.attrs_mut(op) = without_hints(ir.attrs(op));
        } else if ir.is::<Func>(op) {
            let [arguments, results] = [Func::argument_attrs(ir, op), Func::result_attrs(ir, op)];
            if arguments.iter().chain(&results).any(has_hints) {
                Func::set_argument_attrs(ir, op, arguments.iter().map(without_hints).collect());
                Func::set_result_attrs(ir, op, results.iter().map(without_hints).collect());
            }
        }
    }
}
