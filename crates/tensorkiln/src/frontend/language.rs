//! Language models: Hugging Face folders, and the `.litertlm` bundles of LiteRT-LM.

use std::path::PathBuf;

use tensorkiln_hf_import::{self as hf, Decoder};
use tensorkiln_ir::{Diagnostic, Dialect, Ir, Registry};
use tensorkiln_litertlm_file::{Bundle, is_bundle};

use super::tflite::Tflite;
use super::{Frontend, Source};
use crate::{Decoding, Error, Selection};

pub(crate) struct HuggingFace;

/// A conversion builds the decoder itself, for its options. This gives the default signatures, with fixed sizes.
impl Frontend for HuggingFace {
    fn description(&self) -> &'static str {
        "a Hugging Face folder"
    }

    fn recognizes(&self, source: &Source) -> Result<bool, Diagnostic> {
        let path = source.path();
        if path.ends_with("config.json")
            || path.extension().is_some_and(|ending| ending == "safetensors")
        {
            let error = Diagnostic::invalid("this is only a part of a Hugging Face model");
            return Err(error.help("give its folder"));
        }
        Ok(source.is_folder() && hf::is_model(path))
    }

    fn import(&self, source: &Source, _: &Registry, selection: &Selection) -> Result<Ir, Error> {
        let read = || {
            let decoder = Decoder::open(source.path())?;
            let mut ir = decoder.serving(&Decoding::default().serving(&decoder))?;
            selection.apply(&mut ir).map(|()| ir)
        };
        read().map_err(|error| Error::refused(source.path(), error))
    }

    fn dialects(&self) -> Vec<&'static Dialect> {
        vec![&tensorkiln_nn::DIALECT]
    }

    fn files(&self, source: &Source) -> Vec<PathBuf> {
        hf::files(source.path())
    }
}

pub(super) struct Litertlm;

impl Frontend for Litertlm {
    fn description(&self) -> &'static str {
        "a .litertlm bundle"
    }

    fn recognizes(&self, source: &Source) -> Result<bool, Diagnostic> {
        Ok(is_bundle(source.bytes()))
    }

    fn import(
        &self,
        source: &Source,
        registry: &Registry,
        selection: &Selection,
    ) -> Result<Ir, Error> {
        Tflite.import(&model_of(&read_bundle(source)?, source), registry, selection)
    }
}

pub(crate) fn read_bundle(source: &Source) -> Result<Bundle, Error> {
    Bundle::read(source.bytes()).map_err(|error| Error::refused(source.path(), error))
}

/// The `.tflite` file in `bundle`, under the name of its `source`.
pub(crate) fn model_of(bundle: &Bundle, source: &Source) -> Source {
    Source::in_memory(source.path(), bundle.model().clone())
}
