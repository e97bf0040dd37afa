//! The reads and writes of one variable in a few blocks.

use rustc_hash::FxHashMap;
use tensorkiln_ir::{At, Attrs, BlockId, Ir, OpId, OpState, Type, Value};
use tensorkiln_tf_dialect::devices::DEVICE;
use tensorkiln_tf_dialect::effects::{is_anonymous, is_resource};
use tensorkiln_tf_dialect::{self as tf, AssignVariableOp, ReadVariableOp};

/// What one block does with a variable, once [`forward_writes`] has run: it reads, and then it
/// writes at most once.
#[derive(Default)]
pub(super) struct Accesses {
    pub(super) reads: Vec<OpId>,
    pub(super) write: Option<OpId>,
}

impl Accesses {
    /// `None` if anything else in `block` has the handle, apart from a terminator that `may_yield` it.
    pub(super) fn of(ir: &Ir, block: BlockId, handle: Value, may_yield: bool) -> Option<Self> {
        let mut found = Self::default();
        for used in ir.uses(handle) {
            let Some(op) = ir.ancestor_in(block, used.user) else { continue };
            if ir.is::<ReadVariableOp>(op) {
                found.reads.push(op);
            } else if ir.is::<AssignVariableOp>(op) && used.index() == 0 {
                found.write = Some(op);
            } else if !may_yield || ir.next_op(op).is_some() {
                return None;
            }
        }
        found.reads.sort_by(|&a, &b| ir.compare_order(a, b));
        Some(found)
    }

    /// The types in which the variable's value is read and written.
    pub(super) fn types(&self, ir: &Ir) -> impl Iterator<Item = Type> {
        let written = self.write.map(|write| ir.operands(write)[1]);
        self.reads.iter().map(|&read| ir.result(read)).chain(written).map(|value| ir.ty(value))
    }

    /// Erases the accesses, given the value before them. It gives the value after them.
    pub(super) fn dissolve(&self, ir: &mut Ir, before: Option<Value>) -> Option<Value> {
        for (&read, before) in self.reads.iter().zip(before.iter().cycle()) {
            replace(ir, ir.result(read), *before);
            ir.erase(read);
        }
        let after = self.write.map(|write| ir.operands(write)[1]);
        self.write.into_iter().for_each(|write| ir.erase(write));
        after.or(before)
    }
}

/// Makes the users of `old` use `new`. Handles are never cast, so that they can be compared.
pub(super) fn replace(ir: &mut Ir, old: Value, new: Value) {
    match is_resource(ir, old) {
        true => ir.replace_uses(old, new),
        false => ir.replace_uses_casting(old, new, Some(&tf::DIALECT)),
    }
}

/// Leaves no read of a variable after a write and no write before another, where nothing else
/// comes between. A variable of the block's own then goes if nothing reads it.
pub(super) fn forward_writes(ir: &mut Ir, block: BlockId) {
    let mut last_write: FxHashMap<Value, OpId> = FxHashMap::default();
    for op in Vec::from_iter(ir.ops(block)) {
        if let Some(ReadVariableOp { resource }) = ir.get(op) {
            if let Some(&write) = last_write.get(&resource) {
                let value = ir.operands(write)[1];
                let ty = ir.ty(ir.result(op));
                let is_same = ir.ty(value) == ty;
                let value = if is_same { value } else { ir.cast(value, ty, Some(&tf::DIALECT)) };
                ir.replace_op(op, &[value]);
            }
        } else if let Some(AssignVariableOp { resource, .. }) = ir.get(op) {
            last_write.insert(resource, op).into_iter().for_each(|earlier| ir.erase(earlier));
        } else {
            for operand in ir.walk(op).into_iter().flat_map(|inner| ir.operands(inner)) {
                last_write.remove(operand);
            }
        }
    }
    for op in Vec::from_iter(ir.ops(block).filter(|&op| is_anonymous(ir, op))) {
        let users: Vec<OpId> = ir.results(op).iter().flat_map(|&result| ir.users(result)).collect();
        let is_write_or_destroy = |&user: &OpId| {
            ir.is::<AssignVariableOp>(user) || ir.name(user) == "tf.DestroyResourceOp"
        };
        if users.iter().all(is_write_or_destroy) {
            users.into_iter().chain([op]).for_each(|dead| ir.erase(dead));
        }
    }
}

/// Reads a variable just before `holder`, with the attributes of the read that it stands for.
pub(super) fn read_before(
    ir: &mut Ir,
    holder: OpId,
    resource: Value,
    ty: Type,
    like: Option<OpId>,
) -> Value {
    let mut state = OpState::of(ReadVariableOp { resource }).located(ir.location(holder));
    state.attrs = unplaced_attrs(ir, like);
    let read = ir.insert(At::Before(holder), state.returning(&[ty]));
    ir.result(read)
}

/// Writes each value to its variable, in order, just after `holder`.
pub(super) fn write_after(ir: &mut Ir, holder: OpId, writes: Vec<(Value, Value, Attrs)>) {
    for (resource, value, attrs) in writes.into_iter().rev() {
        let mut state =
            OpState::of(AssignVariableOp { resource, value }).located(ir.location(holder));
        state.attrs = attrs;
        ir.insert(At::After(holder), state);
    }
}

/// A device that an access named inside a cluster means nothing outside it.
pub(super) fn unplaced_attrs(ir: &Ir, access: Option<OpId>) -> Attrs {
    let mut attrs = access.map(|op| ir.attrs(op).clone()).unwrap_or_default();
    attrs.remove(DEVICE);
    attrs
}
