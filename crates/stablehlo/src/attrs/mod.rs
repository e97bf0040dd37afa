//! The dialect's attributes: lists of integers, keywords, and records of named fields.

mod conv_dims;
mod keyword;
mod lists;
mod record;

pub(crate) use conv_dims::{parse_layouts, spell_layouts};
pub use keyword::*;
pub use lists::{Flags, Ints, Pairs};
pub use record::*;

use tensorkiln_ir::Attr;
use tensorkiln_ir::text::{ParseResult, Parser};

pub(crate) fn parse(p: &mut Parser<'_>, mnemonic: &str) -> ParseResult<Option<Attr>> {
    if let Some(vocabulary) = VOCABULARIES.iter().find(|vocabulary| vocabulary.mnemonic == mnemonic)
    {
        let word = |p: &mut Parser<'_>| vocabulary.parse(p);
        return if p.sees("<") { p.angled(word) } else { word(p) }.map(Some);
    }
    SCHEMAS
        .iter()
        .find(|schema| schema.mnemonic == mnemonic)
        .map(|schema| schema.parse(p))
        .transpose()
}
