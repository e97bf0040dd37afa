//! Layers: the ops of the float program, each with a unique name and a scheme. An op that replaces one keeps its
//! location, and so finds its layer by name.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::func::{EntryPoint, Func};
use tensorkiln_ir::{Ir, Location, OpId, Owner, UniqueNames, Value};

use crate::program::computing_ops;
use crate::{Backend, Recipe, Scheme};

/// An op of the float program. Ops that take its place belong to it.
#[derive(Clone, Debug)]
pub(crate) struct Layer {
    pub(crate) name: String,
    pub(crate) kind: String,
    /// The line of the model's source that it comes from.
    pub(crate) line: Option<String>,
    /// What the rules of a recipe search.
    pub(crate) scope: String,
    pub(crate) has_weights: bool,
    pub(crate) sums_products: bool,
    /// The scheme that the recipe gives it.
    pub(crate) asked: Scheme,
    /// Whether a rule that a person wrote gives it that scheme.
    pub(crate) is_prescribed: bool,
    /// The scheme that it gets, which the search may have raised.
    pub(crate) scheme: Scheme,
}

/// The schemes that some layers, by name, get in place of the recipe's.
pub(crate) type Raises = BTreeMap<String, Scheme>;

/// The layers of a program, which ops find by the names in their locations.
#[derive(Clone, Debug, Default)]
pub struct Layers {
    pub(crate) all: Vec<Layer>,
    by_name: FxHashMap<String, usize>,
    names: UniqueNames,
    /// Whether an op that stays in floats is an error, so that a coarse integer form is better than none.
    pub integer_only: bool,
}

impl Layers {
    /// Makes each op a layer, with a name of its own: the one that a float file would give its result.
    pub(crate) fn name(
        ir: &mut Ir,
        backend: &dyn Backend,
        recipe: &Recipe,
        raises: &Raises,
    ) -> Self {
        let mut layers = Self::default();
        let mut outputs = FxHashMap::default();
        for function in Func::all_in(ir, ir.root()) {
            let Some(body) = ir.body(function) else { continue };
            let entry = EntryPoint::of(ir, function);
            // The names of the inputs may be in their locations, which change.
            entry.attach(ir, function);
            for (index, port) in entry.inputs.iter().enumerate() {
                ir.set_argument_location(
                    body,
                    index,
                    Location::named(&layers.names.fresh(&port.tensor)),
                );
            }
            outputs.extend(ir.yielded(body).iter().copied().zip(entry.outputs));
        }
        for op in computing_ops(ir) {
            let as_output = ir.results(op).first().and_then(|first| outputs.get(first));
            let own = as_output.map(|port| port.tensor.as_str()).or(ir.location(op).name());
            let name = layers.names.fresh(own.unwrap_or(ir.name(op)));
            let line = ir.location(op).line();
            ir.set_location(op, ir.location(op).renamed(&name));
            let kind = backend.kind(ir, op);
            let scope = format!("{name};");
            let has_weights = !backend.weights(ir, op).is_empty();
            let (asked, is_prescribed) = recipe.scheme_and_origin(&kind, &scope, has_weights);
            let scheme = raises.get(&name).copied().unwrap_or(asked);
            layers.by_name.insert(name.clone(), layers.all.len());
            layers.all.push(Layer {
                name,
                kind,
                line,
                scope,
                has_weights,
                sums_products: backend.sums_products(ir, op),
                asked,
                is_prescribed,
                scheme,
            });
        }
        layers
    }

    /// Where several ops have taken a layer's place, the last keeps its name and the others add their kind.
    pub(crate) fn name_parts(&mut self, ir: &mut Ir) {
        let mut is_taken = vec![false; self.all.len()];
        for op in computing_ops(ir).into_iter().rev() {
            let Some(layer) = self.position(ir, op) else { continue };
            if std::mem::replace(&mut is_taken[layer], true) {
                let name = self.names.fresh(&format!(
                    "{};{}",
                    self.all[layer].name,
                    ir.def(op).short_name()
                ));
                ir.set_location(op, ir.location(op).renamed(&name));
                self.by_name.insert(name, layer);
            }
        }
    }

    /// Leaves in floats the layers for which integers would change nothing.
    pub(crate) fn skip_non_candidates(&mut self, ir: &Ir, backend: &dyn Backend) {
        for op in computing_ops(ir) {
            if let Some(layer) = self.position(ir, op)
                && self.all[layer].scheme.activation_bits().is_some()
                && !backend.is_candidate(ir, op)
                && backend.weights(ir, op).is_empty()
            {
                self.all[layer].scheme = Scheme::Float;
                self.all[layer].asked = Scheme::Float;
            }
        }
    }

    pub(crate) fn position(&self, ir: &Ir, op: OpId) -> Option<usize> {
        self.by_name.get(ir.location(op).name()?).copied()
    }

    /// The layer that gives `value`, or the loop or branch that passes it on.
    pub(crate) fn owner(&self, ir: &Ir, value: Value) -> Option<usize> {
        let op = match ir.owner(value) {
            Owner::Result(op, _) => op,
            Owner::Argument(block, _) => ir.block_owner(block).filter(|&op| !ir.is::<Func>(op))?,
        };
        self.position(ir, op)
    }

    /// What the recipe gives the layer of `op`, which may since have been raised.
    pub fn asked(&self, ir: &Ir, op: OpId) -> Scheme {
        self.position(ir, op).map_or(Scheme::Float, |layer| self.all[layer].asked)
    }

    /// The scheme of the layer that `op` belongs to.
    pub fn scheme(&self, ir: &Ir, op: OpId) -> Scheme {
        self.position(ir, op).map_or(Scheme::Float, |layer| self.all[layer].scheme)
    }
}
