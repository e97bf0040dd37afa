//! Applies a selection to a model that states its own functions: MLIR, or a `.tflite` file.

use tensorkiln_ir::dialects::func::{EntryPoint, Func, Return};
use tensorkiln_ir::tensor::{Dim, Shape};
use tensorkiln_ir::{Ir, OpId, Type, Use, Value};

use crate::Selection;

/// An input goes by its name or by its position, which counts from 0.
pub(crate) fn select(ir: &mut Ir, selection: &Selection) -> Result<(), String> {
    let Selection { signatures, tags, inputs, outputs, .. } = selection;
    if [tags, inputs, outputs].iter().any(|names| !names.is_empty()) {
        return Err("the model states its own functions; of the flags that select a part, only --signature and --input-shape apply".into());
    }
    keep_signatures(ir, signatures)?;
    if selection.input_shapes.is_empty() {
        return Ok(());
    }
    for (name, shape) in &selection.input_shapes {
        let mut found = false;
        let mut known = Vec::new();
        for function in Func::all_public(ir) {
            let ports = EntryPoint::of(ir, function).inputs;
            let position = ports.iter().position(|port| port.is_called(name)).or(name.parse().ok());
            known.extend(ports.into_iter().map(|port| port.name));
            let Some(&argument) =
                position.zip(ir.body(function)).and_then(|(at, body)| ir.arguments(body).get(at))
            else {
                continue;
            };
            let declared = ir.ty(argument);
            let ty = Type::tensor(shape.clone(), declared.element()).unify(declared);
            let ty = ty.ok_or_else(|| {
                format!(
                    "the input '{name}' is a {declared}, so it cannot be given the shape {shape}"
                )
            })?;
            refine_input(ir, function, argument, ty);
            found = true;
        }
        if !found {
            return Err(format!("there is no input '{name}'; the inputs are {known:?}"));
        }
    }
    ir.verify()
        .map_err(|errors| format!("the shapes of --input-shape do not fit the model:\n  {errors}"))
}

/// Sets the first size of each input to 1 where it is unknown, and gives the names of those inputs.
pub(crate) fn fix_batch(ir: &mut Ir) -> Vec<String> {
    let mut names = Vec::new();
    for function in Func::all_public(ir) {
        let arguments = ir.body(function).map(|it| ir.arguments(it).to_vec()).unwrap_or_default();
        for (argument, port) in arguments.into_iter().zip(EntryPoint::of(ir, function).inputs) {
            let declared = ir.ty(argument);
            if let Some([batch, rest @ ..]) = declared.shape().and_then(|it| it.dims().ok())
                && !batch.is_known()
            {
                let shape = Shape::new([Dim::ONE].iter().chain(rest).copied());
                refine_input(ir, function, argument, Type::tensor(shape, declared.element()));
                if !names.contains(&port.name) {
                    names.push(port.name);
                }
            }
        }
    }
    names
}

fn refine_input(ir: &mut Ir, function: OpId, argument: Value, ty: Type) {
    // The function's type follows what it returns.
    let accepts = |ir: &Ir, used: Use| ir.accepts_refinement(used) || ir.is::<Return>(used.user);
    ir.refine_type(argument, ty, &tensorkiln_stablehlo::DIALECT, accepts);
    Func::update_type(ir, function);
}

fn keep_signatures(ir: &mut Ir, wanted: &[String]) -> Result<(), String> {
    let keyed = |function| (function, EntryPoint::of(ir, function).signature.unwrap_or_default());
    let (functions, keys): (Vec<_>, Vec<_>) = Func::all_public(ir).into_iter().map(keyed).unzip();
    if let Some(unknown) = wanted.iter().find(|key| !keys.contains(key)) {
        return Err(format!("there is no signature '{unknown}'; the model has {keys:?}"));
    }
    for (function, key) in functions.into_iter().zip(keys) {
        if !wanted.is_empty() && !wanted.contains(&key) {
            Func::make_private(ir, function);
        }
    }
    Ok(())
}
