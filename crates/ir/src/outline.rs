//! Outlining: makes a function out of ops, with the values that they capture as arguments.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use crate::dialects::func::{Func, Return};
use crate::{At, BlockId, Ir, Location, OpId, Symbol, Traits, Value, ValueMap};

/// The ops to outline, and the arguments and results of the new function.
#[derive(Clone, Debug)]
pub struct Outline {
    /// The ops, in an order in which they can run.
    pub ops: Vec<OpId>,
    /// The values that become arguments. Any other value from outside must be a constant.
    pub inputs: Vec<Value>,
    /// The values that become results.
    pub outputs: Vec<Value>,
}

impl Outline {
    /// The ops of `block`, with its arguments as inputs and the operands of its terminator as
    /// outputs.
    pub fn of_block(ir: &Ir, block: BlockId) -> Self {
        Self {
            ops: ir.ops(block).filter(|&op| ir.next_op(op).is_some()).collect(),
            inputs: ir.arguments(block).to_vec(),
            outputs: ir.yielded(block).to_vec(),
        }
    }

    /// The values that are used but neither defined by the ops nor inputs, in order of first use.
    pub fn captures(&self, ir: &Ir) -> Vec<Value> {
        let inside: Vec<OpId> = self.ops.iter().flat_map(|&op| ir.walk(op)).collect();
        let defined = inside.iter().flat_map(|&op| ir.defined_by(op));
        let known: FxHashSet<Value> = defined.chain(self.inputs.iter().copied()).collect();
        let used = inside.iter().flat_map(|&op| ir.operands(op)).chain(&self.outputs);
        let captured: IndexSet<Value> =
            used.copied().filter(|value| !known.contains(value)).collect();
        captured.into_iter().collect()
    }

    /// Copies the ops, and the constants that they capture, into a new private function. The caller
    /// adds the call and erases the originals. If an input is listed twice, the first stands for it.
    ///
    /// # Panics
    /// If a [captured](Self::captures) value is the result of no op, or of one with operands.
    pub fn build(&self, ir: &mut Ir, at: At, name: Symbol, location: &Location) -> OpId {
        let (function, body) = Func::append(ir, name.as_str(), &ir.types(&self.inputs));
        ir.move_op(function, at);
        ir.set_location(function, location.clone());
        let arguments = self.inputs.iter().copied().zip(ir.arguments(body).iter().copied());
        let mut copies: ValueMap = arguments.rev().collect();
        for value in self.captures(ir) {
            let source = ir.defining_op(value).filter(|&op| ir.operands(op).is_empty());
            ir.copy_op(source.expect("only constants are captured"), At::End(body), &mut copies);
        }
        for &op in &self.ops {
            ir.copy_op(op, At::End(body), &mut copies);
        }
        let operands = self.outputs.iter().map(|output| copies[output]).collect();
        ir.build(At::End(body), location, Return { operands }, &[]);
        Func::update_type(ir, function);
        Func::make_private(ir, function);
        function
    }
}

impl Ir {
    /// Whether `value` is the result of a constant op, which an [`Outline`] need not take as an input.
    pub fn is_constant(&self, value: Value) -> bool {
        self.defining_op(value).is_some_and(|op| self.has(op, Traits::CONSTANT))
    }
}
