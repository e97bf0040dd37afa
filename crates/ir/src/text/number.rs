//! Numbers, read and written without loss.

use std::fmt;

use super::{ParseResult, Parser};
use crate::tensor::DType;
use crate::{Signedness, Type, TypeKind};

/// A number as it was written, before its type is known.
#[derive(Clone, Copy)]
pub(super) struct Literal<'a> {
    text: &'a str,
    offset: usize,
}

impl Literal<'_> {
    pub(super) fn is_float(self) -> bool {
        !self.is_hex() && self.text.contains(['.', 'e', 'E'])
    }

    fn is_hex(self) -> bool {
        self.text.contains('x')
    }

    fn integer(self) -> Option<i128> {
        match self.text.split_once("0x") {
            Some((sign, digits)) => i128::from_str_radix(&format!("{sign}{digits}"), 16).ok(),
            None => self.text.parse().ok(),
        }
    }
}

impl<'a> Parser<'a> {
    pub(super) fn sees_number(&mut self) -> bool {
        self.rest().starts_with(|c: char| c == '-' || c.is_ascii_digit())
    }

    pub(super) fn literal(&mut self) -> ParseResult<Literal<'a>> {
        let offset = self.offset();
        self.skip("-");
        let digits = if self.skip("0x") {
            self.take_while(|byte| byte.is_ascii_hexdigit())
        } else {
            let whole = self.take_while(|byte| byte.is_ascii_digit());
            if self.skip(".") {
                self.take_while(|byte| byte.is_ascii_digit());
            }
            if self.skip("e") || self.skip("E") {
                self.take_while(|byte| byte.is_ascii_digit() || byte == b'-' || byte == b'+');
            }
            whole
        };
        if digits.is_empty() {
            self.at = offset;
            return self.expected("a number");
        }
        Ok(Literal { text: &self.source[offset..self.at], offset })
    }

    /// Reads `text` if it comes right now, with no space before it.
    pub(super) fn skip(&mut self, text: &str) -> bool {
        let found = self.source[self.at..].starts_with(text);
        self.at += if found { text.len() } else { 0 };
        found
    }

    /// Reads an integer.
    pub fn integer(&mut self) -> ParseResult<i64> {
        let literal = self.literal()?;
        let value = literal.integer().and_then(|value| i64::try_from(value).ok());
        value.map_or_else(|| self.does_not_fit(literal, "a 64-bit integer"), Ok)
    }

    /// Reads a float.
    pub fn float(&mut self) -> ParseResult<f64> {
        let literal = self.literal()?;
        Ok(f64::from_bits(self.float_bits(literal, DType::F64)?))
    }

    /// The value of `literal` in the integer type `ty`. A signless type takes both readings.
    pub(super) fn integer_of(&self, literal: Literal<'_>, ty: Type) -> ParseResult<i64> {
        let (width, signedness) = match *ty.kind() {
            TypeKind::Integer { width, signedness } => (width.clamp(1, 64), signedness),
            _ => (64, Signedness::Signless),
        };
        let half = 1_i128 << (width - 1);
        let range = match signedness {
            Signedness::Signless => -half..2 * half,
            Signedness::Signed => -half..half,
            Signedness::Unsigned => 0..2 * half,
        };
        match literal.integer().filter(|value| range.contains(value)) {
            Some(value) if signedness == Signedness::Signless && value >= half => {
                Ok((value - 2 * half) as i64)
            }
            Some(value) => Ok(value as i64),
            None => self.does_not_fit(literal, ty),
        }
    }

    /// The bits of `literal` in the float type `dtype`. A hexadecimal literal is those bits.
    pub(super) fn float_bits(&self, literal: Literal<'_>, dtype: DType) -> ParseResult<u64> {
        let bits = if literal.is_hex() {
            literal.integer().filter(|bits| bits >> dtype.bits() == 0).map(|bits| bits as u64)
        } else {
            literal.text.parse().ok().map(|value| dtype.float_to_bits(value))
        };
        bits.map_or_else(|| self.does_not_fit(literal, dtype), Ok)
    }

    fn does_not_fit<T>(&self, literal: Literal<'_>, ty: impl fmt::Display) -> ParseResult<T> {
        self.fail_at(literal.offset, format!("{} is not a value of {ty}", literal.text))
    }
}

/// Displays a float so that it reads back to the same bits.
pub(crate) struct Float {
    pub(super) bits: u64,
    pub(super) dtype: DType,
}

impl From<f64> for Float {
    fn from(value: f64) -> Self {
        Self { bits: value.to_bits(), dtype: DType::F64 }
    }
}

impl fmt::Display for Float {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.dtype.float_from_bits(self.bits);
        if !value.is_finite() {
            return write!(f, "0x{:0digits$X}", self.bits, digits = self.dtype.size() * 2);
        }
        let exact = |text: &String| {
            text.parse().is_ok_and(|read| self.dtype.float_to_bits(read) == self.bits)
        };
        let mut spellings = (6..16).map(|decimals| format!("{value:.decimals$e}"));
        let text = spellings.find(exact).unwrap_or_else(|| format!("{value:.16e}"));
        let (mantissa, exponent) = text.split_once('e').ok_or(fmt::Error)?;
        write!(f, "{mantissa}e{:+03}", exponent.parse::<i32>().map_err(|_| fmt::Error)?)
    }
}
