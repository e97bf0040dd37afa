//! The `tf_saved_model` dialect: a module's variables, and their binding to its signatures.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{
    At, Attr, Dialect, Ir, Location, Op, OpId, Symbol, SymbolTable, Type, Value, ops,
};

use crate::passes;

/// The `tf_saved_model` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: &[ops![GlobalTensor, SessionInitializer]],
    passes: &[
        &passes::OPTIMIZE_GLOBAL_TENSORS,
        &passes::FREEZE_GLOBAL_TENSORS,
        &passes::LOWER_STATE,
    ],
    allows_undeclared_ops: true,
    ..Dialect::named("tf_saved_model")
};

/// The unit attribute that marks a module as a SavedModel.
pub const SEMANTICS: &str = "tf_saved_model.semantics";
/// The attribute of an argument that names the [`GlobalTensor`] to which it is a handle.
pub const BOUND_INPUT: &str = "tf_saved_model.bound_input";

/// The attribute of a module that holds the contents of each of its asset files, by name.
pub const ASSETS: &str = "tf_saved_model.assets";
/// A name for an [`initializer`] that no signature or function of TensorFlow's has.
pub const INITIALIZER: &str = "__saved_model_init_op";

/// The attribute of a [`GlobalTensor`] and its handles if the model leaves the variable's shape open.
/// Its type is that of the stored value all the same, which holds if every write keeps to it.
pub const RESIZABLE: &str = "_is_resizable";

/// A variable with its stored value.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_saved_model.global_tensor", dialect = DIALECT, results = 0)]
pub struct GlobalTensor {
    /// Its name.
    pub sym_name: String,
    /// Its value when the model is loaded.
    pub value: Option<Attr>,
    /// The type of every value that it may hold.
    #[op(name = "type")]
    pub ty: Type,
    /// Present if the model may change it.
    pub is_mutable: Option<()>,
}

/// Names the functions that run once, before any signature.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_saved_model.session_initializer", dialect = DIALECT, results = 0)]
pub struct SessionInitializer {
    /// The functions.
    pub initializers: Vec<Symbol>,
}

/// The function that runs before any signature, if `module` has just one.
pub fn initializer(ir: &Ir, module: OpId) -> Option<OpId> {
    let marker = ir.ops(ir.body(module)?).find_map(|op| ir.get::<SessionInitializer>(op))?;
    let [name] = marker.initializers[..] else { return None };
    SymbolTable::of(ir, module).lookup(name).filter(|&function| ir.is::<Func>(function))
}

/// Makes `function` the [`initializer`] of the outermost module.
pub fn make_initializer(ir: &mut Ir, function: OpId) {
    Func::make_private(ir, function);
    let marker = SessionInitializer { initializers: Vec::from_iter(ir.symbol(function)) };
    ir.build(At::Start(ir.root_body()), &Location::UNKNOWN, marker, &[]);
}

/// Every argument in `module` that is bound to a symbol, with that symbol.
pub(crate) fn bound_inputs(ir: &Ir, module: OpId) -> Vec<(Symbol, Value)> {
    let of_function = |function| {
        let arguments = ir.body(function).map_or(&[][..], |entry| ir.arguments(entry));
        let attrs = Func::argument_attrs(ir, function).into_iter().zip(arguments);
        attrs.filter_map(|(attrs, &argument)| Some((attrs.get(BOUND_INPUT)?, argument)))
    };
    Func::all_in(ir, module).into_iter().flat_map(of_function).collect()
}
