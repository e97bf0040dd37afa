//! Running a model on the interpreter.

use std::path::{Path, PathBuf};

use tensorkiln_ir::dialects::func::{EntryPoint, Func};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Interpreter, Ir, OpId, Symbol, Type};

use tensorkiln_passes::pipelines;

use crate::{Arrays, Error, Selection, Source, registry};

/// One function of a model, ready to run on the interpreter.
pub struct Model {
    path: PathBuf,
    ir: Ir,
    function: OpId,
    /// The model as it was read. Lists are lowered better once the sizes of the inputs are known.
    #[cfg(feature = "native")]
    unlowered: Ir,
}

/// The only public function, or else the one called `main` or `serving_default`.
pub(crate) fn default_function(ir: &Ir, path: &Path) -> Result<OpId, Error> {
    let public = Func::all_public(ir);
    let is_default = |&&function: &&OpId| {
        matches!(ir.symbol(function).map(Symbol::as_str), Some("main" | "serving_default"))
    };
    let problem = "it is not clear what to run; pass one --signature, or call the function @main";
    let found = public.iter().find(is_default).or(public.first().filter(|_| public.len() == 1));
    found.copied().ok_or(Error::Unsuitable { path: path.to_owned(), problem })
}

impl Model {
    /// Reads the model at `path`. Of several functions it takes `main` or `serving_default`, unless
    /// `selection` names one signature.
    pub fn open(path: impl AsRef<Path>, selection: &Selection) -> Result<Self, Error> {
        Self::load(&Source::open(path.as_ref())?, selection)
    }

    /// Like [`open`](Self::open), for a model whose kind is known.
    pub fn load(source: &Source, selection: &Selection) -> Result<Self, Error> {
        let path = source.path().to_owned();
        let mut ir = source.load(&registry(), selection)?;
        #[cfg(feature = "native")]
        let unlowered = ir.clone();
        let frozen = match source {
            Source::Tflite(_) => Ok(()),
            _ => pipelines::to_runnable().run(&mut ir),
        };
        frozen.map_err(|errors| Error::Running { path: path.clone(), errors })?;

        Ok(Self {
            function: default_function(&ir, &path)?,
            path,
            ir,
            #[cfg(feature = "native")]
            unlowered,
        })
    }

    /// Computes the outputs, with their names, from the state that the model has once it is loaded.
    /// `arrays` match the inputs by name. They match by
    /// position if the model does not state its inputs' names and they have others, or if they are called `arr_0`, `arr_1` and so on.
    pub fn run(&self, arrays: &[(String, Tensor)]) -> Result<Arrays, Error> {
        let ir = &self.ir;
        let entry = EntryPoint::of(&self.ir, self.function);
        let inputs = arguments(&self.ir, self.function, arrays)
            .map_err(|problem| Error::Inputs { path: self.path.clone(), problem })?;
        let name = ir.symbol(self.function).map_or("", Symbol::as_str);
        let outputs = Interpreter::new(ir).run(name, &inputs);
        let outputs = outputs
            .map_err(|error| Error::Running { path: self.path.clone(), errors: error.into() })?;
        Ok(entry.outputs.into_iter().map(|port| port.name).zip(outputs).collect())
    }

    /// Like [`run`](Self::run), but compiles the model for the shapes of `arrays`, and runs it on `threads`.
    #[cfg(feature = "native")]
    pub fn run_natively(
        &self,
        arrays: &[(String, Tensor)],
        threads: std::num::NonZeroUsize,
    ) -> Result<Arrays, Error> {
        let mut ir = self.unlowered.clone();
        let entry = EntryPoint::of(&self.ir, self.function);
        let path = || self.path.clone();
        let inputs = arguments(&self.ir, self.function, arrays)
            .map_err(|problem| Error::Inputs { path: path(), problem })?;
        for (&argument, input) in self
            .unlowered
            .body(self.function)
            .iter()
            .flat_map(|&it| self.unlowered.arguments(it))
            .zip(&inputs)
        {
            ir.set_type(argument, Type::tensor(input.shape(), ir.ty(argument).element()));
        }
        Func::update_type(&mut ir, self.function);
        crate::compile::prepare(&mut ir, self.function, &self.path)?;
        let outputs = tensorkiln_native::run(&ir, self.function, &inputs, threads)
            .map_err(|cause| Error::Native { path: path(), cause })?;
        Ok(entry.outputs.into_iter().map(|port| port.name).zip(outputs).collect())
    }
}

/// The `arrays` in the order of the inputs of `function`, or why they do not fit.
pub(crate) fn arguments(
    ir: &Ir,
    function: OpId,
    arrays: &[(String, Tensor)],
) -> Result<Vec<Tensor>, String> {
    let entry = EntryPoint::of(ir, function);
    let (types, _) = Func::signature(ir, function);
    if types.iter().any(|ty| ty.stored().dtype().is_none()) {
        return Err(
            "the model has inputs that are neither numbers nor strings, which is not supported"
                .into(),
        );
    }
    let is_numbered = arrays.iter().enumerate().all(|(at, (name, _))| *name == format!("arr_{at}"));
    let are_known =
        arrays.iter().all(|(name, _)| entry.inputs.iter().any(|port| port.name == *name));
    let by_position = is_numbered || !are_known && !EntryPoint::is_declared(ir, function);
    let mismatch = || {
        let wanted: Vec<_> = entry.inputs.iter().map(|port| &port.name).collect();
        let given: Vec<_> = arrays.iter().map(|(name, _)| name).collect();
        format!("the model's inputs are {wanted:?}, but the arrays are {given:?}")
    };
    if arrays.len() != types.len() {
        return Err(mismatch());
    }
    let mut arguments = Vec::new();
    for (at, (port, &wanted)) in entry.inputs.iter().zip(types).enumerate() {
        let found = if by_position {
            arrays.get(at)
        } else {
            arrays.iter().find(|(name, _)| port.is_called(name))
        };
        let (_, tensor) = found.ok_or_else(mismatch)?;
        let given = Type::tensor(tensor.shape(), tensor.dtype());
        if given.unify(wanted.stored()).is_none() {
            return Err(format!(
                "the input '{}' must be a {wanted}, but its array is a {given}",
                port.name
            ));
        }
        arguments.push(tensor.clone());
    }
    Ok(arguments)
}
