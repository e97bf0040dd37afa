//! The driver: which dialects and front ends there are, and how a model gets from them to IR.

use std::path::{Path, PathBuf};

use tensorkiln_ir::pass::Pass;
use tensorkiln_ir::{Dialect, Ir, Registry};
use tensorkiln_passes::frontends::Frontends;

use crate::frontend::{self, Source};
use crate::{Error, Frontend, Selection, signatures};

/// Loads, converts, runs, inspects and compiles models. An op that has a definition needs no more than its dialect.
///
/// ```
/// use tensorkiln::ir::{Dialect, formulas, text};
/// use tensorkiln::{Compiler, Options};
///
/// static DIALECT: Dialect = Dialect { ops: &[OPS], ..Dialect::named("toy") };
/// formulas! { OPS, "toy.", m;
///     /// Twice the square.
///     Energy "energy"(x) = x.square()?.scale(2.0);
/// }
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let compiler = Compiler::new().with_dialect(&DIALECT);
/// let ir = text::parse(compiler.registry(), "energy.mlir", r#"
///     func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
///         %y = "toy.energy"(%x) : (tensor<4xf32>) -> tensor<4xf32>
///         return %y : tensor<4xf32>
///     }"#)?;
/// let (_, summary) = compiler.convert_to_bytes(ir, &Options::default())?;
/// assert_eq!(summary.ops, [("mul", 1), ("square", 1)]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Compiler {
    registry: Registry,
    /// In the order in which they are asked.
    readers: Vec<&'static dyn Frontend>,
    passes: Frontends,
}

/// The model that a [`Compiler`] works on.
#[non_exhaustive]
pub enum Input {
    /// A file or a folder that a front end recognizes.
    Path(PathBuf),
    /// A file that is already open or in memory.
    Source(Source),
    /// A program whose public functions are its signatures.
    Ir(Box<Ir>),
    /// Several models, each as the signature of its key. They share equal weights, and no state.
    Signatures(Vec<(String, Input)>),
}

/// A model whose front end has been chosen, but that has not been imported yet.
pub(crate) struct Opened {
    /// What messages call it.
    pub(crate) path: PathBuf,
    content: Content,
}

enum Content {
    File(&'static dyn Frontend, Source),
    Signatures(Vec<(String, Opened)>),
    Ir(Box<Ir>),
}

/// Returns the dialects and passes of the default [`Compiler`].
pub fn registry() -> Registry {
    Compiler::new().registry
}

impl Compiler {
    /// Creates a compiler with the built-in front ends whose Cargo features are enabled.
    pub fn new() -> Self {
        let registry = tensorkiln_passes::registry();
        #[cfg(feature = "tf-opt")]
        let registry = tensorkiln_tf_opt::register(registry);
        let empty = Self { registry, readers: Vec::new(), passes: Frontends::built_in() };
        frontend::BUILT_IN
            .iter()
            .rev()
            .fold(empty, |compiler, &reader| compiler.with_frontend(reader))
    }

    /// Adds a dialect, with its passes.
    pub fn with_dialect(self, dialect: &'static Dialect) -> Self {
        Self { registry: self.registry.with_dialect(dialect), ..self }
    }

    /// Adds passes for `opt`. [`Options::passes`](crate::Options::passes) adds some to a conversion.
    pub fn with_passes(self, passes: &[&'static Pass]) -> Self {
        Self { registry: self.registry.with_passes(passes), ..self }
    }

    /// Adds a front end, with its dialects and passes. It takes precedence over those that were added earlier.
    pub fn with_frontend(mut self, frontend: &'static dyn Frontend) -> Self {
        self.readers.insert(0, frontend);
        self.passes.0.extend(frontend.passes());
        frontend.dialects().into_iter().fold(self, Self::with_dialect)
    }

    /// Returns the registered dialects and passes.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Reads a model as verified IR, in the dialect of its front end.
    pub fn load(&self, model: impl Into<Input>, selection: &Selection) -> Result<Ir, Error> {
        self.open(model)?.load(&self.registry, selection)
    }

    /// The front ends whose passes `ir` needs.
    pub(crate) fn frontends_of(&self, ir: &Ir) -> Frontends {
        self.passes.used_by(ir)
    }

    pub(crate) fn open(&self, model: impl Into<Input>) -> Result<Opened, Error> {
        let source = match model.into() {
            Input::Ir(ir) => {
                return Ok(Opened { path: "the program".into(), content: Content::Ir(ir) });
            }
            Input::Signatures(models) => {
                signatures::check_keys(&models).map_err(Error::Options)?;
                let open = |(key, model)| Ok((key, self.open(model)?));
                let models =
                    models.into_iter().map(open).collect::<Result<Vec<(_, Opened)>, Error>>()?;
                let paths =
                    Vec::from_iter(models.iter().map(|(_, model)| model.path.to_string_lossy()));
                return Ok(Opened {
                    path: paths.join(", ").into(),
                    content: Content::Signatures(models),
                });
            }
            Input::Path(path) => Source::open(&path)?,
            Input::Source(source) => source,
        };
        let path = source.path().to_owned();
        for &reader in &self.readers {
            if reader.recognizes(&source).map_err(|error| Error::refused(&path, error))? {
                return Ok(Opened { path, content: Content::File(reader, source) });
            }
        }
        Err(Error::refused(&path, frontend::unrecognized(&source, &self.readers)))
    }
}

impl Default for Compiler {
    fn default() -> Self {
        Self::new()
    }
}

impl Opened {
    pub(crate) fn load(self, registry: &Registry, selection: &Selection) -> Result<Ir, Error> {
        Ok(self.load_with_notes(registry, selection)?.0)
    }

    /// Imports the model, and also returns the notes of its front end.
    pub(crate) fn load_with_notes(
        self,
        registry: &Registry,
        selection: &Selection,
    ) -> Result<(Ir, Vec<String>), Error> {
        match self.content {
            Content::File(reader, source) => {
                let ir = reader.import(&source, registry, selection)?;
                let notes = reader.notes(&source, &ir);
                Ok((ir, notes))
            }
            Content::Signatures(models) => {
                signatures::link(models, &self.path, registry, selection)
            }
            Content::Ir(mut ir) => {
                ir.verify().map_err(|errors| Error::refused(&self.path, errors))?;
                selection.apply(&mut ir).map_err(|error| Error::refused(&self.path, error))?;
                Ok((*ir, Vec::new()))
            }
        }
    }

    pub(crate) fn file(&self) -> Option<(&'static dyn Frontend, &Source)> {
        match &self.content {
            Content::File(reader, source) => Some((*reader, source)),
            Content::Ir(_) | Content::Signatures(_) => None,
        }
    }

    /// Whether it is a `.tflite` file, whose ops stay as they are.
    pub(crate) fn is_tflite(&self) -> bool {
        match &self.content {
            Content::Signatures(models) => models.iter().all(|(_, model)| model.is_tflite()),
            _ => self.file().is_some_and(|(_, source)| frontend::holds_tflite(source)),
        }
    }

    /// Whether it is a Hugging Face folder.
    #[cfg(feature = "language")]
    pub(crate) fn is_decoder(&self) -> bool {
        let own = frontend::language::HuggingFace.description();
        self.file().is_some_and(|(reader, _)| reader.description() == own)
    }

    /// Whether it is several models, of which some may be `.tflite` files.
    pub(crate) fn is_linked(&self) -> bool {
        matches!(self.content, Content::Signatures(_))
    }

    /// The file, if it is MLIR text.
    #[cfg(feature = "cli")]
    pub(crate) fn mlir_text(&self) -> Option<&Source> {
        let (reader, source) = self.file()?;
        (reader.description() == frontend::MLIR.description() && source.is_text()).then_some(source)
    }

    /// Fails if writing to `output` would destroy the model.
    pub(crate) fn check_is_not_overwritten_by(&self, output: &Path) -> Result<(), Error> {
        if let Content::Signatures(models) = &self.content {
            return models
                .iter()
                .try_for_each(|(_, model)| model.check_is_not_overwritten_by(output));
        }
        let own = self.file().map(|(reader, source)| reader.files(source)).unwrap_or_default();
        let Ok(existing) = output.canonicalize() else { return Ok(()) };
        match own
            .iter()
            .filter_map(|part| part.canonicalize().ok())
            .any(|part| existing.starts_with(part))
        {
            true => Err(Error::unsuitable(output, "this is the input", "choose another output")),
            false => Ok(()),
        }
    }
}

impl<P: AsRef<Path> + ?Sized> From<&P> for Input {
    fn from(path: &P) -> Self {
        Self::Path(path.as_ref().to_owned())
    }
}

impl From<PathBuf> for Input {
    fn from(path: PathBuf) -> Self {
        Self::Path(path)
    }
}

impl From<Source> for Input {
    fn from(source: Source) -> Self {
        Self::Source(source)
    }
}

impl From<Ir> for Input {
    fn from(ir: Ir) -> Self {
        Self::Ir(ir.into())
    }
}
