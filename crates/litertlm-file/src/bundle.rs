//! A bundle as a list of sections, one of which is the model that generates text.

use prost::Message;
use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_tflite_file::ReadError;

use crate::header::{Entry, Header, Listing, MAGIC, part};
use crate::{Metadata, tokenizer};

/// The runtime maps each section by itself, and this is the largest page size that it meets.
const ALIGNMENT: u64 = 16 << 10;

const MODEL: u8 = 3;
const SENTENCEPIECE: u8 = 4;
const METADATA: u8 = 5;
const TOKENIZER: u8 = 6;
const WEIGHTS: u8 = 7;
const EXECUTOR_METADATA: u8 = 9;

const ROLE: &str = "model_type";
const DECODER: &str = "tf_lite_prefill_decode";
/// These entries tell one file from all others, so a new file does not inherit them.
const IDENTITY: [&str; 2] = ["uuid", "creation_timestamp"];

/// Whether `file` starts like a bundle.
pub fn is_bundle(file: &[u8]) -> bool {
    file.starts_with(MAGIC)
}

/// A `.litertlm` file.
#[derive(Clone, Debug)]
pub struct Bundle {
    entries: Vec<Entry>,
    sections: Vec<Section>,
    /// The position of the model that has the prefill and decode signatures.
    decoder: usize,
}

/// A part of a bundle.
#[derive(Clone, Debug, PartialEq)]
pub struct Section {
    kind: u8,
    entries: Vec<Entry>,
    bytes: Bytes,
}

/// What a model was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// The CPU alone. The runtime then refuses another backend by name.
    Cpu,
    /// Any backend. A GPU is asked to compute in `f32`, since half precision counts only 2,048 positions exactly.
    Any,
}

impl Section {
    /// What it holds, in a few words.
    pub fn description(&self) -> String {
        let kind = match self.kind {
            MODEL => "model",
            SENTENCEPIECE => "SentencePiece tokenizer",
            METADATA => "metadata",
            TOKENIZER => "tokenizer",
            WEIGHTS => "weights",
            EXECUTOR_METADATA => "executor metadata",
            _ => "data",
        };
        let role = self.role().map(|role| format!(" {}", role.trim_start_matches("tf_lite_")));
        format!("{kind}{}", role.unwrap_or_default())
    }

    /// Its contents.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    fn role(&self) -> Option<String> {
        let entry = self.entries.iter().find(|entry| entry.key == ROLE)?;
        Some(String::from_utf8_lossy(&entry.value).to_lowercase())
    }
}

impl Bundle {
    /// A bundle whose model is yet to be put in its [`envelope`](Self::envelope). `tokenizer` is what
    /// `tokenizer.json` holds.
    pub fn new(metadata: &Metadata, tokenizer: &str, backend: Backend) -> Self {
        let constraint = match backend {
            Backend::Cpu => Entry::text("backend_constraint", "cpu"),
            Backend::Any => Entry::text("prefer_activation_type", "fp32"),
        };
        let section =
            |kind, entries, bytes: Vec<u8>| Section { kind, entries, bytes: bytes.into() };
        let sections = vec![
            section(METADATA, Vec::new(), metadata.encode_to_vec()),
            section(TOKENIZER, Vec::new(), tokenizer::pack(tokenizer)),
            section(MODEL, vec![Entry::text(ROLE, DECODER), constraint], Vec::new()),
        ];
        Self {
            entries: vec![Entry::text("Authors", "Tensorkiln")],
            decoder: sections.len() - 1,
            sections,
        }
    }

    /// Reads a bundle, whose sections share `file`.
    pub fn read(file: &Bytes) -> Result<Self, Diagnostic> {
        let Header { mut entries, sections } = Header::read(file)?;
        entries.retain(|entry| !IDENTITY.contains(&entry.key.as_str()));
        let section = |Listing { kind, entries, range }| {
            let bytes =
                part(file, &range).ok_or(ReadError::Corrupt("a section is cut off".into()))?;
            Ok(Section { kind, entries, bytes })
        };
        let sections: Vec<_> =
            sections.into_iter().map(section).collect::<Result<_, ReadError>>()?;
        // The first bundles had one model, and gave it no role.
        let is_decoder =
            |own: &Section| own.kind == MODEL && own.role().is_none_or(|role| role == DECODER);
        let decoder = sections.iter().position(is_decoder).ok_or_else(|| {
            Diagnostic::unsupported("this bundle has no model with prefill and decode signatures")
                .help("unpack it with litert-lm-peek, and convert its .tflite files one by one")
        })?;
        Ok(Self { entries, sections, decoder })
    }

    /// The `.tflite` file that has the prefill and decode signatures.
    pub fn model(&self) -> &Bytes {
        &self.sections[self.decoder].bytes
    }

    /// All sections in their order.
    pub fn sections(&self) -> &[Section] {
        &self.sections
    }

    /// The models beside [that one](Self::model), such as an embedder or a vision encoder.
    pub fn other_models(&self) -> impl Iterator<Item = &Section> {
        let sections = self.sections.iter().enumerate();
        sections.filter(|&(at, own)| own.kind == MODEL && at != self.decoder).map(|(_, own)| own)
    }

    /// The fields of its metadata that [`Metadata`] has. A bundle that is written again keeps the others too.
    pub fn metadata(&self) -> Result<Metadata, Diagnostic> {
        let section = self.sections.iter().find(|section| section.kind == METADATA);
        let decoded = section.map(|section| Metadata::decode(&section.bytes[..])).transpose();
        Ok(decoded.map_err(|cause| ReadError::Corrupt(cause.to_string()))?.unwrap_or_default())
    }

    /// The parts of the file before and after a model of `model_size` bytes that takes the place of its own.
    pub fn envelope(&self, model_size: u64) -> [Vec<Bytes>; 2] {
        let listing =
            |own: &Section| Listing { kind: own.kind, entries: own.entries.clone(), range: 0..0 };
        let sections = self.sections.iter().map(listing).collect();
        let mut header = Header { entries: self.entries.clone(), sections };
        let mut end = header.write().len() as u64;
        let mut envelope = [Vec::new(), Vec::new()];
        for (at, section) in self.sections.iter().enumerate() {
            let side = &mut envelope[usize::from(at > self.decoder)];
            let start = end.next_multiple_of(ALIGNMENT);
            side.push(vec![0; (start - end) as usize].into());
            end = start + if at == self.decoder { model_size } else { section.bytes.len() as u64 };
            side.extend((at != self.decoder).then(|| section.bytes.clone()));
            header.sections[at].range = start..end;
        }
        envelope[0].insert(0, header.write().into());
        envelope
    }
}
