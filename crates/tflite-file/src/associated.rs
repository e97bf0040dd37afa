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

pub(crate) fn read(file: &[u8]) -> ZipResult<Option<Attrs>> {
    if !file[file.len().saturating_sub(END.0)..].starts_with(END.1) {
        return Ok(None);
    }
    let (mut archive, mut files, mut room) =
        (ZipArchive::new(Cursor::new(file))?, Attrs::new(), MAX_TOTAL_SIZE);
    for index in 0..archive.len() {
        let (mut entry, mut bytes) = (archive.by_index(index)?, Vec::new());
        room -= entry.by_ref().take(room).read_to_end(&mut bytes)? as u64;
        if room == 0 {
            return Err(std::io::Error::other("its associated files unpack to over 1 GiB").into());
        }
        files.set(entry.name(), Attr::String(bytes.into()));
    }
    Ok(Some(files))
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
