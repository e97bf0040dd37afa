//! Reading ops, blocks and regions.

use std::mem::take;

use super::{Argument, Operand, ParseResult, Parser, Syntax, template};

use crate::{At, BlockId, Diagnostic, Ir, OpDef, OpId, OpState, RegionId, Traits};

impl<'a> Parser<'a> {
    pub(super) fn program(mut self) -> ParseResult<Ir> {
        let body = self.ir.root_body();
        let start = self.location_at(0);
        self.ir.set_location(self.ir.root(), start);
        while !self.rest().is_empty() {
            if self.sees("#") || self.sees("!") {
                self.alias()?;
            } else if self.sees(super::resources::OPENING) {
                self.resource_section()?;
            } else {
                self.op(body)?;
            }
        }
        self.leave_region(Default::default())?;
        self.leave_isolation(Default::default())?;
        self.ir.promote_only_module();
        Ok(self.ir)
    }

    fn op(&mut self, block: BlockId) -> ParseResult<()> {
        let start = self.offset();
        let names = self.result_names()?;
        let op = self.unnamed_op(block)?;
        let results = self.ir.results(op).to_vec();
        let named = names.iter().fold(0_usize, |sum, (_, count)| sum.saturating_add(*count));
        if !names.is_empty() && named != results.len() {
            let message = format!("{named} results are named, but the op has {}", results.len());
            return self.fail_at(start, message);
        }
        let mut rest = results.as_slice();
        for (name, count) in names {
            let (group, after) = rest.split_at(count);
            self.define(name, group)?;
            rest = after;
        }
        Ok(())
    }

    fn result_names(&mut self) -> ParseResult<Vec<(Operand<'a>, usize)>> {
        if !self.sees("%") {
            return Ok(Vec::new());
        }
        let names = self.separated(|p| {
            Ok((p.operand()?, if p.eat(":") { p.integer()? as usize } else { 1 }))
        })?;
        self.expect("=").map(|()| names)
    }

    /// Reads an op from its name on, and appends it to `block`.
    pub fn unnamed_op(&mut self, block: BlockId) -> ParseResult<OpId> {
        let start = self.offset();
        let is_generic = self.sees("\"");
        let def = if is_generic { self.quoted_op_name()? } else { self.bare_op_name()? };
        let mut state = OpState::new(def).located(&self.location_at(start));
        let outer = def.has(Traits::ISOLATED).then(|| take(&mut self.names));
        match def.get::<Syntax>() {
            _ if is_generic => self.generic_form(&mut state)?,
            Some(Syntax::Template(text)) => template::parse(text, self, &mut state)?,
            Some(Syntax::Custom { parse, .. }) => parse(self, &mut state)?,
            None => {
                let name = def.name();
                let error = Diagnostic::invalid(format!("'{name}' has no custom form"));
                return Err(error.help(format!("write \"{name}\"(...)")).at(&state.location));
            }
        }
        if let Some(outer) = outer {
            self.leave_isolation(outer)?;
        }
        if let Some(location) = self.optional_location()? {
            state.location = location;
        }
        Ok(self.ir.insert(At::End(block), state))
    }

    fn quoted_op_name(&mut self) -> ParseResult<&'static OpDef> {
        let start = self.offset();
        let name = self.string()?;
        self.registry.op(&name).map_err(|error| error.at(&self.location_at(start)))
    }

    fn bare_op_name(&mut self) -> ParseResult<&'static OpDef> {
        let start = self.offset();
        let Some(name) = self.word() else { return self.expected("an op") };
        let short = |dialect| self.registry.declared_op(&format!("{dialect}.{name}"));
        let def =
            self.registry.declared_op(name).or_else(|| short("func")).or_else(|| short("builtin"));
        def.ok_or_else(|| {
            Diagnostic::invalid(format!("'{name}' is not a known op"))
                .help(format!("others need the generic form \"{name}\"(...)"))
                .at(&self.location_at(start))
        })
    }

    /// Reads the generic form from its operands on.
    pub fn generic_form(&mut self, state: &mut OpState) -> ParseResult<()> {
        let operands = self.delimited(["(", ")"], Self::operand)?;
        if self.sees("[") {
            state.successors = self.delimited(["[", "]"], Self::successor)?;
        }
        if self.sees("<") {
            state.attrs = self.angled(Self::dictionary)?;
            state.attrs.mark_as_properties();
        }
        if self.sees("(") {
            state.regions = self.delimited(["(", ")"], |p| p.region(Vec::new()))?;
        }
        self.optional_attrs(&mut state.attrs)?;
        self.expect(":")?;
        let (inputs, results) = self.signature()?;
        state.operands = self.resolve(&operands, &inputs)?;
        state.result_types = results;
        Ok(())
    }

    /// Reads `%name: type`.
    pub fn argument(&mut self) -> ParseResult<Argument<'a>> {
        let location = self.here();
        let name = self.operand()?;
        self.expect(":")?;
        Ok(Argument { name, ty: self.ty()?, location })
    }

    /// Reads `%name: type loc(...)`, where the location may be missing.
    pub fn located_argument(&mut self) -> ParseResult<Argument<'a>> {
        let argument = self.argument()?;
        Ok(Argument {
            location: self.optional_location()?.unwrap_or(argument.location),
            ..argument
        })
    }

    /// Reads `{ ... }`. A custom form that has declared the entry block's arguments passes them.
    pub fn region(&mut self, arguments: Vec<Argument<'a>>) -> ParseResult<RegionId> {
        self.expect("{")?;
        let outer = take(&mut self.names.region);
        let region = self.ir.new_region();
        self.nested(|p| {
            if !arguments.is_empty() || !(p.sees("^") || p.sees("}")) {
                let entry = p.ir.new_block();
                p.block(region, entry, arguments)?;
            }
            while p.sees("^") {
                let block = p.label()?;
                let arguments = p.label_arguments()?;
                p.block(region, block, arguments)?;
            }
            p.expect("}")
        })?;
        self.leave_region(outer).map(|()| region)
    }

    /// Reads a region that has a block even when its braces are empty, and gives that block too.
    pub fn body(&mut self) -> ParseResult<(RegionId, BlockId)> {
        let region = self.region(Vec::new())?;
        Ok(self.ir.entry(region).map_or_else(|| self.ir.new_body(&[]), |entry| (region, entry)))
    }

    fn label_arguments(&mut self) -> ParseResult<Vec<Argument<'a>>> {
        let arguments = if self.sees("(") {
            self.delimited(["(", ")"], Self::located_argument)?
        } else {
            Vec::new()
        };
        self.expect(":").map(|()| arguments)
    }

    fn block(
        &mut self,
        region: RegionId,
        block: BlockId,
        arguments: Vec<Argument<'a>>,
    ) -> ParseResult<()> {
        self.ir.append_block(region, block);
        for Argument { name, ty, location } in arguments {
            let value = self.ir.add_argument(block, ty, location);
            self.define(name, &[value])?;
        }
        while !(self.sees("^") || self.sees("}") || self.rest().is_empty()) {
            self.op(block)?;
        }
        Ok(())
    }
}
