//! Ahead-of-time compilation of a model to machine code and its C header.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use ar_archive_writer::{
    ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream,
};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::transforms::PROPAGATE_SHAPES;
use tensorkiln_ir::{Diagnostic, Ir, OpId, passes};
use tensorkiln_native::{self as native, Compiled, Machine};
use tensorkiln_passes::frontends::Frontends;
use tensorkiln_passes::pipelines;

use crate::model::default_function;
use crate::output::Files;
use crate::{Compiler, Error, GraphSummary, Input, Selection};

/// How to compile. The default compiles the whole model for this processor.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompileOptions {
    /// Which part of the model to compile, and for which shapes.
    pub selection: Selection,
    /// The system that the code is for, such as `aarch64-linux-gnu`.
    pub triple: Option<String>,
    /// The processor that the code is for, such as `cortex-a76`.
    pub cpu: Option<String>,
}

/// What compiling wrote. It displays as a few lines for a terminal.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompileSummary {
    /// The inputs and outputs, in the order in which the function takes them.
    pub graph: GraphSummary,
    /// The bytes of scratch memory that a call needs.
    pub workspace_size: usize,
    /// The C header, beside the output.
    pub header: PathBuf,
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
        let package = packager(output, &machine)?;
        let is_ours = |text: Vec<u8>| text.starts_with(native::HEADER_MARK.as_bytes());
        if header.exists() && !fs::read(&header).is_ok_and(is_ours) {
            let problem = "the header would overwrite this file, which Tensorkiln did not write";
            return Err(Error::unsuitable(&header, problem, "choose another output"));
        }
        let model = self.open(model)?;
        model.check_is_not_overwritten_by(output)?;
        let path = model.path.clone();
        let mut ir = model.load(self.registry(), &options.selection)?;
        let function = default_function(&ir, &path)?;
        let frontends = self.frontends_of(&ir);
        prepare(&mut ir, function, &frontends, &path)?;

        let compiled = native::compile(&ir, function, &name, &machine)
            .map_err(|cause| Error::refused(&path, cause))?;
        let text = compiled.header.clone();
        let workspace_size = compiled.workspace_size;
        let mut files = Files::default();
        files.add(output, |file| file.write_all(&package(compiled)?))?;
        files.add(&header, |file| file.write_all(text.as_bytes()))?;
        files.commit()?;
        Ok(CompileSummary { graph: GraphSummary::of(&ir, function), workspace_size, header })
    }
}

type Packager = fn(Compiled) -> io::Result<Vec<u8>>;

/// What makes the bytes of `output`, by its extension.
fn packager(output: &Path, machine: &Machine) -> Result<Packager, Error> {
    match output.extension().and_then(|extension| extension.to_str()) {
        Some("o") => Ok(|compiled| Ok(compiled.object)),
        Some("a") => Ok(archive),
        Some("so") if machine.is_host() || std::env::var_os("CC").is_some() => Ok(link),
        Some("so") => {
            let problem = "this system's linker cannot link for that triple";
            Err(Error::unsuitable(output, problem, "set CC to one that can, or write a .o or .a"))
        }
        _ => {
            let problem =
                "end the output in .o for an object, .a for an archive or .so for a shared library";
            Err(Error::refused(output, Diagnostic::options(problem)))
        }
    }
}

/// Makes `function` StableHLO without calls. What cannot be compiled in other signatures does not matter.
pub(crate) fn prepare(
    ir: &mut Ir,
    function: OpId,
    frontends: &Frontends,
    path: &Path,
) -> Result<(), Error> {
    let others = Func::all_public(ir).into_iter().filter(|&other| other != function);
    others.for_each(|other| Func::make_private(ir, other));
    native::check_inputs(ir, function)
        .map_err(|errors| Error::refused(path, native::Error::from(errors)))?;
    // LiteRT's quantized ops have no form in StableHLO, so they are compiled from their own definitions.
    let is_quantized = |op| {
        ir.def(op).is_in(&tensorkiln_tfl::DIALECT)
            && ir.results(op).iter().any(|&result| ir.ty(result).quantization().is_some())
    };
    let pipeline = match ir.walk(ir.root()).into_iter().any(is_quantized) {
        true => passes![tensorkiln_tfl::passes::INLINE_COMPOSITES, PROPAGATE_SHAPES],
        false => pipelines::to_compilable(frontends),
    };
    pipeline.run(ir).map_err(|errors| Error::Conversion { path: path.to_owned(), errors })
}

fn archive(Compiled { object, .. }: Compiled) -> io::Result<Vec<u8>> {
    let is_mach_o = object.starts_with(&0xfeed_facf_u32.to_le_bytes());
    let member = NewArchiveMember::new(object, &DEFAULT_OBJECT_READER, "model.o".into());
    let mut bytes = io::Cursor::default();
    write_archive_to_stream(
        &mut bytes,
        &[member],
        if is_mach_o { ArchiveKind::Darwin } else { ArchiveKind::Gnu },
        false,
        None,
    )?;
    Ok(bytes.into_inner())
}

fn link(Compiled { object, .. }: Compiled) -> io::Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let linker = std::env::var_os("CC").unwrap_or("cc".into());
    let [from, to] = ["model.o", "model.so"].map(|name| folder.path().join(name));
    fs::write(&from, object)?;
    let failure = |why: &dyn fmt::Display| {
        io::Error::other(format!(
            "the linker {linker:?} failed: {why}; set CC to another, or write a .o or .a"
        ))
    };
    let done = Command::new(&linker)
        .args(["-shared", "-o"])
        .args([&to, &from])
        .arg("-lm")
        .output()
        .map_err(|why| failure(&why))?;
    if done.status.success() {
        fs::read(to)
    } else {
        Err(failure(&String::from_utf8_lossy(&done.stderr).trim()))
    }
}

impl fmt::Display for CompileSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}workspace {} bytes\nheader    {}",
            self.graph,
            self.workspace_size,
            self.header.display()
        )
    }
}
