//! Parameters and buffers. Each starts as a constant, and becomes a variable if the program writes to it.

use indexmap::IndexMap;
use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{At, Diagnostic, Ir, Location, OpState, Symbol, SymbolTable, Value};
use tensorkiln_nn as nn;

use crate::archive::Weight;
use crate::graph::{Binding, Importer, Scope};
use crate::schema::{Argument, Extra};
use crate::storage::TensorId;

/// A weight, as the program found it.
pub(crate) struct Stored {
    pub(crate) tensor: TensorId,
    constant: Value,
}

impl<'g> Importer<'_, 'g> {
    /// Makes a constant of each weight, and gives those by their names. Tied weights are one tensor.
    pub(crate) fn weights<'w>(
        &mut self,
        scope: &mut Scope<'g>,
        loaded: &[(&'w str, &'g Argument, Weight)],
    ) -> Result<IndexMap<&'w str, Stored>, Diagnostic> {
        let mut stored = IndexMap::<_, Stored>::new();
        let mut by_entry = IndexMap::<&str, Vec<(&Weight, &str)>>::new();
        for (name, argument, weight) in loaded {
            let &[input] = &self.outputs(scope.graph, std::slice::from_ref(argument))?[..] else {
                return Err(Diagnostic::invalid(format!("the weight '{name}' is no tensor")));
            };
            let sharing = by_entry.entry(&weight.entry).or_default();
            let entry = match sharing.iter().find(|(other, _)| other.meta == weight.meta) {
                Some((_, tied)) => Stored { ..stored[tied] },
                None => {
                    self.b.location = Location::named(name);
                    let constant = self.b.constant(weight.tensor.clone());
                    Stored { tensor: self.tensors.own(constant, input.meta), constant }
                }
            };
            let found = self.b.ir.ty(entry.constant);
            if found.unify(input.ty).is_none() {
                return Err(Diagnostic::invalid(format!(
                    "the weight '{name}' is a {found}, but the graph takes a {}",
                    input.ty
                )));
            }
            // An overlap matters only to a write, which could not be followed from one to the other.
            if let Some((_, other)) = sharing
                .iter()
                .find(|(other, _)| other.meta != weight.meta && !weight.tensor.is_empty())
            {
                for tensor in [entry.tensor, stored[other].tensor] {
                    self.tensors.seal(tensor, "a weight that shares its storage with another");
                }
            }
            sharing.push((weight, name));
            scope.names.insert(input.name, Binding::Tensor(entry.tensor));
            stored.insert(*name, entry);
        }
        Ok(stored)
    }

    /// Makes a variable of each weight that the program has written to, or shares with one that does.
    pub(crate) fn keep_state(
        &mut self,
        stored: &IndexMap<&str, Stored>,
        extra: &Extra,
        signature: &str,
    ) {
        let mut first_values: Vec<(nn::Variable, Tensor)> = Vec::new();
        let block = self.b.block;
        for (&name, &Stored { tensor, constant }) in stored {
            let shared = extra.shared.get(name);
            let is_written = self.tensors.is_written(tensor);
            let ir = &mut *self.b.ir;
            // The constant of a tied weight has gone with the first of its names.
            let holder = ir
                .defining_op(constant)
                .filter(|&op| !ir.is_erased(op) && (is_written || shared.is_some()));
            let Some((holder, first)) =
                holder.and_then(|op| Some((op, ir.constant(constant)?.clone())))
            else {
                continue;
            };
            let variable = match shared {
                Some(common) => nn::Variable {
                    container: Ir::COMMON_CONTAINER.to_owned(),
                    shared_name: common.clone(),
                },
                None => {
                    nn::Variable { container: signature.to_owned(), shared_name: name.to_owned() }
                }
            };
            self.b.location = Location::named(name);
            let handle = ir.build(
                At::Before(holder),
                &self.b.location,
                variable.clone(),
                &[nn::Variable::handle_type()],
            );
            let handle = ir.result(handle);
            let read = ir.build(
                At::Before(holder),
                &self.b.location,
                nn::Read { variable: handle },
                &[ir.ty(constant)],
            );
            if is_written {
                let value = self.tensors.read(&mut self.b, tensor);
                self.b.insert(OpState::of(nn::Write { variable: handle, value }));
            }
            self.b.ir.replace_op(holder, &[self.b.ir.result(read)]);
            first_values.push((variable, first));
        }
        if !first_values.is_empty() {
            let function = initializer(self.b.ir, signature, first_values);
            self.b.ir.build(At::Start(block), &Location::UNKNOWN, nn::Initialize { function }, &[]);
        }
    }
}

/// Adds the function that gives variables their first values.
fn initializer(ir: &mut Ir, signature: &str, variables: Vec<(nn::Variable, Tensor)>) -> Symbol {
    let name = SymbolTable::of(ir, ir.root()).fresh(&format!("{signature}.initialize"));
    let (function, block) = Func::append(ir, name.as_str(), &[]);
    for (variable, first) in variables {
        let location = Location::named(&variable.shared_name);
        let handle = ir.build(At::End(block), &location, variable, &[nn::Variable::handle_type()]);
        let value = ir.insert(At::End(block), arith::constant(first.into()).located(&location));
        ir.build(
            At::End(block),
            &location,
            nn::Write { variable: ir.result(handle), value: ir.result(value) },
            &[],
        );
    }
    ir.build(At::End(block), &Location::UNKNOWN, Return { operands: Vec::new() }, &[]);
    Func::make_private(ir, function);
    name
}
