//! Functions, calls and returns.

mod entry_point;
mod naming;
mod syntax;

pub use entry_point::{DEFAULT_SIGNATURE, EntryPoint, Port};
pub use naming::EntryAttrs;

pub(crate) use naming::{Naming, ResultNameHook};

use crate::interfaces;
use crate::text::Syntax;
use crate::{
    At, Attr, Attrs, BlockId, Dialect, Ir, Location, Op, OpId, RegionId, Symbol, Type, Value,
    Verifier, Verify, check, ops,
};

/// The `func` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: &[ops![Func, Call, Return]],
    bytecode: Some(&crate::bytecode::FUNC),
    ..Dialect::named("func")
};

/// A function, or with an empty body the declaration of one.
#[derive(Clone, Debug, Op)]
#[op(name = "func.func", dialect = DIALECT, results = 0, isolated, implements(Verify))]
#[op(with = Syntax::Custom { parse: syntax::parse, print: syntax::print })]
pub struct Func {
    /// Its name.
    pub sym_name: String,
    /// The types of its arguments and results.
    pub function_type: Type,
    /// `private` if nothing outside the module can call it.
    pub sym_visibility: Option<String>,
    /// The attributes of each argument.
    pub arg_attrs: Option<Vec<Attrs>>,
    /// The attributes of each result.
    pub res_attrs: Option<Vec<Attrs>>,
    /// Its blocks.
    pub body: RegionId,
}

impl Func {
    /// Appends to the outermost module a public function with an empty block and no results.
    /// Fill the block, end it with a [`Return`], and call [`Func::update_type`].
    pub fn append(ir: &mut Ir, name: &str, inputs: &[Type]) -> (OpId, BlockId) {
        let (body, block) = ir.new_body(inputs);
        let function = Func {
            sym_name: name.to_owned(),
            function_type: Type::function(inputs.to_vec(), Vec::new()),
            sym_visibility: None,
            arg_attrs: None,
            res_attrs: None,
            body,
        };
        (ir.build(At::End(ir.root_body()), &Location::UNKNOWN, function, &[]), block)
    }

    /// The functions directly inside `module`.
    pub fn all_in(ir: &Ir, module: OpId) -> Vec<OpId> {
        let ops = ir.body(module).into_iter().flat_map(|body| ir.ops(body));
        ops.filter(|&op| ir.is::<Func>(op)).collect()
    }

    /// The functions of the outermost module that are not private, in order.
    pub fn all_public(ir: &Ir) -> Vec<OpId> {
        let mut functions = Self::all_in(ir, ir.root());
        functions.retain(|&function| !ir.is_private(function));
        functions
    }

    /// The argument and result types of `function`. Both are empty if it is no function.
    pub fn signature(ir: &Ir, function: OpId) -> (&'static [Type], &'static [Type]) {
        ir.attrs(function).get("function_type").and_then(Type::signature).unwrap_or_default()
    }

    /// The `return` ops of `function`.
    pub fn returns(ir: &Ir, function: OpId) -> Vec<OpId> {
        ir.blocks_in(function)
            .filter_map(|block| ir.last_op(block))
            .filter(|&op| ir.is::<Return>(op))
            .collect()
    }

    /// Makes the type of `function` agree with its entry block and its first `return`.
    pub fn update_type(ir: &mut Ir, function: OpId) {
        let Some(entry) = ir.body(function) else { return };
        let results = match Self::returns(ir, function).first() {
            Some(&exit) => ir.types(ir.operands(exit)),
            None => Self::signature(ir, function).1.to_vec(),
        };
        let ty = Type::function(ir.types(ir.arguments(entry)), results);
        ir.attrs_mut(function).set("function_type", ty);
    }

    /// The attributes of each argument of `function`.
    pub fn argument_attrs(ir: &Ir, function: OpId) -> Vec<Attrs> {
        let none = || vec![Attrs::new(); Self::signature(ir, function).0.len()];
        ir.attrs(function).get("arg_attrs").unwrap_or_else(none)
    }

    /// The attributes of each result of `function`.
    pub fn result_attrs(ir: &Ir, function: OpId) -> Vec<Attrs> {
        let none = || vec![Attrs::new(); Self::signature(ir, function).1.len()];
        ir.attrs(function).get("res_attrs").unwrap_or_else(none)
    }

    /// Sets the attributes of each argument of `function`.
    pub fn set_argument_attrs(ir: &mut Ir, function: OpId, each: Vec<Attrs>) {
        set_unless_empty(ir.attrs_mut(function), "arg_attrs", each);
    }

    /// Sets the attributes of each result of `function`.
    pub fn set_result_attrs(ir: &mut Ir, function: OpId, each: Vec<Attrs>) {
        set_unless_empty(ir.attrs_mut(function), "res_attrs", each);
    }

    /// Keeps only the arguments whose position passes `keep`. The others must be unused.
    pub fn retain_arguments(ir: &mut Ir, function: OpId, keep: impl Fn(usize) -> bool) {
        let Some(entry) = ir.body(function) else { return };
        let attrs = retained(Self::argument_attrs(ir, function), &keep);
        ir.retain_arguments(entry, keep);
        Self::set_argument_attrs(ir, function, attrs);
        Self::update_type(ir, function);
    }

    /// Keeps only the results whose position passes `keep`.
    pub fn retain_results(ir: &mut Ir, function: OpId, keep: impl Fn(usize) -> bool) {
        let attrs = retained(Self::result_attrs(ir, function), &keep);
        for exit in Self::returns(ir, function) {
            ir.set_operands(exit, &retained(ir.operands(exit).to_vec(), &keep));
        }
        Self::set_result_attrs(ir, function, attrs);
        Self::update_type(ir, function);
    }

    /// Hides `function` from other modules, which lets passes change or delete it.
    pub fn make_private(ir: &mut Ir, function: OpId) {
        ir.attrs_mut(function).set("sym_visibility", Attr::from("private"));
    }
}

/// The items whose position passes `keep`.
pub fn retained<T>(items: Vec<T>, keep: impl Fn(usize) -> bool) -> Vec<T> {
    items.into_iter().enumerate().filter(|(at, _)| keep(*at)).map(|(_, item)| item).collect()
}

fn set_unless_empty(attrs: &mut Attrs, name: &str, each: Vec<Attrs>) {
    if each.iter().all(Attrs::is_empty) {
        attrs.remove(name);
    } else {
        attrs.set(name, each);
    }
}

impl Verify for Func {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let (inputs, results) = self.function_type.signature().ok_or("needs a function type")?;
        let visibility = self.sym_visibility.as_deref().unwrap_or("public");
        check!(
            syntax::VISIBILITIES.contains(&visibility),
            "has the unknown visibility {visibility:?}"
        );
        check!(Self::argument_attrs(v, op).len() == inputs.len(), "needs 'arg_attrs' per argument");
        check!(Self::result_attrs(v, op).len() == results.len(), "needs 'res_attrs' per result");
        if let Some(entry) = v.entry(self.body) {
            let found = v.types(v.arguments(entry));
            check!(found == inputs, "takes {inputs:?}, but its entry block takes {found:?}");
        }
        Ok(())
    }
}

/// Calls a function of the same module.
#[derive(Clone, Debug, Op)]
#[op(name = "func.call", dialect = DIALECT, variadic_results, implements(Verify))]
#[op(syntax = "{callee}({operands}) {attrs} : {signature}")]
#[op(with = interfaces::Call { callee: "callee" })]
pub struct Call {
    /// The function.
    pub callee: Symbol,
    /// Its arguments.
    pub operands: Vec<Value>,
}

impl Verify for Call {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let callee = v.lookup(op, self.callee).and_then(|callee| v.get::<Func>(callee));
        let wanted =
            callee.ok_or_else(|| format!("finds no function {}", self.callee))?.function_type;
        let found = Type::function(v.types(&self.operands), v.types(v.results(op)));
        check!(found == wanted, "has the type {found}, but {} has {wanted}", self.callee);
        Ok(())
    }
}

/// Leaves a function.
#[derive(Clone, Debug, Op)]
#[op(name = "func.return", dialect = DIALECT, results = 0, pure, terminator, implements(Verify))]
#[op(syntax = "{attrs} {?{operands} : {operand_types}?}")]
pub struct Return {
    /// The function's results.
    pub operands: Vec<Value>,
}

impl Verify for Return {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let function = v.parent_op(op).filter(|&parent| v.is::<Func>(parent));
        let (_, wanted) = Func::signature(v, function.ok_or("must be directly in a function")?);
        let found = v.types(&self.operands);
        check!(found == wanted, "returns {found:?}, but its function returns {wanted:?}");
        Ok(())
    }
}
