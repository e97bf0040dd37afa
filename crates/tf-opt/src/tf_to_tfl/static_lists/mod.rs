//! Tensor lists as tensors, in the ops and types that TensorFlow's converter gives.
//!
//! Where [`LOWER_TENSOR_LISTS`](tensorkiln_tf_dialect::passes::LOWER_TENSOR_LISTS) infers one type for each family of lists,
//! this takes each list's type from the op that makes it, and hands that on. So it needs no
//! inference and keeps control flow in the form that it has, but all items of a list must be alike.

mod builder;
mod constant;
mod signatures;

use std::collections::VecDeque;

use builder::Builder;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::builtin::UnrealizedConversionCast;
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::dialects::tf_type::TfType;
use tensorkiln_ir::pass::{Anchor, Context, Options, Pass, PassOption, PassResult};
use tensorkiln_ir::{
    At, BlockId, Diagnostic, Dialect, Ir, OpId, OpState, SymbolTable, Type, Use, Value,
};
use tensorkiln_tf_dialect::passes::{Action, ListOp};
use tensorkiln_tf_dialect::{Const, DIALECT, Identity, If, While, WhileRegion, Yield};

const PASS_THROUGH: PassOption = PassOption::flag(
    "allow-tensorlist-pass-through",
    "Leave the module as it is if a list cannot be lowered, and do not fail",
);
const SINGLE_BATCH: PassOption = PassOption::flag(
    "default-to-single-batch",
    "Take an unknown first size of a new list's items to be 1",
);
const UPDATE_SLICE: PassOption = PassOption::flag(
    "enable-dynamic-update-slice",
    "Set an item with XlaDynamicUpdateSlice instead of slices and a concatenation",
);

/// Replaces all tensor lists of a module with tensors, or none. If lists may pass through, an op
/// that sets an item and may grow its list stays, between unrealized casts.
pub static LOWER_STATIC_LISTS: Pass = Pass::new(
    "tfl-lower-static-tensor-list",
    Anchor::Module,
    "Replace tensor lists whose items are all alike with tensors",
    run,
)
.with_options(&[PASS_THROUGH, SINGLE_BATCH, UPDATE_SLICE]);

/// Why an op cannot be lowered.
type Result<T = ()> = std::result::Result<T, Diagnostic>;

fn run(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    if !ir.walk(module).into_iter().any(|op| ir.name(op).contains("TensorList")) {
        return Ok(());
    }
    match ir.atomically(|ir| lower_module(ir, module, context.options)) {
        Err(error) if !context.options.flag(PASS_THROUGH) => Err(error.into()),
        _ => Ok(()),
    }
}

/// The types that a variant is known to hold. For a list, that is the type of its items.
fn subtypes(ty: Type) -> Option<&'static [Type]> {
    let TfType::Variant(subtypes) = ty.element().downcast()? else { return None };
    Some(subtypes)
}

fn is_variant(ir: &Ir, value: Value) -> bool {
    subtypes(ir.ty(value)).is_some()
}

fn may_grow_by_setting(ir: &Ir, op: OpId) -> bool {
    matches!(
        ListOp::of(ir, op).map(|list_op| list_op.action),
        Some(Action::Set { index: Some(_), grows: true, .. })
    )
}

struct Lowerer<'a> {
    ir: &'a mut Ir,
    options: &'a Options,
    symbols: SymbolTable,
    functions: BlockId,
    /// The ops that took or gave a variant at the start. They take operands of any shape.
    touching: FxHashSet<OpId>,
    /// The functions that have been given tensors for their lists, each with the type asked of it.
    retyped: FxHashMap<OpId, Type>,
    /// The functions whose arguments have their final types, and whose ops are yet to be lowered.
    ready: VecDeque<OpId>,
}

fn lower_module(ir: &mut Ir, module: OpId, options: &Options) -> Result {
    let Some(functions) = ir.body(module) else { return Ok(()) };
    let mut ops = ir.walk(module);
    ops.retain(|&op| {
        ir.operands(op).iter().chain(ir.results(op)).any(|&value| is_variant(ir, value))
    });
    let callers = ops.iter().filter(|&&op| ir.is::<While>(op) || ir.is::<If>(op));
    let waiting: FxHashSet<_> = callers.flat_map(|&op| ir.symbols_named_by(op)).collect();
    let mut ready = VecDeque::from(Func::all_in(ir, module));
    ready.retain(|&function| ir.symbol(function).is_none_or(|name| !waiting.contains(&name)));
    let symbols = SymbolTable::of(ir, module);
    let touching = ops.iter().copied().collect();
    let mut lowerer =
        Lowerer { ir, options, symbols, functions, touching, retyped: FxHashMap::default(), ready };
    let mut lowered = FxHashSet::default();
    while let Some(function) = lowerer.ready.pop_front() {
        for op in lowerer.ir.walk(function) {
            if lowerer.touching.contains(&op) && lowered.insert(op) {
                lowerer
                    .lower(op)
                    .map_err(|why| why.context("cannot be lowered").of(lowerer.ir, op))?;
            }
        }
    }
    match ops.into_iter().find(|op| !lowered.contains(op)) {
        Some(op) => {
            Err(Diagnostic::unsupported("cannot be lowered: only recursion leads to it").of(ir, op))
        }
        None => Ok(()),
    }
}

impl Lowerer<'_> {
    fn lower(&mut self, op: OpId) -> Result {
        let ir = &mut *self.ir;
        let is_stacking =
            ListOp::of(ir, op).is_some_and(|list_op| matches!(list_op.action, Action::Stack));
        if may_grow_by_setting(ir, op) {
            let list = ir.operands(op)[0];
            let wanted = ir.ty(ir.result(op));
            if !is_variant(ir, list) {
                let list = self.bridge(list, wanted)?;
                self.ir.set_operand(Use::new(op, 0), list);
            }
            return Ok(());
        }
        let is_left = |&operand: &Value| {
            is_variant(ir, operand)
                && !(is_stacking
                    && ir
                        .defining_op(operand)
                        .is_some_and(|producer| may_grow_by_setting(ir, producer)))
        };
        if ir.operands(op).iter().any(is_left) {
            return Err(Diagnostic::unsupported(
                "its list comes from an argument, or from an op that is not lowered",
            ));
        }
        if let Some(Identity { input }) = ir.get(op) {
            ir.set_type(ir.result(op), ir.ty(input));
            Ok(())
        } else if ir.is::<While>(op) {
            self.retype_loop(op)
        } else if ir.is::<If>(op) {
            self.retype_branches(op)
        } else if ir.is::<WhileRegion>(op) {
            self.retype_regions(op)
        } else if ir.is::<Return>(op) {
            self.fit_return(op)
        } else if ir.is::<Yield>(op) {
            Ok(())
        } else {
            let values = self.expand(op)?;
            self.replace(op, values)
        }
    }

    fn expand(&mut self, op: OpId) -> Result<Vec<Value>> {
        let listed = ListOp::of(self.ir, op);
        let location = self.ir.location(op).clone();
        let ir = &mut *self.ir;
        let symbols = &mut self.symbols;
        let functions = self.functions;
        let mut builder = Builder { ir, symbols, functions, at: At::Before(op), location };
        match listed {
            Some(listed) => builder.list_op(listed, self.options),
            None if builder.ir.is::<Const>(op) => Ok(vec![builder.constant_list(op)?]),
            None => Err(Diagnostic::unsupported(
                "it has a variant, and is neither a list op nor control flow",
            )),
        }
    }

    /// The users that are not lowered keep the type that they had.
    fn replace(&mut self, op: OpId, values: Vec<Value>) -> Result {
        for (old, new) in self.ir.results(op).to_vec().into_iter().zip(values) {
            let is_plain = |used: &Use| !self.touching.contains(&used.user);
            let plain: Vec<Use> = self.ir.uses(old).filter(is_plain).collect();
            if !plain.is_empty() && self.ir.ty(old) != self.ir.ty(new) {
                let cast = self.bridge(new, self.ir.ty(old))?;
                plain.into_iter().for_each(|used| self.ir.set_operand(used, cast));
            }
            self.ir.replace_uses(old, new);
        }
        self.ir.erase(op);
        Ok(())
    }

    /// `value` as a `ty`. Where lists may pass through, a later pass is left to resolve the difference.
    fn bridge(&mut self, value: Value, ty: Type) -> Result<Value> {
        let found = self.ir.ty(value);
        if self.options.flag(PASS_THROUGH) {
            return Ok(self.ir.cast(value, ty, Some(&UNREALIZED)));
        }
        match found.unify(ty) {
            Some(_) => Ok(self.ir.cast(value, ty, Some(&DIALECT))),
            None => Err(Diagnostic::unsupported(format!("it needs {ty} where {found} stands"))
                .help("tf-lower-tensor-lists also takes lists that grow when set")),
        }
    }
}

/// Makes [`Ir::cast`] use an unrealized cast also between shapes.
static UNREALIZED: Dialect = Dialect {
    cast: Some(|value| OpState::of(UnrealizedConversionCast { inputs: vec![value] })),
    ..Dialect::named("builtin")
};
