//! Side-effect analysis: two ops keep their order if one may write what the other reads or writes.
//!
//! A plain block says so by the order of its ops. Passes that move ops, or that put them into a
//! graph, ask here for the edges that matter.

mod aliases;
mod kinds;
mod order;

pub use aliases::{is_anonymous, is_resource};
pub(crate) use kinds::{Effect, RANDOM_NUMBERS};
pub use order::Order;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{BlockId, Ir, OpId, SymbolTable};

use aliases::{Aliases, Resource};
use kinds::Kind;

/// Something that ops read and write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Place {
    /// It may be any other place, apart from a rendezvous.
    Anything,
    Resource(Resource),
    /// State of the runtime that no value names: its kind, and which of that kind.
    Runtime(&'static str, String),
    /// One end of a channel between devices. Ordering it after other ops could deadlock.
    Rendezvous(&'static str, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Read,
    Write,
}

#[derive(Clone, Debug, Default)]
struct EffectSet(IndexMap<Place, Mode>);

impl Extend<(Place, Mode)> for EffectSet {
    fn extend<T: IntoIterator<Item = (Place, Mode)>>(&mut self, more: T) {
        for (place, mode) in more {
            self.0.entry(place).and_modify(|known| *known = mode.max(*known)).or_insert(mode);
        }
    }
}

/// The side effects of the ops of a module. It stays true while ops are moved, but knows nothing of
/// handles or functions that are made later.
pub struct SideEffects {
    symbols: SymbolTable,
    aliases: Aliases,
    /// What each function touches. A recursive one is missing while it is looked at.
    functions: FxHashMap<OpId, EffectSet>,
}

impl SideEffects {
    /// Analyses the functions of `module`.
    pub fn of(ir: &Ir, module: OpId) -> Self {
        let symbols = SymbolTable::of(ir, module);
        let aliases = Aliases::of(ir, module);
        let mut effects = Self { symbols, aliases, functions: FxHashMap::default() };
        for function in aliases::callees_first(ir, module, &effects.symbols) {
            if ir.body(function).is_some() {
                let touches = effects.of_regions(ir, function);
                effects.functions.insert(function, touches);
            }
        }
        effects
    }

    /// The order that the ops of `block` must keep.
    pub fn order(&self, ir: &Ir, block: BlockId) -> Order {
        Order::of(ir, ir.ops(block).map(|op| (op, self.of_op(ir, op))))
    }

    fn of_regions(&self, ir: &Ir, op: OpId) -> EffectSet {
        let mut touches = EffectSet::default();
        for block in ir.blocks_in(op) {
            touches.extend(ir.ops(block).flat_map(|inner| self.of_op(ir, inner).0));
        }
        touches
    }

    fn of_op(&self, ir: &Ir, op: OpId) -> EffectSet {
        let mut touches = EffectSet::default();
        let handles = |mode| {
            let handles = ir.operands(op).iter().filter(|&&operand| is_resource(ir, operand));
            handles.flat_map(move |&handle| match self.aliases.resources(ir, handle) {
                Some(all) => {
                    all.into_iter().map(|resource| (Place::Resource(resource), mode)).collect()
                }
                None => vec![(Place::Anything, mode)],
            })
        };
        match kinds::of(ir, op) {
            Kind::Harmless | Kind::Opens => {}
            Kind::OfRegions => touches = self.of_regions(ir, op),
            Kind::OnHandles(mode) => touches.extend(handles(mode)),
            Kind::On(place, mode) => touches.extend(handles(Mode::Write).chain([(place, mode)])),
            Kind::OfFunctions => {
                touches.extend(handles(Mode::Write));
                for symbol in ir.symbols_named_by(op) {
                    let function =
                        self.symbols.lookup(symbol).filter(|&callee| ir.is::<Func>(callee));
                    match function.and_then(|function| self.functions.get(&function)) {
                        Some(inner) => touches.extend(seen_by_callers(inner)),
                        None => touches.extend([(Place::Anything, Mode::Write)]),
                    }
                }
                // Control flow that is marked as stateful is taken at its word.
                if touches.0.is_empty() && ir.callee(op).is_none() {
                    touches.extend([(Place::Anything, Mode::Write)]);
                }
            }
        }
        touches
    }
}

/// A function's own handles mean nothing outside it, and its arguments are the caller's operands.
fn seen_by_callers(touches: &EffectSet) -> impl Iterator<Item = (Place, Mode)> {
    let is_shared = |place: &Place| !matches!(place, Place::Resource(Resource::Own(_)));
    touches
        .0
        .iter()
        .filter(move |(place, _)| is_shared(place))
        .map(|(place, &mode)| (place.clone(), mode))
}
