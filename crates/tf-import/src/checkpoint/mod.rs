//! TensorFlow's tensor bundle: an index file, and shards that hold the tensors' bytes.

mod slices;
mod table;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::tensor::{DType, Tensor, find_damage_beside};

use crate::error::map;
use crate::error::{Cause, Error};
use crate::proto::{BundleEntryProto, BundleHeaderProto};
use crate::tensors::{PackedStrings, element_type, shape};

pub(crate) struct Checkpoint {
    prefix: PathBuf,
    index: BTreeMap<Vec<u8>, Bytes>,
    shard_count: i32,
    shards: BTreeMap<i32, Bytes>,
    /// What has been handed out, to be checked all at once.
    unchecked: Vec<Stored>,
}

struct Stored {
    name: String,
    shard: i32,
    tensor: Tensor,
    checksum: u32,
}

/// Whether the bytes of `parts` have this checksum. Files store a CRC-32C in a form in which the
/// checksum of a checksum is not trivial. A fuzzer could never guess one.
fn has_checksum(parts: impl IntoIterator<Item = Bytes>, stored: u32) -> bool {
    let plain = parts.into_iter().fold(0, |so_far, part| crc32c::crc32c_append(so_far, &part));
    plain.rotate_right(15).wrapping_add(0xA282_EAD8) == stored || cfg!(fuzzing)
}

impl Checkpoint {
    /// Opens the index `prefix.index`.
    pub(crate) fn open(prefix: &Path) -> Result<Self, Error> {
        if let Some(folder) = prefix.parent().filter(|folder| !folder.exists()) {
            return Err(Cause::NoVariables.in_file(folder));
        }
        let path = prefix.with_extension("index");
        let index = table::read(&map(&path)?).map_err(|error| error.in_file(&path))?;
        let header = index
            .get([].as_slice())
            .and_then(|header| BundleHeaderProto::decode(header.clone()).ok());
        let header = header.ok_or_else(|| Cause::corrupt("it has no header").in_file(&path))?;
        if header.endianness != 0 {
            let error = Diagnostic::unsupported("big-endian checkpoints are not supported");
            return Err(Cause::Refused(error).in_file(&path));
        }

        Ok(Self {
            prefix: prefix.to_owned(),
            index,
            shard_count: header.num_shards,
            shards: BTreeMap::new(),
            unchecked: Vec::new(),
        })
    }

    /// The part of the tensor `key` that `slice` describes, or all of it if `slice` is empty.
    /// `None` for a tensor that holds neither numbers nor strings, or strings in several parts.
    pub(crate) fn read(&mut self, key: &[u8], slice: &[u8]) -> Result<Option<Tensor>, Error> {
        let name = String::from_utf8_lossy(key).into_owned();
        let entry = self.entry(key, &name)?;
        let is_readable = |&dtype: &DType| dtype != DType::String || entry.slices.is_empty();
        let Some(dtype) = element_type(entry.dtype).dtype().filter(is_readable) else {
            return Ok(None);
        };
        let wanted = slices::parse(slice)
            .ok_or_else(|| self.corrupt(format!("{name:?} has an invalid slice")))?;
        let tensor = if entry.slices.is_empty() {
            slices::cut(self.stored(&entry, dtype, &name)?, &wanted)
        } else if entry.slices.iter().any(|stored| stored.extent == wanted) {
            Ok(self.stored(&self.entry(&slices::key(key, &wanted), &name)?, dtype, &name)?)
        } else {
            let mut parts = Vec::new();
            for part in &entry.slices {
                let stored = self.entry(&slices::key(key, &part.extent), &name)?;
                parts.push((part.extent.as_slice(), self.stored(&stored, dtype, &name)?));
            }
            slices::assemble(&parts, dtype, &shape(&entry.shape))
                .and_then(|whole| slices::cut(whole, &wanted))
        };
        tensor
            .map(Some)
            .map_err(|error| self.corrupt(format!("the parts of {name:?} do not fit: {error}")))
    }

    /// Checks the bytes of every tensor that has been read, on other cores, while `work` is done.
    pub(crate) fn verify_checksums_beside<T>(&self, work: impl FnOnce() -> T) -> Result<T, Error> {
        let is_damaged = |stored: &Stored| {
            !has_checksum(stored.tensor.slabs().iter().map(|slab| slab.to_bytes()), stored.checksum)
        };
        let length = self.unchecked.iter().map(|stored| stored.tensor.byte_len()).sum();
        find_damage_beside(&self.unchecked, length, is_damaged, work).map_err(|bad| {
            Cause::Checksum(format!("the variable {:?}", bad.name))
                .in_file(&self.shard_path(bad.shard))
        })
    }

    fn corrupt(&self, what: String) -> Error {
        Cause::Corrupt(what).in_file(&self.prefix.with_extension("index"))
    }

    fn entry(&self, key: &[u8], name: &str) -> Result<BundleEntryProto, Error> {
        let encoded = self
            .index
            .get(key)
            .ok_or_else(|| self.corrupt(format!("it lacks the variable {name:?}")))?;
        BundleEntryProto::decode(encoded.clone()).map_err(|error| self.corrupt(error.to_string()))
    }

    fn shard_path(&self, shard: i32) -> PathBuf {
        self.prefix.with_extension(format!("data-{shard:05}-of-{:05}", self.shard_count))
    }

    fn stored(
        &mut self,
        entry: &BundleEntryProto,
        dtype: DType,
        name: &str,
    ) -> Result<Tensor, Error> {
        let path = self.shard_path(entry.shard_id);
        let shard = match self.shards.entry(entry.shard_id) {
            Entry::Occupied(mapped) => mapped.into_mut(),
            Entry::Vacant(unmapped) => unmapped.insert(map(&path)?),
        };
        let cut_short =
            || Cause::corrupt(format!("it ends before the variable {name:?} does")).in_file(&path);
        let bytes =
            table::range(shard, entry.offset as u64, entry.size as u64).ok_or_else(cut_short)?;
        let wrong_size = || self.corrupt(format!("the size of {name:?} does not fit its shape"));
        let shape = shape(&entry.shape);
        let (sizes, count) = shape.sizes().zip(shape.element_count()).ok_or_else(wrong_size)?;
        if dtype == DType::String {
            let PackedStrings { checksum, strings } =
                PackedStrings::read(bytes, count, size_of::<u32>()).ok_or_else(wrong_size)?;
            // The checksum covers the lengths as words, and not as they are stored.
            let lengths = strings.iter().flat_map(|string| (string.len() as u32).to_le_bytes());
            let parts = [lengths.collect(), checksum].into_iter().chain(strings.iter().cloned());
            if !has_checksum(parts, entry.crc32c) {
                return Err(Cause::Checksum(format!("the variable {name:?}")).in_file(&path));
            }
            return Tensor::from_strings(&sizes, strings).map_err(|_| wrong_size());
        }
        let tensor = Tensor::from_bytes(dtype, &sizes, bytes).map_err(|_| wrong_size())?;
        let name = name.to_owned();
        let shard = entry.shard_id;
        let checksum = entry.crc32c;
        self.unchecked.push(Stored { name, shard, tensor: tensor.clone(), checksum });
        Ok(tensor)
    }
}
