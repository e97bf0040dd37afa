//! Writing ops, blocks and regions.

use rustc_hash::FxHashMap;

use super::encoder::Pool;
use super::wire::{Output, has, section};
use super::{MAGIC, Result};
use crate::dialects::builtin;
use crate::{BlockId, Diagnostic, Dialect, Ir, OpId, RegionId, Traits, Value};

pub(super) fn program(ir: &Ir, producer: &str) -> Result<Output, Diagnostic> {
    let mut writer = Writer {
        ir,
        pool: Pool::default(),
        out: Output::default(),
        numbers: FxHashMap::default(),
        next: 0,
    };
    writer.out.flagged(1, false);
    writer.op(ir.root())?;

    let mut file = Output::default();
    file.bytes(MAGIC);
    file.number(0);
    file.bytes(format!("{producer}\0").as_bytes());
    writer.pool.finish(&mut file);
    file.section(section::IR, writer.out);
    Ok(file)
}

struct Writer<'a> {
    ir: &'a Ir,
    pool: Pool,
    out: Output,
    numbers: FxHashMap<Value, u64>,
    /// The number of the next region's first value.
    next: u64,
}

impl Writer<'_> {
    fn dialect(&self, op: OpId) -> &'static Dialect {
        self.ir.def(op).dialect().unwrap_or(&builtin::DIALECT)
    }

    fn op(&mut self, op: OpId) -> Result<(), Diagnostic> {
        let ir = self.ir;
        self.header(op)
            .map_err(|why| Diagnostic::from(why).context("cannot be written").of(ir, op))?;
        if ir.regions(op).is_empty() {
            return Ok(());
        }
        let is_isolated = ir.has(op, Traits::ISOLATED);
        let outer = self.next;
        self.out.flagged(ir.regions(op).len(), is_isolated);
        for &region in ir.regions(op) {
            self.next = if is_isolated { 0 } else { outer };
            self.region(op, region)?;
        }
        self.next = outer;
        Ok(())
    }

    fn header(&mut self, op: OpId) -> Result<()> {
        let ir = self.ir;
        let dialect = self.dialect(op);
        let types = ir
            .results(op)
            .iter()
            .map(|&result| self.pool.ty(dialect, ir.ty(result)))
            .collect::<Result<_>>()?;
        let operands = ir.operands(op).iter().map(|operand| self.numbers[operand]).collect();
        let position = |&block: &BlockId| {
            ir.blocks(ir.parent_region(block)?).iter().position(|&other| other == block)
        };
        let successors =
            ir.successors(op).iter().filter_map(position).map(|at| at as u64).collect();
        let lists: [(u8, Vec<u64>); 3] =
            [(has::RESULTS, types), (has::OPERANDS, operands), (has::SUCCESSORS, successors)];
        let present = lists.iter().filter(|(_, list)| !list.is_empty());
        let has_attrs = !ir.attrs(op).is_empty();
        let has_regions = !ir.regions(op).is_empty();
        let parts = u8::from(has_attrs) * has::ATTRS + u8::from(has_regions) * has::REGIONS;

        self.out.number(self.pool.op_name(ir.name(op)));
        self.out.bytes(&[present.clone().fold(parts, |parts, (part, _)| parts | part)]);
        self.out.number(self.pool.location(ir.location(op))?);
        if has_attrs {
            self.out.number(self.pool.dictionary(dialect, ir.attrs(op))?);
        }
        present.for_each(|(_, list)| self.out.list(list));
        Ok(())
    }

    fn region(&mut self, owner: OpId, region: RegionId) -> Result<(), Diagnostic> {
        let ir = self.ir;
        let first = self.next;
        let blocks = ir.blocks(region);
        self.out.number(blocks.len() as u64);
        if blocks.is_empty() {
            return Ok(());
        }
        for &block in blocks {
            for &value in
                ir.arguments(block).iter().chain(ir.ops(block).flat_map(|op| ir.results(op)))
            {
                self.numbers.insert(value, self.next);
                self.next += 1;
            }
        }
        self.out.number(self.next - first);
        for &block in blocks {
            self.label(owner, block)
                .map_err(|why| Diagnostic::from(why).context("cannot be written").of(ir, owner))?;
            ir.ops(block).try_for_each(|op| self.op(op))?;
        }
        Ok(())
    }

    fn label(&mut self, owner: OpId, block: BlockId) -> Result<()> {
        let ir = self.ir;
        let arguments = ir.arguments(block);
        self.out.flagged(ir.ops(block).count(), !arguments.is_empty());
        if !arguments.is_empty() {
            self.out.number(arguments.len() as u64);
        }
        for &argument in arguments {
            self.out.number(self.pool.ty(self.dialect(owner), ir.ty(argument))?);
            self.out.number(self.pool.location(ir.value_location(argument))?);
        }
        Ok(())
    }
}
