//! Reads and writes the `.litertlm` bundles that LiteRT-LM runs: a `.tflite` model, its tokenizer, and how to chat
//! with it. [`ChatTemplate`] translates a Jinja template of `transformers` for that runtime.
//!
//! ```
//! use tensorkiln_litertlm_file::{Backend, Bundle, Metadata};
//!
//! let metadata = Metadata { stop_tokens: vec![2.into()], ..Metadata::default() };
//! let model = b"the bytes of a .tflite file";
//! let [before, after] = Bundle::new(&metadata, "{}", Backend::Cpu).envelope(model.len() as u64);
//! let file = [before.concat(), model.to_vec(), after.concat()].concat();
//!
//! let bundle = Bundle::read(&file.into())?;
//! assert_eq!((&bundle.model()[..], bundle.metadata()?), (&model[..], metadata));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bundle;
mod header;
mod metadata;
mod template;
mod tokenizer;

pub use bundle::{Backend, Bundle, Section, is_bundle};
pub use metadata::{Channel, Metadata, ModelType, Sampler, Token, TokenIds};
pub use template::{ChatTemplate, SpecialTokens};
