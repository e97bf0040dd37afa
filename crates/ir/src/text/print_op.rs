//! Writing ops, blocks and regions.

use std::fmt::{Display, Write};

use rustc_hash::FxHashMap;

use super::print_attr::{Dictionary, Shown, Spelled};
use super::{List, Quoted, Results, Syntax, template};
use crate::dialects::{builtin, func};
use crate::{Attr, BlockId, Ir, Location, OpId, Owner, RegionId, Value};

/// What the text shows.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PrintOptions {
    /// Use the generic form for every op.
    pub generic: bool,
    /// Show locations.
    pub locations: bool,
    /// Leave out dense tensors that have more elements than this.
    pub elide_above: Option<usize>,
}

/// The numbers that the next result and the next entry block's argument get.
#[derive(Clone, Copy, Default)]
struct Counters {
    results: usize,
    arguments: usize,
}

/// Writes text. Its methods chain.
pub struct Printer<'a> {
    ir: &'a Ir,
    options: &'a PrintOptions,
    out: String,
    indent: usize,
    next: Counters,
    /// Each op has one number for all its results.
    op_numbers: FxHashMap<OpId, usize>,
    argument_names: FxHashMap<Value, String>,
    block_numbers: FxHashMap<BlockId, usize>,
}

impl<'a> Printer<'a> {
    pub(super) fn new(ir: &'a Ir, options: &'a PrintOptions) -> Self {
        Self {
            ir,
            options,
            out: String::new(),
            indent: 0,
            next: Counters::default(),
            op_numbers: FxHashMap::default(),
            argument_names: FxHashMap::default(),
            block_numbers: FxHashMap::default(),
        }
    }

    pub(super) fn finish(mut self, op: OpId) -> String {
        self.number_results(op);
        self.op(op);
        self.out + "\n"
    }

    /// The program.
    pub fn ir(&self) -> &'a Ir {
        self.ir
    }

    /// Whether locations are shown, so that a short form which drops one must not be used.
    pub fn shows_locations(&self) -> bool {
        self.options.locations
    }

    /// Writes `text` as it is.
    pub fn text(&mut self, text: impl Display) -> &mut Self {
        write!(self.out, "{text}").expect("a string takes any text");
        self
    }

    /// Writes a space, unless one was just written.
    pub fn space(&mut self) -> &mut Self {
        if self.out.ends_with(' ') { self } else { self.text(' ') }
    }

    /// Writes the name of `value`.
    pub fn value(&mut self, value: Value) -> &mut Self {
        let name = match self.ir.owner(value) {
            Owner::Argument(..) => self.argument_names.get(&value).cloned(),
            Owner::Result(op, index) => self.op_numbers.get(&op).map(|number| {
                if self.ir.results(op).len() == 1 {
                    format!("%{number}")
                } else {
                    format!("%{number}#{index}")
                }
            }),
        };
        self.text(name.as_deref().unwrap_or("%<undefined>"))
    }

    /// Writes items with commas between.
    pub fn separated<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        for (index, item) in items.into_iter().enumerate() {
            write(self.text(if index == 0 { "" } else { ", " }), item);
        }
        self
    }

    /// Writes the names of `values`.
    pub fn values(&mut self, values: &[Value]) -> &mut Self {
        self.separated(values.iter().copied(), Self::value)
    }

    /// Writes the types of `values`.
    pub fn types(&mut self, values: &[Value]) -> &mut Self {
        self.text(List(&self.ir.types(values)))
    }

    /// Writes `(operand types) -> result types`.
    pub fn signature(&mut self, op: OpId) -> &mut Self {
        let operands = self.ir.operands(op);
        let results = self.ir.types(self.ir.results(op));
        self.text('(').types(operands).text(") -> ").text(Results(&results))
    }

    /// Writes the name of `block`.
    pub fn successor(&mut self, block: BlockId) -> &mut Self {
        match self.block_numbers.get(&block).copied() {
            Some(number) => self.text(format_args!("^bb{number}")),
            None => self.text("^<undefined>"),
        }
    }

    /// Writes an attribute.
    pub fn attr(&mut self, attr: &Attr) -> &mut Self {
        self.text(Shown { attr, elide_above: self.options.elide_above })
    }

    /// Writes a space and the dictionary of the attributes of `op` not in `except`, if any is left.
    pub fn attrs(&mut self, op: OpId, except: &[&str]) -> &mut Self {
        self.attrs_between(op, ["", ""], |name| !except.contains(&name))
    }

    /// Like [`attrs`](Self::attrs), with the word `attributes` first.
    pub fn keyword_attrs(&mut self, op: OpId, except: &[&str]) -> &mut Self {
        self.attrs_between(op, ["attributes ", ""], |name| !except.contains(&name))
    }

    fn attrs_between(
        &mut self,
        op: OpId,
        [before, after]: [&str; 2],
        keep: impl Fn(&str) -> bool,
    ) -> &mut Self {
        let entries = self.ir.attrs(op).iter().filter(|(name, _)| keep(name));
        if entries.clone().next().is_none() {
            return self;
        }
        let elide_above = self.options.elide_above;
        self.space().text(before).text(Dictionary { entries, elide_above }).text(after)
    }

    /// Writes a space and `loc(...)`, if locations are shown.
    pub fn location(&mut self, location: &Location) -> &mut Self {
        if !self.options.locations {
            return self;
        }
        self.text(format_args!(" loc({})", Spelled(location)))
    }

    fn op(&mut self, op: OpId) {
        let ir = self.ir;
        match (self.op_numbers.get(&op).copied(), ir.results(op).len()) {
            (Some(number), 1) => self.text(format_args!("%{number} = ")),
            (Some(number), count) => self.text(format_args!("%{number}:{count} = ")),
            (None, _) => self,
        };
        for entry in ir.regions(op).iter().filter_map(|&region| ir.entry(region)) {
            let names = (self.next.arguments..).map(|number| format!("%arg{number}"));
            self.argument_names.extend(ir.arguments(entry).iter().copied().zip(names));
        }
        let start = self.out.len();
        if self.options.generic || self.custom_form(op).is_none() {
            self.out.truncate(start);
            self.generic_op(op);
        }
        self.out.truncate(self.out.trim_end_matches(' ').len());
        self.location(ir.location(op));
    }

    fn custom_form(&mut self, op: OpId) -> Option<()> {
        let ir = self.ir;
        let def = ir.def(op);
        let syntax = def.get::<Syntax>()?;
        def.check(ir, op).ok()?;
        let in_function = ir.parent_op(op).is_some_and(|parent| ir.is::<func::Func>(parent));
        let is_short = ir.is::<builtin::Module>(op) || (in_function && def.is_in(&func::DIALECT));
        self.text(if is_short { def.short_name() } else { def.name() });
        match syntax {
            Syntax::Template(text) => template::print(text, self, op),
            Syntax::Custom { print, .. } => print(self, op),
        }
    }

    /// Writes `op` in generic form, from its name on and without its location.
    pub fn generic_op(&mut self, op: OpId) -> &mut Self {
        let ir = self.ir;
        let is_property =
            |name: &str| ir.def(op).declares_attr(name) || ir.attrs(op).is_property(name);
        self.text(Quoted(ir.name(op))).text('(').values(ir.operands(op)).text(')');
        if let successors @ [_, ..] = ir.successors(op) {
            self.text('[').separated(successors.iter().copied(), Self::successor).text(']');
        }
        self.attrs_between(op, ["<", ">"], is_property);
        if let regions @ [_, ..] = ir.regions(op) {
            self.text(" (").separated(regions.iter().copied(), Self::region).text(')');
        }
        self.attrs_between(op, ["", ""], |name| !is_property(name)).text(" : ").signature(op)
    }

    /// Writes `{ ... }`.
    pub fn region(&mut self, region: RegionId) -> &mut Self {
        let needs_label =
            |entry| !self.ir.arguments(entry).is_empty() || self.ir.first_op(entry).is_none();
        self.blocks(region, self.ir.entry(region).is_some_and(needs_label))
    }

    /// Writes `{ ... }` for a custom form that has already declared the entry block's arguments.
    pub fn body(&mut self, region: RegionId) -> &mut Self {
        self.blocks(region, false)
    }

    fn blocks(&mut self, region: RegionId, labels_entry: bool) -> &mut Self {
        let ir = self.ir;
        let outer = self.next;
        self.number_region(region);
        self.text('{');
        for (index, &block) in ir.blocks(region).iter().enumerate() {
            if index > 0 || labels_entry {
                self.new_line().label(block);
            }
            self.indent += 1;
            ir.ops(block).for_each(|op| self.new_line().op(op));
            self.indent -= 1;
        }
        self.next = outer;
        self.new_line().text('}')
    }

    fn label(&mut self, block: BlockId) {
        let ir = self.ir;
        self.successor(block);
        if let arguments @ [_, ..] = ir.arguments(block) {
            self.text('(').separated(arguments.iter().copied(), Self::argument).text(')');
        }
        self.text(':');
    }

    /// Writes `%name: type`, and the location of that block argument.
    pub fn argument(&mut self, argument: Value) -> &mut Self {
        let ir = self.ir;
        self.value(argument).text(": ").text(ir.ty(argument)).location(ir.value_location(argument))
    }

    /// Starts a line, at the indentation of the current op.
    pub fn new_line(&mut self) -> &mut Self {
        self.out.push('\n');
        self.out.extend(std::iter::repeat_n("  ", self.indent));
        self
    }

    /// Names all that `region` itself defines, since a use may be written before its definition.
    fn number_region(&mut self, region: RegionId) {
        let ir = self.ir;
        for (index, &block) in ir.blocks(region).iter().enumerate() {
            self.block_numbers.insert(block, index);
            for &argument in ir.arguments(block) {
                self.argument_names.insert(argument, format!("%arg{}", self.next.arguments));
                self.next.arguments += 1;
            }
            ir.ops(block).for_each(|op| self.number_results(op));
        }
    }

    fn number_results(&mut self, op: OpId) {
        if !self.ir.results(op).is_empty() {
            self.op_numbers.insert(op, self.next.results);
            self.next.results += 1;
        }
    }
}
