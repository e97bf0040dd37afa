//! Random edits, held against a model of the program as plain lists.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{At, BlockId, Ir, Location, OpId, Use, Value, ValueMap};

use crate::toy;

struct Model {
    ir: Ir,
    block: BlockId,
    /// The ops in order, the return last.
    order: Vec<OpId>,
    operands: BTreeMap<OpId, Vec<Value>>,
    /// Every value that there ever was.
    values: Vec<Value>,
}

impl Model {
    fn new() -> Self {
        let mut ir = Ir::new();
        let (_, block) = Func::append(&mut ir, "f", &[DType::F32.into()]);
        let exit =
            ir.build(At::End(block), &Location::UNKNOWN, Return { operands: Vec::new() }, &[]);
        let values = ir.arguments(block).to_vec();
        Self { ir, block, order: vec![exit], operands: [(exit, Vec::new())].into(), values }
    }

    fn edit(&mut self, kind: u8, [a, b, c]: [Index; 3]) {
        let x = *b.get(&self.values);
        let y = *c.get(&self.values);
        let place = a.index(self.order.len());
        let anchor = self.order[place];
        let is_movable = place + 1 < self.order.len();
        match kind {
            0 if is_movable => {
                self.ir.erase(anchor);
                self.operands.remove(&self.order.remove(place));
            }
            1 if is_movable => {
                self.order.remove(place);
                let to = b.index(self.order.len());
                self.ir.move_op(
                    anchor,
                    to.checked_sub(1)
                        .map_or(At::Start(self.block), |before| At::After(self.order[before])),
                );
                self.order.insert(to, anchor);
            }
            2 if is_movable => {
                self.ir.set_operand(Use::new(anchor, c.index(2)), x);
                self.operands.get_mut(&anchor).unwrap()[c.index(2)] = x;
            }
            3 => {
                self.ir.replace_uses(x, y);
                self.operands
                    .values_mut()
                    .flatten()
                    .filter(|operand| **operand == x)
                    .for_each(|operand| *operand = y);
            }
            4 if is_movable && !self.operands[&anchor].contains(&self.ir.result(anchor)) => {
                let copy = self.ir.copy_op(anchor, At::Before(anchor), &mut ValueMap::default());
                self.record(place, copy, self.operands[&anchor].clone());
            }
            _ => {
                let op = self.ir.build(
                    At::Before(anchor),
                    &Location::UNKNOWN,
                    toy::Add { x, y },
                    &[DType::F32.into()],
                );
                self.record(place, op, vec![x, y]);
            }
        }
    }

    fn record(&mut self, place: usize, op: OpId, operands: Vec<Value>) {
        self.order.insert(place, op);
        self.operands.insert(op, operands);
        self.values.push(self.ir.result(op));
    }

    fn check(&self) {
        let ir = &self.ir;
        assert_eq!(ir.ops(self.block).collect::<Vec<_>>(), self.order);
        assert!(self.order.windows(2).all(|pair| ir.is_before(pair[0], pair[1])));
        for &value in &self.values {
            let all = self.operands.iter().flat_map(|(&op, operands)| {
                operands.iter().enumerate().map(move |(at, &operand)| (Use::new(op, at), operand))
            });
            let expected: Vec<Use> =
                all.filter(|&(_, operand)| operand == value).map(|(used, _)| used).collect();
            let mut found: Vec<Use> = ir.uses(value).collect();
            found.sort();
            assert_eq!(found, expected);
        }
        let mut defined: BTreeSet<Value> = ir.arguments(self.block).iter().copied().collect();
        let mut faulty = 0;
        for &op in &self.order {
            assert_eq!(ir.operands(op), self.operands[&op]);
            faulty +=
                usize::from(!self.operands[&op].iter().all(|operand| defined.contains(operand)));
            defined.extend(ir.results(op));
        }
        assert_eq!(ir.verify().err().map_or(0, |errors| errors.as_slice().len()), faulty);
    }
}

proptest! {
    /// The verifier must flag exactly the ops that use a value which is erased or defined too late.
    #[test]
    fn use_lists_and_verifier_follow_every_edit(edits in vec((0..8_u8, any::<[Index; 3]>()), 0..40)) {
        let mut model = Model::new();
        for (kind, choices) in edits {
            model.edit(kind, choices);
            model.check();
        }
    }
}

#[test]
fn order_holds_when_the_gaps_run_out() {
    let mut model = Model::new();
    let x = model.values[0];
    for step in 0..600 {
        let place = [0, model.order.len() / 2, model.order.len() - 1][step / 200];
        let op = model.ir.build(
            At::Before(model.order[place]),
            &Location::UNKNOWN,
            toy::Add { x, y: x },
            &[DType::F32.into()],
        );
        model.record(place, op, vec![x, x]);
    }
    model.check();
}

#[test]
fn two_lists_of_operands_keep_their_lengths() {
    let mut model = Model::new();
    let x = model.values[0];
    let at = At::Start(model.block);
    let op = model.ir.build(
        at,
        &Location::UNKNOWN,
        toy::Segments { first: vec![x], second: vec![x, x] },
        &[],
    );
    let read: toy::Segments = model.ir.get(op).unwrap();
    assert_eq!((read.first.len(), read.second.len()), (1, 2));
    model.ir.push_operand(op, x);
    assert!(model.ir.verify().unwrap_err().to_string().contains("operandSegmentSizes"));
}
