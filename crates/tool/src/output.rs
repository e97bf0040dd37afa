//! Atomic file writes: each file is either whole or absent.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// A complete temporary file that [`commit`](Self::commit) moves to its path. Dropping it instead leaves that path as
/// it was and removes the file. On Linux that holds even if the process is killed.
pub struct Staged {
    target: PathBuf,
    content: Content,
}

enum Content {
    /// A device or a pipe is written to, and never replaced.
    Sent,
    #[cfg(target_os = "linux")]
    Nameless(File),
    Named(NamedTempFile),
}

impl Staged {
    /// Calls `write` to fill a temporary file that is to replace `path`.
    pub fn new(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        // A link keeps pointing at the file.
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            // For a folder this fails.
            write(&mut File::options().write(true).open(path)?)?;
            return Ok(Self { target, content: Content::Sent });
        }
        let fill = |file: &mut File| {
            existing
                .iter()
                .try_for_each(|metadata| file.set_permissions(metadata.permissions()))?;
            write(file)
        };
        #[cfg(target_os = "linux")]
        if let Some(mut file) = nameless::create(folder_of(&target)) {
            fill(&mut file)?;
            return Ok(Self { target, content: Content::Nameless(file) });
        }
        let mut named = temporary_beside(&target, |name| File::create_new(name))?;
        fill(named.as_file_mut())?;
        Ok(Self { target, content: Content::Named(named) })
    }

    /// Moves the file to its path. This writes no more data.
    pub fn commit(self) -> io::Result<()> {
        match self.content {
            Content::Sent => {}
            #[cfg(target_os = "linux")]
            Content::Nameless(file) => {
                // Only renaming can replace a file.
                if nameless::link(&file, &self.target).is_err() {
                    temporary_beside(&self.target, |name| nameless::link(&file, name))?
                        .persist(&self.target)?;
                }
            }
            Content::Named(named) => drop(named.persist(&self.target)?),
        }
        Ok(())
    }
}

/// Calls `write` to fill a temporary file, which then replaces `path`. If anything fails, `path` is untouched.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    Staged::new(path, write)?.commit()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

fn temporary_beside<T>(
    path: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".tensorkiln-").make_in(folder_of(path), make)
}

/// Files that the system removes unless they are given a name.
#[cfg(target_os = "linux")]
mod nameless {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    /// Not every file system has them.
    pub(super) fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = open(folder, flags, Mode::from_raw_mode(0o666)).ok().map(File::from);
        file.filter(|file| handle(file).exists())
    }

    pub(super) fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}
