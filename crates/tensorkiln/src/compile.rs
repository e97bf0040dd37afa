//! From a model's path to machine code and its C header.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use ar_archive_writer::{
    ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream,
};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{Ir, OpId};
use tensorkiln_native::{self as native, Compiled, Machine};
use tensorkiln_passes::pipelines;

use crate::model::default_function;
use crate::output::Files;
use crate::{Error, GraphSummary, Selection, Source, registry};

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

/// Compiles the model at `input` to the functions `NAME_run` and `NAME_workspace_size`. `output` ends in `.o`,
/// `.a` or `.so`, and the header goes beside it.
pub fn compile(
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    name: &str,
    options: &CompileOptions,
) -> Result<CompileSummary, Error> {
    let (input, output, header) =
        (input.as_ref(), output.as_ref(), output.as_ref().with_extension("h"));
    let about = |path: &Path| {
        let path = path.to_owned();
        move |cause| Error::Native { path, cause }
    };
    let name = name.parse().map_err(about(output))?;
    let machine =
        Machine::new(options.triple.as_deref(), options.cpu.as_deref()).map_err(about(output))?;
    let unsuitable =
        |path: &Path, problem| Err(Error::Unsuitable { path: path.to_owned(), problem });
    let package: fn(Compiled) -> io::Result<Vec<u8>> = match output
        .extension()
        .and_then(|it| it.to_str())
    {
        Some("o") => |compiled| Ok(compiled.object),
        Some("a") => archive,
        Some("so") if machine.is_host() || std::env::var_os("CC").is_some() => link,
        Some("so") => {
            return unsuitable(
                output,
                "this system's linker cannot link for that triple; set CC to one that can, or write a .o or .a",
            );
        }
        _ => {
            return unsuitable(
                output,
                "end the output in .o for an object, .a for an archive or .so for a shared library",
            );
        }
    };
    if header.exists()
        && !fs::read(&header).is_ok_and(|text| text.starts_with(native::HEADER_MARK.as_bytes()))
    {
        return unsuitable(
            &header,
            "the header would overwrite this file, which Tensorkiln did not write; choose another output",
        );
    }
    let source = Source::open(input)?;
    source.check_is_not_overwritten_by(output)?;
    let mut ir = source.load(&registry(), &options.selection)?;
    let function = default_function(&ir, input)?;
    prepare(&mut ir, function, input)?;

    let compiled = native::compile(&ir, function, &name, &machine).map_err(about(input))?;
    let text = compiled.header.clone();
    let workspace_size = compiled.workspace_size;
    let mut files = Files::default();
    files.add(output, |file| file.write_all(&package(compiled)?))?;
    files.add(&header, |file| file.write_all(text.as_bytes()))?;
    files.commit()?;
    Ok(CompileSummary { graph: GraphSummary::of(&ir, function), workspace_size, header })
}

/// Makes `function` StableHLO without calls. What cannot be compiled in other signatures does not matter.
pub(crate) fn prepare(ir: &mut Ir, function: OpId, path: &Path) -> Result<(), Error> {
    Func::all_public(ir)
        .into_iter()
        .filter(|&it| it != function)
        .for_each(|other| Func::make_private(ir, other));
    native::check_inputs(ir, function)
        .map_err(|errors| Error::Native { path: path.to_owned(), cause: errors.into() })?;
    // LiteRT's quantized ops have no form in StableHLO, so they are compiled from their own definitions.
    let is_quantized = |op| {
        ir.def(op).is_in(&tensorkiln_tfl::DIALECT)
            && ir.results(op).iter().any(|&it| ir.ty(it).quantization().is_some())
    };
    let pipeline = if ir.walk(ir.root()).into_iter().any(is_quantized) {
        pipelines::rewriting(true, false)
    } else {
        pipelines::to_compilable()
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
