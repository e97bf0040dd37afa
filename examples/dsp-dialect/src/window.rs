//! The type `!dsp.window<hann, 400>`.

use std::f64::consts::TAU;
use std::fmt;

use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::text::{ParseResult, Parser};
use tensorkiln_ir::{DialectType, Type};

/// The form of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Curve {
    /// A raised cosine that starts at 0.
    Hann,
    /// A raised cosine that starts at 0.08.
    Hamming,
}

/// A periodic window. All of it is in the type, so a value of it takes no memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// Its form.
    pub curve: Curve,
    /// The number of its samples.
    pub length: usize,
}

impl DialectType for Window {}

impl Curve {
    /// The curve called `name`.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "hann" => Some(Self::Hann),
            "hamming" => Some(Self::Hamming),
            _ => None,
        }
    }
}

impl Window {
    /// The most samples that one may have.
    pub const MAX_LENGTH: usize = 1 << 20;

    /// Its samples.
    pub fn weights(self) -> Tensor {
        let middle = if self.curve == Curve::Hann { 0.5 } else { 0.54 };
        let weight = |at| middle - (1.0 - middle) * (TAU * at as f64 / self.length as f64).cos();
        Tensor::vector(DType::F32, (0..self.length).map(weight).collect())
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let curve = if self.curve == Curve::Hann { "hann" } else { "hamming" };
        write!(f, "!dsp.window<{curve}, {}>", self.length)
    }
}

pub(crate) fn parse(parser: &mut Parser<'_>, mnemonic: &str) -> ParseResult<Option<Type>> {
    if mnemonic != "window" {
        return Ok(None);
    }
    parser.angled(|parser| {
        let Some(curve) = parser.word().and_then(Curve::named) else {
            return parser.fail("a window is hann or hamming");
        };
        parser.expect(",")?;
        match usize::try_from(parser.integer()?) {
            Ok(length @ 1..=Window::MAX_LENGTH) => {
                Ok(Some(Type::dialect(Window { curve, length })))
            }
            _ => parser.fail(format!("a window has from 1 to {} samples", Window::MAX_LENGTH)),
        }
    })
}
