//! Attribute and type aliases: `#name = ...` and `!name = ...`. Each may use earlier ones, so a few lines could expand
//! to a text of any length and depth.

use rustc_hash::FxHashMap;

use super::cursor::MAX_NESTING;
use super::spelling::continues_word;
use super::{ParseResult, Parser};

/// Written out, an alias may be this much longer than the whole source.
const MAX_GROWTH: usize = 1 << 16;

/// The size of an alias with those that it uses written out.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    length: usize,
    depth: usize,
}

impl Extent {
    /// `known` has the earlier aliases, each under its name with its `#` or `!`.
    fn of(text: &str, known: &FxHashMap<&str, Self>) -> Self {
        let mut extent = Self { length: text.len(), depth: 0 };
        let mut open = 0_usize;
        for (at, byte) in text.bytes().enumerate() {
            match byte {
                b'<' | b'[' | b'{' | b'(' => open += 1,
                b'>' if text[..at].ends_with('-') => {}
                b'>' | b']' | b'}' | b')' => open = open.saturating_sub(1),
                b'#' | b'!' => {
                    let length =
                        text[at + 1..].bytes().take_while(|&byte| continues_word(byte)).count();
                    if let Some(used) = known.get(&text[at..=at + length]) {
                        extent.length = extent.length.saturating_add(used.length);
                        extent.depth = extent.depth.max(open + used.depth);
                    }
                }
                _ => {}
            }
            extent.depth = extent.depth.max(open.min(MAX_NESTING));
        }
        extent
    }
}

impl Parser<'_> {
    pub(super) fn alias(&mut self) -> ParseResult<()> {
        let start = self.offset();
        let is_type = self.sees("!");
        let name = self.prefixed(if is_type { "!" } else { "#" })?;
        let spelling = &self.source[start..self.at];
        self.expect("=")?;
        let value = self.offset();
        // Locations bound themselves.
        if !is_type && let Some(location) = self.optional_location()? {
            self.location_aliases.read.insert(name, location);
            return Ok(());
        }
        if is_type {
            let ty = self.ty()?;
            self.type_aliases.insert(name, ty);
        } else {
            let attr = self.attr()?;
            self.attr_aliases.insert(name, attr);
        }
        let extent = Extent::of(&self.source[value..self.at], &self.alias_extents);
        self.alias_extents.insert(spelling, extent);
        if extent.depth > MAX_NESTING {
            self.fail_at(
                start,
                format!("with its aliases, this nests over {MAX_NESTING} levels deep"),
            )
        } else if extent.length > self.source.len() + MAX_GROWTH {
            self.fail_at(start, "with its aliases written out, this is far longer than the file")
        } else {
            Ok(())
        }
    }
}
