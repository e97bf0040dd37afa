//! Writing a file so that it is either whole or not there.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::Error;

/// Lets `write` fill a temporary file beside `path`, then renames that to `path`. If anything
/// fails, the temporary file is removed and `path` is untouched.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), Error> {
    replace(path, write).map_err(|cause| Error::Write { path: path.to_owned(), cause })
}

fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    // A device such as /dev/null is written to, and never replaced. For a folder this fails.
    if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return write(&mut File::options().write(true).open(path)?);
    }
    // A link keeps pointing at the file.
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder =
        target.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let create = |name: &Path| File::create_new(name);
    let mut temporary = tempfile::Builder::new().prefix(".tensorkiln-").make_in(folder, create)?;
    if let Some(metadata) = existing {
        temporary.as_file().set_permissions(metadata.permissions())?;
    }
    write(temporary.as_file_mut())?;
    temporary.persist(target)?;
    Ok(())
}
