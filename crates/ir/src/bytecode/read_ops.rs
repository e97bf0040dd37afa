//! Reading ops, blocks and regions.
//!
//! Values are numbered in the order of their definition. Each region reserves the numbers of its
//! own values first, and an isolated op starts from zero.

use super::tables::{Tables, lookup, since};
use super::wire::{Input, corrupt, has, section};
use super::{Decoder, Error, Result};
use crate::tensor::Bytes;
use crate::text::MAX_NESTING;
use crate::{
    At, Attr, Attrs, BlockId, Diagnostic, Ir, Location, OpDef, OpId, OpState, RegionId, Registry,
    Type, Value,
};

pub(super) fn program(registry: &Registry, bytes: Bytes) -> Result<Ir> {
    let (tables, input) = Tables::read(registry, bytes)?;
    let ir = Ir::for_dialects(registry.dialects());
    let mut reader = Reader { d: Decoder::new(&tables, input), ir, values: Vec::new(), depth: 0 };
    let body = reader.ir.root_body();
    reader.block(body, &mut Scope { blocks: Vec::new(), next: 0 })?;
    let mut ir = reader.ir;
    ir.promote_only_module();
    tables.dialects.iter().try_for_each(|dialect| (tables.codec(dialect).upgrade)(&mut ir))?;
    Ok(ir)
}

struct Reader<'a> {
    d: Decoder<'a>,
    ir: Ir,
    /// By number. A value that is used before it is defined holds a stand-in.
    values: Vec<Option<Value>>,
    depth: usize,
}

/// The region that is being read.
struct Scope {
    blocks: Vec<BlockId>,
    /// The number of its next value.
    next: usize,
}

impl Reader<'_> {
    fn since(&self, version: u64) -> bool {
        self.d.tables().version >= version
    }

    /// A count of things that each take a byte at least.
    fn count(&mut self) -> Result<usize> {
        let count = self.d.number()?;
        if count <= self.d.input.rest().len() as u64 {
            Ok(count as usize)
        } else {
            corrupt(format!("it has no room for {count} items"))
        }
    }

    fn define(&mut self, value: Value, scope: &mut Scope) -> Result<()> {
        let Some(slot) = self.values.get_mut(scope.next) else {
            return corrupt("a region has more values than it announces");
        };
        scope.next += 1;
        if let Some(stand_in) = slot.replace(value) {
            self.ir.replace_uses(stand_in, value);
        }
        Ok(())
    }

    fn operand(&mut self, number: u64) -> Result<Value> {
        lookup(&self.values, number, "value")?;
        Ok(*self.values[number as usize].get_or_insert_with(|| {
            let nowhere = self.ir.new_block();
            self.ir.add_argument(nowhere, Type::none(), Location::UNKNOWN)
        }))
    }

    fn region(&mut self) -> Result<RegionId> {
        let region = self.ir.new_region();
        let count = self.count()?;
        if count == 0 {
            return Ok(region);
        }
        let first = self.values.len();
        let reserved = self.count()?;
        self.values.resize(first + reserved, None);
        let mut scope =
            Scope { blocks: (0..count).map(|_| self.ir.new_block()).collect(), next: first };
        for block in scope.blocks.clone() {
            self.ir.append_block(region, block);
            self.block(block, &mut scope)?;
        }
        self.values.truncate(first);
        Ok(region)
    }

    fn block(&mut self, block: BlockId, scope: &mut Scope) -> Result<()> {
        let (op_count, has_arguments) = self.d.input.flagged()?;
        if has_arguments {
            let count = self.count()?;
            for _ in 0..count {
                let (ty, is_located) = if self.since(since::OPTIONAL_LOCATIONS) {
                    self.d.input.flagged()?
                } else {
                    (self.d.number()?, true)
                };
                let ty = self.d.type_at(ty)?;
                let location = if is_located { self.d.location()? } else { Location::UNKNOWN };
                let argument = self.ir.add_argument(block, ty, location);
                self.define(argument, scope)?;
            }
            if self.since(since::USE_ORDERS) && self.d.byte()? != 0 {
                self.skip_use_orders(count)?;
            }
        }
        (0..op_count).try_for_each(|_| self.op(block, scope).map(drop))
    }

    /// The order of a value's uses changes nothing that a program means.
    fn skip_use_orders(&mut self, value_count: usize) -> Result<()> {
        for _ in 0..if value_count > 1 { self.d.number()? } else { 1 } {
            if value_count > 1 {
                self.d.number()?;
            }
            (0..self.d.input.flagged()?.0).try_for_each(|_| self.d.number().map(drop))?;
        }
        Ok(())
    }

    fn op(&mut self, block: BlockId, scope: &mut Scope) -> Result<OpId> {
        let tables = self.d.tables();
        let (name, was_known) = lookup(&tables.op_names, self.d.number()?, "op name")?;
        let def = tables.registry.op(name).map_err(Error::UnknownOp)?;
        let parts = self.d.byte()?;
        let mut state = OpState::new(def).located(&self.d.location()?);
        if parts & has::ATTRS != 0 {
            let Attr::Dict(attrs) = self.d.attr()? else {
                return corrupt("an op's attributes are not a dictionary");
            };
            state.attrs = attrs;
        }
        if parts & has::PROPERTIES != 0 {
            let stored = lookup(&tables.properties, self.d.number()?, "property list")?;
            properties(tables, stored.clone(), def, *was_known, &mut state.attrs)?;
        }
        if parts & has::RESULTS != 0 {
            state.result_types = self.d.list(Decoder::ty)?;
        }
        if parts & has::OPERANDS != 0 {
            state.operands = self
                .d
                .list(Decoder::number)?
                .into_iter()
                .map(|number| self.operand(number))
                .collect::<Result<_>>()?;
        }
        if parts & has::SUCCESSORS != 0 {
            state.successors =
                self.d.list(|d| lookup(&scope.blocks, d.number()?, "block").copied())?;
        }
        if parts & has::USE_ORDERS != 0 {
            self.skip_use_orders(state.result_types.len())?;
        }
        if parts & has::REGIONS != 0 {
            state.regions = self.regions()?;
        }
        let op = self.ir.insert(At::End(block), state);
        self.ir
            .results(op)
            .to_vec()
            .into_iter()
            .try_for_each(|result| self.define(result, scope))?;
        Ok(op)
    }

    fn regions(&mut self) -> Result<Vec<RegionId>> {
        if self.depth == MAX_NESTING {
            return corrupt(format!("its regions nest more than {MAX_NESTING} levels deep"));
        }
        let (count, is_isolated) = self.d.input.flagged()?;
        let outer_values = is_isolated.then(|| std::mem::take(&mut self.values));
        let outer_input = match is_isolated && self.since(since::NESTED_SECTIONS) {
            true if let (section::IR, contents) = self.d.input.section()? => {
                Some(std::mem::replace(&mut self.d.input, contents))
            }
            true => return corrupt("an op's regions are missing"),
            false => None,
        };
        self.depth += 1;
        let regions = (0..count).map(|_| self.region()).collect();
        self.depth -= 1;
        outer_values.into_iter().for_each(|outer| self.values = outer);
        outer_input.into_iter().for_each(|outer| self.d.input = outer);
        regions
    }
}

/// Adds the attributes that an op stores by position. One that the writer did not know has a
/// dictionary instead.
fn properties(
    tables: &Tables<'_>,
    stored: Input,
    def: &'static OpDef,
    was_known: bool,
    attrs: &mut Attrs,
) -> Result<()> {
    let mut numbers = stored.clone();
    let count = std::iter::from_fn(|| numbers.number().ok()).count();
    let mut d = Decoder::new(tables, stored);
    if !was_known && let Attr::Dict(all) = d.attr()? {
        attrs.set_all(&all);
        return Ok(());
    }
    let layout =
        (tables.codec(def.dialect().map_or("", |dialect| dialect.name)).properties)(def, count);
    if layout.len() != count {
        let message = format!("'{}' is stored in a form that is not known", def.name());
        let help = "export the model as text or as a portable artifact";
        return Err(Error::UnknownOp(Diagnostic::unsupported(message).help(help)));
    }
    for (name, is_optional) in layout {
        if let Some(attr) = if is_optional { d.optional_attr()? } else { Some(d.attr()?) } {
            attrs.set(name, attr);
        }
    }
    Ok(())
}
