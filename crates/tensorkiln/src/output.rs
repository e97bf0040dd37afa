//! Where a conversion's results go.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Report, Summary};

/// Lets `write` fill a new file, which takes the place of `path` only if all goes well.
pub(crate) fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), Error> {
    tensorkiln_tool::internal::write_atomically(path, write)
        .map_err(|cause| Error::Write { path: path.to_owned(), cause })
}

/// Where the converted model goes.
pub(crate) enum Output<'a> {
    File(&'a Path),
    Memory(&'a mut Vec<u8>),
}

impl Output<'_> {
    pub(crate) fn write(
        self,
        size: u64,
        fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
    ) -> Result<(), Error> {
        match self {
            Self::File(path) => write_atomically(path, |file| fill(file)),
            Self::Memory(bytes) => {
                let room = bytes.try_reserve_exact(size.try_into().unwrap_or(usize::MAX));
                let filled = room.map_err(io::Error::other).and_then(|()| fill(bytes));
                filled.map_err(|cause| Error::Write { path: "the output".into(), cause })
            }
        }
    }
}

/// Fails if one of the `written` files cannot be made, or would take the place of another or of one that is `read`.
pub(crate) fn check_paths(read: &[PathBuf], written: &[&Path]) -> Result<(), Error> {
    let mut taken: Vec<PathBuf> = read.iter().filter_map(|path| path.canonicalize().ok()).collect();
    for &path in written {
        let unwritable = |cause| Error::Write { path: path.to_owned(), cause };
        let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        let resolved = path
            .canonicalize()
            .or_else(|_| Ok(folder.canonicalize()?.join(path.file_name().unwrap_or_default())))
            .map_err(unwritable)?;
        if resolved.is_dir() {
            return Err(unwritable(io::Error::other("this is a folder; name a file")));
        } else if taken.contains(&resolved) {
            let problem = "writing this would overwrite another file of the same command; choose another path";
            return Err(Error::Unsuitable { path: path.to_owned(), problem });
        }
        taken.push(resolved);
    }
    Ok(())
}

/// What a conversion gave, apart from the program.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) notes: Vec<String>,
    pub(crate) snr: Option<f64>,
    pub(crate) report: Option<Report>,
    pub(crate) files: Vec<(PathBuf, String)>,
}

impl Outcome {
    /// Writes the files that go beside the model, and adds the rest to its `summary`.
    pub(crate) fn conclude(self, mut summary: Summary) -> Result<Summary, Error> {
        self.files.iter().try_for_each(|(path, text)| {
            write_atomically(path, |file| file.write_all(text.as_bytes()))
        })?;
        summary.notes.extend(self.notes);
        Ok(Summary { snr: self.snr, report: self.report, ..summary })
    }
}
