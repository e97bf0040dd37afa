//! Enum attributes, such as `#stablehlo<comparison_direction GT>`.

use std::fmt;

use tensorkiln_ir::op::ShortForm;
use tensorkiln_ir::text::{ParseResult, Parser};
use tensorkiln_ir::{Attr, AttrValue, DialectAttr};

/// The words of one kind of attribute, in the order in which bytecode numbers them.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Vocabulary {
    pub(crate) mnemonic: &'static str,
    /// The number of the first word.
    first: u64,
    words: &'static [&'static str],
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Keyword {
    pub(crate) vocabulary: &'static Vocabulary,
    position: usize,
}

impl Vocabulary {
    pub(crate) fn numbered(&'static self, number: u64) -> Option<Attr> {
        let position = usize::try_from(number.checked_sub(self.first)?).ok()?;
        (position < self.words.len()).then(|| Attr::dialect(Keyword { vocabulary: self, position }))
    }

    pub(super) fn parse(&'static self, p: &mut Parser<'_>) -> ParseResult<Attr> {
        match self.words.iter().position(|word| p.eat(word)) {
            Some(position) => Ok(Attr::dialect(Keyword { vocabulary: self, position })),
            None => p.expected(format_args!("one of {}", self.words.join(", "))),
        }
    }
}

impl Keyword {
    pub(crate) fn number(&self) -> u64 {
        self.vocabulary.first + self.position as u64
    }

    fn word(&self) -> &'static str {
        self.vocabulary.words[self.position]
    }
}

impl DialectAttr for Keyword {}

impl fmt::Display for Keyword {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.vocabulary.mnemonic, self.word()) {
            (mnemonic @ "result_accuracy_mode", word) => write!(f, "#stablehlo.{mnemonic}<{word}>"),
            (mnemonic, word) => write!(f, "#stablehlo<{mnemonic} {word}>"),
        }
    }
}

macro_rules! keywords {
    ($($(#[$doc:meta])* $name:ident $mnemonic:literal from $first:literal { $($variant:ident $word:literal),+ })*) => {
        pub(super) const VOCABULARIES: &[&Vocabulary] = &[$($name::VOCABULARY),*];
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub enum $name {
                $(#[doc = concat!("`", $word, "`")] $variant),+
            }

            impl $name {
                pub(crate) const VOCABULARY: &Vocabulary =
                    &Vocabulary { mnemonic: $mnemonic, first: $first, words: &[$($word),+] };
            }

            impl AttrValue for $name {
                const SHORT: Option<ShortForm> = Some(ShortForm {
                    parse: |p| Self::VOCABULARY.parse(p),
                    print: |attr| Some(attr.downcast::<Keyword>()?.word().to_owned()),
                });

                fn description() -> String {
                    format!("#stablehlo<{} {}>", $mnemonic, [$($word),+].join("|"))
                }

                fn from_attr(attr: &Attr) -> Option<Self> {
                    let keyword: &Keyword = attr.downcast()?;
                    (keyword.vocabulary.mnemonic == $mnemonic).then(|| [$(Self::$variant),+][keyword.position])
                }

                fn into_attr(self) -> Attr {
                    Attr::dialect(Keyword { vocabulary: Self::VOCABULARY, position: self as usize })
                }
            }
        )*
    };
}

keywords! {
    /// The relation that a comparison tests.
    Direction "comparison_direction" from 0 { Eq "EQ", Ne "NE", Ge "GE", Gt "GT", Le "LE", Lt "LT" }
    /// The order in which a comparison reads its operands.
    Order "comparison_type" from 0 {
        Natural "NOTYPE", Float "FLOAT", Total "TOTALORDER", Signed "SIGNED", Unsigned "UNSIGNED"
    }
    /// How precisely hardware should multiply. Every choice is computed in full precision here.
    Precision "precision" from 0 { Default "DEFAULT", High "HIGH", Highest "HIGHEST" }
    /// A kind of Fourier transform.
    FftType "fft_type" from 0 { Forward "FFT", Inverse "IFFT", Real "RFFT", InverseReal "IRFFT" }
    /// A generator of random bits.
    RngAlgorithm "rng_algorithm" from 0 { Default "DEFAULT", ThreeFry "THREE_FRY", Philox "PHILOX" }
    /// A distribution of random numbers.
    RngDistribution "rng_distribution" from 1 { Uniform "UNIFORM", Normal "NORMAL" }
    /// What a triangular solve does to its matrix first.
    Transposition "transpose" from 1 { None "NO_TRANSPOSE", Transpose "TRANSPOSE", Adjoint "ADJOINT" }
    /// How an [`Accuracy`](super::Accuracy) is stated.
    AccuracyMode "result_accuracy_mode" from 0 { Default "DEFAULT", Highest "HIGHEST", Tolerance "TOLERANCE" }
}
