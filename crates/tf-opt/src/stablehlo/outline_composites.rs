//! Marks the exact GELU as a composite, in the one form that TensorFlow's pass of this name finds.

use std::f64::consts::FRAC_1_SQRT_2;

use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Attrs, Op, Outline, Symbol, SymbolTable};

use super::prelude::*;

/// Replaces `(x * 0.5) * (erf(x * 0.7071) + 1)` with the composite `odml.internal.gelu`.
pub static OUTLINE_COMPOSITES: Pass =
    Pass::new("outline-composites", Anchor::Function, "Wrap the exact GELU in a composite", run);

const DECOMPOSITION: &str = "gelu_decomp";
const TOLERANCE: f64 = 0.001;

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let mut symbols = None;
    for op in ir.walk(function) {
        let mut found = Match { ir, ops: Vec::new() };
        if let Some(x) = found.gelu(op) {
            let ops = found.ops;
            let symbols = symbols.get_or_insert_with(|| {
                let mut symbols = SymbolTable::of(ir, ir.root());
                // Taking the bare name makes the first function a numbered one.
                symbols.fresh(DECOMPOSITION);
                symbols
            });
            outline(ir, x, ops, symbols.fresh(DECOMPOSITION));
        }
    }
    Ok(())
}

/// The ops of a pattern, each before those that it uses.
struct Match<'a> {
    ir: &'a Ir,
    ops: Vec<OpId>,
}

impl Match<'_> {
    fn gelu(&mut self, root: OpId) -> Option<Value> {
        let Multiply { lhs, rhs } = self.ir.get(root)?;
        self.ops.push(root);
        let x = self.with_constant::<Multiply>(lhs, 0.5)?;
        let erf = self.with_constant::<Add>(rhs, 1.0)?;
        let erf = self.only_use(erf)?;
        let is_call =
            self.ir.get(erf).is_some_and(|call: CustomCall| call.call_target_name == "mhlo.erf");
        (is_call || self.ir.is::<chlo::Erf>(erf)).then_some(())?;
        let &[scaled] = self.ir.operands(erf) else {
            return None;
        };
        (self.with_constant::<Multiply>(scaled, FRAC_1_SQRT_2)? == x).then_some(x)
    }

    fn only_use(&mut self, value: Value) -> Option<OpId> {
        let op = self.ir.defining_op(value).filter(|_| self.ir.has_one_use(value))?;
        self.ops.push(op);
        Some(op)
    }

    /// The left operand of the `T` that gives `value` from `number` on the right.
    fn with_constant<T: Op>(&mut self, value: Value, number: f64) -> Option<Value> {
        let ir = self.ir;
        let &[left, right] = ir.operands(self.only_use(value).filter(|&op| ir.is::<T>(op))?) else {
            return None;
        };
        self.only_use(right)?;
        let found = ir
            .constant(right)
            .filter(|constant| constant.dtype() == DType::F32)?
            .uniform_value()?;
        ((found - number).abs() < TOLERANCE).then_some(left)
    }
}

fn outline(ir: &mut Ir, x: Value, ops: Vec<OpId>, decomposition: Symbol) {
    let root = ops[0];
    let location = ir.location(ops[0]).clone();
    let result = ir.result(root);
    let outline = Outline {
        ops: ops.iter().rev().copied().collect(),
        inputs: vec![x],
        outputs: vec![result],
    };
    let function = outline.build(ir, At::Start(ir.root_body()), decomposition, &location);
    if let Some(erf) = ir.walk(function).into_iter().find(|&op| ir.is::<CustomCall>(op)) {
        ir.set_def(erf, chlo::Erf::def());
        *ir.attrs_mut(erf) = Attrs::new();
    }

    let composite = Composite {
        inputs: vec![x],
        name: "odml.internal.gelu".into(),
        composite_attributes: Some(Attrs::new().with("approx", false)),
        decomposition,
        version: 0,
        composite_regions: Vec::new(),
    };
    let composite = ir.build(At::Before(root), &location, composite, &[ir.ty(result)]);
    ir.replace_uses(result, ir.result(composite));
    ops.into_iter().for_each(|op| ir.erase(op));
}
