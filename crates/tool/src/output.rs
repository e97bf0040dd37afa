//! Writing a file so that it is either whole or not there.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Lets `write` fill a new file, which then takes the place of `path`. If anything fails, `path` is
/// untouched and no other file is left. On Linux that holds even if the process is killed.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    // A device or a pipe is written to, and never replaced. For a folder this fails.
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return write(&mut File::options().write(true).open(path)?);
    }
    // A link keeps pointing at the file.
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder =
        target.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let fill = |file: &mut File| {
        existing.iter().try_for_each(|it| file.set_permissions(it.permissions()))?;
        write(file)
    };
    let mut temporary = tempfile::Builder::new();
    temporary.prefix(".tensorkiln-");
    #[cfg(target_os = "linux")]
    if let Some(mut file) = nameless::create(folder) {
        fill(&mut file)?;
        // Only renaming can replace a file.
        if nameless::link(&file, &target).is_err() {
            temporary.make_in(folder, |name| nameless::link(&file, name))?.persist(&target)?;
        }
        return Ok(());
    }
    let mut named = temporary.make_in(folder, |name| File::create_new(name))?;
    fill(named.as_file_mut())?;
    named.persist(&target)?;
    Ok(())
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
