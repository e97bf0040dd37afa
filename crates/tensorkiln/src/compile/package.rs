//! An object file as it is, in an archive, or linked as a shared library.

use std::path::Path;
use std::process::Command;
use std::{fmt, fs, io};

use ar_archive_writer::{
    ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream,
};
use tensorkiln_ir::Diagnostic;
use tensorkiln_native::Machine;

use crate::Error;
use crate::output::extension;

pub(super) type Packager = fn(Vec<u8>) -> io::Result<Vec<u8>>;

/// What makes the bytes of `output`, by its extension.
pub(super) fn packager(output: &Path, machine: &Machine) -> Result<Packager, Error> {
    match extension(output).as_deref() {
        Some("o") => Ok(Ok),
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

fn archive(object: Vec<u8>) -> io::Result<Vec<u8>> {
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

fn link(object: Vec<u8>) -> io::Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let linker = std::env::var_os("CC").unwrap_or("cc".into());
    let from = folder.path().join("model.o");
    let to = folder.path().join("model.so");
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
