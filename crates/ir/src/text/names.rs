//! The names of values and blocks, which may be used before they are defined.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{ParseResult, Parser};
use crate::{BlockId, Location, Type, Value};

/// The name of an operand whose type has not been read yet.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    name: &'a str,
    /// The `1` of `%0#1`.
    index: usize,
    offset: usize,
}

/// A block argument that the text declares.
#[derive(Clone, Debug)]
pub struct Argument<'a> {
    /// Its name.
    pub name: Operand<'a>,
    /// Its type.
    pub ty: Type,
    /// Where it came from.
    pub location: Location,
}

/// The names in scope, up to the nearest isolated op.
#[derive(Default)]
pub(super) struct Names<'a> {
    values: FxHashMap<&'a str, SmallVec<[Value; 4]>>,
    /// Stand-ins for values that were used early, with the offset of the first use.
    awaited: FxHashMap<(&'a str, usize), (Value, usize)>,
    pub(super) region: RegionNames<'a>,
}

/// The names that the innermost region introduces.
#[derive(Default)]
pub(super) struct RegionNames<'a> {
    values: Vec<&'a str>,
    /// With the offset of the first use, until the block is defined.
    blocks: IndexMap<&'a str, (BlockId, Option<usize>)>,
}

impl<'a> Parser<'a> {
    /// Reads `%name` or `%name#1`.
    pub fn operand(&mut self) -> ParseResult<Operand<'a>> {
        let offset = self.offset();
        let name = self.prefixed("%")?;
        let index = if self.skip("#") { self.integer()? as usize } else { 0 };
        Ok(Operand { name, index, offset })
    }

    /// Reads any number of operands with commas between. It leaves a comma that no operand follows.
    pub fn operands(&mut self) -> ParseResult<Vec<Operand<'a>>> {
        let mut operands = Vec::new();
        if self.sees_result_names() {
            return Ok(operands);
        }
        loop {
            let before = self.at;
            if !((operands.is_empty() || self.eat(",")) && self.sees("%")) {
                self.at = before;
                return Ok(operands);
            }
            operands.push(self.operand()?);
        }
    }

    /// Whether the next op starts here, which an empty operand list must not run into.
    fn sees_result_names(&mut self) -> bool {
        let in_names = |c: char| c.is_ascii_alphanumeric() || "%_$.-:, ".contains(c);
        let rest = self.rest();
        let after = rest.trim_start_matches(in_names);
        let mut names = rest[..rest.len() - after.len()].split(',');
        after.starts_with('=') && names.all(|name| name.trim_start().starts_with('%'))
    }

    /// The values that `operands` name, which must have the given types.
    pub fn resolve(&mut self, operands: &[Operand<'a>], types: &[Type]) -> ParseResult<Vec<Value>> {
        if operands.len() != types.len() {
            let at = operands.first().map_or(self.at, |first| first.offset);
            return self
                .fail_at(at, format!("{} operands, but {} types", operands.len(), types.len()));
        }
        operands.iter().zip(types).map(|(&operand, &ty)| self.resolve_one(operand, ty)).collect()
    }

    fn resolve_one(&mut self, operand: Operand<'a>, ty: Type) -> ParseResult<Value> {
        let Operand { name, index, offset } = operand;
        let value = match self.names.values.get(name) {
            Some(values) if index < values.len() => values[index],
            Some(values) => {
                return self.fail_at(offset, format!("%{name} has {} result(s)", values.len()));
            }
            None => {
                let stand_in = || {
                    let nowhere = self.ir.new_block();
                    (self.ir.add_argument(nowhere, ty, Location::UNKNOWN), offset)
                };
                self.names.awaited.entry((name, index)).or_insert_with(stand_in).0
            }
        };
        self.check_type(name, offset, ty, value).map(|()| value)
    }

    fn check_type(&self, name: &str, offset: usize, used: Type, value: Value) -> ParseResult<()> {
        match self.ir.ty(value) {
            actual if actual == used => Ok(()),
            actual => self.fail_at(offset, format!("%{name} is used as {used}, but is {actual}")),
        }
    }

    pub(super) fn define(&mut self, name: Operand<'a>, values: &[Value]) -> ParseResult<()> {
        let Operand { name, offset, .. } = name;
        if self.names.values.insert(name, values.into()).is_some() {
            return self.fail_at(offset, format!("%{name} is defined twice"));
        }
        self.names.region.values.push(name);
        for (index, &value) in values.iter().enumerate() {
            if let Some((stand_in, used_at)) = self.names.awaited.remove(&(name, index)) {
                self.check_type(name, used_at, self.ir.ty(stand_in), value)?;
                self.ir.replace_uses(stand_in, value);
            }
        }
        Ok(())
    }

    /// Reads `^name` where it is branched to.
    pub fn successor(&mut self) -> ParseResult<BlockId> {
        let offset = self.offset();
        let name = self.prefixed("^")?;
        let blocks = &mut self.names.region.blocks;
        Ok(blocks.entry(name).or_insert_with(|| (self.ir.new_block(), Some(offset))).0)
    }

    /// Reads `^name` where it starts a block.
    pub(super) fn label(&mut self) -> ParseResult<BlockId> {
        let offset = self.offset();
        let block = self.successor()?;
        let name = &self.source[offset + 1..self.at];
        match self.names.region.blocks[name].1.take() {
            Some(_) => Ok(block),
            None => self.fail_at(offset, format!("^{name} is defined twice")),
        }
    }

    /// Ends the scope of the innermost region, and returns to `outer`.
    pub(super) fn leave_region(&mut self, outer: RegionNames<'a>) -> ParseResult<()> {
        let inner = std::mem::replace(&mut self.names.region, outer);
        for name in inner.values {
            self.names.values.remove(name);
        }
        match inner.blocks.iter().find_map(|(name, &(_, used_at))| Some((name, used_at?))) {
            Some((name, offset)) => self.fail_at(offset, format!("^{name} is never defined")),
            None => Ok(()),
        }
    }

    /// Ends the scope of an isolated op, and returns to `outer`.
    pub(super) fn leave_isolation(&mut self, outer: Names<'a>) -> ParseResult<()> {
        let inner = std::mem::replace(&mut self.names, outer);
        match inner.awaited.iter().map(|(&(name, _), &(_, offset))| (offset, name)).min() {
            Some((offset, name)) => self.fail_at(offset, format!("%{name} is never defined")),
            None => Ok(()),
        }
    }
}
