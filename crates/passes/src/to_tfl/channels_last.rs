//! Moves axis 1 of some inputs and outputs to the end, which turns NCHW into NHWC.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};
use tensorkiln_ir::layout::Permutation;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::Rewriter;
use tensorkiln_ir::{At, Diagnostic, Ir, OpId, Use, Value};
use tensorkiln_tfl::{Dequantize, Quantize, build};

const RANKS: RangeInclusive<usize> = 3..=5;

/// The [setting](Ir::setting) of [`CHANNELS_LAST`]: the names of the inputs and outputs to change.
#[derive(Clone, Debug, Default)]
pub struct ChannelsLast(pub Vec<String>);

impl ChannelsLast {
    /// How such a port of `rank` is transposed, from the source's layout to the written one.
    pub fn order(rank: usize) -> Option<Permutation> {
        Permutation::new([0].into_iter().chain(2..rank).chain([1]))
            .filter(|_| RANKS.contains(&rank))
    }
}

/// Changes those ports, and adds transposes behind them, which optimizing then cancels.
pub static CHANNELS_LAST: Pass = Pass::new(
    "tfl-channels-last",
    Anchor::Module,
    "Move axis 1 of some inputs and outputs to the end",
    |ir, _, _| {
        let ChannelsLast(names) = ir.setting().cloned().unwrap_or_default();
        Ok(transpose_ports(ir, &names)?)
    },
);

fn transpose_ports(ir: &mut Ir, names: &[String]) -> Result<(), Diagnostic> {
    let mut known = [BTreeSet::new(), BTreeSet::new()];
    for function in Func::all_public(ir) {
        let (Some(body), &[exit]) = (ir.body(function), &Func::returns(ir, function)[..]) else {
            continue;
        };
        let EntryPoint { inputs, outputs, .. } = EntryPoint::of(ir, function);
        for (port, argument) in inputs.into_iter().zip(ir.arguments(body).to_vec()) {
            if names.iter().any(|name| port.is_called(name)) {
                let first = ir.first_op(body).unwrap_or(exit);
                move_input(ir, argument, first).map_err(|why| refusal("input", &port.name, why))?;
            }
            known[0].insert(port.name);
        }
        for (at, port) in outputs.into_iter().enumerate() {
            if names.iter().any(|name| port.is_called(name)) {
                move_output(ir, Use::new(exit, at))
                    .map_err(|why| refusal("output", &port.name, why))?;
            }
            known[1].insert(port.name);
        }
        Func::update_type(ir, function);
    }
    let [inputs, outputs] = known.map(Vec::from_iter);
    let is_known = |name| {
        inputs.iter().chain(&outputs).any(|port| Port::short_name(port) == Port::short_name(name))
    };
    match names.iter().find(|name| !is_known(name)) {
        Some(name) => {
            let error = Diagnostic::options(format!(
                "`channels_last` names '{name}', which is no input or output"
            ));
            Err(error.help(format!("the inputs are {inputs:?} and the outputs are {outputs:?}")))
        }
        None => Ok(()),
    }
}

fn refusal(side: &str, name: &str, why: Diagnostic) -> Diagnostic {
    why.context(format!("`channels_last` cannot change the {side} '{name}'"))
}

fn order_of(ir: &Ir, port: Value) -> Result<Permutation, Diagnostic> {
    let ty = ir.ty(port);
    let rank = ty.shape().and_then(|shape| shape.rank()).ok_or_else(|| {
        Diagnostic::dynamic("its rank is unknown")
            .help("give the inputs' shapes with `input_shapes`")
    })?;
    ChannelsLast::order(rank).ok_or_else(|| {
        let (least, most) = RANKS.into_inner();
        Diagnostic::options(format!("it is a {ty}, but needs {least} to {most} axes"))
            .help("leave it out")
    })
}

fn add_transpose(
    ir: &mut Ir,
    before: OpId,
    x: Value,
    by: &Permutation,
) -> Result<Value, Diagnostic> {
    Ok(Rewriter::before(ir, before, |rw| build::transpose(rw, x, by.axes()))?)
}

fn move_input(ir: &mut Ir, argument: Value, first: OpId) -> Result<(), Diagnostic> {
    let by = order_of(ir, argument)?;
    let ty = by
        .apply_to_type(ir.ty(argument))
        .ok_or_else(|| Diagnostic::unsupported("it has a scale for each channel"))?;
    let uses = Vec::from_iter(ir.uses(argument));
    ir.set_type(argument, ty);
    // Transposes cancel among floats, so those of a quantized port go on their side of its cast.
    if ty.quantization().is_some() && uses.iter().all(|used| ir.is::<Dequantize>(used.user)) {
        return uses.into_iter().try_for_each(|Use { user, .. }| {
            move_input(ir, ir.result(user), ir.next_op(user).unwrap_or(first))
        });
    }
    let restored = add_transpose(ir, first, argument, &by.inverse())?;
    uses.into_iter().for_each(|used| ir.set_operand(used, restored));
    Ok(())
}

fn move_output(ir: &mut Ir, port: Use) -> Result<(), Diagnostic> {
    let result = ir.operands(port.user)[port.index()];
    let by = order_of(ir, result)?;
    let moved = match ir.producer(result).zip(by.apply_to_type(ir.ty(result))) {
        Some((Quantize { input }, ty)) => {
            let floats = add_transpose(ir, port.user, input, &by)?;
            let cast = build::quantize(floats, ty).located(ir.value_location(result));
            let cast = ir.insert(At::Before(port.user), cast);
            ir.result(cast)
        }
        None => add_transpose(ir, port.user, result, &by)?,
    };
    ir.set_operand(port, moved);
    Ok(())
}
