//! Creating, reading and erasing ops.

use super::{At, BlockId, Ir, OpData, OpId, Owner, RegionId, Value};
use crate::{Attrs, Location, Op, OpDef, OpState, Traits, Type};

impl Ir {
    /// Creates an op that is in no block yet. It takes over the regions that `state` names.
    pub fn create(&mut self, state: OpState) -> OpId {
        let OpState { def, location, operands, result_types, attrs, regions, successors } = state;
        let op = OpId::next_in(&self.ops);
        let results = (result_types.into_iter().enumerate())
            .map(|(index, ty)| self.new_value(ty, Owner::Result(op, index)))
            .collect();
        for &region in &regions {
            if let Some(former) = self.regions[region].op.replace(op) {
                self.ops[former].regions.retain(|kept| *kept != region);
            }
        }
        self.ops.push(OpData {
            def,
            location,
            attrs,
            operands: Default::default(),
            links: Default::default(),
            results,
            regions: regions.into(),
            successors: successors.into(),
            block: None,
            previous: None,
            next: None,
            order: 0,
            erased: false,
        });
        self.set_operands(op, &operands);
        op
    }

    /// Creates an op and puts it `at` a place.
    pub fn insert(&mut self, at: At, state: OpState) -> OpId {
        let op = self.create(state);
        self.move_op(op, at);
        op
    }

    /// Creates a declared op with results of the given types, and puts it `at` a place.
    pub fn build(&mut self, at: At, location: &Location, op: impl Op, results: &[Type]) -> OpId {
        self.insert(at, OpState::of(op).located(location).returning(results))
    }

    /// A description from which [`create`](Self::create) makes an op like this one. The new op
    /// takes this one's regions, unless they are replaced.
    pub fn state(&self, op: OpId) -> OpState {
        let data = &self.ops[op];
        OpState {
            def: data.def,
            location: data.location.clone(),
            operands: data.operands.to_vec(),
            result_types: self.types(&data.results),
            attrs: data.attrs.clone(),
            regions: data.regions.to_vec(),
            successors: data.successors.to_vec(),
        }
    }

    /// Removes `op` and everything in it. The verifier reports any use that is left behind.
    pub fn erase(&mut self, op: OpId) {
        self.detach(op);
        for inner in self.walk(op) {
            self.set_operands(inner, &[]);
            self.ops[inner].attrs = Attrs::new();
            self.ops[inner].erased = true;
        }
    }

    /// Replaces all uses of the results of `op` with `values`, and erases it.
    pub fn replace_op(&mut self, op: OpId, values: &[Value]) {
        for (old, &new) in self.ops[op].results.clone().into_iter().zip(values) {
            self.replace_uses(old, new);
        }
        self.erase(op);
    }

    /// Whether `op` has been erased.
    pub fn is_erased(&self, op: OpId) -> bool {
        self.ops[op].erased
    }

    /// The kind of `op`.
    pub fn def(&self, op: OpId) -> &'static OpDef {
        self.ops[op].def
    }

    /// Makes `op` another kind of op, with all else as it is.
    pub fn set_def(&mut self, op: OpId, def: &'static OpDef) {
        self.ops[op].def = def;
    }

    /// The name of `op`, such as `func.call`.
    pub fn name(&self, op: OpId) -> &'static str {
        self.def(op).name()
    }

    /// Whether the kind of `op` has all of `traits`.
    pub fn has(&self, op: OpId, traits: Traits) -> bool {
        self.def(op).has(traits)
    }

    /// Where `op` came from.
    pub fn location(&self, op: OpId) -> &Location {
        &self.ops[op].location
    }

    /// Changes where `op` is said to come from.
    pub fn set_location(&mut self, op: OpId, location: Location) {
        self.ops[op].location = location;
    }

    /// The attributes of `op`, declared or not.
    pub fn attrs(&self, op: OpId) -> &Attrs {
        &self.ops[op].attrs
    }

    /// The attributes of `op`, to change.
    pub fn attrs_mut(&mut self, op: OpId) -> &mut Attrs {
        &mut self.ops[op].attrs
    }

    /// The operands of `op`.
    pub fn operands(&self, op: OpId) -> &[Value] {
        &self.ops[op].operands
    }

    /// The results of `op`.
    pub fn results(&self, op: OpId) -> &[Value] {
        &self.ops[op].results
    }

    /// The first result of `op`.
    ///
    /// # Panics
    /// If it has none.
    pub fn result(&self, op: OpId) -> Value {
        self.results(op)[0]
    }

    /// Gives `op` one more result, at `index`.
    pub fn insert_result(&mut self, op: OpId, index: usize, ty: Type) -> Value {
        let value = self.new_value(ty, Owner::Result(op, index));
        self.ops[op].results.insert(index, value);
        self.renumber_results(op, index);
        value
    }

    /// Keeps only the results of `op` whose position passes `keep`. The others must be unused.
    pub fn retain_results(&mut self, op: OpId, keep: impl Fn(usize) -> bool) {
        let results = std::mem::take(&mut self.ops[op].results).into_iter().enumerate();
        self.ops[op].results = results.filter(|&(at, _)| keep(at)).map(|(_, kept)| kept).collect();
        self.renumber_results(op, 0);
    }

    fn renumber_results(&mut self, op: OpId, from: usize) {
        for (index, &value) in self.ops[op].results.iter().enumerate().skip(from) {
            self.values[value].owner = Owner::Result(op, index);
        }
    }

    /// The regions of `op`.
    pub fn regions(&self, op: OpId) -> &[RegionId] {
        &self.ops[op].regions
    }

    /// The blocks to which `op` may branch.
    pub fn successors(&self, op: OpId) -> &[BlockId] {
        &self.ops[op].successors
    }

    /// Whether `op` is unused, has no side effects and is no terminator.
    pub fn is_dead(&self, op: OpId) -> bool {
        !self.has(op, Traits::TERMINATOR)
            && self.results(op).iter().all(|&result| self.is_unused(result))
            && self.is_removable(op)
    }

    /// Whether `op` may be erased once its results are unused: neither it nor its regions write any
    /// state.
    pub fn is_removable(&self, op: OpId) -> bool {
        let harmless = |def: &OpDef| def.has(Traits::PURE) || def.has(Traits::REMOVABLE);
        if !self.has(op, Traits::EFFECTS_OF_BODY) {
            return harmless(self.def(op));
        }
        let mut defs = self.walk(op).into_iter().map(|inner| self.def(inner));
        defs.all(|def| def.has(Traits::EFFECTS_OF_BODY) || harmless(def))
    }
}
