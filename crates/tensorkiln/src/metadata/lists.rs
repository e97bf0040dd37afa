//! Files of labels and tokens, which have an entry per line.

use std::fs;
use std::path::Path;

use tensorkiln_ir::Diagnostic;

use crate::Error;

pub(super) struct List<'a> {
    pub(super) path: &'a Path,
    pub(super) lines: Vec<String>,
}

impl<'a> List<'a> {
    pub(super) fn read(path: &'a Path) -> Result<Self, Error> {
        let bytes = fs::read(path).map_err(Error::reading(path))?;
        let invalid =
            |problem: &str, help| Error::refused(path, Diagnostic::invalid(problem).help(help));
        let Some(text) = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')) else {
            return Err(invalid("it is not text in UTF-8", "save it in that encoding"));
        };
        // Other white space can be a token.
        let text = text.trim_start_matches('\u{feff}').trim_ascii_end().replace("\r\n", "\n");
        let lines =
            Vec::from_iter(text.split(['\n', '\r']).map(|line| line.trim_ascii().to_owned()));
        match lines.iter().position(String::is_empty) {
            Some(_) if text.is_empty() => Err(invalid("it is empty", "write an entry per line")),
            Some(at) => Err(invalid(
                &format!("line {} is empty", at + 1),
                "the position of a line is its number, so remove it or write a placeholder there",
            )),
            None => Ok(Self { path, lines }),
        }
    }

    /// An error that names this file.
    pub(super) fn error(&self, problem: String, help: &str) -> Diagnostic {
        Diagnostic::options(format!("{} {problem}", self.path.display())).help(help)
    }
}
