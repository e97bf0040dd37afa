//! NumPy's `.npz` archives.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use npyz::{NpyHeader, Order};
use tensorkiln_ir::tensor::{Bytes, DType, Tensor, Term};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::Error;
use crate::output::{extension, write_atomically};

/// Named tensors, as in an `.npz` file. NumPy calls unnamed arrays `arr_0`, `arr_1` and so on.
pub type Arrays = Vec<(String, Tensor)>;

/// NumPy's code for each element type that it has, without the byte order.
const CODES: [(DType, &str); 14] = [
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::C64, "c8"),
    (DType::C128, "c16"),
];

pub(crate) fn numpy_has(dtype: DType) -> bool {
    dtype == DType::String || CODES.iter().any(|&(known, _)| known == dtype)
}

/// Whether `path` ends in `.npy` or `.npz`.
pub(crate) fn is_array_file(path: &Path) -> bool {
    matches!(extension(path).as_deref(), Some("npy" | "npz"))
}

/// Reads the arrays of an `.npz` file, with their names and in the file's order.
pub fn read_npz(path: &Path) -> Result<Arrays, Error> {
    File::open(path).and_then(decode_npz).map_err(Error::reading(path))
}

pub(crate) fn decode_npz(file: File) -> io::Result<Arrays> {
    let advise = |error| io::Error::other(format!("{error}; write it with numpy.savez"));
    let mut archive = ZipArchive::new(file).map_err(advise)?;
    let count = archive.len();
    let array = |index| {
        let entry = archive.by_index(index)?;
        let name = entry.name().strip_suffix(".npy").unwrap_or(entry.name()).to_owned();
        let tensor =
            parse_npy(entry).map_err(|why| io::Error::other(format!("array '{name}': {why}")))?;
        Ok((name, tensor))
    };
    (0..count).map(array).collect()
}

/// Reads the array of an `.npy` file.
pub(crate) fn read_npy(path: &Path) -> Result<Tensor, Error> {
    File::open(path).map(io::BufReader::new).and_then(parse_npy).map_err(Error::reading(path))
}

/// Parses one array in the `.npy` format.
pub fn parse_npy(mut file: impl Read) -> io::Result<Tensor> {
    let header = NpyHeader::from_reader(&mut file)?;
    let description = header.dtype().descr();
    let (order, code) = description.trim_matches('\'').split_at_checked(1).unwrap_or_default();
    let mut sizes: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let mut axes: Vec<usize> = (0..sizes.len()).collect();
    if header.order() == Order::Fortran {
        sizes.reverse();
        axes.reverse();
    }
    // The elements, with their parts in little-endian order.
    let read = |width: usize, part: usize| {
        let mut bytes = read_elements(file, &header, width)?;
        if order == ">" {
            bytes.chunks_mut(part).for_each(<[u8]>::reverse);
        }
        io::Result::Ok(bytes)
    };
    let length_after = |kind| code.strip_prefix(kind)?.parse::<usize>().ok();
    let stored = if let Some(width) = length_after('S') {
        let strings = read(width, 1)?;
        let strings = strings.chunks(width.max(1)).map(|string| unpadded(string.to_vec()));
        Tensor::from_strings(&sizes, strings.collect())
    } else if let Some(length) = length_after('U') {
        let width = length.saturating_mul(size_of::<char>());
        let strings = read(width, size_of::<char>())?;
        let strings = strings.chunks(width.max(1)).map(|string| utf_8(string).map(unpadded));
        Tensor::from_strings(&sizes, strings.collect::<io::Result<_>>()?)
    } else if let Some(&(dtype, _)) = CODES.iter().find(|(_, known)| *known == code) {
        let part = dtype.complex_part().unwrap_or(dtype).size();
        Tensor::from_bytes(dtype, &sizes, read(dtype.size(), part)?.into())
    } else {
        return Err(io::Error::other(format!("the type {description} is not supported")));
    };
    stored
        .and_then(|stored| Term::from(stored).transpose(&axes)?.tensor().cloned())
        .map_err(io::Error::other)
}

/// No more is unpacked than the header declares, and no more is allocated than has been unpacked.
fn read_elements(file: impl Read, header: &NpyHeader, width: usize) -> io::Result<Vec<u8>> {
    const MAX_BYTES: u64 = 16 << 30;
    let declared = header.shape().iter().fold(width as u64, |all, &size| all.saturating_mul(size));
    if declared > MAX_BYTES {
        return Err(io::Error::other("it has over 16 GiB; split it into several files"));
    }
    let mut bytes = Vec::new();
    if file.take(declared + 1).read_to_end(&mut bytes)? as u64 > declared {
        return Err(io::Error::other("it holds more than its shape says"));
    }
    Ok(bytes)
}

/// NumPy pads each string to one width with zeros.
fn unpadded(mut string: Vec<u8>) -> Bytes {
    string.truncate(string.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    string.into()
}

/// NumPy stores text in UTF-32, and models take it in UTF-8.
fn utf_8(utf_32: &[u8]) -> io::Result<Vec<u8>> {
    let characters = utf_32.as_chunks().0.iter().map(|&unit| u32::from_le_bytes(unit));
    let text: Result<String, _> = characters.map(char::try_from).collect();
    text.map(String::into_bytes).map_err(io::Error::other)
}

/// NumPy's code for the elements of `tensor`, and their bytes.
fn encoded(tensor: &Tensor) -> Option<(String, Bytes)> {
    let Some(strings) = tensor.to_strings() else {
        return CODES
            .iter()
            .find(|(dtype, _)| *dtype == tensor.dtype())
            .map(|&(_, code)| (code.to_owned(), tensor.to_bytes()));
    };
    let width = strings.iter().map(Bytes::len).max().unwrap_or(0).max(1);
    let padded = strings
        .into_iter()
        .flat_map(|string| string.into_iter().chain(std::iter::repeat(0)).take(width));
    Some((format!("S{width}"), padded.collect()))
}

/// Writes named arrays as an `.npz` file. On an error, whatever was at `path` stays as it was.
pub fn write_npz(path: &Path, arrays: &[(String, Tensor)]) -> Result<(), Error> {
    write_atomically(path, |file| encode_npz(file, arrays))
}

pub(crate) fn encode_npz(file: &mut File, arrays: &[(String, Tensor)]) -> io::Result<()> {
    let mut archive = ZipWriter::new(file);
    for (name, tensor) in arrays {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        let parts =
            encoded(tensor).and_then(|(code, bytes)| Some((npy_header(tensor, &code)?, bytes)));
        let (header, bytes) = parts.ok_or_else(|| {
            io::Error::other(format!("NumPy has no type {} for '{name}'", tensor.dtype()))
        })?;
        archive.start_file(
            format!("{name}.npy"),
            options.large_file(bytes.len() > i32::MAX as usize),
        )?;
        archive.write_all(&header)?;
        archive.write_all(&bytes)?;
    }
    archive.finish()?;
    Ok(())
}

/// `npyz` writes only typed elements, whereas a tensor is bytes already.
fn npy_header(tensor: &Tensor, code: &str) -> Option<Vec<u8>> {
    const MAGIC_AND_VERSION: &[u8] = b"\x93NUMPY\x01\x00";
    let sizes: String = tensor.sizes().iter().map(|size| format!("{size},")).collect();
    let fields = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({sizes})}}");
    // With its length and a newline, the header fills a multiple of 64 bytes.
    let start = MAGIC_AND_VERSION.len() + size_of::<u16>();
    let length = (start + fields.len() + 1).next_multiple_of(64) - start;
    let padded = format!("{fields:<0$}\n", length - 1);
    Some(
        [MAGIC_AND_VERSION, &u16::try_from(length).ok()?.to_le_bytes(), padded.as_bytes()].concat(),
    )
}
