//! Names the arrays of samples that are plain lists, as scripts for `tf.lite.TFLiteConverter` give them.

use std::iter::zip;
use std::path::Path;

use tensorkiln_ir::dialects::func::{EntryPoint, Func};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, OpId, Type};

use super::port_order;
use crate::samples::whole_or_split;
use crate::{Arrays, Compiler, Error, Selection};

/// Which input of a signature gets each item of a list.
struct Assignment {
    key: String,
    inputs: Vec<String>,
    /// Whether the shapes would allow another.
    is_ambiguous: bool,
}

impl Compiler {
    /// Names the arrays of each sample in `calls` that is a plain list, after the inputs of the SavedModel at
    /// `model`. Shapes decide where they can, and otherwise the order of the saved function's arguments does. Returns
    /// a note for each signature whose order had to be assumed.
    pub fn name_listed_samples(
        &self,
        calls: &mut [Arrays],
        model: &Path,
        selection: &Selection,
    ) -> Result<Vec<String>, Error> {
        let is_list = |call: &Arrays| {
            call.len() > 1
                && call.iter().zip(0..).all(|((name, _), at)| *name == format!("arr_{at}"))
        };
        let mut lists = Vec::from_iter(calls.iter_mut().filter(|call| is_list(call)));
        let Some(first) = lists.first().filter(|_| selection.inputs.is_empty()) else {
            return Ok(Vec::new());
        };
        let ir = self.load(model, selection)?;
        let functions = Func::all_public(&ir).into_iter();
        let assignments =
            Vec::from_iter(functions.filter_map(|function| assign(&ir, function, first)));
        let length = first.len();
        for list in lists.iter_mut().filter(|list| list.len() == length && !assignments.is_empty())
        {
            let named = assignments.iter().flat_map(|Assignment { key, inputs, .. }| {
                zip(inputs, list.iter())
                    .map(move |(input, (_, array))| (format!("{key}/{input}"), array.clone()))
            });
            **list = named.collect();
        }
        let note = |Assignment { inputs, .. }: &Assignment| {
            format!(
                "each sample is a list, taken as {inputs:?}. A SavedModel does not fix that order; \
             give dicts by name to be sure"
            )
        };
        Ok(assignments.iter().filter(|assignment| assignment.is_ambiguous).map(note).collect())
    }
}

fn assign(ir: &Ir, function: OpId, list: &Arrays) -> Option<Assignment> {
    let EntryPoint { signature, inputs, .. } = port_order::ports_of(ir, function);
    let key = signature.filter(|_| inputs.len() == list.len())?;
    let types = Func::signature(ir, function).0;
    let declared =
        port_order::as_declared(ir, function).unwrap_or_else(|| (0..inputs.len()).collect());
    let takers = |(_, array): &(String, Tensor)| {
        Vec::from_iter((0..inputs.len()).filter(|&at| fits(array, types[at])))
    };
    let dictated = only_matching(list.iter().map(takers).collect());
    let is_ambiguous = dictated.is_none();
    let order = dictated.unwrap_or(declared);
    let inputs = order.into_iter().map(|at| inputs[at].name.clone()).collect();
    Some(Assignment { key, inputs, is_ambiguous })
}

fn fits(array: &Tensor, ty: Type) -> bool {
    whole_or_split(array, ty.stored()).is_ok()
}

/// One of its `choices` for each item, all different, if elimination leaves just one way.
fn only_matching(mut choices: Vec<Vec<usize>>) -> Option<Vec<usize>> {
    let mut chosen = vec![0; choices.len()];
    for _ in 0..choices.len() {
        let item = choices.iter().position(|own| own.len() == 1)?;
        chosen[item] = choices[item][0];
        choices.iter_mut().for_each(|own| own.retain(|&choice| choice != chosen[item]));
    }
    Some(chosen)
}
