//! Reads a map of options. The `flexbuffers` crate panics on an offset that leaves the buffer.

use tensorkiln_ir::tensor::{Error, Result};

use super::Kind;

/// The kinds of vectors whose elements have one type and no tags: integers, unsigned ones and floats.
const TYPED: u8 = Kind::Ints as u8;

/// A value, with the place and width of the slot that holds it or points to it.
#[derive(Clone, Copy)]
struct Slot<'a> {
    bytes: &'a [u8],
    at: usize,
    width: usize,
    tag: u8,
}

impl<'a> Slot<'a> {
    fn is(self, kind: Kind) -> bool {
        self.tag >> 2 == kind as u8
    }

    fn unsigned(self) -> Option<u64> {
        let digits = self.bytes.get(self.at..)?.get(..self.width)?;
        Some(digits.iter().rfold(0, |all, &digit| all << 8 | u64::from(digit)))
    }

    /// The first slot of what this one points to.
    fn target(self) -> Option<Self> {
        let at = self.at.checked_sub(self.unsigned()?.try_into().ok()?)?;
        Some(Self { at, width: 1 << (self.tag & 3), ..self })
    }

    fn back(self, slots: usize) -> Option<Self> {
        Some(Self { at: self.at.checked_sub(slots * self.width)?, ..self })
    }

    /// The slots of the vector or map that this one points to.
    fn elements(self) -> Option<Vec<Self>> {
        let first = self.target()?;
        let count = usize::try_from(first.back(1)?.unsigned()?).ok()?;
        let tags = self.bytes.get(first.at.checked_add(count.checked_mul(first.width)?)?..)?;
        let tag = |index: usize| match self.tag >> 2 {
            _ if self.is(Kind::Map) || self.is(Kind::Vector) => tags.get(index).copied(),
            kind @ TYPED..=14 => Some((kind - TYPED + 1) << 2),
            _ => None,
        };
        let slot =
            |index| Some(Self { at: first.at + index * first.width, tag: tag(index)?, ..first });
        (0..count).map(slot).collect()
    }

    fn number(self) -> Option<f64> {
        let bits = self.unsigned()?;
        let unused = 64 - 8 * self.width;
        match self.width {
            _ if self.is(Kind::Int) => Some(((bits << unused) as i64 >> unused) as f64),
            _ if self.is(Kind::Unsigned) || self.is(Kind::Bool) => Some(bits as f64),
            4 if self.is(Kind::Float) => Some(f32::from_bits(bits as u32).into()),
            8 if self.is(Kind::Float) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// Whether this points to `text`, with its closing zero.
    fn spells(self, text: &str) -> bool {
        let stored = self.target().and_then(|start| self.bytes.get(start.at..));
        stored.and_then(|rest| rest.strip_prefix(text.as_bytes())?.first()) == Some(&0)
    }
}

/// The keys and values of a map.
pub(crate) struct Map<'a>(Vec<(Slot<'a>, Slot<'a>)>);

impl<'a> Map<'a> {
    pub(crate) fn read(bytes: &'a [u8]) -> Result<Self> {
        let entries = || {
            let (rest, &[tag, width]) = bytes.split_last_chunk()?;
            let width = Some(usize::from(width)).filter(|width| (1..=8).contains(width))?;
            let root = Slot { bytes, at: rest.len().checked_sub(width)?, width, tag };
            let first = root.target().filter(|_| root.is(Kind::Map))?;
            let key_width = first.back(2)?.unsigned()?.checked_ilog2().filter(|&log| log < 4)?;
            let keys = Slot { tag: (Kind::Keys as u8) << 2 | key_width as u8, ..first.back(3)? };
            Some(keys.elements()?.into_iter().zip(root.elements()?).collect())
        };
        entries()
            .map(Self)
            .ok_or_else(|| Error::Invalid("its options are no FlexBuffers map".into()))
    }

    fn get(&self, name: &str) -> Option<Slot<'a>> {
        self.0.iter().find(|(key, _)| key.spells(name)).map(|&(_, value)| value)
    }

    /// A number or a flag. Like a kernel, it takes `default` for one that is missing.
    pub(crate) fn number_or(&self, name: &str, default: f64) -> Result<f64> {
        let number = self.get(name).map_or(Some(default), Slot::number);
        number.ok_or_else(|| Error::Invalid(format!("its option {name} is no number")))
    }

    pub(crate) fn number(&self, name: &str) -> Result<f64> {
        self.number_or(name, 0.0)
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.number(name)? != 0.0)
    }

    /// A positive integer of 32 bits.
    pub(crate) fn count(&self, name: &str) -> Result<usize> {
        match self.number(name)? {
            count if (1.0..=i32::MAX.into()).contains(&count) => Ok(count as usize),
            other => {
                Err(Error::Invalid(format!("its option {name} must be positive, not {other}")))
            }
        }
    }

    pub(crate) fn ints(&self, name: &str) -> Result<Vec<i32>> {
        let elements = self.get(name).and_then(Slot::elements);
        let ints = elements.and_then(|all| all.iter().map(|x| Some(x.number()? as i32)).collect());
        ints.ok_or_else(|| Error::Invalid(format!("its option {name} is no list of integers")))
    }

    /// Whether the option `name` is the string `text`.
    pub(crate) fn says(&self, name: &str, text: &str) -> bool {
        self.get(name).is_some_and(|value| value.is(Kind::Text) && value.spells(text))
    }
}
