//! Ahead-of-time compilation of a model to machine code and its C header.

mod package;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::transforms::{INLINE, PROPAGATE_SHAPES};
use tensorkiln_ir::{Ir, OpId, passes};
use tensorkiln_native::{self as native, Compiled, Machine};
use tensorkiln_passes::frontends::Frontends;
use tensorkiln_passes::pipelines;
use tensorkiln_tfl as tfl;

use crate::job::{Job, Provenance};
use crate::model::default_function;
use crate::output::Outcome;

use crate::quantization::QuantizeStage;
use crate::summary::{Size, write_worst_outputs};
use crate::{
    Accuracy, Compiler, Error, GraphSummary, Input, Observer, Options, Quantization, Report,
    Selection,
};

/// Options for [`compile`]. The default compiles the whole model for the host CPU.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompileOptions {
    /// Which part of the model to compile, and for which shapes.
    pub selection: Selection,
    /// The target triple, such as `aarch64-linux-gnu`. The default is the host.
    pub triple: Option<String>,
    /// The target CPU, such as `cortex-a76`.
    pub cpu: Option<String>,
    /// How to quantize. The code then computes the same bits as the `.tflite` file that `convert` would write.
    pub quantization: Quantization,
    /// Receives each pass and each stage of code generation.
    pub observer: Option<Arc<dyn Observer>>,
    /// Whether to show a progress bar when the standard error is a terminal.
    pub shows_progress: bool,
}

/// The result of [`compile`]. Its `Display` form is the summary that the command prints.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompileSummary {
    /// The inputs and outputs, in the order in which the function takes them.
    pub graph: GraphSummary,
    /// The bytes of scratch memory that a call needs.
    pub workspace_size: usize,
    /// The bytes that the model's variables need, if it has any.
    pub state_size: Option<usize>,
    /// The length of the output in bytes.
    pub size: u64,
    /// The CPU features that the code requires.
    pub processor: String,
    /// The C header, beside the output.
    pub header: PathBuf,
    /// The accuracy of each output against the source, if the model was quantized with calibration samples.
    pub accuracy: Option<Accuracy>,
    /// The quantization error of each layer, if [`Quantization::report`] was set.
    pub report: Option<Report>,
    /// Warnings and advice for the user.
    pub notes: Vec<String>,
}

/// [Compiles](Compiler::compile) the model at `input` with the default [`Compiler`].
pub fn compile(
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    name: &str,
    options: &CompileOptions,
) -> Result<CompileSummary, Error> {
    Compiler::new().compile(input.as_ref(), output, name, options)
}

impl Compiler {
    /// Compiles `model` to the functions `NAME_run` and `NAME_workspace_size`. `output` ends in `.o`, `.a` or `.so`,
    /// and the header goes beside it.
    pub fn compile(
        &self,
        model: impl Into<Input>,
        output: impl AsRef<Path>,
        name: &str,
        options: &CompileOptions,
    ) -> Result<CompileSummary, Error> {
        let output = output.as_ref();
        let header = output.with_extension("h");
        let of_output = |cause: native::Error| Error::refused(output, cause);
        let name = name.parse().map_err(of_output)?;
        let machine =
            Machine::new(options.triple.as_deref(), options.cpu.as_deref()).map_err(of_output)?;
        let package = package::packager(output, &machine)?;
        let is_ours = |text: Vec<u8>| text.starts_with(native::HEADER_MARK.as_bytes());
        if header.exists() && !fs::read(&header).is_ok_and(is_ours) {
            let problem = "the header would overwrite this file, which Tensorkiln did not write";
            return Err(Error::unsuitable(&header, problem, "choose another output"));
        }
        let CompileOptions { selection, quantization, observer, shows_progress, .. } =
            options.clone();
        let options =
            Options { selection, quantization, observer, shows_progress, ..Options::default() };
        options.check().map_err(Error::Options)?;
        let model = self.open(model)?;
        let path = model.path.clone();
        let job = Job::new(self, &path, &options);
        job.check_files(&model, &[output, &header])?;
        #[cfg(feature = "language")]
        let is_decoder = model.is_decoder();
        let (mut ir, mut provenance, notes) = job.read(model)?;
        // Machine code needs every size, also those that the model leaves to be inferred.
        provenance.has_new_shapes = true;
        let function = default_function(&ir, &path)?;
        isolate(&mut ir, function, &path)?;
        let (mut ir, mut outcome) = match options.quantization.is_wanted() {
            #[cfg(feature = "language")]
            true if is_decoder => {
                let signatures = job.lower_decoder(false, output)?.signatures;
                (signatures.ir, signatures.outcome)
            }
            _ => job.quantize_for_machine_code(ir, provenance, output)?,
        };
        outcome.notes.extend(notes);
        job.apply(&pipeline(&ir, &self.frontends_of(&ir)), &mut ir)?;

        job.progress.begin("compiling");
        let function = default_function(&ir, &path)?;
        let show = |stage: native::Stage, text: &dyn fmt::Display| {
            if let Some(observer) = &options.observer {
                observer.after_codegen_stage(stage.name(), text);
            }
        };
        let compiled =
            job.timed("compile", || native::compile_showing(&ir, function, &name, &machine, &show));
        let Compiled { object, header: text, workspace_size, state_size, .. } =
            compiled.map_err(|cause| Error::refused(&path, cause))?;
        let bytes = package(object).map_err(Error::writing(output))?;
        outcome.files.add(output, |file| file.write_all(&bytes))?;
        outcome.files.add(&header, |file| file.write_all(text.as_bytes()))?;
        let Outcome { notes, accuracy, report, files } = outcome;
        files.commit()?;
        Ok(CompileSummary {
            graph: GraphSummary::of(&ir, function),
            workspace_size,
            state_size,
            size: bytes.len() as u64,
            processor: machine.to_string(),
            header,
            accuracy,
            report,
            notes,
        })
    }
}

impl Job<'_> {
    /// Lowers a model that is to be quantized, or that declares scales, to LiteRT's ops, whose integer kernels define
    /// what it computes. Any other model stays as it is.
    fn quantize_for_machine_code(
        &self,
        ir: Ir,
        provenance: Provenance,
        output: &Path,
    ) -> Result<(Ir, Outcome), Error> {
        let quantization = &self.options.quantization;
        let frontends = self.compiler.frontends_of(&ir);
        let mut outcome = Outcome::default();
        if quantization.is_wanted()
            || !provenance.is_tflite && pipelines::declares_scales(&ir, &frontends)
        {
            let quantize_stage = QuantizeStage::new(quantization, self.path, &self.progress);
            match self.lower(ir.clone(), provenance, quantize_stage, output) {
                Ok(lowered) => return Ok((lowered.ir, lowered.outcome)),
                Err(error) if quantization.is_wanted() => return Err(error),
                Err(_) => outcome.notes.push(
                    "the model's scales are applied in floats, since it cannot become LiteRT's ops; `convert` says why".into(),
                ),
            }
        }

        Ok((ir, outcome))
    }
}

/// Leaves `function` as the only signature, so that what cannot be compiled in others does not matter.
pub(crate) fn isolate(ir: &mut Ir, function: OpId, path: &Path) -> Result<(), Error> {
    let others = Func::all_public(ir).into_iter().filter(|&other| other != function);
    others.for_each(|other| Func::make_private(ir, other));
    native::check_inputs(ir, function)
        .map_err(|errors| Error::refused(path, native::Error::from(errors)))
}

/// The passes that leave one function without calls.
pub(crate) fn pipeline(ir: &Ir, frontends: &Frontends) -> Pipeline {
    // Folding would widen weights that are stored narrow.
    let is_narrow = |op| {
        let widens = ir.is::<tfl::Dequantize>(op);
        let mut values = ir.operands(op).iter().chain(ir.results(op));
        ir.def(op).is_in(&tfl::DIALECT)
            && (widens || values.any(|&value| ir.ty(value).quantization().is_some()))
    };
    match ir.walk(ir.root()).into_iter().any(is_narrow) {
        true => passes![tfl::passes::INLINE_COMPOSITES, INLINE, PROPAGATE_SHAPES]
            .then(pipelines::without_computed_bounds()),
        false => pipelines::to_compilable(frontends),
    }
}

impl fmt::Display for CompileSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.report.iter().try_for_each(|report| writeln!(f, "{report}\n"))?;
        writeln!(f, "{}needs     {}", self.graph, self.processor)?;
        writeln!(f, "size      {}", Size(self.size))?;
        writeln!(f, "workspace {} bytes", self.workspace_size)?;
        self.state_size.iter().try_for_each(|size| writeln!(f, "state     {size} bytes"))?;
        write!(f, "header    {}", self.header.display())?;
        self.accuracy.iter().try_for_each(|accuracy| write_worst_outputs(f, accuracy))?;
        self.notes.iter().try_for_each(|note| write!(f, "\nnote      {note}"))
    }
}
