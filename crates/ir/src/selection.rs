//! Which part of a model to read, and for which shapes.

use crate::dialects::func::{EntryPoint, Func, Return};
use crate::dialects::tensor;
use crate::tensor::{Dim, Shape};
use crate::{Diagnostic, Ir, OpId, Type, Use, Value};

/// Which part of a model to read. The default takes all of it, as it is declared.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// The signatures to keep. Empty means all.
    pub signatures: Vec<String>,
    /// The tags that pick one of a model's graphs. Empty means its only graph, or else the one for serving.
    pub tags: Vec<String>,
    /// The inputs, in order: names in a signature, or any tensors of a graph.
    pub inputs: Vec<String>,
    /// The outputs, likewise.
    pub outputs: Vec<String>,
    /// Shapes for inputs, by name. Each must refine the one that the model declares.
    pub input_shapes: Vec<(String, Shape)>,
}

impl Selection {
    /// Applies it to a program whose public functions are its signatures. An input goes by its name, or by its
    /// position from 0. A front end that cannot cut its graph calls this on what it has read.
    pub fn apply(&self, ir: &mut Ir) -> Result<(), Diagnostic> {
        if [&self.tags, &self.inputs, &self.outputs].iter().any(|names| !names.is_empty()) {
            let help =
                "of the options that select a part, only `signatures` and `input_shapes` apply";
            return Err(Diagnostic::options("the model states its own functions").help(help));
        }
        keep_signatures(ir, &self.signatures)?;
        if self.input_shapes.is_empty() {
            return Ok(());
        }
        self.input_shapes.iter().try_for_each(|(name, shape)| set_shape(ir, name, shape))?;
        ir.verify().map_err(|errors| {
            Diagnostic::options(format!(
                "the shapes of `input_shapes` do not fit the model:\n  {errors}"
            ))
        })
    }
}

fn set_shape(ir: &mut Ir, name: &str, shape: &Shape) -> Result<(), Diagnostic> {
    let mut is_found = false;
    let mut known = Vec::new();
    for function in Func::all_public(ir) {
        let ports = EntryPoint::of(ir, function).inputs;
        let position = ports.iter().position(|port| port.is_called(name)).or(name.parse().ok());
        known.extend(ports.into_iter().map(|port| port.name));
        let argument =
            position.zip(ir.body(function)).and_then(|(at, body)| ir.arguments(body).get(at));
        let Some(&argument) = argument else { continue };
        let declared = ir.ty(argument);
        let ty =
            Type::tensor(shape.clone(), declared.element()).unify(declared).ok_or_else(|| {
                Diagnostic::options(format!(
                    "the input '{name}' is a {declared}, so it cannot be given the shape {shape}"
                ))
            })?;
        refine_input(ir, function, argument, ty);
        is_found = true;
    }
    let missing = || Diagnostic::options(format!("there is no input '{name}'"));
    is_found.then_some(()).ok_or_else(|| missing().help(format!("the inputs are {known:?}")))
}

impl Ir {
    /// Sets the first size of each input to 1 where it is unknown, and gives the names of those inputs.
    pub fn fix_batch(&mut self) -> Vec<String> {
        let mut names = Vec::new();
        for function in Func::all_public(self) {
            let arguments =
                self.body(function).map(|body| self.arguments(body).to_vec()).unwrap_or_default();
            for (argument, port) in arguments.into_iter().zip(EntryPoint::of(self, function).inputs)
            {
                let declared = self.ty(argument);
                if let Some([batch, rest @ ..]) =
                    declared.shape().and_then(|shape| shape.dims().ok())
                    && !batch.is_known()
                {
                    let shape = Shape::new([Dim::ONE].iter().chain(rest).copied());
                    refine_input(self, function, argument, Type::tensor(shape, declared.element()));
                    if !names.contains(&port.name) {
                        names.push(port.name);
                    }
                }
            }
        }
        names
    }
}

fn refine_input(ir: &mut Ir, function: OpId, argument: Value, ty: Type) {
    // The function's type follows what it returns.
    let accepts = |ir: &Ir, used: Use| ir.accepts_refinement(used) || ir.is::<Return>(used.user);
    ir.refine_type(argument, ty, &tensor::DIALECT, accepts);
    Func::update_type(ir, function);
}

fn keep_signatures(ir: &mut Ir, wanted: &[String]) -> Result<(), Diagnostic> {
    let keyed = |function| (function, EntryPoint::of(ir, function).signature.unwrap_or_default());
    let (functions, keys): (Vec<_>, Vec<_>) = Func::all_public(ir).into_iter().map(keyed).unzip();
    if let Some(unknown) = wanted.iter().find(|key| !keys.contains(key)) {
        return Err(Diagnostic::options(format!("there is no signature '{unknown}'"))
            .help(format!("the model has {keys:?}")));
    }
    for (function, key) in functions.into_iter().zip(keys) {
        if !wanted.is_empty() && !wanted.contains(&key) {
            Func::make_private(ir, function);
        }
    }
    Ok(())
}
