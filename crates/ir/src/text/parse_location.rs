//! Reading `loc(...)`.

use rustc_hash::FxHashMap;

use super::{ParseResult, Parser};
use crate::{Location, LocationKind};

/// Metadata can hold locations written out, so each alias could double it. Longer metadata is dropped.
const MAX_METADATA_BYTES: usize = 4096;

/// Location aliases may be used before they are defined, so they are found ahead and read when
/// first used.
pub(super) struct LocationAliases<'a> {
    offsets: FxHashMap<&'a str, usize>,
    pub(super) read: FxHashMap<&'a str, Location>,
}

impl<'a> LocationAliases<'a> {
    pub(super) fn find(source: &'a str, line_starts: &[usize]) -> Self {
        let definition = |&start: &usize| {
            let rest = source[start..].trim_start_matches([' ', '\t']).strip_prefix('#')?;
            let (name, _) = rest.lines().next()?.split_once('=')?;
            let value = rest[name.len() + 1..].trim_ascii_start();
            value.starts_with("loc(").then(|| (name.trim_ascii(), source.len() - value.len()))
        };
        Self {
            offsets: line_starts.iter().filter_map(definition).collect(),
            read: Default::default(),
        }
    }
}

impl Parser<'_> {
    /// Reads `loc(...)` if it comes next.
    pub fn optional_location(&mut self) -> ParseResult<Option<Location>> {
        if !self.eat("loc") {
            return Ok(None);
        }
        self.parenthesized_location().map(Some)
    }

    pub(super) fn parenthesized_location(&mut self) -> ParseResult<Location> {
        self.expect("(")?;
        let location = self.location()?;
        self.expect(")").map(|()| location)
    }

    fn location(&mut self) -> ParseResult<Location> {
        self.nested(|p| {
            if p.sees("#") {
                p.location_alias()
            } else if p.sees("\"") {
                p.file_or_name()
            } else if p.eat("unknown") {
                Ok(Location::UNKNOWN)
            } else if p.eat("callsite") {
                p.expect("(")?;
                let callee = p.location()?;
                p.expect("at")?;
                let caller = p.location()?;
                p.expect(")").map(|()| LocationKind::CallSite { callee, caller }.into())
            } else if p.eat("fused") {
                let metadata = if p.sees("<") { Some(p.angled(Self::attr)?) } else { None };
                let metadata = metadata.filter(|attr| attr.to_string().len() <= MAX_METADATA_BYTES);
                let parts = p.delimited(["[", "]"], Self::location)?;
                Ok(LocationKind::Fused { parts, metadata }.into())
            } else {
                p.expected("a location")
            }
        })
    }

    fn file_or_name(&mut self) -> ParseResult<Location> {
        let name = self.string()?;
        if !self.eat(":") {
            let within =
                if self.sees("(") { self.parenthesized_location()? } else { Location::UNKNOWN };
            return Ok(LocationKind::Name { name: name.into(), within }.into());
        }
        let number = |p: &mut Self| ParseResult::Ok(p.integer()?.clamp(0, u32::MAX.into()) as u32);
        let line = number(self)?;
        let column = if self.eat(":") { number(self)? } else { 0 };
        // Of a range, only the start is kept.
        if self.eat("to") {
            if !self.sees(":") {
                number(self)?;
            }
            self.expect(":")?;
            number(self)?;
        }
        Ok(Location::file(&name, line, column))
    }

    fn location_alias(&mut self) -> ParseResult<Location> {
        let start = self.offset();
        let name = self.prefixed("#")?;
        if let Some(location) = self.location_aliases.read.get(name) {
            return Ok(location.clone());
        }
        let Some(&definition) = self.location_aliases.offsets.get(name) else {
            return self.fail_at(start, format!("the location #{name} is never defined"));
        };
        let resume = std::mem::replace(&mut self.at, definition);
        let location = self.optional_location()?.unwrap_or_default();
        self.at = resume;
        self.location_aliases.read.insert(name, location.clone());
        Ok(location)
    }
}
