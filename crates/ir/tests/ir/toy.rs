//! A small dialect for the tests.

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::Result;
use tensorkiln_ir::{Dialect, Ir, Math, Op, Registry, Semantics, Terms, Value, ops, text};

static DIALECT: Dialect = Dialect { ops: &[ops![Add, Tile, Segments]], ..Dialect::named("toy") };

#[derive(Op)]
#[op(name = "toy.add", dialect = DIALECT, pure, commutative, implements(Semantics))]
#[op(syntax = "{x}, {y} {attrs} : {type}")]
pub(crate) struct Add {
    pub(crate) x: Value,
    pub(crate) y: Value,
}

impl Semantics for Add {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.x].add(&m[self.y])?.into())
    }
}

#[derive(Op)]
#[op(name = "toy.tile", dialect = DIALECT, pure, implements(Semantics))]
#[op(syntax = "{x} times = {times} {attrs} : {signature}")]
pub(crate) struct Tile {
    x: Value,
    times: Vec<i64>,
}

impl Semantics for Tile {
    fn define(&self, m: &Math) -> Result<Terms> {
        let times: Vec<_> = self
            .times
            .iter()
            .map(|&times| tensorkiln_ir::tensor::Dim::from_signed(times))
            .collect();
        Ok(m[self.x].tile(&times)?.into())
    }
}

#[derive(Op)]
#[op(name = "toy.segments", dialect = DIALECT, results = 0)]
pub(crate) struct Segments {
    pub(crate) first: Vec<Value>,
    pub(crate) second: Vec<Value>,
}

pub(crate) fn registry() -> Registry {
    Registry::new().with_dialect(&DIALECT).allowing_unregistered_dialects(true)
}

pub(crate) fn parse(source: &str) -> Ir {
    text::parse(&registry(), "test.mlir", source)
        .unwrap_or_else(|errors| panic!("{errors}\n{source}"))
}

pub(crate) fn transformed(pipeline: &str, source: &str) -> Ir {
    let mut ir = parse(source);
    Pipeline::parse(&registry(), pipeline).unwrap().run(&mut ir).unwrap();
    ir
}

pub(crate) fn count(ir: &Ir, name: &str) -> usize {
    ir.walk(ir.root()).into_iter().filter(|&op| ir.name(op) == name).count()
}
