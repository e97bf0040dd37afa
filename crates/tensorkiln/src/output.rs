//! Where a conversion's results go.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tensorkiln_ir::tensor::Bytes;
use tensorkiln_tool::output::Staged;

use crate::{Accuracy, Error, Report, Summary};

/// The output files of one command. None is renamed into place until all are complete.
#[derive(Default)]
pub(crate) struct Files(Vec<(PathBuf, Staged)>);

impl Files {
    /// Lets `write` fill the file that is to be at `path`.
    pub(crate) fn add(
        &mut self,
        path: &Path,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<(), Error> {
        let staged = Staged::new(path, write).map_err(Error::writing(path))?;
        self.0.push((path.to_owned(), staged));
        Ok(())
    }

    pub(crate) fn commit(self) -> Result<(), Error> {
        let commit = |(path, staged): (PathBuf, Staged)| {
            staged.commit().map_err(|cause| Error::Write { path, cause })
        };
        self.0.into_iter().try_for_each(commit)
    }
}

/// Lets `write` fill a new file, which takes the place of `path` only if all goes well.
pub(crate) fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), Error> {
    tensorkiln_tool::output::write_atomically(path, write).map_err(Error::writing(path))
}

/// The extension of `path`, in lower case.
pub(crate) fn extension(path: &Path) -> Option<String> {
    Some(path.extension()?.to_str()?.to_ascii_lowercase())
}

/// Where the converted model goes.
pub(crate) enum Output<'a> {
    File(&'a Path),
    /// An open file that has no name.
    Temporary(&'a mut File),
    Memory(&'a mut Vec<u8>),
}

impl<'a> Output<'a> {
    pub(crate) fn path(&self) -> Option<&'a Path> {
        if let Self::File(path) = *self { Some(path) } else { None }
    }

    /// Writes the `size` bytes that `fill` gives. A file joins `files`.
    pub(crate) fn write(
        self,
        files: &mut Files,
        size: u64,
        fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
    ) -> Result<(), Error> {
        match self {
            Self::File(path) => files.add(path, |file| fill(file)),
            Self::Temporary(file) => fill(file).map_err(Error::writing(&std::env::temp_dir())),
            Self::Memory(bytes) => {
                let room = bytes.try_reserve_exact(size.try_into().unwrap_or(usize::MAX));
                let filled = room.map_err(io::Error::other).and_then(|()| fill(bytes));
                filled.map_err(|cause| Error::Write { path: "the output".into(), cause })
            }
        }
    }
}

/// The bytes around a model in its file. The default leaves it bare.
#[derive(Default)]
pub(crate) struct Envelope {
    pub(crate) before: Vec<Bytes>,
    pub(crate) after: Vec<Bytes>,
}

impl Envelope {
    pub(crate) fn size(&self) -> u64 {
        self.before.iter().chain(&self.after).map(|bytes| bytes.len() as u64).sum()
    }

    /// Writes the whole file, in which `fill` gives the model.
    pub(crate) fn write(
        &self,
        out: &mut (dyn Write + Send),
        fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
    ) -> io::Result<()> {
        self.before.iter().try_for_each(|bytes| out.write_all(bytes))?;
        fill(out)?;
        self.after.iter().try_for_each(|bytes| out.write_all(bytes))
    }
}

/// A text that is written beside the model, such as a report or C source.
pub(crate) struct SideFile<'a> {
    pub(crate) path: &'a Path,
    /// Whether a text is one of this kind that Tensorkiln wrote.
    pub(crate) is_own: fn(&str) -> bool,
}

impl<'a> SideFile<'a> {
    pub(crate) fn at(path: &'a Option<PathBuf>, is_own: fn(&str) -> bool) -> Option<Self> {
        path.as_deref().map(|path| Self { path, is_own })
    }

    /// Fails if writing it would destroy someone's work, as `--c-array main.c` would.
    pub(crate) fn check_replaces_only_its_own(&self) -> Result<(), Error> {
        let is_own = |text: String| text.is_empty() || (self.is_own)(&text);
        if self.path.is_file() && !fs::read_to_string(self.path).is_ok_and(is_own) {
            let problem = "this would overwrite a file that Tensorkiln did not write as such";
            return Err(Error::unsuitable(self.path, problem, "choose another path, or delete it"));
        }
        Ok(())
    }
}

/// Fails if one of the `written` files cannot be made, or would take the place of another or of one that is `read`.
pub(crate) fn check_paths(read: &[PathBuf], written: &[&Path]) -> Result<(), Error> {
    let mut taken: Vec<PathBuf> = read.iter().filter_map(|path| path.canonicalize().ok()).collect();
    for &path in written {
        let unwritable = Error::writing(path);
        let folder =
            path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let resolved = path
            .canonicalize()
            .or_else(|_| Ok(folder.canonicalize()?.join(path.file_name().unwrap_or_default())))
            .map_err(unwritable)?;
        if resolved.is_dir() {
            return Err(unwritable(io::Error::other("this is a folder; name a file")));
        } else if taken.contains(&resolved) {
            let problem = "writing this would overwrite another file of the same command";
            return Err(Error::unsuitable(path, problem, "choose another path"));
        }
        taken.push(resolved);
    }
    Ok(())
}

/// What a conversion gave, apart from the program.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) notes: Vec<String>,
    pub(crate) accuracy: Option<Accuracy>,
    pub(crate) report: Option<Report>,
    pub(crate) files: Files,
}

impl Outcome {
    /// Commits all files, and adds the notes and measurements to `summary`.
    pub(crate) fn conclude(self, mut summary: Summary) -> Result<Summary, Error> {
        self.files.commit()?;
        summary.notes.extend(self.notes);
        let noisiest = self.accuracy.as_ref().and_then(Accuracy::noisiest);
        let snr = noisiest.map(|output| output.score.decibels());
        Ok(Summary { snr, accuracy: self.accuracy, report: self.report, ..summary })
    }
}
