//! Running a model on the interpreter.

use std::path::{Path, PathBuf};

use tensorkiln_ir::dialects::func::{DEFAULT_SIGNATURE, EntryPoint, Func};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Diagnostic, Interpreter, Ir, OpId, Symbol, Type};

use tensorkiln_passes::pipelines;

use crate::compiler::Opened;
use crate::{Arrays, Compiler, Error, Input, Selection};

/// One function of a model, ready to run on the interpreter.
pub struct Model {
    path: PathBuf,
    ir: Ir,
    function: OpId,
    /// The model as it was read. Lists are lowered better once the sizes of the inputs are known.
    #[cfg(feature = "native")]
    unlowered: Ir,
    #[cfg(feature = "native")]
    frontends: tensorkiln_passes::frontends::Frontends,
}

/// The only public function, or else the one called `main` or `serving_default`.
pub(crate) fn default_function(ir: &Ir, path: &Path) -> Result<OpId, Error> {
    let public = Func::all_public(ir);
    let is_default = |&&function: &&OpId| {
        matches!(ir.symbol(function).map(Symbol::as_str), Some("main" | DEFAULT_SIGNATURE))
    };
    let found = public.iter().find(is_default).or(public.first().filter(|_| public.len() == 1));
    found.copied().ok_or_else(|| {
        let keys = public.iter().filter_map(|&function| EntryPoint::of(ir, function).signature);
        let keys = Vec::from_iter(keys);
        let help = format!("pass one `signatures` of {keys:?}, or call the function @main");
        Error::unsuitable(path, "it is not clear what to run", &help)
    })
}

impl Compiler {
    /// Loads `model` for running. If it has several signatures, this takes `main` or `serving_default`, unless
    /// `selection` names another.
    pub fn model(&self, model: impl Into<Input>, selection: &Selection) -> Result<Model, Error> {
        Model::load(self, self.open(model)?, selection)
    }
}

impl Model {
    /// [Loads](Compiler::model) the model at `path` with the default [`Compiler`].
    pub fn open(path: impl AsRef<Path>, selection: &Selection) -> Result<Self, Error> {
        Compiler::new().model(path.as_ref(), selection)
    }

    pub(crate) fn load(
        compiler: &Compiler,
        model: Opened,
        selection: &Selection,
    ) -> Result<Self, Error> {
        let path = model.path.clone();
        let is_tflite = model.is_tflite();
        let mut ir = model.load(compiler.registry(), selection)?;
        let frontends = compiler.frontends_of(&ir);
        #[cfg(feature = "native")]
        let unlowered = ir.clone();
        if !is_tflite {
            let prepared = pipelines::to_runnable(&frontends).run(&mut ir);
            prepared.map_err(|errors| Error::Running { path: path.clone(), errors })?;
        }
        Ok(Self {
            function: default_function(&ir, &path)?,
            path,
            ir,
            #[cfg(feature = "native")]
            unlowered,
            #[cfg(feature = "native")]
            frontends,
        })
    }

    /// Runs the model on the interpreter and returns its named outputs. Variables start from their initial values in
    /// every call.
    ///
    /// `arrays` are matched to the inputs by name. They are matched by position if they are called `arr_0`, `arr_1`
    /// and so on, or if the model declares no input names.
    pub fn run(&self, arrays: &[(String, Tensor)]) -> Result<Arrays, Error> {
        let inputs = self.arguments(arrays)?;
        let name = self.ir.symbol(self.function).map_or("", Symbol::as_str);
        let outputs = Interpreter::new(&self.ir).run(name, &inputs);
        let outputs = outputs
            .map_err(|error| Error::Running { path: self.path.clone(), errors: error.into() })?;
        Ok(self.named(outputs))
    }

    /// Like [`run`](Self::run), but compiles the model to machine code for the shapes of `arrays`, and runs that on
    /// `threads`.
    #[cfg(feature = "native")]
    pub fn run_natively(
        &self,
        arrays: &[(String, Tensor)],
        threads: std::num::NonZeroUsize,
    ) -> Result<Arrays, Error> {
        let inputs = self.arguments(arrays)?;
        let mut ir = self.unlowered.clone();
        let parameters =
            self.unlowered.body(self.function).map(|body| self.unlowered.arguments(body));
        for (&argument, input) in parameters.into_iter().flatten().zip(&inputs) {
            ir.set_type(argument, Type::tensor(input.shape(), ir.ty(argument).element()));
        }
        Func::update_type(&mut ir, self.function);
        crate::compile::isolate(&mut ir, self.function, &self.path)?;
        let prepared = crate::compile::pipeline(&ir, &self.frontends).run(&mut ir);
        prepared.map_err(|errors| Error::Conversion { path: self.path.clone(), errors })?;
        let outputs = tensorkiln_native::run(&ir, self.function, &inputs, threads)
            .map_err(|cause| Error::refused(&self.path, cause))?;
        Ok(self.named(outputs))
    }

    fn arguments(&self, arrays: &[(String, Tensor)]) -> Result<Vec<Tensor>, Error> {
        arguments(&self.ir, self.function, arrays)
            .map_err(|error| Error::refused(&self.path, error))
    }

    fn named(&self, outputs: Vec<Tensor>) -> Arrays {
        let ports = EntryPoint::of(&self.ir, self.function).outputs;
        ports.into_iter().map(|port| port.name).zip(outputs).collect()
    }
}

/// The `arrays` in the order of the inputs of `function`, or why they do not fit.
pub(crate) fn arguments(
    ir: &Ir,
    function: OpId,
    arrays: &[(String, Tensor)],
) -> Result<Vec<Tensor>, Diagnostic> {
    let entry = EntryPoint::of(ir, function);
    let (types, _) = Func::signature(ir, function);
    if types.iter().any(|ty| ty.stored().dtype().is_none()) {
        return Err(Diagnostic::unsupported(
            "the model has inputs that are neither numbers nor strings, which is not supported",
        ));
    }
    let is_numbered = arrays.iter().enumerate().all(|(at, (name, _))| *name == format!("arr_{at}"));
    let are_known =
        arrays.iter().all(|(name, _)| entry.inputs.iter().any(|port| port.name == *name));
    let by_position = is_numbered || !are_known && !EntryPoint::is_declared(ir, function);
    let mismatch = || {
        let wanted: Vec<_> = entry.inputs.iter().map(|port| &port.name).collect();
        let given: Vec<_> = arrays.iter().map(|(name, _)| name).collect();
        let error = Diagnostic::options(format!(
            "the model's inputs are {wanted:?}, but the arrays are {given:?}"
        ));
        error.help("give an .npz file with an array per input")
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
            return Err(Diagnostic::options(format!(
                "the input '{}' must be a {wanted}, but its array is a {given}",
                port.name
            )));
        }
        arguments.push(tensor.clone());
    }
    Ok(arguments)
}
