//! Finds the outputs and the inputs that a streaming model's caller connects.

use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};
use tensorkiln_ir::{Diagnostic, Ir};
use tensorkiln_quantize::Feedback;

/// Each pair of `names` applies to all signatures that have both.
pub(super) fn resolve(ir: &Ir, names: &[(String, String)]) -> Result<Vec<Feedback>, Diagnostic> {
    let position = |ports: &[Port], wanted: &str| {
        let is_called = |name: &String| Port::short_name(name) == Port::short_name(wanted);
        ports.iter().position(|port| is_called(&port.name) || is_called(&port.tensor))
    };
    let mut found = Vec::<Feedback>::new();
    for (from, to) in names {
        let before = found.len();
        let mut known = Vec::new();
        for op in Func::all_public(ir) {
            let EntryPoint { inputs, outputs, .. } = EntryPoint::of(ir, op);
            let [input_names, output_names] = [&inputs, &outputs]
                .map(|ports| Vec::from_iter(ports.iter().map(|port| &port.name)));
            known.push(format!("the outputs {output_names:?} and the inputs {input_names:?}"));
            let (Some(function), Some(output), Some(input)) =
                (ir.symbol(op), position(&outputs, from), position(&inputs, to))
            else {
                continue;
            };
            let (argument_types, result_types) = Func::signature(ir, op);
            let given = result_types[output];
            let taken = argument_types[input];
            let fits = given
                .shape()
                .zip(taken.shape())
                .is_some_and(|(given, taken)| given.unify(taken).is_ok());
            if !fits || given.element() != taken.element() {
                return Err(Diagnostic::options(format!(
                    "`feedback` cannot pass {from:?}, a {given}, to {to:?}, a {taken}"
                )));
            } else if found.iter().any(|other| (other.function, other.input) == (function, input)) {
                return Err(Diagnostic::options(format!(
                    "`feedback` names the input {to:?} twice"
                )));
            }
            found.push(Feedback { function, output, input });
        }
        if found.len() == before {
            let error = Diagnostic::options(format!(
                "`feedback` finds no signature with an output {from:?} and an input {to:?}"
            ));
            return Err(error.help(format!("the model has {}", known.join(", or "))));
        }
    }
    Ok(found)
}
