//! The elements of `dense<...>` and `array<...>`.

use std::fmt::{self, Write};

use super::{Float, List, ParseResult, Parser, Quoted};
use crate::tensor::{Bytes, DType, Tensor};
use crate::{Attr, Dense, Type};

/// Beyond this many elements, numbers are written as one hexadecimal string, as MLIR does.
const MAX_LISTED: usize = 100;

/// Elements as they are read.
struct Elements {
    ty: Type,
    dtype: DType,
    bytes: Vec<u8>,
    strings: Vec<Bytes>,
}

impl Elements {
    fn of(ty: Type) -> Option<Self> {
        Some(Self { ty, dtype: ty.dtype()?, bytes: Vec::new(), strings: Vec::new() })
    }

    fn read_one(&mut self, p: &mut Parser<'_>) -> ParseResult<()> {
        if self.dtype == DType::String {
            self.strings.push(p.bytes()?.into());
            return Ok(());
        }
        let Some(part) = self.dtype.complex_part() else { return self.read_number(p, self.dtype) };
        p.expect("(")?;
        self.read_number(p, part)?;
        p.expect(",")?;
        self.read_number(p, part)?;
        p.expect(")")
    }

    fn read_number(&mut self, p: &mut Parser<'_>, dtype: DType) -> ParseResult<()> {
        let bits = if dtype == DType::Bool && !p.sees_number() {
            let value = p.eat("true");
            if !value && !p.eat("false") {
                return p.expected("'true' or 'false'");
            }
            value.into()
        } else {
            let literal = p.literal()?;
            match dtype {
                DType::Bool => (p.integer_of(literal, self.ty)? != 0).into(),
                _ if dtype.is_float() => p.float_bits(literal, dtype)?,
                _ => p.integer_of(literal, self.ty)? as u64,
            }
        };
        self.bytes.extend(&bits.to_le_bytes()[..dtype.size()]);
        Ok(())
    }

    fn read_nested(&mut self, p: &mut Parser<'_>, sizes: &[usize]) -> ParseResult<()> {
        let Some((&size, inner)) = sizes.split_first() else { return self.read_one(p) };
        let start = p.offset();
        match p.nested(|p| p.delimited(["[", "]"], |p| self.read_nested(p, inner)))?.len() {
            found if found == size => Ok(()),
            found => {
                p.fail_at(start, format!("this list has {found} items, but its type says {size}"))
            }
        }
    }

    fn finish(self, p: &Parser<'_>, start: usize, sizes: &[usize]) -> ParseResult<Dense> {
        let is_one = self.strings.len() == 1 || self.bytes.len() == self.dtype.size();
        let stored = if is_one { &[] } else { sizes };
        let tensor = match self.dtype {
            DType::String => Tensor::from_strings(stored, self.strings),
            dtype => Tensor::from_bytes(dtype, stored, self.bytes.into()),
        };
        match tensor.and_then(|tensor| if is_one { tensor.splat(sizes) } else { Ok(tensor) }) {
            Ok(tensor) => {
                Ok(Dense::with_element(tensor, self.ty).expect("the dtype is the type's"))
            }
            Err(error) => p.fail_at(start, error),
        }
    }
}

impl Parser<'_> {
    /// Reads a string of `0x` and two hexadecimal digits per byte.
    pub(super) fn hex_bytes(&mut self) -> ParseResult<Bytes> {
        let start = self.offset();
        match self.raw_string()?.strip_prefix("0x").and_then(|digits| hex::decode(digits).ok()) {
            Some(bytes) => Ok(bytes.into()),
            None => self.fail_at(start, "expected \"0x\" and two hexadecimal digits per byte"),
        }
    }

    /// Reads what follows `dense`, which starts at `start`.
    pub(super) fn dense(&mut self, start: usize) -> ParseResult<Attr> {
        // The type says how to read the elements, but it comes after them.
        let open = self.offset();
        if !self.sees("<") {
            return self.expected("'<'");
        }
        self.skip_brackets()?;
        let spelling = &self.source[start..self.at];
        self.expect(":")?;
        let ty = self.ty()?;
        let plain = ty.shape().filter(|&shape| ty == Type::tensor(shape.clone(), ty.element()));
        let (Some(shape), Some(mut elements)) = (plain, Elements::of(ty.element())) else {
            return Ok(Attr::Opaque(spelling.into(), Some(ty)));
        };
        let Some(sizes) = shape.sizes() else {
            return self.fail_at(start, format!("a dense tensor needs a static shape, not {ty}"));
        };
        let end = std::mem::replace(&mut self.at, open);
        let dense = self.angled(|p| {
            match p.rest().chars().next() {
                Some('>') => {}
                Some('[') => elements.read_nested(p, &sizes)?,
                Some('"') if elements.dtype != DType::String => {
                    return Dense::from_raw(ty, p.hex_bytes()?)
                        .or_else(|why| p.fail_at(start, why));
                }
                _ => elements.read_one(p)?,
            }
            elements.finish(p, start, &sizes)
        })?;
        self.at = end;
        Ok(Attr::Dense(dense))
    }

    /// Reads what follows `array`.
    pub(super) fn dense_array(&mut self) -> ParseResult<Attr> {
        self.angled(|p| {
            let start = p.offset();
            let ty = p.ty()?;
            let Some(mut elements) = Elements::of(ty).filter(|_| ty.shape().is_none()) else {
                return p.fail_at(start, format!("an array cannot hold {ty}"));
            };
            let count = if p.eat(":") { p.separated(|p| elements.read_one(p))?.len() } else { 0 };
            elements.finish(p, start, &[count]).map(Attr::DenseArray)
        })
    }
}

/// The text of each element, in row-major order.
fn spell(tensor: &Tensor) -> Vec<String> {
    if let Some(strings) = tensor.to_strings() {
        return strings.iter().map(|string| Quoted(string).to_string()).collect();
    }
    let float = |bytes: &[u8], dtype| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Float { bits, dtype }
    };
    let dtype = tensor.dtype();
    let bytes = tensor.to_bytes();
    let each = bytes.chunks(dtype.size());
    match dtype.complex_part() {
        Some(part) => each
            .map(|pair| pair.split_at(part.size()))
            .map(|(real, imaginary)| format!("({},{})", float(real, part), float(imaginary, part)))
            .collect(),
        None if dtype.is_float() => each.map(|bytes| float(bytes, dtype).to_string()).collect(),
        None if dtype == DType::Bool => each.map(|byte| (byte[0] != 0).to_string()).collect(),
        None if dtype.is_unsigned() => tensor.to_vec().iter().map(u64::to_string).collect(),
        None => tensor.to_vec().iter().map(i64::to_string).collect(),
    }
}

fn write_nested(f: &mut fmt::Formatter<'_>, items: &[String], sizes: &[usize]) -> fmt::Result {
    let Some((&size, inner)) = sizes.split_first() else { return f.write_str(&items[0]) };
    for (index, row) in items.chunks(items.len() / size).enumerate() {
        f.write_str(if index == 0 { "[" } else { ", " })?;
        write_nested(f, row, inner)?;
    }
    f.write_char(']')
}

pub(super) fn write_dense(
    f: &mut fmt::Formatter<'_>,
    dense: &Dense,
    elide_above: Option<usize>,
) -> fmt::Result {
    let tensor = dense.tensor();
    if elide_above.is_some_and(|limit| tensor.len() > limit) && tensor.uniform().is_none() {
        return write!(f, "dense_resource<__elided__> : {}", dense.ty());
    }
    let tensor = tensor.computed();
    f.write_str("dense<")?;
    if let Some(element) = tensor.uniform() {
        f.write_str(&spell(&element)[0])?;
    } else if tensor.len() > MAX_LISTED && !matches!(tensor.dtype(), DType::Bool | DType::String) {
        write!(f, "\"0x{}\"", hex::encode_upper(Dense::from(tensor).to_raw()))?;
    } else if !tensor.is_empty() {
        write_nested(f, &spell(&tensor), tensor.sizes())?;
    }
    write!(f, "> : {}", dense.ty())
}

pub(super) fn write_dense_array(f: &mut fmt::Formatter<'_>, dense: &Dense) -> fmt::Result {
    let colon = if dense.tensor().is_empty() { "" } else { ": " };
    write!(f, "array<{}{colon}{}>", dense.ty().element(), List(&spell(dense.tensor())))
}
