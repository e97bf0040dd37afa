//! Texts as passages of tokens, on which a model is calibrated or verified.

use std::fs;
use std::path::Path;

use tensorkiln_hf_import::Tokenizer;
use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::tensor::{DType, Tensor};

use crate::arrays::is_array_file;
use crate::{Calibration, Error, Verification};

/// What `verify` runs unless it is given a text.
const BUILT_IN: &str = include_str!("passage.txt");
/// The tokens that one call of the forward pass takes.
pub(super) const PASSAGE: usize = 128;
/// The quantizer has time for no more.
const MAX_CALIBRATED: usize = 64;
const MAX_VERIFIED: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub(super) tokenizer: &'a Tokenizer,
    pub(super) vocabulary: usize,
}

/// Whether `path` names a text file, as opposed to arrays or a folder of them.
pub(super) fn is_text(path: &Path) -> bool {
    !path.is_dir() && !is_array_file(path)
}

impl Reader<'_> {
    /// Arrays stay as they are, and must then hold the `tokens` of passages.
    pub(super) fn to_calibrate(
        self,
        samples: &Calibration,
        model: &Path,
    ) -> Result<Calibration, Error> {
        let path = match samples {
            Calibration::Files(path) if is_text(path) => path,
            arrays => return Ok(arrays.clone()),
        };
        let call = |tokens| {
            let tensor = Tensor::from_values(DType::I32, &[1, PASSAGE], tokens);
            Ok(vec![(
                "tokens".to_owned(),
                tensor.map_err(|error| Error::refused(model, Diagnostic::from(error)))?,
            )])
        };
        let passages = self.passages(&read(path)?, path, MAX_CALIBRATED)?;
        passages.into_iter().map(call).collect::<Result<_, _>>().map(Calibration::Calls)
    }

    pub(super) fn to_verify(
        self,
        inputs: &Verification,
        model: &Path,
    ) -> Result<Vec<Vec<i64>>, Error> {
        match inputs {
            Verification::Random => self.passages(&normalized(BUILT_IN), model, MAX_VERIFIED),
            Verification::Inputs(path) if is_text(path) => {
                self.passages(&read(path)?, path, MAX_VERIFIED)
            }
            Verification::Inputs(path) => Err(Error::unsuitable(
                path,
                "a language model is verified on a text",
                "give a text file, or none",
            )),
        }
    }

    /// Up to `most` passages, evenly spread over `text`. Each starts as the tokenizer starts a text.
    fn passages(self, text: &str, origin: &Path, most: usize) -> Result<Vec<Vec<i64>>, Error> {
        let tokens = self.tokenizer.encode(text).map_err(|error| Error::refused(origin, error))?;
        let start = Vec::from_iter(self.tokenizer.start_token);
        if let Some(token) =
            tokens.iter().chain(&start).find(|&&token| token as usize >= self.vocabulary)
        {
            let problem = format!(
                "the tokenizer gives the token {token}, but the model has only {}",
                self.vocabulary
            );
            return Err(Error::unsuitable(
                origin,
                problem,
                "use the tokenizer that the model was trained with",
            ));
        }
        let all = Vec::from_iter(tokens.chunks_exact(PASSAGE - start.len()));
        if all.is_empty() {
            let problem =
                format!("the text has {} tokens, and a passage needs {}", tokens.len(), PASSAGE);
            return Err(Error::unsuitable(origin, problem, "give a text of a few thousand words"));
        }
        let count = most.min(all.len());
        let passage = |at: usize| {
            start.iter().chain(all[at * all.len() / count]).map(|&token| token.into()).collect()
        };
        Ok((0..count).map(passage).collect())
    }
}

fn read(path: &Path) -> Result<String, Error> {
    Ok(normalized(&fs::read_to_string(path).map_err(Error::reading(path))?))
}

/// `text` without the byte-order mark and the CRLF that editors and Git write on Windows.
fn normalized(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}
