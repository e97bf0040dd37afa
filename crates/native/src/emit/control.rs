//! Builds structured control flow in MLIR's `scf` dialect: loops, conditions and switches.

use melior::dialect::{arith, scf};
use melior::ir::attribute::DenseI64ArrayAttribute;
use melior::ir::operation::OperationBuilder;
use melior::ir::{Region, Type, ValueLike};

use super::builder::{Builder, Raw};
use super::value::Value;

impl<'c> Builder<'c> {
    fn plain_region(&self, body: impl FnOnce()) -> Region<'c> {
        self.region(&[], |_| {
            body();
            scf::r#yield(&[], self.location)
        })
    }

    /// A loop from `start` up to `end`. Its `body` gets the counter and what it carries, and gives the next of those.
    pub(super) fn fold(
        &'c self,
        [start, end]: [Value<'c>; 2],
        step: usize,
        initial: &[Value<'c>],
        body: impl FnOnce(Value<'c>, Vec<Value<'c>>) -> Vec<Value<'c>>,
    ) -> Vec<Value<'c>> {
        let raw = |values: &[Value<'c>]| Vec::from_iter(values.iter().map(|value| value.raw));
        let carried = |raw: &[Raw<'c>]| {
            Vec::from_iter(initial.iter().zip(raw).map(|(&like, &raw)| Value { raw, ..like }))
        };
        let bounds = raw(&[start, end, self.index(step)]);
        let types = Vec::from_iter([start].iter().chain(initial).map(|value| value.raw.r#type()));
        let region = self.region(&types, |arguments| {
            let next = body(Value { raw: arguments[0], ..start }, carried(&arguments[1..]));
            scf::r#yield(&raw(&next), self.location)
        });
        let op = OperationBuilder::new("scf.for", self.location)
            .add_operands(&[bounds, raw(initial)].concat())
            .add_results(&types[1..])
            .add_regions([region]);
        carried(&self.append(op.build().expect("only the inference of types can fail")))
    }

    pub(super) fn repeat(
        &'c self,
        bounds: [Value<'c>; 2],
        step: usize,
        body: impl FnOnce(Value<'c>),
    ) {
        self.fold(bounds, step, &[], |counter, nothing| {
            body(counter);
            nothing
        });
    }

    pub(super) fn when(&self, condition: Value<'c>, body: impl FnOnce()) {
        self.append(scf::r#if(
            condition.raw,
            &[],
            self.plain_region(body),
            Region::new(),
            self.location,
        ));
    }

    pub(super) fn repeat_while(&self, test: impl FnOnce() -> Value<'c>, body: impl FnOnce()) {
        let test = self.region(&[], |_| scf::condition(test().raw, &[], self.location));
        self.append(scf::r#while(&[], &[], test, self.plain_region(body), self.location));
    }

    /// Has `arm` write each of so many arms. The one at `index` runs, or else the last.
    pub(super) fn switch(&self, index: Value<'c>, count: usize, arm: impl Fn(usize)) {
        let index =
            self.shared(arith::index_cast(index.raw, Type::index(self.context), self.location));
        let last = count - 1;
        let cases = DenseI64ArrayAttribute::new(self.context, &Vec::from_iter(0..last as i64));
        let arms = [last].into_iter().chain(0..last).map(|at| self.plain_region(|| arm(at)));
        self.append(scf::index_switch(
            self.context,
            index,
            &[],
            cases,
            arms.collect(),
            self.location,
        ));
    }
}
