//! The tensors of a folder's safetensors files, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use safetensors::{Dtype, SafeTensors};
use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::tensor::{Bytes, DType, Tensor, Term};

use crate::Result;
use crate::files::{self, Object, has_extension};

const WHOLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const MISMATCH: &str = "the weights and config.json must be of one model";

#[derive(Default)]
pub(crate) struct Checkpoint(BTreeMap<String, Stored>);

struct Stored {
    file: String,
    dtype: Dtype,
    sizes: Vec<usize>,
    bytes: Bytes,
}

impl Checkpoint {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let mut checkpoint = Self::default();
        if let Some(bytes) = files::map(folder, WHOLE)? {
            checkpoint.add(WHOLE, &bytes)?;
            return Ok(checkpoint);
        }
        let mut index = Object::read(folder, INDEX)?.ok_or_else(|| no_weights(folder))?;
        let places: BTreeMap<String, String> = index.need("weight_map")?;
        for shard in BTreeSet::from_iter(places.values()) {
            // A name with a path in it could lead out of the folder.
            if Path::new(shard).file_name() != Some(shard.as_ref()) {
                return Err(index.invalid(
                    "weight_map",
                    format!("names {shard:?}, which is no file of this folder"),
                ));
            }
            let bytes = files::map(folder, shard)?.ok_or_else(|| {
                Diagnostic::invalid(format!("the shard {shard:?} is missing, which {INDEX} lists"))
                    .help("download the model again")
            })?;
            checkpoint.add(shard, &bytes)?;
        }
        Ok(checkpoint)
    }

    fn add(&mut self, file: &str, bytes: &Bytes) -> Result<()> {
        let tensors = SafeTensors::deserialize(bytes).map_err(|cause| {
            Diagnostic::invalid(format!("{file} is truncated or corrupt ({cause})"))
                .help("download it again")
        })?;
        for (name, view) in BTreeMap::from_iter(tensors.iter()) {
            let stored = Stored {
                file: file.to_owned(),
                dtype: view.dtype(),
                sizes: view.shape().to_vec(),
                bytes: bytes.slice_ref(view.data()),
            };
            if let Some(other) = self.0.insert(name.to_owned(), stored) {
                let problem = format!("the tensor {name:?} is in both {} and {file}", other.file);
                return Err(Diagnostic::invalid(problem).help("download the model again"));
            }
        }
        Ok(())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Takes a tensor out, as `f32`. It is converted when it is read.
    pub(crate) fn take(&mut self, name: &str, wanted: &[usize]) -> Result<Term> {
        let Stored { file, dtype, sizes, bytes } = self.0.remove(name).ok_or_else(|| {
            Diagnostic::invalid(format!("the tensor {name:?} is missing")).help(MISMATCH)
        })?;
        let dtype = match dtype {
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            Dtype::F32 => DType::F32,
            Dtype::F64 => DType::F64,
            other => {
                let problem = format!(
                    "{file}: the tensor {name:?} holds {other}, and not floats of 16 bits or more"
                );
                return Err(Diagnostic::unsupported(problem)
                    .help("convert the model that it was made from, with `quantize`"));
            }
        };
        if sizes != wanted {
            let problem = format!(
                "{file}: the tensor {name:?} has the shape {sizes:?}, but config.json calls for {wanted:?}"
            );
            return Err(Diagnostic::invalid(problem).help(MISMATCH));
        }
        Ok(Term::from(Tensor::from_bytes(dtype, &sizes, bytes)?).convert(DType::F32)?)
    }

    /// Fails if a tensor is left that is not `spare`, since the model would then be computed without it.
    pub(crate) fn finish(self, is_spare: impl Fn(&str) -> bool) -> Result<()> {
        match self.0.iter().find(|(name, _)| !is_spare(name)) {
            Some((name, Stored { file, .. })) => Err(Diagnostic::invalid(format!(
                "{file}: the tensor {name:?} has no place in the model that config.json describes"
            ))
            .help(MISMATCH)),
            None => Ok(()),
        }
    }
}

fn no_weights(folder: &Path) -> Diagnostic {
    let files = files::files(folder);
    let first = |extensions: &[&str]| {
        let mut all = files.iter().filter(|file| !file.ends_with("training_args.bin"));
        let found = all.find(|file| extensions.iter().any(|wanted| has_extension(file, wanted)));
        found.and_then(|file| file.file_name())
    };
    if let Some(name) = first(&["safetensors"]) {
        Diagnostic::invalid(format!("this folder has {name:?}, but neither {WHOLE} nor {INDEX}"))
            .help("download the model again, with its index")
    } else if let Some(name) = first(&["bin", "pt", "pth"]) {
        Diagnostic::unsupported(format!(
            "this folder has only pickled weights, {name:?}, and loading a pickle can run code"
        ))
        .help("load the model with transformers, and write it as safetensors with save_pretrained(FOLDER)")
    } else {
        Diagnostic::invalid(format!("this folder has no weights: neither {WHOLE} nor {INDEX}"))
            .help("download the model with its .safetensors files")
    }
}
