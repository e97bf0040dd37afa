//! The tables of a file, which its ops refer to by number.

use std::cell::OnceCell;

use super::decoder::Item;
use super::wire::{Input, corrupt, section};
use super::{Codec, Error, MAGIC, NEWEST, Result};
use crate::Registry;
use crate::tensor::Bytes;

/// The versions of the format in which things appeared.
pub(super) mod since {
    pub(in super::super) const DIALECT_VERSIONS: u64 = 1;
    pub(in super::super) const NESTED_SECTIONS: u64 = 2;
    pub(in super::super) const USE_ORDERS: u64 = 3;
    pub(in super::super) const OPTIONAL_LOCATIONS: u64 = 4;
    pub(in super::super) const PROPERTIES: u64 = 5;
}

/// An attribute or a type, which is decoded when it is first needed.
pub(super) struct Entry {
    pub(super) dialect: usize,
    pub(super) is_text: bool,
    pub(super) bytes: Input,
    /// With how deeply it nests, and how many parts it has.
    pub(super) decoded: OnceCell<(Item, [usize; 2])>,
}

pub(super) struct Tables<'a> {
    pub(super) registry: &'a Registry,
    pub(super) version: u64,
    strings: Vec<Bytes>,
    pub(super) dialects: Vec<String>,
    /// With whether the writer knew the op.
    pub(super) op_names: Vec<(String, bool)>,
    pub(super) attrs: Vec<Entry>,
    pub(super) types: Vec<Entry>,
    pub(super) properties: Vec<Input>,
    pub(super) resources: Vec<Input>,
}

/// Item number `index` of `table`.
pub(super) fn lookup<'t, T>(table: &'t [T], index: u64, what: &str) -> Result<&'t T> {
    let found = usize::try_from(index).ok().and_then(|index| table.get(index));
    found.map_or_else(|| corrupt(format!("it refers to {what} {index} of {}", table.len())), Ok)
}

impl<'a> Tables<'a> {
    /// Reads all but the section of ops, which it gives too.
    pub(super) fn read(registry: &'a Registry, file: Bytes) -> Result<(Self, Input)> {
        let mut file = Input::new(file);
        if *file.take(MAGIC.len() as u64)?.rest() != MAGIC {
            return corrupt("it does not start as MLIR's does");
        }
        let version = file.number()?;
        if version > NEWEST {
            return Err(Error::TooNew {
                what: "bytecode version",
                found: version.to_string(),
                known: NEWEST.to_string(),
            });
        }
        let length = file.rest().iter().take_while(|&&byte| byte != 0).count();
        let producer = file.take(length as u64 + 1)?;
        let producer = String::from_utf8_lossy(&producer.rest()[..length]);
        registry
            .dialects()
            .filter_map(|dialect| dialect.bytecode)
            .try_for_each(|codec| (codec.check_producer)(&producer))?;

        let mut sections: [Option<Input>; 9] = Default::default();
        while !file.is_empty() {
            let (id, contents) = file.section()?;
            if sections.get_mut(usize::from(id)).is_none_or(|slot| slot.replace(contents).is_some())
            {
                return corrupt(format!("section {id} is unknown or repeated"));
            }
        }
        let [properties, resources, resource_sizes] =
            [section::PROPERTIES, section::RESOURCES, section::RESOURCE_SIZES]
                .map(|id| sections[usize::from(id)].take());
        let mut take = |id: u8| {
            sections[usize::from(id)]
                .take()
                .map_or_else(|| corrupt(format!("section {id} is missing")), Ok)
        };
        let strings = strings(take(section::STRINGS)?)?;
        let properties = properties
            .filter(|section| !section.is_empty())
            .map_or(Ok(Vec::new()), |mut section| section.list(Input::sized))?;

        let mut tables = Self {
            registry,
            version,
            strings,
            dialects: Vec::new(),
            op_names: Vec::new(),
            attrs: Vec::new(),
            types: Vec::new(),
            properties,
            resources: Vec::new(),
        };
        tables.read_names(take(section::DIALECTS)?)?;
        tables.read_entries(take(section::ENTRY_SIZES)?, take(section::ENTRIES)?)?;
        if let Some(sizes) = resource_sizes {
            tables.read_resources(sizes, resources.unwrap_or_default())?;
        }
        Ok((tables, take(section::IR)?))
    }

    pub(super) fn string(&self, index: u64) -> Result<&Bytes> {
        lookup(&self.strings, index, "string")
    }

    pub(super) fn codec(&self, dialect: &str) -> &'static Codec {
        self.registry.dialect(dialect).and_then(|dialect| dialect.bytecode).unwrap_or(&Codec::NONE)
    }

    /// A name, and the flag that it has from version `flagged_since` on.
    fn name(&self, input: &mut Input, flagged_since: u64) -> Result<(String, bool)> {
        let (index, flag) =
            if self.version >= flagged_since { input.flagged()? } else { (input.number()?, false) };
        Ok((String::from_utf8_lossy(self.string(index)?).into_owned(), flag))
    }

    fn read_names(&mut self, mut input: Input) -> Result<()> {
        self.dialects = input.list(|input| {
            let (name, has_version) = self.name(input, since::DIALECT_VERSIONS)?;
            if has_version {
                input.section()?;
            }
            Ok(name)
        })?;
        if self.version >= since::OPTIONAL_LOCATIONS {
            input.number()?;
        }
        while !input.is_empty() {
            let dialect = lookup(&self.dialects, input.number()?, "dialect")?;
            let names = input.list(|input| self.name(input, since::PROPERTIES))?;
            let full: Vec<_> = names
                .into_iter()
                .map(|(name, known)| (format!("{dialect}.{name}"), known))
                .collect();
            self.op_names.extend(full);
        }
        Ok(())
    }

    fn read_entries(&mut self, mut sizes: Input, mut contents: Input) -> Result<()> {
        let attr_count = sizes.number()?;
        let type_count = sizes.number()?;
        while !sizes.is_empty() {
            let dialect = sizes.number()?;
            lookup(&self.dialects, dialect, "dialect")?;
            self.attrs.extend(sizes.list(|sizes| {
                let (size, is_encoded) = sizes.flagged()?;
                Ok(Entry {
                    dialect: dialect as usize,
                    is_text: !is_encoded,
                    bytes: contents.take(size)?,
                    decoded: OnceCell::new(),
                })
            })?);
        }
        if attr_count.checked_add(type_count) != Some(self.attrs.len() as u64) {
            return corrupt("it does not have the attributes and types that it announces");
        }
        self.types = self.attrs.split_off(attr_count as usize);
        Ok(())
    }

    /// Keeps the resources of dialects. Those of other tools come first, and mean nothing here.
    fn read_resources(&mut self, mut sizes: Input, mut contents: Input) -> Result<()> {
        let mut group = |sizes: &mut Input| {
            let _owner = sizes.number()?;
            sizes.list(|sizes| {
                let _key = sizes.number()?;
                let size = sizes.number()?;
                let _kind = sizes.byte()?;
                contents.take(size)
            })
        };
        sizes.list(&mut group)?;
        while !sizes.is_empty() {
            self.resources.extend(group(&mut sizes)?);
        }
        Ok(())
    }
}

/// The lengths come first, from the last string backwards. Each string ends in a zero.
fn strings(mut input: Input) -> Result<Vec<Bytes>> {
    let lengths = input.list(Input::number)?;
    let string =
        |&length: &u64| Ok(input.take(length)?.rest().slice(..(length as usize).saturating_sub(1)));
    lengths.iter().rev().map(string).collect()
}
