//! The files, such as labels, that TFLite's metadata tools append to a model as a zip archive.

use std::io::{Cursor, Read, Seek, Write};

use tensorkiln_ir::{Attr, Attrs};
use zip::result::ZipResult;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// The attribute of a module that holds their contents by name.
pub(crate) const ATTRIBUTE: &str = "tfl.associated_files";
/// An archive ends in a record of this many bytes that starts with this mark.
const END: (usize, &[u8]) = (22, b"PK\x05\x06");
const MAX_TOTAL_SIZE: u64 = 1 << 30;

/// Where the archive starts, and its files, if `file` has one behind its first `model_size` bytes.
pub(crate) fn read(file: &[u8], model_size: usize) -> ZipResult<Option<(usize, Attrs)>> {
    let rest = &file[model_size..];
    if !rest[rest.len().saturating_sub(END.0)..].starts_with(END.1) {
        // Its positions count from the start of the file, so it cannot be copied as other bytes are.
        let has_mark = rest.windows(END.1.len()).any(|bytes| bytes == END.1);
        return match has_mark && ZipArchive::new(Cursor::new(file)).is_ok() {
            true => Err(std::io::Error::other("a comment or other bytes follow it").into()),
            false => Ok(None),
        };
    }
    let mut archive = ZipArchive::new(Cursor::new(file))?;
    let mut files = Attrs::new();
    let mut room = MAX_TOTAL_SIZE;
    let mut start = archive.central_directory_start();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let mut bytes = Vec::new();
        start = start.min(entry.header_start());
        room -= entry.by_ref().take(room).read_to_end(&mut bytes)? as u64;
        if room == 0 {
            return Err(std::io::Error::other("they unpack to over 1 GiB").into());
        }
        files.set(entry.name(), Attr::String(bytes.into()));
    }
    Ok(Some((start as usize, files)))
}

/// The archive as it follows `offset` bytes of a model. Readers need it uncompressed.
pub(crate) fn archive(files: &Attrs, offset: u64) -> ZipResult<Vec<u8>> {
    let mut writer = ZipWriter::new(Shifted { offset, bytes: Cursor::new(Vec::new()) });
    for (name, contents) in files.iter() {
        writer.start_file(
            name,
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored),
        )?;
        if let Attr::String(bytes) = contents {
            writer.write_all(bytes)?;
        }
    }
    Ok(writer.finish()?.bytes.into_inner())
}

/// The end of a file, from `offset` on. An archive's positions count from the file's start.
struct Shifted {
    offset: u64,
    bytes: Cursor<Vec<u8>>,
}

impl Write for Shifted {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Seek for Shifted {
    fn seek(&mut self, to: std::io::SeekFrom) -> std::io::Result<u64> {
        use std::io::SeekFrom::Start;
        let to =
            if let Start(position) = to { Start(position.saturating_sub(self.offset)) } else { to };
        Ok(self.offset + self.bytes.seek(to)?)
    }
}
