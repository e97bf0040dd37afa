//! The place of everything in a file: the flatbuffer first, then the weights that it points at.

use std::io::{self, BufWriter, Write};

use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::{Attr, Attrs, Ir};
use tensorkiln_tfl::kernels::releases::{Release, V1_5, V2_14};

use crate::details::{self, FileDetails};
use crate::encode::{Header, encode};
use crate::model::Model;
use crate::stream::{self, Placed};
use crate::{BUFFER_LOCATION, DESCRIPTION, Error, METADATA, RUNTIME, associated, control_edges};

/// Kernels read weights in place, with vector instructions.
const ALIGNMENT: u64 = 16;
/// XNNPACK reads this many bytes past the end of a weight, which may be the end of a mapped file.
const OVERREAD: usize = 16;
/// A flatbuffer's vector starts with its length.
const LENGTH_SIZE: u64 = 4;
/// What a flatbuffer can address. In a longer file, the weights lie outside it.
const MAX_FLAT_SIZE: u64 = i32::MAX as u64;
const MAX_SIZE: u64 = 1 << 40;
/// The oldest runtime that reads this version of the schema.
const OLDEST_RUNTIME: Release = V1_5;
/// The oldest that finds weights outside the flatbuffer.
const OLDEST_FOR_LARGE_FILES: Release = V2_14;

/// A file that is ready to write. Equal modules give equal bytes.
pub struct Layout {
    header: Vec<u8>,
    weights: Vec<Placed>,
    /// What follows them: padding, the source's trailing bytes, and the associated files.
    ending: [Bytes; 3],
    size: u64,
    runtime: Release,
    ops: Vec<&'static str>,
    subgraphs: usize,
}

impl Layout {
    /// Lays out a verified module, with a subgraph for each public function.
    pub fn of(ir: &Ir) -> Result<Self, Error> {
        let details: FileDetails = details::get(ir, ir.root());
        if let Some(what) = details.unwritable {
            return Err(Error::Unsupported(what));
        }
        let model = Model::of(ir)?;
        match Self::arrange(ir, &model, &details, false)? {
            flat if flat.size <= MAX_FLAT_SIZE => Ok(flat),
            _ => Self::arrange(ir, &model, &details, true),
        }
    }

    fn arrange(
        ir: &Ir,
        model: &Model,
        details: &FileDetails,
        is_large: bool,
    ) -> Result<Self, Error> {
        let attrs = ir.attrs(ir.root());
        let mut metadata: Attrs = attrs.get(METADATA).unwrap_or_default();
        let runtime =
            [model.runtime, model.stated_runtime, is_large.then_some(OLDEST_FOR_LARGE_FILES)]
                .into_iter()
                .flatten()
                .fold(OLDEST_RUNTIME, Release::max);
        if is_large {
            metadata.set(BUFFER_LOCATION, "outside flatbuffers".to_owned());
        }
        // Readers expect this text to be padded to 16 bytes.
        metadata.set(RUNTIME, format!("{:\0<16}", runtime.to_string()));
        let edges: Vec<_> = model.subgraphs.iter().map(|graph| &graph.control_edges[..]).collect();
        if edges.iter().any(|list| !list.is_empty()) {
            metadata.set(control_edges::ENTRY, Attr::String(control_edges::encode(&edges)));
        }
        let description =
            attrs.get(DESCRIPTION).unwrap_or_else(|| "Converted by Tensorkiln.".to_owned());
        let Header { bytes: mut header, pointers } =
            encode(model, &description, &metadata, details.unnamed_metadata.as_deref(), is_large);
        let mut size = header.len() as u64;
        let mut weights = Vec::new();
        for (pointer, tensor) in pointers.into_iter().zip(&model.weights) {
            let start = (size + LENGTH_SIZE).next_multiple_of(ALIGNMENT);
            let mut lead = vec![0; (start - size) as usize];
            if is_large {
                header[pointer..][..size_of::<u64>()].copy_from_slice(&start.to_le_bytes());
            } else {
                let distance = (start - LENGTH_SIZE - pointer as u64) as u32;
                header[pointer..][..size_of::<u32>()].copy_from_slice(&distance.to_le_bytes());
                lead.splice(
                    lead.len() - LENGTH_SIZE as usize..,
                    (tensor.byte_len() as u32).to_le_bytes(),
                );
            }
            size = start.saturating_add(tensor.byte_len() as u64).min(i64::MAX as u64);
            weights.push(Placed { lead: lead.into(), tensor: tensor.clone() });
        }
        if size > MAX_SIZE {
            return Err(Error::TooLarge(size));
        }

        let trailer = match &details.trailer {
            Some(Attr::String(bytes)) => bytes.clone(),
            _ => Bytes::new(),
        };
        let padding = vec![0; OVERREAD.saturating_sub(trailer.len())];
        size += (padding.len() + trailer.len()) as u64;
        let files = attrs.get(associated::ATTRIBUTE).map(|files| associated::archive(&files, size));
        let archive =
            files.transpose().map_err(|error| ir.error(ir.root(), error))?.unwrap_or_default();
        let ops =
            model.subgraphs.iter().flat_map(|graph| &graph.operators).map(|op| op.name).collect();
        size += archive.len() as u64;
        let ending = [padding.into(), trailer, archive.into()];
        Ok(Self { ops, header, weights, size, ending, runtime, subgraphs: model.subgraphs.len() })
    }

    /// The length of the file in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The name of each op in the file, without its dialect.
    pub fn ops(&self) -> &[&'static str] {
        &self.ops
    }

    /// How many subgraphs the file has: its signatures, and the bodies of its loops and branches.
    pub fn subgraphs(&self) -> usize {
        self.subgraphs
    }

    /// The oldest runtime that has every op in the version that the file needs.
    pub fn min_runtime_version(&self) -> Release {
        self.runtime
    }

    /// Computes the weights and writes the file to `out`.
    pub fn write(&self, out: &mut (impl Write + Send)) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        out.write_all(&self.header)?;
        stream::write(&self.weights, &mut out)?;
        self.ending.iter().try_for_each(|bytes| out.write_all(bytes))?;
        out.flush()
    }
}
