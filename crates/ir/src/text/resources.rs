//! `dense_resource<name>`, whose elements stand in a section at the end of the text.

use rustc_hash::FxHashMap;

use super::{ParseResult, Parser};
use crate::{Attr, Dense};

pub(super) const OPENING: &str = "{-#";
/// A resource's bytes start with its alignment.
const HEADER_BYTES: usize = 4;

impl Parser<'_> {
    /// Reads what follows `dense_resource`, if the text has that resource.
    pub(super) fn dense_resource(&mut self) -> ParseResult<Option<Attr>> {
        let start = self.offset();
        let name = self.angled(Self::name)?;
        if self.resources.is_none() {
            let resume = std::mem::replace(&mut self.at, self.source.rfind(OPENING).unwrap_or(0));
            self.resources = Some(if self.sees(OPENING) {
                self.resource_section()?
            } else {
                FxHashMap::default()
            });
            self.at = resume;
        }
        let Some(offset) = self.resources.as_ref().and_then(|all| all.get(&name).copied()) else {
            self.at = start;
            return Ok(None);
        };
        self.expect(":")?;
        let ty = self.ty()?;
        let resume = std::mem::replace(&mut self.at, offset);
        let bytes = self.hex_bytes()?;
        self.at = resume;
        let dense = Dense::from_raw(ty, bytes.slice(HEADER_BYTES.min(bytes.len())..));
        dense.map(|dense| Some(Attr::Dense(dense))).or_else(|why| self.fail_at(start, why))
    }

    /// Reads `{-# kind: {owner: {name: value, ...}, ...}, ... #-}`, and gives each value's offset.
    pub(super) fn resource_section(&mut self) -> ParseResult<FxHashMap<String, usize>> {
        let key = |p: &mut Self| p.name().and_then(|name| p.expect(":").map(|()| name));
        let resource = |p: &mut Self| {
            let name = key(p)?;
            let offset = p.offset();
            if p.word().is_none() {
                p.raw_string()?;
            }
            Ok((name, offset))
        };
        let owner = |p: &mut Self| key(p).and_then(|_| p.delimited(["{", "}"], resource));
        let kinds = self
            .delimited([OPENING, "#-}"], |p| key(p).and_then(|_| p.delimited(["{", "}"], owner)))?;
        Ok(kinds.into_iter().flatten().flatten().collect())
    }
}
