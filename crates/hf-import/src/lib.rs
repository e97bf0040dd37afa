//! Reads a language model from a folder as `transformers` saves it, and builds its decoder from `nn` ops. It needs
//! no Python, and never unpickles. Weights stay in their mapped safetensors files.
//!
//! ```no_run
//! use tensorkiln_hf_import::{Decoder, Serving};
//!
//! let decoder = Decoder::open("SmolLM2-135M-Instruct".as_ref())?;
//! let ir = decoder.serving(&Serving::new(1024))?;
//! println!("{ir}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod checkpoint;
mod config;
mod family;
mod files;
mod generation;
mod parameters;
mod rope;
mod signatures;
mod tokenizer;

use std::path::Path;

use tensorkiln_ir::Diagnostic;

use checkpoint::Checkpoint;
use config::Config;
pub use files::{files, is_model};
pub use generation::{Generation, Sampling};
use parameters::Parameters;
pub use signatures::Serving;
pub use tokenizer::Tokenizer;

type Result<T> = std::result::Result<T, Diagnostic>;

/// A decoder-only transformer: its sizes and its weights. The programs that it gives share those weights.
pub struct Decoder {
    config: Config,
    parameters: Parameters,
}

impl Decoder {
    /// Reads `config.json`, and checks that the safetensors files hold just the tensors that it calls for.
    pub fn open(folder: &Path) -> Result<Self> {
        let config = Config::read(folder)?;
        let parameters = Parameters::read(&config, Checkpoint::open(folder)?)?;
        Ok(Self { config, parameters })
    }

    /// The `model_type` of its family, such as `llama`.
    pub fn model_type(&self) -> &'static str {
        self.config.family.model_type
    }

    /// The number of tokens that it has embeddings for.
    pub fn vocabulary(&self) -> usize {
        self.config.vocabulary
    }

    /// The most positions that it was made for.
    pub fn max_positions(&self) -> usize {
        self.config.max_positions
    }

    /// How many tokens its layers with a sliding window attend to, if it has such layers.
    pub fn sliding_window(&self) -> Option<usize> {
        self.config.layers.iter().find_map(|layer| layer.window)
    }

    /// Whether the folder also has a vision tower, which is left out.
    pub fn is_multimodal(&self) -> bool {
        self.config.is_multimodal
    }
}
