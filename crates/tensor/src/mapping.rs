//! Files as shared bytes, of which only a bounded part stays in memory.
//!
//! A page of a mapped file counts towards the process from its first use on. So tensors say how
//! much they read, and now and then all pages are given back to the system's cache.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, PoisonError, RwLock, Weak};

use bytes::Bytes;
use memmap2::Mmap;

use crate::{DType, Tensor};

/// The pages are given back each time that this many bytes have been read.
const RESIDENT_BYTES: usize = 96 << 20;
/// A smaller file may stay, which spares it the bookkeeping.
const MIN_TRACKED_BYTES: usize = 1 << 18;

static MAPPINGS: RwLock<Vec<Weak<Mmap>>> = RwLock::new(Vec::new());
static BYTES_READ: AtomicUsize = AtomicUsize::new(0);

struct Mapping(Arc<Mmap>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Whether a file holds only the text that Git LFS leaves in place of one that it has not fetched.
pub fn is_lfs_pointer(bytes: &[u8]) -> bool {
    bytes.starts_with(b"version https://git-lfs")
}

/// Maps the file at `path`. The mapping lasts as long as any slice of the bytes does.
pub fn map_file(path: &Path) -> io::Result<Bytes> {
    // Opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    map_open_file(&File::open(path)?)
}

/// Like [`map_file`], for an open file, which need have no name.
#[allow(unsafe_code)]
pub fn map_open_file(file: &File) -> io::Result<Bytes> {
    // SAFETY: the mapping is read-only, so it is sound unless another process changes the file
    // meanwhile. No API rules that out; the manual says not to.
    let mapping = Arc::new(unsafe { Mmap::map(file) }?);
    if mapping.len() >= MIN_TRACKED_BYTES {
        let mut all = MAPPINGS.write().unwrap_or_else(PoisonError::into_inner);
        all.retain(|mapping| mapping.strong_count() > 0);
        all.push(Arc::downgrade(&mapping));
    }
    Ok(Bytes::from_owner(Mapping(mapping)))
}

impl Tensor {
    /// The same elements in a nameless temporary file, so that they take no memory while nobody reads them. A small
    /// tensor stays as it is, and so does one for which there is no such room.
    pub fn spilled(&self) -> Tensor {
        let spill = || {
            let mut file = tempfile::tempfile()?;
            self.write_to(&mut file)?;
            map_open_file(&file)
        };
        let is_worth_it = self.byte_len() >= MIN_TRACKED_BYTES && self.dtype() != DType::String;
        match is_worth_it.then(spill) {
            Some(Ok(bytes)) => Tensor::dense(self.dtype(), self.sizes(), bytes),
            _ => self.clone(),
        }
    }
}

/// Says that `length` bytes of `source` are about to be read.
pub(crate) fn will_read(source: &Bytes, length: usize) {
    const PAGE: usize = 4096;
    if length < PAGE {
        return;
    }
    let all = MAPPINGS.read().unwrap_or_else(PoisonError::into_inner);
    let live = || all.iter().filter_map(Weak::upgrade);
    if live().any(|mapping| mapping.as_ptr_range().contains(&source.as_ptr()))
        && live().map(|mapping| mapping.len()).sum::<usize>() > RESIDENT_BYTES
        && BYTES_READ.fetch_add(length, Ordering::Relaxed) > RESIDENT_BYTES
    {
        BYTES_READ.store(length, Ordering::Relaxed);
        live().for_each(|mapping| give_back(&mapping));
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn give_back(mapping: &Mmap) {
    // SAFETY: the mapping is shared and was never written to, so its next use finds the same bytes.
    // If the advice fails, the pages merely stay.
    let _ = unsafe { mapping.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
}

#[cfg(not(unix))]
fn give_back(_: &Mmap) {}
