//! Turns each tensor list into a tensor that has a row per item.
//!
//! Lists that meet in a loop or a branch form a family, which gets one type of item. If that type
//! has unknown sizes and items are written one by one, they may differ. The rows are then as large
//! as the largest item, and a second tensor holds the sizes of each.

mod action;
mod bounds;
mod rows;

pub(crate) use action::listed_shape;
pub use action::{Action, ListOp};

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::Rewriter;
use tensorkiln_ir::tensor::{DType, Dim, Shape};
use tensorkiln_ir::{Diagnostic, Ir, Location, OpId, Owner, Type, Value};

use rows::{List, Rows};

use super::SHAPE_INFERENCE;

/// The attribute of an `XlaDynamicUpdateSlice` that sets an item of a list. Its row is in range.
pub const ROW_WRITE: &str = "_sets_item";

/// Replaces tensor lists and tensor arrays with tensors. Control flow must be in region form, and
/// calls inlined. It leaves the lists that it cannot lower, and records why.
pub static LOWER_TENSOR_LISTS: Pass =
    Pass::new("tf-lower-tensor-lists", Anchor::Module, "Replace tensor lists with tensors", run);

fn run(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    // Lowering one family tells the types of its items, from which those of the next may follow.
    while ir.walk(module).into_iter().any(|op| ListOp::of(ir, op).is_some()) {
        SHAPE_INFERENCE.run_on(ir, module, context)?;
        let families = Family::all(ir, module);
        let typed = |is_sure| {
            let typed =
                families.iter().filter_map(|family| Some((family, family.item(ir, is_sure).ok()?)));
            typed.collect::<Vec<_>>()
        };
        let mut fixed = typed(true);
        fixed.retain(|(_, item)| item.shape().is_some_and(|shape| shape.sizes().is_some()));
        let ready = [fixed, typed(true), typed(false)]
            .into_iter()
            .find(|candidates| !candidates.is_empty())
            .unwrap_or_default();
        if ready.is_empty() {
            for family in &families {
                let Err(why) = family.item(ir, false) else { continue };
                context.reasons.extend(family.ops.iter().map(|list_op| (list_op.op, why.clone())));
            }
            return Ok(());
        }
        let ready: Vec<_> = ready
            .into_iter()
            .map(|(family, item)| {
                (family, item, family.is_ragged(ir, item), bounds::safe_writes(ir, &family.ops))
            })
            .collect();
        for (family, item, is_ragged, safe_writes) in ready {
            family.lower(ir, module, item, is_ragged, &safe_writes)?;
        }
        SHAPE_INFERENCE.run_on(ir, module, context)?;
    }
    Ok(())
}

#[derive(Default)]
struct Family {
    lists: IndexSet<Value>,
    ops: Vec<ListOp>,
    /// An op that has one of the lists, and is neither a list op nor control flow.
    escaping_use: Option<OpId>,
}

impl Family {
    fn all(ir: &Ir, module: OpId) -> Vec<Self> {
        let mut families: Vec<Self> = Vec::new();
        for op in ir.walk(module).into_iter().filter_map(|op| ListOp::of(ir, op)) {
            let Some(list) = op.input.or(op.output) else { continue };
            let known = families.iter().position(|family| family.lists.contains(&list));
            let at = known.unwrap_or_else(|| {
                families.push(Self::around(ir, list));
                families.len() - 1
            });
            families[at].ops.push(op);
        }
        families
    }

    fn around(ir: &Ir, first: Value) -> Self {
        let mut family = Self { lists: [first].into(), ..Self::default() };
        let mut visited = 0;
        while let Some(&list) = family.lists.get_index(visited) {
            visited += 1;
            let source = match ir.owner(list) {
                Owner::Result(op, at) => (Some(op), at),
                Owner::Argument(block, at) => (ir.block_owner(block), at),
            };
            let passer =
                |user| if ir.is::<crate::Yield>(user) { ir.parent_op(user) } else { Some(user) };
            for (op, at) in
                ir.uses(list).map(|used| (passer(used.user), used.index())).chain([source])
            {
                let listed = op
                    .and_then(|op| ListOp::of(ir, op))
                    .map(|list_op| [list_op.input, list_op.output]);
                let passed = op.and_then(|op| ir.flow_of(op, at)).map(|flow| flow.concat());
                match listed.map(|pair| pair.into_iter().flatten().collect()).or(passed) {
                    Some(related) if related.contains(&list) => family.lists.extend(related),
                    _ => family.escaping_use = op,
                }
            }
        }
        let handles = family
            .lists
            .iter()
            .filter_map(|&list| ir.defining_op(list))
            .filter(|&op| ir.is::<crate::TensorArrayV3>(op));
        let is_foreign = |&user: &OpId| {
            ListOp::of(ir, user).is_none() && !ir.is::<crate::TensorArrayCloseV3>(user)
        };
        family.escaping_use = family
            .escaping_use
            .or(handles.flat_map(|array| ir.users(ir.result(array))).find(is_foreign));
        family
    }

    /// The common type of the items. Unless `is_sure` is set, items of unknown rank are assumed to
    /// be like the others.
    fn item(&self, ir: &Ir, is_sure: bool) -> Result<Type, Diagnostic> {
        if let Some(escaping_use) = self.escaping_use {
            return Err(Diagnostic::unsupported(format!(
                "its list also passes through '{}'",
                ir.name(escaping_use)
            )));
        }
        let written = || self.ops.iter().filter_map(|op| op.written(ir));
        let element = written()
            .map(Type::element)
            .next()
            .or(self.ops.iter().find_map(|op| op.stated_element(ir)));
        let joined = |shapes: &mut dyn Iterator<Item = Shape>| {
            shapes.reduce(|a, b| a.join(&b)).unwrap_or(Shape::UNRANKED)
        };
        let creators = self.ops.iter().filter(|op| op.input.is_none());
        let stated = joined(&mut creators.map(|op| op.stated_shape(ir)));
        let shapes = || written().filter_map(|item| item.shape().cloned());
        let found = joined(&mut shapes().filter(|shape| is_sure || shape.rank().is_some()));
        let mut shape = stated.unify(&found)?;
        if !is_sure && shape.rank().is_none() {
            shape = self
                .ops
                .iter()
                .map(|op| op.stated_shape(ir))
                .find(|shape| shape.rank().is_some())
                .unwrap_or(shape);
        }
        // Another round of shape inference may still find the rank of an item.
        let may_learn =
            is_sure && shape.sizes().is_none() && shapes().any(|shape| shape.rank().is_none());
        let unknown = || {
            Diagnostic::dynamic("the items of its list have no one known rank")
                .help("give the list an element_shape")
        };
        Ok(Type::tensor(
            shape.clone(),
            element.filter(|_| shape.rank().is_some() && !may_learn).ok_or_else(unknown)?,
        ))
    }

    fn is_ragged(&self, ir: &Ir, item: Type) -> bool {
        let adds_items = |op: &ListOp| match op.action {
            Action::Set { .. } | Action::Resize(_) | Action::Create { filled: Some(_), .. } => true,
            Action::Scatter { .. } => !op.is_unstacking(ir),
            _ => false,
        };
        item.shape().is_some_and(|shape| shape.sizes().is_none()) && self.ops.iter().any(adds_items)
    }

    fn lower(
        &self,
        ir: &mut Ir,
        module: OpId,
        item: Type,
        is_ragged: bool,
        safe_writes: &FxHashSet<OpId>,
    ) -> PassResult {
        let dims = item.shape().and_then(|shape| shape.dims().ok()).unwrap_or_default();
        let rows = Type::tensor(Shape::new([&[Dim::UNKNOWN], dims].concat()), item.element());
        let table = Type::tensor(Shape::new([Dim::UNKNOWN, Dim::new(dims.len())]), DType::I32);
        self.lists.iter().for_each(|&list| ir.set_type(list, rows));
        let unstacking: Vec<OpId> =
            self.ops.iter().filter(|op| op.is_unstacking(ir)).map(|list_op| list_op.op).collect();
        let mut lists = self.lists.clone();
        let mut sizes = FxHashMap::default();
        let mut carried = Vec::new();
        for op in ir.walk(module) {
            let is_ours = |&at: &usize| is_ragged && lists.contains(&ir.results(op)[at]);
            let flows = (0..ir.results(op).len())
                .filter(is_ours)
                .filter_map(|at| Some((at, ir.flow_of(op, at)?)));
            // The sizes travel beside the rows. What arrives is filled in once it exists.
            for (at, [_, targets]) in flows.collect::<Vec<_>>() {
                for target in targets {
                    let beside = match ir.owner(target) {
                        Owner::Argument(block, _) => {
                            ir.add_argument(block, table, Location::UNKNOWN)
                        }
                        Owner::Result(..) => ir.insert_result(op, ir.results(op).len(), table),
                    };
                    sizes.insert(target, beside);
                }
                carried.push((op, at));
            }
            let Some(listed) = ListOp::of(ir, op).filter(|list_op| {
                list_op.input.or(list_op.output).is_some_and(|list| lists.contains(&list))
            }) else {
                continue;
            };
            let input = listed.input.map(|rows| List { rows, sizes: sizes.get(&rows).copied() });
            let is_in_range = safe_writes.contains(&op);
            let lowered = Rewriter::before(ir, op, |rw| {
                Rows { rw, item, dims, is_ragged, is_in_range }.lower(
                    listed,
                    input,
                    unstacking.contains(&op),
                )
            });
            let (output, mut others) = lowered
                .map_err(|why| Diagnostic::from(why).context("cannot be lowered").of(ir, op))?;
            for result in ir.results(op).to_vec().into_iter().rev() {
                let is_list = Some(result) == listed.output;
                let Some(new) = (if is_list { output.map(|list| list.rows) } else { others.pop() })
                else {
                    continue;
                };
                ir.replace_uses(result, new);
            }
            lists.extend(output.map(|list| list.rows));
            sizes.extend(output.and_then(|list| Some((list.rows, list.sizes?))));
            // An array's handle is still needed to tell whether it grows.
            if !ir.is::<crate::TensorArrayV3>(op) {
                ir.erase(op);
            }
        }
        for (op, at) in carried {
            let is_loop = ir.is::<crate::WhileRegion>(op);
            let blocks = ir
                .regions(op)
                .iter()
                .skip(usize::from(is_loop))
                .filter_map(|&region| ir.entry(region));
            for predecessor in blocks
                .filter_map(|block| ir.last_op(block))
                .chain(is_loop.then_some(op))
                .collect::<Vec<_>>()
            {
                ir.push_operand(predecessor, sizes[&ir.operands(predecessor)[at]]);
            }
        }
        for array in self.ops.iter().map(|list_op| list_op.op) {
            if !ir.is_erased(array) {
                ir.users(ir.result(array))
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|closer| ir.erase(closer));
                ir.erase(array);
            }
        }
        Ok(())
    }
}
