//! Lifting out of the functions of a call, an `If`, a `Case` or a `While`. They come to take a
//! variable's value for its handle, and to return the value if any of them writes it.

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::func::{Func, retained};
use tensorkiln_ir::{
    At, Attrs, BlockId, Diagnostic, Ir, OpId, Symbol, SymbolTable, Type, Use, ValueMap, ops,
};
use tensorkiln_tf_dialect::effects::is_resource;
use tensorkiln_tf_dialect::{Case, If, PartitionedCall, StatefulPartitionedCall, While};

use super::accesses::{Accesses, read_before, write_after};
use super::lift_within;
use super::regions::{WRITES_IN_CONDITION, unknown_handle};

const MAX_CALL_DEPTH: usize = 100;

/// The functions of a module.
pub(super) struct Functions {
    symbols: SymbolTable,
    mentions: FxHashMap<Symbol, usize>,
    /// For each function that a call names, the copy that all its callers in clusters share.
    lifted: FxHashMap<Symbol, (Symbol, Signature)>,
    depth: usize,
}

/// How the arguments and results of the functions of one op have changed.
#[derive(Clone, Default)]
struct Signature {
    arguments: Vec<Argument>,
    /// For each result that was a handle, the argument that it was.
    handles: Vec<Option<usize>>,
    /// Which results are left. Those of a loop are its arguments.
    kept: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Argument {
    Same,
    Gone,
    Read(Type),
    Written(Type),
}

impl Functions {
    pub(super) fn of(ir: &Ir, module: OpId) -> Self {
        let symbols = SymbolTable::of(ir, module);
        let mut functions =
            Self { symbols, mentions: Default::default(), lifted: Default::default(), depth: 0 };
        functions.count_mentions(ir, module);
        functions
    }

    fn count_mentions(&mut self, ir: &Ir, scope: OpId) {
        for symbol in ir.symbols_used_within(scope) {
            *self.mentions.entry(symbol).or_default() += 1;
        }
    }

    /// Does nothing to an op that runs no functions.
    pub(super) fn lift(&mut self, ir: &mut Ir, op: OpId) -> Result<(), Diagnostic> {
        let (first, attrs): (usize, &[&str]) = if ir.is::<While>(op) {
            (0, &["cond", "body"])
        } else if ir.is::<If>(op) {
            (1, &["then_branch", "else_branch"])
        } else if ir.is::<Case>(op) {
            (1, &["branches"])
        } else if ir.is_any(op, ops![PartitionedCall, StatefulPartitionedCall]) {
            (0, &["f"])
        } else {
            return Ok(());
        };
        let listed = |name: &&str| {
            let one = ir.attrs(op).get::<Symbol>(name).map(|symbol| vec![symbol]);
            one.or_else(|| ir.attrs(op).get(name)).unwrap_or_default()
        };
        let mut names: Vec<Symbol> = attrs.iter().flat_map(listed).collect();
        let known = ir.callee(op).and_then(|callee| self.lifted.get(&callee)).cloned();
        let signature = if let Some((copy, signature)) = known {
            names = vec![copy];
            signature
        } else {
            for &name in &names {
                self.lift_inside(ir, op, name, first)?;
            }
            let values = ir.operands(op).iter().chain(ir.results(op));
            if !values.into_iter().any(|&value| is_resource(ir, value)) {
                return Ok(());
            }
            let callee = ir.callee(op);
            let functions: Vec<OpId> =
                names.iter().map(|&name| self.own_copy(ir, op, name)).collect();
            names = functions.iter().filter_map(|&function| ir.symbol(function)).collect();
            let signature = Signature::lift(ir, op, &functions)?;
            self.lifted.extend(callee.map(|callee| (callee, (names[0], signature.clone()))));
            signature
        };
        match ir.is::<Case>(op) {
            true => ir.attrs_mut(op).set(attrs[0], names.clone()),
            false => {
                attrs.iter().zip(&names).for_each(|(attr, &name)| ir.attrs_mut(op).set(attr, name))
            }
        }
        let results = names.last().and_then(|&last| self.symbols.lookup(last));
        signature.apply(ir, op, first, results.map_or(&[], |last| Func::signature(ir, last).1))
    }

    fn lift_inside(
        &mut self,
        ir: &mut Ir,
        op: OpId,
        name: Symbol,
        first: usize,
    ) -> Result<(), Diagnostic> {
        let function = self.symbols.lookup(name).filter(|&callee| ir.is::<Func>(callee));
        let body = function.and_then(|function| ir.only_block(function));
        let fits = |&body: &BlockId| ir.arguments(body).len() + first == ir.operands(op).len();
        let (Some(function), Some(body)) = (function, body.filter(fits)) else {
            return Err(
                ir.error(op, format!("needs {name} to be one block that takes its operands"))
            );
        };
        if self.depth == MAX_CALL_DEPTH {
            return Err(Diagnostic::unsupported(format!(
                "is recursive, or lies over {MAX_CALL_DEPTH} calls deep"
            ))
            .of(ir, op));
        }
        self.depth += 1;
        lift_within(ir, body, self)?;
        self.depth -= 1;
        Func::update_type(ir, function);
        Ok(())
    }

    /// The function `name`, or a copy of it if others may depend on its signature.
    fn own_copy(&mut self, ir: &mut Ir, op: OpId, name: Symbol) -> OpId {
        let function = self.symbols.lookup(name).expect("it has been looked into");
        let suffix = match ir.callee(op) {
            Some(_) => "resource_lifted",
            None if self.mentions[&name] > 1 => "lifted",
            None => return function,
        };
        let copy = ir.copy_op(function, At::After(function), &mut ValueMap::default());
        let fresh = self.symbols.fresh(&format!("{}_{suffix}", name.as_str()));
        ir.attrs_mut(copy).set("sym_name", fresh.as_str().to_owned());
        Func::make_private(ir, copy);
        self.symbols.insert(ir, copy);
        self.count_mentions(ir, copy);
        self.mentions.entry(name).and_modify(|count| *count = count.saturating_sub(1));
        self.mentions.insert(fresh, 1);
        copy
    }
}

impl Signature {
    /// Changes `functions`, the last of which has the results of `op`.
    fn lift(ir: &mut Ir, op: OpId, functions: &[OpId]) -> Result<Self, Diagnostic> {
        let is_loop = ir.is::<While>(op);
        let blocks: Vec<BlockId> =
            functions.iter().filter_map(|&function| ir.body(function)).collect();
        let givers = &blocks[usize::from(is_loop)..];
        let mut this = Self { handles: passed_handles(ir, op, givers)?, ..Self::default() };
        // Only a branch can tell here which of its results are used, for a call shares its function.
        let prunes = ir.callee(op).is_none() && this.handles.iter().any(Option::is_some);
        let is_kept = |(handle, &result): (&Option<usize>, _)| {
            handle.is_none() && !(prunes && ir.is_unused(result))
        };
        this.kept = this.handles.iter().zip(ir.results(op)).map(is_kept).collect();
        if !is_loop {
            functions
                .iter()
                .for_each(|&function| Func::retain_results(ir, function, |at| this.kept[at]));
        }

        for at in 0..ir.arguments(blocks[0]).len() {
            let accesses = |&block: &BlockId| {
                let handle =
                    Some(ir.arguments(block)[at]).filter(|&argument| is_resource(ir, argument))?;
                Accesses::of(ir, block, handle, is_loop)
            };
            let Some(each) = blocks.iter().map(accesses).collect::<Option<Vec<_>>>() else {
                this.arguments.push(Argument::Same);
                continue;
            };
            if is_loop && each[0].write.is_some() {
                return Err(Diagnostic::unsupported(WRITES_IN_CONDITION).of(ir, op));
            }
            let types = each.iter().flat_map(|accesses| accesses.types(ir));
            let Some(ty) = types.reduce(|one, other| one.join(other).unwrap_or(one)) else {
                this.arguments.push(Argument::Gone);
                continue;
            };
            let is_written = each.iter().any(|accesses| accesses.write.is_some());
            this.arguments.push(if is_written {
                Argument::Written(ty)
            } else {
                Argument::Read(ty)
            });
            for ((&function, &block), accesses) in functions.iter().zip(&blocks).zip(each) {
                let argument = ir.arguments(block)[at];
                let end = ir.last_op(block).expect("it returns");
                ir.set_type(argument, ty);
                let after = accesses.dissolve(ir, Some(argument)).unwrap_or(argument);
                if is_loop && givers.contains(&block) {
                    ir.set_operand(Use::new(end, at), after);
                } else if is_written && !is_loop {
                    let attrs = [Func::result_attrs(ir, function), vec![Attrs::new()]].concat();
                    ir.push_operand(end, after);
                    Func::set_result_attrs(ir, function, attrs);
                    Func::update_type(ir, function);
                }
            }
        }

        let stays = |at: usize| this.arguments[at] != Argument::Gone;
        if is_loop {
            this.kept = (0..this.arguments.len()).map(stays).collect();
            Func::retain_results(ir, functions[1], stays);
        }
        functions.iter().for_each(|&function| Func::retain_arguments(ir, function, stays));
        Ok(this)
    }

    /// Makes `op`, whose operands from `first` on are arguments, fit functions that give `results`.
    fn apply(
        &self,
        ir: &mut Ir,
        op: OpId,
        first: usize,
        results: &[Type],
    ) -> Result<(), Diagnostic> {
        let is_loop = ir.is::<While>(op);
        let given = ir.operands(op)[first..].to_vec();
        for (result, handle) in ir.results(op).to_vec().into_iter().zip(&self.handles) {
            handle.iter().for_each(|&at| ir.replace_uses(result, given[at]));
        }
        let carried = ir.results(op).to_vec();
        ir.retain_results(op, |at| self.kept[at]);
        let mut writes = Vec::new();
        for (at, (&argument, &handle)) in self.arguments.iter().zip(&given).enumerate() {
            let (Argument::Read(ty) | Argument::Written(ty)) = argument else { continue };
            let value = read_before(ir, op, handle, ty, None);
            ir.set_operand(Use::new(op, first + at), value);
            if is_loop {
                ir.set_type(carried[at], ty);
            }
            if argument == Argument::Written(ty) {
                if given.iter().filter(|&&other| other == handle).count() > 1 {
                    return Err(Diagnostic::unsupported(
                        "takes twice a variable that it writes to",
                    )
                    .help("pass it once")
                    .of(ir, op));
                }
                let count = ir.results(op).len();
                let value =
                    if is_loop { carried[at] } else { ir.insert_result(op, count, results[count]) };
                writes.push((handle, value, Attrs::new()));
            }
        }
        let stays = |at: usize| at < first || self.arguments[at - first] != Argument::Gone;
        ir.set_operands(op, &retained(ir.operands(op).to_vec(), stays));
        write_after(ir, op, writes);
        Ok(())
    }
}

/// For each result of `op` that is a handle, the argument that all of `blocks` give there.
fn passed_handles(ir: &Ir, op: OpId, blocks: &[BlockId]) -> Result<Vec<Option<usize>>, Diagnostic> {
    if blocks.iter().any(|&block| ir.yielded(block).len() != ir.results(op).len()) {
        return Err(ir.error(op, "does not have the results of its functions"));
    }
    let argument = |block, at: usize| {
        ir.arguments(block).iter().position(|&argument| argument == ir.yielded(block)[at])
    };
    let common = |at| {
        let first = argument(blocks[0], at).filter(|&first| first == at || !ir.is::<While>(op));
        let agree = |&first: &usize| blocks.iter().all(|&block| argument(block, at) == Some(first));
        first.filter(agree).ok_or_else(|| unknown_handle(ir, op, at))
    };
    let results = ir.results(op).iter().enumerate();
    results.map(|(at, &result)| is_resource(ir, result).then(|| common(at)).transpose()).collect()
}
