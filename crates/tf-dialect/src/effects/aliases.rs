//! Resource alias analysis, interprocedural and with callees first. It is conservative: a handle of
//! unknown origin may alias any resource.

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::tf_type::resource_subtypes;
use tensorkiln_ir::interfaces::Access;
use tensorkiln_ir::{BlockId, Ir, OpId, Owner, SymbolTable, Traits, Value};

use super::kinds::{self, Kind};
use crate::devices::DEVICE;
use crate::{ANONYMOUS, Case, If, While};

/// Arguments of a function name different resources, unless they agree in this attribute.
const ARGUMENT_ID: &str = "tf._resource_arg_unique_id";

/// A variable, a table, an iterator or the like.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Resource {
    /// By its container, name and device.
    Shared([String; 3]),
    /// By the value that first names it.
    Own(Value),
}

/// Whether `value` is a tensor of handles.
pub fn is_resource(ir: &Ir, value: Value) -> bool {
    resource_subtypes(ir.ty(value)).is_some()
}

/// Whether `op` makes a handle to a new resource, which nothing else can open.
pub fn is_anonymous(ir: &Ir, op: OpId) -> bool {
    let name = ir.attrs(op).get::<String>("shared_name");
    let is_unnamed = name.map_or(ir.def(op).get() != Some(&Access::Open), |name| name == ANONYMOUS);
    is_unnamed && kinds::of(ir, op) == Kind::Opens
}

/// Where the handles of a module come from, through identities, calls and control flow.
pub(super) struct Aliases {
    symbols: SymbolTable,
    /// For a handle that is only passed on, the values of which it is one.
    sources: FxHashMap<Value, Vec<Value>>,
}

impl Aliases {
    /// Analyses the functions of `module`.
    pub(super) fn of(ir: &Ir, module: OpId) -> Self {
        let mut aliases =
            Self { symbols: SymbolTable::of(ir, module), sources: Default::default() };
        for function in callees_first(ir, module, &aliases.symbols) {
            let mut first_with_id = FxHashMap::default();
            let arguments = ir.body(function).map_or(&[][..], |body| ir.arguments(body));
            for (&argument, attrs) in arguments.iter().zip(Func::argument_attrs(ir, function)) {
                if let Some(id) = attrs.get::<i64>(ARGUMENT_ID) {
                    let first = *first_with_id.entry(id).or_insert(argument);
                    aliases.sources.extend((first != argument).then(|| (argument, vec![first])));
                }
            }
            aliases.visit(ir, function);
        }
        aliases
    }

    /// The arguments, and the results of ops that do not just pass a handle on, of which `handle`
    /// is one.
    fn origins(&self, handle: Value) -> Vec<Value> {
        let mut found = IndexSet::new();
        let mut pending = vec![handle];
        while let Some(value) = pending.pop() {
            match self.sources.get(&value) {
                Some(sources) => pending.extend(sources.iter().rev()),
                None => drop(found.insert(value)),
            }
        }
        found.into_iter().collect()
    }

    /// `None` if it may be any.
    pub(super) fn resources(&self, ir: &Ir, handle: Value) -> Option<Vec<Resource>> {
        let resource = |origin| match ir.owner(origin) {
            Owner::Argument(block, _) => {
                let owner = ir.block_owner(block).filter(|&owner| ir.as_loop(owner).is_none())?;
                (ir.body(owner) == Some(block)).then_some(Resource::Own(origin))
            }
            Owner::Result(op, _) => (kinds::of(ir, op) == Kind::Opens).then(|| {
                let text = |name| ir.attrs(op).get::<String>(name).unwrap_or_default();
                match is_anonymous(ir, op) {
                    true => Resource::Own(origin),
                    false => Resource::Shared(["container", "shared_name", DEVICE].map(text)),
                }
            }),
        };
        self.origins(handle).into_iter().map(resource).collect()
    }

    fn visit(&mut self, ir: &Ir, op: OpId) {
        for block in ir.blocks_in(op) {
            ir.ops(block).for_each(|inner| self.visit(ir, inner));
        }
        for (index, &result) in ir.results(op).iter().enumerate() {
            let passed = is_resource(ir, result).then(|| self.passed_on(ir, op, index)).flatten();
            let Some(passed) = passed else { continue };
            let origins: IndexSet<Value> =
                passed.into_iter().flat_map(|value| self.origins(value)).collect();
            let receivers = ir.flow_of(op, index).map_or(vec![result], |[_, receivers]| receivers);
            for receiver in receivers {
                self.sources.insert(receiver, origins.iter().copied().collect());
            }
        }
    }

    /// The values of which result `index` of `op` is one.
    fn passed_on(&self, ir: &Ir, op: OpId, index: usize) -> Option<Vec<Value>> {
        let entry = |function| ir.only_block(self.symbols.lookup(function)?);
        let picked = |body, operands: &[Value]| -> Option<Vec<Value>> {
            let positions = self.arguments_yielded(ir, body, index)?;
            positions.into_iter().map(|at| operands.get(at).copied()).collect()
        };
        let operands = ir.operands(op);
        let body = ir.as_loop(op).map(|[_, body]| body);
        if let Some(body) = body.or_else(|| entry(ir.get::<While>(op)?.body)) {
            let is_kept = self.arguments_yielded(ir, body, index)? == [index];
            return picked(body, operands).filter(|_| is_kept);
        }
        let branches = if ir.has(op, Traits::FORWARDS) {
            return Some(vec![*operands.get(index)?]);
        } else if let Some(callee) = ir.callee(op) {
            return picked(entry(callee)?, operands);
        } else if let Some(If { then_branch, else_branch, .. }) = ir.get(op) {
            vec![then_branch, else_branch]
        } else if let Some(Case { branches, .. }) = ir.get(op) {
            branches
        } else if let Some([yielded, _]) = ir.flow_of(op, index) {
            return Some(yielded);
        } else {
            let body = ir.only_block(op).filter(|_| ir.has(op, Traits::EFFECTS_OF_BODY))?;
            return Some(vec![*ir.yielded(body).get(index)?]);
        };
        let each = branches.into_iter().map(|branch| picked(entry(branch)?, &operands[1..]));
        Some(each.collect::<Option<Vec<_>>>()?.concat())
    }

    /// The positions of the arguments of `block`, one of which it yields at `index`.
    fn arguments_yielded(&self, ir: &Ir, block: BlockId, index: usize) -> Option<Vec<usize>> {
        let position = |origin| match ir.owner(origin) {
            Owner::Argument(owner, at) if owner == block => Some(at),
            _ => None,
        };
        self.origins(*ir.yielded(block).get(index)?).into_iter().map(position).collect()
    }
}

/// The functions of `module`, each after those that it names unless they name it too.
pub(super) fn callees_first(ir: &Ir, module: OpId, symbols: &SymbolTable) -> Vec<OpId> {
    let mut sorted = Vec::new();
    let mut seen = FxHashSet::default();
    let mut pending: Vec<_> =
        Func::all_in(ir, module).into_iter().map(|function| (function, false)).collect();
    while let Some((function, is_ready)) = pending.pop() {
        if is_ready {
            sorted.push(function);
        } else if seen.insert(function) {
            pending.push((function, true));
            let named = ir.symbols_used_within(function).into_iter();
            let named = named.filter_map(|symbol| symbols.lookup(symbol));
            pending.extend(named.filter(|&op| ir.is::<Func>(op)).map(|op| (op, false)));
        }
    }
    sorted
}
