//! Moves axis 1 of some inputs and outputs to the end, which turns NCHW into NHWC.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;

use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};
use tensorkiln_ir::layout::Permutation;
use tensorkiln_ir::rewrite::Rewriter;
use tensorkiln_ir::{Ir, OpId, Use, Value};
use tensorkiln_passes::pipelines;
use tensorkiln_tfl::build;

use crate::{Error, Format};

const RANKS: RangeInclusive<usize> = 3..=5;

/// How a port of `rank` that is named in [`Options::channels_last`](crate::Options::channels_last)
/// is transposed, from the source's layout to the written one.
pub(crate) fn order(rank: usize) -> Option<Permutation> {
    Permutation::new([0].into_iter().chain(2..rank).chain([1])).filter(|_| RANKS.contains(&rank))
}

/// Fails unless the conversion is one that optimizes, which is what cancels the transposes.
pub(crate) fn check_formats(model: &Path, is_tflite: bool, format: Format) -> Result<(), Error> {
    let problem = match (is_tflite, format) {
        (false, Format::Tflite) => return Ok(()),
        (true, Format::Tflite) => {
            "--channels-last cannot change a .tflite model, whose ops stay as they are; \
             convert the model that it was made from"
        }
        _ => "--channels-last applies only when a .tflite file is written; drop the flag",
    };
    Err(Error::Unsuitable { path: model.to_owned(), problem })
}

/// Changes every input and output that has one of the `names`, in a converted `model`.
pub(crate) fn apply(ir: &mut Ir, names: &[String], model: &Path) -> Result<(), Error> {
    if names.is_empty() {
        return Ok(());
    }
    let path = model.to_owned();
    transpose_ports(ir, names).map_err(|problem| Error::Inputs { path: path.clone(), problem })?;
    pipelines::reoptimizing().run(ir).map_err(|errors| Error::Conversion { path, errors })
}

fn transpose_ports(ir: &mut Ir, names: &[String]) -> Result<(), String> {
    let mut known = [BTreeSet::new(), BTreeSet::new()];
    for function in Func::all_public(ir) {
        let (Some(body), &[exit]) = (ir.body(function), &Func::returns(ir, function)[..]) else {
            continue;
        };
        let EntryPoint { inputs, outputs, .. } = EntryPoint::of(ir, function);
        for (port, argument) in inputs.into_iter().zip(ir.arguments(body).to_vec()) {
            if names.iter().any(|name| port.is_called(name)) {
                let first = ir.first_op(body).unwrap_or(exit);
                move_input(ir, argument, first)
                    .map_err(|why| refusal("input", &port.name, &why))?;
            }
            known[0].insert(port.name);
        }
        for (at, port) in outputs.into_iter().enumerate() {
            if names.iter().any(|name| port.is_called(name)) {
                move_output(ir, Use::new(exit, at))
                    .map_err(|why| refusal("output", &port.name, &why))?;
            }
            known[1].insert(port.name);
        }
        Func::update_type(ir, function);
    }
    let [inputs, outputs] = known.map(Vec::from_iter);
    let is_known = |name| {
        inputs.iter().chain(&outputs).any(|it| Port::short_name(it) == Port::short_name(name))
    };
    match names.iter().find(|name| !is_known(name)) {
        Some(name) => Err(format!(
            "--channels-last names '{name}', which is no input or output; \
             the inputs are {inputs:?} and the outputs are {outputs:?}"
        )),
        None => Ok(()),
    }
}

fn refusal(side: &str, name: &str, why: &str) -> String {
    format!("--channels-last cannot change the {side} '{name}': {why}")
}

fn order_of(ir: &Ir, port: Value) -> Result<Permutation, String> {
    let ty = ir.ty(port);
    let rank = ty.shape().and_then(|shape| shape.rank());
    let rank = rank.ok_or("its rank is unknown; give the inputs' shapes with --input-shape")?;
    order(rank).ok_or_else(|| {
        let (least, most) = RANKS.into_inner();
        format!("it is a {ty}, but needs {least} to {most} axes; leave it out of the flag")
    })
}

fn add_transpose(ir: &mut Ir, before: OpId, x: Value, by: &Permutation) -> Result<Value, String> {
    Rewriter::before(ir, before, |rw| build::transpose(rw, x, by.axes()))
        .map_err(|why| why.to_string())
}

fn move_input(ir: &mut Ir, argument: Value, first: OpId) -> Result<(), String> {
    let by = order_of(ir, argument)?;
    let ty = by.apply_to_type(ir.ty(argument)).ok_or("it has a scale for each channel")?;
    let uses = Vec::from_iter(ir.uses(argument));
    ir.set_type(argument, ty);
    let restored = add_transpose(ir, first, argument, &by.inverse())?;
    uses.into_iter().for_each(|used| ir.set_operand(used, restored));
    Ok(())
}

fn move_output(ir: &mut Ir, port: Use) -> Result<(), String> {
    let result = ir.operands(port.user)[port.index()];
    let moved = add_transpose(ir, port.user, result, &order_of(ir, result)?)?;
    ir.set_operand(port, moved);
    Ok(())
}
