//! The encoder through which a dialect's codec writes attributes and types, and the tables that it fills.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::wire::{Output, section};
use super::{Error, Result, builtin};
use crate::dialects::builtin::DIALECT as BUILTIN;
use crate::tensor::{Bytes, Dim};
use crate::{Attr, Attrs, Dense, Dialect, Location, LocationKind, Type};

/// Attributes or types, each with the number of its dialect and whether it is text.
#[derive(Default)]
struct Entries {
    list: Vec<(usize, bool, Output)>,
    numbers: FxHashMap<(usize, bool, Vec<u8>), u64>,
}

/// The tables of a file while it is written. What is added twice is stored once.
#[derive(Default)]
pub(super) struct Pool {
    strings: IndexSet<Bytes, FxBuildHasher>,
    dialects: IndexSet<&'static str, FxBuildHasher>,
    op_names: IndexSet<&'static str, FxBuildHasher>,
    attrs: Entries,
    types: Entries,
    /// A location's parts are shared, so it is known by its address.
    locations: FxHashMap<Option<*const LocationKind>, u64>,
}

/// Writes the parts of one attribute or type.
pub struct Encoder<'a> {
    pool: &'a mut Pool,
    out: Output,
    /// The dialect in whose encodings the attributes and types that it refers to are written.
    dialect: &'static Dialect,
}

impl Pool {
    pub(super) fn op_name(&mut self, name: &'static str) -> u64 {
        self.op_names.insert_full(name).0 as u64
    }

    fn string(&mut self, text: &[u8]) -> u64 {
        self.strings.insert_full(Bytes::copy_from_slice(text)).0 as u64
    }

    /// Adds what `write` encodes on behalf of `owner`, or else `text`.
    fn entry(
        &mut self,
        is_type: bool,
        [owner, dialect]: [&'static Dialect; 2],
        write: impl FnOnce(&mut Encoder<'_>) -> Result<()>,
        text: impl FnOnce() -> String,
    ) -> Result<u64> {
        let mut encoder = Encoder { pool: self, out: Output::default(), dialect };
        write(&mut encoder)?;
        let mut out = encoder.out;
        let owner = self.dialects.insert_full(owner.name).0;
        let is_text = out.len() == 0;
        if is_text {
            out.bytes((text() + "\0").as_bytes());
        }
        let Entries { list, numbers } = if is_type { &mut self.types } else { &mut self.attrs };
        let next = list.len() as u64;
        let number = out
            .as_bytes()
            .map_or(next, |bytes| *numbers.entry((owner, is_text, bytes.to_vec())).or_insert(next));
        if number == next {
            list.push((owner, is_text, out));
        }
        Ok(number)
    }

    pub(super) fn attr(&mut self, dialect: &'static Dialect, attr: &Attr) -> Result<u64> {
        let own = dialect.bytecode.and_then(|codec| codec.write_attr);
        let (dialect, write) =
            own.map_or((&BUILTIN, builtin::write_attr as _), |write| (dialect, write));
        self.entry(false, [dialect; 2], |encoder| write(encoder, attr), || attr.to_string())
    }

    pub(super) fn ty(&mut self, dialect: &'static Dialect, ty: Type) -> Result<u64> {
        match dialect.bytecode.and_then(|codec| codec.write_type) {
            Some(write) => {
                self.entry(true, [dialect; 2], |encoder| write(encoder, ty), || ty.to_string())
            }
            None => self.entry(true, [&BUILTIN; 2], |_| Ok(()), || ty.to_string()),
        }
    }

    /// The attributes of an op of `dialect`. The dictionary and its keys are always MLIR's own.
    pub(super) fn dictionary(&mut self, dialect: &'static Dialect, attrs: &Attrs) -> Result<u64> {
        let write = |encoder: &mut Encoder<'_>| {
            encoder.number(builtin::DICTIONARY).number(attrs.iter().count() as u64);
            for (name, attr) in attrs.iter() {
                let key = encoder.pool.attr(&BUILTIN, &name.into())?;
                encoder.number(key).attr(attr)?;
            }
            Ok(())
        };
        self.entry(false, [&BUILTIN, dialect], write, String::new)
    }

    pub(super) fn location(&mut self, location: &Location) -> Result<u64> {
        let address = location.kind().map(std::ptr::from_ref);
        if let Some(&number) = self.locations.get(&address) {
            return Ok(number);
        }
        let number = self.entry(
            false,
            [&BUILTIN; 2],
            |encoder| builtin::write_location(encoder, location),
            String::new,
        )?;
        Ok(*self.locations.entry(address).or_insert(number))
    }

    /// Appends the sections of the tables to `file`.
    pub(super) fn finish(mut self, file: &mut Output) {
        let mut names = Output::default();
        let mut groups = Output::default();
        for name in std::mem::take(&mut self.op_names) {
            let (dialect, short) = name.split_once('.').unwrap_or((name, ""));
            groups.number(self.dialects.insert_full(dialect).0 as u64);
            groups.list(&[self.string(short.as_bytes())]);
        }
        let dialects = std::mem::take(&mut self.dialects);
        names.list(&dialects.iter().map(|name| self.string(name.as_bytes())).collect::<Vec<_>>());
        names.append(groups);
        file.section(section::DIALECTS, names);

        let mut sizes = Output::default();
        let mut contents = Output::default();
        sizes.number(self.attrs.list.len() as u64);
        sizes.number(self.types.list.len() as u64);
        for (dialect, is_text, entry) in self.attrs.list.into_iter().chain(self.types.list) {
            sizes.number(dialect as u64);
            sizes.number(1);
            sizes.flagged(entry.len(), !is_text);
            contents.append(entry);
        }
        file.section(section::ENTRY_SIZES, sizes);
        file.section(section::ENTRIES, contents);

        let mut strings = Output::default();
        strings
            .list(&self.strings.iter().rev().map(|text| text.len() as u64 + 1).collect::<Vec<_>>());
        self.strings.iter().for_each(|text| strings.bytes(&[&text[..], &[0]].concat()));
        file.section(section::STRINGS, strings);
    }
}

/// Each method writes what its namesake on [`Decoder`](super::Decoder) reads.
impl Encoder<'_> {
    /// Writes an unsigned number.
    pub fn number(&mut self, number: u64) -> &mut Self {
        self.out.number(number);
        self
    }

    /// Writes a signed number.
    pub fn signed(&mut self, number: i64) -> &mut Self {
        self.number((number << 1 ^ number >> 63) as u64)
    }

    /// Writes the bits of a float.
    pub fn double(&mut self, number: f64) -> &mut Self {
        self.signed(number.to_bits() as i64)
    }

    /// Writes a count, and each item.
    pub fn list<T>(
        &mut self,
        items: &[T],
        mut item: impl for<'e> FnMut(&'e mut Self, &T) -> Result<&'e mut Self>,
    ) -> Result<&mut Self> {
        self.number(items.len() as u64);
        items.iter().try_fold(self, &mut item)
    }

    /// Writes a list of signed numbers.
    pub fn signed_list(&mut self, numbers: &[i64]) -> &mut Self {
        numbers.iter().fold(self.number(numbers.len() as u64), |this, &number| this.signed(number))
    }

    /// Writes sizes, known or not.
    pub fn shape(&mut self, dims: &[Dim]) -> &mut Self {
        self.signed_list(
            &dims
                .iter()
                .map(|dim| if dim.is_known() { dim.signed() } else { i64::MIN })
                .collect::<Vec<_>>(),
        )
    }

    /// Writes a reference to a string.
    pub fn string(&mut self, text: &[u8]) -> &mut Self {
        let number = self.pool.string(text);
        self.number(number)
    }

    /// Writes an integer or float attribute, after its type.
    pub fn scalar(&mut self, attr: &Attr) -> Result<&mut Self> {
        let unsupported = || Error::Unsupported(format!("the number {attr} cannot be written"));
        let (ty, dtype) =
            attr.ty().and_then(|ty| Some((ty, ty.dtype()?))).ok_or_else(unsupported)?;
        let bits = match *attr {
            Attr::Int(value, _) => value as u64 & u64::MAX >> (64 - dtype.bits()),
            Attr::Float(bits, _) => dtype.float_to_bits(f64::from_bits(bits)),
            _ => return Err(unsupported()),
        };
        self.ty(ty)?;
        if dtype.bits() > 8 {
            return Ok(self.signed(bits as i64));
        }
        self.out.bytes(&[bits as u8]);
        Ok(self)
    }

    /// Writes a tensor's type and elements.
    pub fn dense(&mut self, dense: &Dense) -> Result<&mut Self> {
        self.ty(dense.ty())?.out.elements(dense);
        Ok(self)
    }

    /// Writes pairs of a name and an attribute.
    pub fn dictionary(&mut self, attrs: &Attrs) -> Result<&mut Self> {
        self.list(&attrs.iter().collect::<Vec<_>>(), |this, &(name, attr)| {
            this.attr(&name.into())?.attr(attr)
        })
    }

    /// Writes a reference to a type.
    pub fn ty(&mut self, ty: Type) -> Result<&mut Self> {
        let number = self.pool.ty(self.dialect, ty)?;
        Ok(self.number(number))
    }

    /// Writes a list of references to types.
    pub fn types(&mut self, types: &[Type]) -> Result<&mut Self> {
        self.list(types, |this, &ty| this.ty(ty))
    }

    /// Writes a reference to an attribute.
    pub fn attr(&mut self, attr: &Attr) -> Result<&mut Self> {
        let number = self.pool.attr(self.dialect, attr)?;
        Ok(self.number(number))
    }

    pub(super) fn location(&mut self, location: &Location) -> Result<&mut Self> {
        let number = self.pool.location(location)?;
        Ok(self.number(number))
    }
}
