//! Makes the state that is left after freezing explicit: handles by name, and one function that
//! initializes what they name.

use indexmap::{IndexMap, IndexSet};
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::interfaces::Access;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::Driver;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{
    At, Attr, BlockId, Diagnostic, Diagnostics, Ir, Location, OpId, SymbolTable, Traits, Value,
};

use super::tables;
use crate::saved_model::{self, GlobalTensor, SessionInitializer};
use crate::*;

/// Turns global tensors into variables that the session initializer sets. Variables and tables that
/// only it writes become constants where they can, and what nothing else uses goes.
pub static LOWER_STATE: Pass = Pass::new(
    "tf-saved-model-lower-state",
    Anchor::Module,
    "Turn global tensors into variables with an initializer",
    run,
);

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    open_globals(ir, module);
    merge_initializers(ir, module);
    let initializer = saved_model::initializer(ir, module);
    let mut errors = Vec::new();
    // Variables go first, since the name of a table's file passes through one.
    for is_table in [false, true] {
        if let Some(initializer) = initializer {
            Driver::new([]).run(ir, initializer)?;
        }
        for (name, handles) in handles_by_name(ir, module) {
            if ir.is::<HashTableV2>(handles[0]) == is_table {
                errors.extend(settle(ir, &name, &handles, initializer).err());
            }
        }
    }
    if let Some(initializer) = initializer {
        Driver::new([]).run(ir, initializer)?;
        if ir.walk(initializer).len() <= 2 {
            let markers = ir.walk(module).into_iter().filter(|&op| ir.is::<SessionInitializer>(op));
            markers
                .collect::<Vec<_>>()
                .into_iter()
                .chain([initializer])
                .for_each(|op| ir.erase(op));
        }
    }
    ir.attrs_mut(module).remove(saved_model::ASSETS);
    Diagnostics::check(errors)
}

pub(super) fn constant(ir: &mut Ir, at: At, location: &Location, tensor: Tensor) -> Value {
    let op = ir.insert(at, Const::of(tensor).located(location));
    ir.result(op)
}

/// Replaces each bound argument with a handle, whose variable the initializer sets first of all.
fn open_globals(ir: &mut Ir, module: OpId) {
    let bound = saved_model::bound_inputs(ir, module);
    let globals =
        ir.walk(module).into_iter().filter_map(|op| Some((op, ir.get::<GlobalTensor>(op)?)));
    for (op, global) in globals.collect::<Vec<_>>() {
        let Some(Attr::Dense(value)) = global.value else { continue };
        let location = ir.location(op).clone();
        let is_resizable = ir.attrs(op).contains(saved_model::RESIZABLE);
        let open = |ir: &mut Ir, at, ty| {
            let handle =
                VarHandleOp { container: String::new(), shared_name: global.sym_name.clone() };
            let handle = ir.build(at, &location, handle, &[ty]);
            if is_resizable {
                ir.attrs_mut(handle).set(saved_model::RESIZABLE, true);
            }
            handle
        };
        let ty = tensorkiln_ir::dialects::tf_type::resource_of(global.ty);
        for &(_, argument) in bound.iter().filter(|(symbol, _)| symbol.as_str() == global.sym_name)
        {
            let Some(block) = ir.defining_block(argument) else { continue };
            let handle = open(ir, At::Start(block), ir.ty(argument));
            ir.replace_uses(argument, ir.result(handle));
            let arguments = ir.arguments(block).to_vec();
            ir.block_owner(block).inspect(|&function| {
                Func::retain_arguments(ir, function, |at| arguments[at] != argument)
            });
        }
        let start = At::Start(initializer_body(ir, module));
        let handle = open(ir, start, ty);
        let value = constant(ir, start, &location, value.tensor().clone());
        ir.build(
            At::After(handle),
            &location,
            AssignVariableOp { resource: ir.result(handle), value },
            &[],
        );
        ir.erase(op);
    }
}

/// Linked models have an initializer each.
fn merge_initializers(ir: &mut Ir, module: OpId) -> Option<()> {
    let end = ir.last_op(ir.only_block(saved_model::initializer(ir, module)?)?)?;
    let markers = ir.walk(module).into_iter().filter(|&op| ir.is::<SessionInitializer>(op));
    for marker in Vec::from_iter(markers.skip(1)) {
        let name = *ir.get::<SessionInitializer>(marker)?.initializers.first()?;
        let function = SymbolTable::of(ir, module).lookup(name)?;
        let body = ir.only_block(function).filter(|&body| ir.arguments(body).is_empty())?;
        ir.move_contents(body, At::Before(end));
        [marker, function].into_iter().for_each(|op| ir.erase(op));
    }
    Some(())
}

fn initializer_body(ir: &mut Ir, module: OpId) -> BlockId {
    saved_model::initializer(ir, module)
        .and_then(|function| ir.only_block(function))
        .unwrap_or_else(|| {
            let (function, body) = Func::append(ir, saved_model::INITIALIZER, &[]);
            ir.build(At::End(body), &Location::UNKNOWN, Return { operands: Vec::new() }, &[]);
            saved_model::make_initializer(ir, function);
            body
        })
}

fn handles_by_name(ir: &Ir, module: OpId) -> IndexMap<String, Vec<OpId>> {
    let mut handles = IndexMap::<_, Vec<_>>::new();
    for op in ir.walk(module) {
        ir.resource_name(op).into_iter().for_each(|name| handles.entry(name).or_default().push(op));
    }
    handles
}

/// All ops on a variable of integers that is only read to compute its next value. Some of Keras's augmentation layers
/// advance their seeds at inference too.
fn idle_counter(ir: &Ir, reads: &[OpId], writes: &[OpId]) -> Option<IndexSet<OpId>> {
    let read = *reads.first().filter(|&&read| ir.is::<ReadVariableOp>(read))?;
    ir.ty(ir.result(read)).dtype().filter(|dtype| dtype.is_integer())?;
    writes.iter().all(|&write| ir.is::<AssignVariableOp>(write)).then_some(())?;
    let mut idle = IndexSet::from_iter(reads.iter().chain(writes).copied());
    let mut followed = 0;
    while let Some(&op) = idle.get_index(followed) {
        followed += 1;
        for user in ir.results(op).iter().flat_map(|&result| ir.users(result)) {
            let is_plain = ir.has(user, Traits::PURE) && !ir.has(user, Traits::TERMINATOR);
            (!idle.insert(user) || is_plain).then_some(())?;
        }
    }
    Some(idle)
}

/// Simplifies one variable or table: removes it if it is never read, and replaces its reads with
/// constants if only the initializer writes it.
fn settle(
    ir: &mut Ir,
    name: &str,
    handles: &[OpId],
    initializer: Option<OpId>,
) -> Result<(), Diagnostic> {
    let users: Vec<OpId> = handles.iter().flat_map(|&handle| ir.users(ir.result(handle))).collect();
    let only_reads =
        |&op: &OpId| matches!(ir.def(op).get(), Some(Access::Read | Access::Find | Access::Count));
    let (reads, writes): (Vec<OpId>, Vec<OpId>) = users.into_iter().partition(only_reads);
    let is_early = |&op: &OpId| ir.ancestors(op).any(|outer| Some(outer) == initializer);
    if reads.is_empty()
        && writes.iter().all(|write| is_early(write) && ir.results(*write).is_empty())
    {
        writes.into_iter().for_each(|write| ir.erase(write));
        return Ok(());
    }
    if let Some(idle) = idle_counter(ir, &reads, &writes) {
        ir.walk(ir.root())
            .into_iter()
            .rev()
            .filter(|op| idle.contains(op))
            .for_each(|op| ir.erase(op));
        return Ok(());
    }
    // Of several writes in a row the last counts, unless something reads between them.
    let is_plain = |&op: &OpId| ir.parent_op(op) == initializer && ir.results(op).is_empty();
    let last = writes
        .iter()
        .copied()
        .reduce(|a, b| if is_plain(&a) && is_plain(&b) && ir.is_before(a, b) { b } else { a });
    let Some(last) = last else {
        let advice = "freeze the graph, or save it as a SavedModel with its initializers";
        return Err(ir
            .error(handles[0], format!("cannot be converted: nothing is stored in '{name}'"))
            .help(advice));
    };
    let comes_later = |read: &OpId| {
        !is_early(read) || ir.parent_op(*read) == initializer && ir.is_before(last, *read)
    };
    let is_fixed = writes.iter().all(is_plain) && reads.iter().all(comes_later);
    if let Some(table) = ir.get::<HashTableV2>(handles[0]) {
        if !is_fixed {
            return Err(Diagnostic::unsupported(
                "cannot be converted: only the model's initializer may fill a table",
            )
            .of(ir, last));
        }
        writes.into_iter().filter(|&write| write != last).for_each(|write| ir.erase(write));
        return tables::freeze(ir, &table, last, &reads);
    }
    let stored =
        ir.get(last).and_then(|assign: AssignVariableOp| ir.constant(assign.value).cloned());
    let Some(stored) = stored.filter(|_| is_fixed) else { return Ok(()) };
    for read in reads {
        let value = constant(ir, At::Before(read), &ir.location(read).clone(), stored.clone());
        ir.replace_uses_casting(ir.result(read), value, Some(&DIALECT));
        ir.erase(read);
    }
    writes.into_iter().for_each(|write| ir.erase(write));
    Ok(())
}
