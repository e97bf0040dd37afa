//! The decoder through which a dialect's codec reads attributes and types.

use super::tables::{Entry, Tables, lookup};
use super::wire::{Input, corrupt};
use super::{Error, Result, builtin};
use crate::tensor::{Bytes, Dim, Shape};
use crate::text::{self, MAX_NESTING};
use crate::{Attr, Attrs, Dense, Location, Type, TypeKind};

/// Entries can refer to one entry several times, so a small file could expand exponentially.
const MAX_SHARED_PARTS: usize = 1 << 20;

/// A decoded entry. MLIR stores locations in the table of attributes.
#[derive(Clone)]
pub(super) enum Item {
    Attr(Attr),
    Location(Location),
    Type(Type),
}

/// Reads the parts of one attribute or type.
pub struct Decoder<'a> {
    tables: &'a Tables<'a>,
    pub(super) input: Input,
    dialect: &'a str,
    /// How many entries are being read around this one.
    outer: usize,
    /// How deeply the entries that it has referred to nest.
    inner: usize,
    /// How many entries those are, with each counted wherever it is used.
    parts: usize,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(tables: &'a Tables<'a>, input: Input) -> Self {
        Self { tables, input, dialect: "", outer: 0, inner: 0, parts: 0 }
    }

    pub(super) fn tables(&self) -> &'a Tables<'a> {
        self.tables
    }

    /// Fails on a kind of attribute or type that the codec does not know.
    pub fn unknown<T>(&self, what: &str, kind: u64) -> Result<T> {
        Err(Error::Unsupported(format!(
            "{what} kind {kind} of the dialect '{}' is not known; the file may be corrupt, or too new",
            self.dialect
        )))
    }

    /// Reads a byte.
    pub fn byte(&mut self) -> Result<u8> {
        self.input.byte()
    }

    /// Reads an unsigned number.
    pub fn number(&mut self) -> Result<u64> {
        self.input.number()
    }

    /// Reads a signed number.
    pub fn signed(&mut self) -> Result<i64> {
        self.input
            .flagged()
            .map(|(magnitude, is_negative)| magnitude as i64 ^ -i64::from(is_negative))
    }

    /// Reads an `f64`.
    pub fn double(&mut self) -> Result<f64> {
        Ok(f64::from_bits(self.signed()? as u64))
    }

    /// Reads a count and that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    /// Reads the sizes of a tensor.
    pub fn shape(&mut self) -> Result<Shape> {
        Ok(Shape::new(self.list(Self::signed)?.into_iter().map(Dim::from_signed)))
    }

    /// Reads a reference to a string.
    pub fn string(&mut self) -> Result<Bytes> {
        self.tables.string(self.number()?).cloned()
    }

    /// Reads a length and that many bytes, which are not copied.
    pub fn blob(&mut self) -> Result<Bytes> {
        Ok(self.input.sized()?.rest().clone())
    }

    /// Reads a type and a number of that type.
    pub fn scalar(&mut self) -> Result<Attr> {
        let ty = self.ty()?;
        let Some(dtype) = ty.dtype().filter(|dtype| dtype.is_real() && ty.shape().is_none()) else {
            return Err(Error::Unsupported(format!("a number of type {ty} is not supported")));
        };
        let bits = if dtype.bits() <= 8 { self.byte()?.into() } else { self.signed()? };
        let unused = if dtype.is_signed() { 64 - dtype.bits() } else { 0 };
        Ok(match dtype.bits() {
            1 => Attr::Bool(bits != 0),
            _ if dtype.is_float() => Attr::Float(dtype.float_from_bits(bits as u64).to_bits(), ty),
            _ => Attr::Int(bits << unused >> unused, ty),
        })
    }

    /// Reads a tensor type and the raw form of its elements.
    pub fn dense(&mut self) -> Result<Attr> {
        Ok(Attr::Dense(Dense::from_raw(self.ty()?, self.blob()?)?))
    }

    /// Reads pairs of a name and an attribute.
    pub fn dictionary(&mut self) -> Result<Attrs> {
        let entries = self.list(|this| Ok((this.name()?, this.attr()?)))?;
        Ok(Attrs::from_iter(entries))
    }

    /// Reads an encoding, a shape and an element type.
    pub fn tensor_type(&mut self, is_encoded: bool) -> Result<Type> {
        let encoding =
            if is_encoded { Some(crate::intern(&self.attr()?.to_string())) } else { None };
        let shape = self.shape()?;
        Ok(TypeKind::Tensor { shape, element: self.element()?, encoding }.into())
    }

    /// Reads a reference to a type that a tensor can hold.
    pub fn element(&mut self) -> Result<Type> {
        let element = self.ty()?;
        if element.can_be_element() {
            Ok(element)
        } else {
            corrupt(format!("a tensor cannot hold {element}"))
        }
    }

    /// Reads a reference to a type.
    pub fn ty(&mut self) -> Result<Type> {
        let index = self.number()?;
        self.type_at(index)
    }

    /// Reads a reference to an attribute.
    pub fn attr(&mut self) -> Result<Attr> {
        let index = self.number()?;
        self.attr_at(index)
    }

    /// Reads a reference to an attribute that may be absent.
    pub fn optional_attr(&mut self) -> Result<Option<Attr>> {
        let (index, is_present) = self.input.flagged()?;
        is_present.then(|| self.attr_at(index)).transpose()
    }

    /// Reads a reference to a string attribute.
    pub fn name(&mut self) -> Result<String> {
        let Attr::String(bytes) = self.attr()? else { return corrupt("a name is not a string") };
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub(super) fn location(&mut self) -> Result<Location> {
        let entry = lookup(&self.tables.attrs, self.number()?, "attribute")?;
        let Item::Location(location) = self.resolve(entry, false)? else {
            return corrupt("a location is not one");
        };
        Ok(location)
    }

    pub(super) fn type_at(&mut self, index: u64) -> Result<Type> {
        let Item::Type(ty) = self.resolve(lookup(&self.tables.types, index, "type")?, true)? else {
            return corrupt("a type is not one");
        };
        Ok(ty)
    }

    fn attr_at(&mut self, index: u64) -> Result<Attr> {
        match self.resolve(lookup(&self.tables.attrs, index, "attribute")?, false)? {
            Item::Attr(attr) => Ok(attr),
            Item::Location(location) => Ok(text::location_attr(&location)),
            Item::Type(ty) => Ok(Attr::Type(ty)),
        }
    }

    fn resolve(&mut self, entry: &'a Entry, is_type: bool) -> Result<Item> {
        let too_deep = || corrupt(format!("it nests more than {MAX_NESTING} levels deep"));
        let (item, [depth, parts]) = match entry.decoded.get() {
            Some(decoded) => decoded,
            None if self.outer == MAX_NESTING => return too_deep(),
            None => {
                let tables = self.tables;
                let dialect = &self.tables.dialects[entry.dialect];
                let mut nested = Self {
                    tables,
                    input: entry.bytes.clone(),
                    dialect,
                    outer: self.outer + 1,
                    inner: 0,
                    parts: 0,
                };
                let item =
                    if entry.is_text { nested.text(is_type)? } else { nested.encoded(is_type)? };
                // Locations bound themselves.
                let parts = if matches!(item, Item::Location(_)) { 0 } else { nested.parts };
                if parts > entry.bytes.rest().len() + MAX_SHARED_PARTS {
                    return corrupt("an attribute or type repeats its parts too often");
                }
                entry.decoded.get_or_init(|| (item, [nested.inner + 1, parts + 1]))
            }
        };
        if *depth > MAX_NESTING {
            return too_deep();
        }
        self.inner = self.inner.max(*depth);
        self.parts = self.parts.saturating_add(*parts);
        Ok(item.clone())
    }

    fn text(&self, is_type: bool) -> Result<Item> {
        let spelling = String::from_utf8_lossy(self.input.rest());
        let mut p = text::Parser::new(self.tables.registry, "", spelling.trim_end_matches('\0'));
        let item = if is_type { p.ty().map(Item::Type) } else { p.attr().map(Item::Attr) };
        item.or_else(|error| corrupt(error.message))
    }

    fn encoded(&mut self, is_type: bool) -> Result<Item> {
        let kind = self.number()?;
        let codec = self.tables.codec(self.dialect);
        if is_type {
            return (codec.read_type)(self, kind).map(Item::Type);
        }
        if self.dialect == "builtin"
            && let Some(location) = builtin::read_location(self, kind)?
        {
            return Ok(Item::Location(location));
        }
        (codec.read_attr)(self, kind).map(Item::Attr)
    }
}
