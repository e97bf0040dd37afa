//! The `tfg` dialect: a GraphDef, node for node. Only graphs and functions are declared. Any other
//! op is a node, whose last result is its control, and whose control operands follow its data.

mod legalize;
mod parse;
mod print;
mod version;

pub use legalize::LEGALIZE;

use tensorkiln_ir::text::Syntax;
use tensorkiln_ir::{
    Attrs, Dialect, Ir, Op, OpId, RegionId, Type, TypeKind, Value, Verifier, Verify, check, ops,
};

use version::Version;

/// The `tfg` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: &[ops![Graph, Func, Return]],
    passes: &[&LEGALIZE],
    allows_undeclared_ops: true,
    verify: verify_any,
    ..Dialect::named("tfg")
};

const DEVICE: &str = "_mlir_device";

/// The attributes that the custom syntax spells as `keyword("text")`, in its order.
const KEYWORDS: [(&str, &str); 3] =
    [("device", DEVICE), ("assigned_device", "_mlir_assigned_device"), ("name", "_mlir_name")];

/// The type of a control dependency.
fn control() -> Type {
    TypeKind::Opaque("!tf_type.control".into()).into()
}

/// Splits operands or results into the data and the control dependencies that follow it.
fn split_controls<'a>(ir: &Ir, values: &'a [Value]) -> (&'a [Value], &'a [Value]) {
    let control = control();
    values
        .split_at(values.iter().position(|&value| ir.ty(value) == control).unwrap_or(values.len()))
}

/// The main graph. Its nodes stand in any order.
#[derive(Clone, Debug, Op)]
#[op(name = "tfg.graph", dialect = DIALECT, results = 0, isolated, symbol_table)]
#[op(with = Syntax::Custom { parse: parse::graph, print: print::graph })]
struct Graph {
    version: Version,
    nodes: RegionId,
}

/// A function of the library. Each argument is followed by another that is its control.
#[derive(Clone, Debug, Op)]
#[op(name = "tfg.func", dialect = DIALECT, results = 0, isolated, unordered, implements(Verify))]
#[op(with = Syntax::Custom { parse: parse::function, print: print::function })]
struct Func {
    sym_name: String,
    function_type: Type,
    /// Set if its types depend on attributes of the caller.
    generic: Option<()>,
    #[op(default)]
    arg_attrs: Vec<Attrs>,
    #[op(default)]
    res_attrs: Vec<Attrs>,
    body: RegionId,
}

/// Ends a [`Func`] with its results, and the controls of the nodes that must run too.
#[derive(Clone, Debug, Op)]
#[op(name = "tfg.return", dialect = DIALECT, results = 0, pure, terminator, implements(Verify))]
struct Return {
    operands: Vec<Value>,
    control_ret_attrs: Vec<Attrs>,
}

impl Verify for Func {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let (inputs, results) = self.function_type.signature().ok_or("needs a function type")?;
        let body = v.only_block(op).ok_or("needs exactly one block")?;
        let found = v.types(v.arguments(body));
        check!(found == inputs, "takes {inputs:?}, but its block takes {found:?}");
        let is_pair = |pair: &[Type]| pair[0] != control() && pair.get(1) == Some(&control());
        check!(inputs.chunks(2).all(is_pair), "needs a control after each argument");
        check!(self.arg_attrs.len() == inputs.len(), "needs 'arg_attrs' per argument");
        check!(self.res_attrs.len() == results.len(), "needs 'res_attrs' per result");
        check!(v.last_op(body).is_some_and(|last| v.is::<Return>(last)), "must end in tfg.return");
        let returned = v.types(split_controls(v, v.yielded(body)).0);
        let fits = Type::unify_all(&returned, results).is_some();
        check!(fits, "has the results {results:?}, but returns {returned:?}");
        Ok(())
    }
}

impl Verify for Return {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check!(v.parent_op(op).is_some_and(|parent| v.is::<Func>(parent)), "must end a tfg.func");
        let (_, controls) = split_controls(v, &self.operands);
        check!(
            self.control_ret_attrs.len() == controls.len(),
            "needs 'control_ret_attrs' per control"
        );
        Ok(())
    }
}

fn verify_any(v: &Verifier<'_>, op: OpId) -> Result<(), String> {
    let (_, controls) = split_controls(v, v.operands(op));
    check!(
        controls.iter().all(|&operand| v.ty(operand) == control()),
        "has data after a control operand"
    );
    let (_, controls) = split_controls(v, v.results(op));
    check!(v.def(op).is_declared() || controls.len() == 1, "needs one control, as its last result");
    for (_, name) in KEYWORDS {
        let is_text = v.attrs(op).attr(name).is_none_or(|attr| attr.as_str().is_some());
        check!(is_text, "needs '{name}' to be a string");
    }
    Ok(())
}
