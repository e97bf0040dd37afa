//! The inputs of a text classifier: BERT's word pieces, or the words between the matches of a regular expression.

use regex_lite::Regex;
use serde_json::{Value, json};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{self as ir, Diagnostic, Ir};
use tensorkiln_tfl::builtin::Opcode;

use super::lists::List;
use super::ports::{
    OTHER_TASK, check_type, dims, has_word, is_single, known, wrong_count, wrong_type,
};
use super::tasks::features;
use super::{Draft, INPUTS};
use crate::TensorSummary;

/// MediaPipe finds BERT's inputs by these names.
const BERT_INPUTS: [&str; 3] = ["ids", "mask", "segment_ids"];
const DELIMITERS: &str = r"[^\w\']+";
const UNKNOWN: &str = "<UNKNOWN>";
/// How many casts and reshapes are followed from the ids to their table.
const MAX_STEPS: usize = 4;

impl<'a> Draft<'a> {
    /// A subgraph's description with its inputs, and the oldest parser that knows its fields.
    pub(super) fn text_inputs(
        &mut self,
        inputs: &[TensorSummary],
    ) -> Result<(Value, &'static str), Diagnostic> {
        let given = &self.sources.options.metadata;
        if let [input] = inputs
            && input.ty.dtype() == Some(DType::String)
            && given.vocabulary.is_none()
        {
            return Ok((json!({ INPUTS: [features("text")] }), "1.0.0"));
        } else if ![1, 3].contains(&inputs.len()) {
            return Err(wrong_count(inputs, "input", "1, or BERT's ids, mask and segments"));
        }
        for input in inputs {
            let wanted = match dims(input) {
                [batch, length] if is_single(batch) && Some(length) == dims(&inputs[0]).last() => {
                    None
                }
                [batch, _] if is_single(batch) => Some("one length for all inputs"),
                _ => Some("tokens as [1, length]"),
            };
            wanted.map_or(Ok(()), |wanted| {
                Err(wrong_type(input, "input", wanted).help(OTHER_TASK))
            })?;
            check_type(input, "input", &[DType::I32], "export the model with inputs of int32")?;
        }
        let Some(vocabulary) = &self.sources.vocabulary else {
            return Err(Diagnostic::options("nothing says how text becomes its tokens")
                .help("pass `vocabulary`"));
        };
        match inputs {
            [input] => Ok((self.words(input, vocabulary)?, "1.2.1")),
            _ => Ok((self.word_pieces(inputs, vocabulary)?, "1.1.0")),
        }
    }

    fn word_pieces(
        &mut self,
        inputs: &[TensorSummary],
        vocabulary: &List<'_>,
    ) -> Result<Value, Diagnostic> {
        if self.sources.options.metadata.delimiter_regex.is_some() {
            return Err(Diagnostic::options(
                "`delimiter_regex` does not apply to BERT's three inputs",
            )
            .help("leave it out"));
        }
        let guess = |at: usize| match &inputs[at] {
            input if has_word(input, &["mask"]) => Some(1),
            input if has_word(input, &["type", "segment"]) => Some(2),
            _ => Some(0),
        };
        let positions = self.positions(inputs, &BERT_INPUTS, &guess)?;
        let tokens = &vocabulary.lines;
        if let Some(missing) =
            ["[CLS]", "[SEP]", "[UNK]"].iter().find(|&own| !tokens.iter().any(|token| token == own))
        {
            return Err(vocabulary.error(
                format!("has no line {missing}"),
                "give the vocab.txt of a BERT tokenizer",
            ));
        }
        self.check_table(positions[0], tokens.len() - 1, vocabulary)?;
        self.note_capitals(tokens.iter().map(String::as_str));
        let mut described = vec![Value::Null; positions.len()];
        positions.iter().zip(BERT_INPUTS).for_each(|(&at, name)| described[at] = features(name));
        let file = self.attach_lines(tokens, "vocab.txt", "VOCABULARY");
        let tokenizer =
            json!({ "options_type": "BertTokenizerOptions", "options": { "vocab_file": file } });
        Ok(json!({ INPUTS: described, "input_process_units": [tokenizer] }))
    }

    fn words(&mut self, input: &TensorSummary, vocabulary: &List<'_>) -> Result<Value, Diagnostic> {
        known(input, dims(input)[1])?;
        self.positions(std::slice::from_ref(input), &BERT_INPUTS[..1], &|_| Some(0))?;
        let pattern =
            self.sources.options.metadata.delimiter_regex.as_deref().unwrap_or(DELIMITERS);
        check_delimiters(pattern)?;
        let words = numbered(vocabulary)?;
        if !words.iter().any(|&(word, _)| word == UNKNOWN) {
            let help = "give that name to the id of unknown words; a model of BERT's word pieces needs three inputs";
            return Err(vocabulary.error(format!("has no word {UNKNOWN}"), help));
        }
        self.check_table(0, words.iter().map(|&(_, id)| id).max().unwrap_or(0), vocabulary)?;
        let lines = Vec::from_iter(words.iter().map(|(word, id)| format!("{word} {id}")));
        let file = self.attach_lines(&lines, "vocab.txt", "VOCABULARY");
        let options = json!({ "delim_regex_pattern": pattern, "vocab_file": file });
        let mut described = features("text");
        described["process_units"] =
            json!([{ "options_type": "RegexTokenizerOptions", "options": options }]);
        Ok(json!({ INPUTS: [described] }))
    }

    /// Fails if the embedding table of the input at `position` has no row for the `greatest` id.
    fn check_table(
        &self,
        position: usize,
        greatest: usize,
        vocabulary: &List<'_>,
    ) -> Result<(), Diagnostic> {
        let ids = self
            .ir
            .body(Func::all_public(self.ir)[0])
            .map(|body| self.ir.arguments(body)[position]);
        match ids.and_then(|ids| table_rows(self.ir, ids, MAX_STEPS)) {
            Some(rows) if rows <= greatest => Err(vocabulary.error(
                format!(
                    "has ids up to {greatest}, but the model's embedding table has {rows} rows"
                ),
                "give the vocabulary that the model was trained with",
            )),
            _ => Ok(()),
        }
    }

    fn note_capitals<'t>(&mut self, mut tokens: impl Iterator<Item = &'t str>) {
        if tokens.any(|token| {
            !token.starts_with(['[', '<']) && token.contains(|c: char| c.is_ascii_uppercase())
        }) {
            self.notes.push(
                "the vocabulary has capitals, but MediaPipe gives BERT its text in lower case"
                    .to_owned(),
            );
        }
    }
}

/// Each word with its id, which follows it on its line or else is its position.
fn numbered<'a>(vocabulary: &'a List<'_>) -> Result<Vec<(&'a str, usize)>, Diagnostic> {
    let fields = |line: &'a str| Vec::from_iter(line.split_ascii_whitespace());
    let has_ids = fields(&vocabulary.lines[0]).len() > 1;
    let word = |(at, line): (usize, &'a String)| {
        let entry = match fields(line)[..] {
            [word] if !has_ids => Some((word, at)),
            [word, id] if has_ids => {
                id.parse::<i32>().ok().and_then(|id| Some((word, id.try_into().ok()?)))
            }
            _ => None,
        };
        let help = "give each line a word, or each a word, a space and its id";
        entry.ok_or_else(|| vocabulary.error(format!("has {line:?} in line {}", at + 1), help))
    };
    vocabulary.lines.iter().enumerate().map(word).collect()
}

fn check_delimiters(pattern: &str) -> Result<(), Diagnostic> {
    // RE2 has Unicode classes, for which any other class will do here.
    let classes = Regex::new(r"\\[pP](\{\^?\w+\}|\w)").expect("it is valid");
    let problem = match Regex::new(&classes.replace_all(pattern, r"\w")) {
        Err(error) => format!("is no regular expression: {error}"),
        Ok(regex)
            if ["", "a", " ", "a b"]
                .iter()
                .any(|text| regex.find_iter(text).any(|found| found.is_empty())) =>
        {
            "matches the empty text, on which MediaPipe never ends".to_owned()
        }
        Ok(_) => return Ok(()),
    };
    Err(Diagnostic::options(format!("`delimiter_regex` {problem}"))
        .help(format!("the default is {DELIMITERS}")))
}

/// The rows of the table in which `ids` are looked up.
fn table_rows(ir: &Ir, ids: ir::Value, steps: usize) -> Option<usize> {
    ir.uses(ids).find_map(|used| {
        let table = match (Opcode::of(ir, used.user)?, used.index()) {
            (Opcode::Gather, 1) if ir.attrs(used.user).get("axis") == Some(0_i32) => 0,
            (Opcode::EmbeddingLookup, 0) => 1,
            (Opcode::Cast | Opcode::Reshape, 0) => {
                return table_rows(ir, ir.result(used.user), steps.checked_sub(1)?);
            }
            _ => return None,
        };
        ir.ty(ir.operands(used.user)[table]).shape()?.dims().ok()?.first()?.get()
    })
}
