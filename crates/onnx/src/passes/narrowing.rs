//! Integer narrowing. ONNX computes sizes in `i64`, and runtimes keep them in `i32`. An op becomes narrow only if its
//! operands are, and its results are known to fit.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::sizes::{Magnitude, listed};
use tensorkiln_ir::tensor::{Binary, DType, Term};
use tensorkiln_ir::{At, Ir, OpId, Use, Value, ops};

use crate::inference::moved_operands;
use crate::*;

pub(super) fn narrow_sizes(ir: &mut Ir, function: OpId) {
    let ops = ir.walk(function);
    let mut narrowing = Narrowing { shapes: shapes(ir, &ops), narrow: FxHashMap::default() };
    for op in ops {
        narrowing.arithmetic(ir, op);
        narrowing.narrow_size_operands(ir, op);
    }
}

/// The values that become sizes of a tensor, or factors of those. They fit however they are computed.
fn shapes(ir: &Ir, ops: &[OpId]) -> FxHashSet<Value> {
    let mut shapes = FxHashSet::default();
    for &op in ops.iter().rev() {
        let operands = ir.operands(op);
        let gives_shape = ir.results(op).iter().any(|result| shapes.contains(result));
        let found = match ir.get(op) {
            Some(Resize { sizes, .. }) => Vec::from_iter(sizes),
            _ if gives_shape && ir.is_any(op, ops![Concat, Mul]) => operands.to_vec(),
            _ if gives_shape && ir.is_any(op, ops![Reshape, Squeeze, Unsqueeze]) => {
                vec![operands[0]]
            }
            _ if ir.is::<ConstantOfShape>(op) => vec![operands[0]],
            _ if ir.is_any(op, ops![Reshape, Expand, Tile, Split, TopK, Pad]) => {
                Vec::from_iter(operands.get(1).copied())
            }
            _ => continue,
        };
        // A use within a branch proves nothing outside it.
        shapes.extend(
            found.into_iter().filter(|&value| ir.defining_block(value) == ir.parent_block(op)),
        );
    }
    shapes
}

struct Narrowing {
    shapes: FxHashSet<Value>,
    /// The `i32` value of each `i64` that is known to fit.
    narrow: FxHashMap<Value, (Value, Magnitude)>,
}

impl Narrowing {
    /// Gives `op` the narrow form of its shapes, indices and bounds, whose type does not decide that of a result.
    fn narrow_size_operands(&self, ir: &mut Ir, op: OpId) {
        if let Some(Reshape { shape, allowzero: false, .. }) = ir.get(op)
            && self.narrow.contains_key(&shape)
            && !ir
                .term(shape)
                .and_then(|list| list.partial_ints())
                .is_ok_and(|list| list.contains(&Some(0)))
        {
            // Only an empty tensor has a size of 0, so a computed one does not mean to keep another.
            ir.attrs_mut(op).set("allowzero", true);
        }
        let first = if ir.is_any(op, ops![Cast, ConstantOfShape, Uniform, Normal]) {
            0
        } else if ir
            .is_any(op, ops![Reshape, Expand, Slice, Tile, Gather, Split, Resize, TopK, Pad])
        {
            1
        } else {
            return;
        };
        for at in first..ir.operands(op).len() {
            if let Some(&(value, _)) = self.narrow.get(&ir.operands(op)[at]) {
                ir.set_operand(Use::new(op, at), value);
            }
        }
    }

    /// Makes `op` work in `i32` if it computes sizes.
    fn arithmetic(&mut self, ir: &mut Ir, op: OpId) -> Option<()> {
        let results = ir.results(op).to_vec();
        let is_list = |&result: &Value| {
            ir.ty(result).dtype() == Some(DType::I64) && listed(ir, result).is_some()
        };
        let data = data_operands(ir, op).filter(|_| results.iter().all(is_list))?;
        let inputs = ir.operands(op)[data.clone()].to_vec();
        (inputs.is_empty() || inputs.iter().any(|input| self.narrow.contains_key(input)))
            .then_some(())?;
        let magnitudes =
            inputs.iter().map(|&input| self.magnitude(ir, input)).collect::<Option<Vec<_>>>()?;
        let is_shape = results.iter().all(|result| self.shapes.contains(result));
        let magnitude = Some(of_results(ir, op, magnitudes))
            .filter(|own| own.fits_i32())
            .or(is_shape.then_some(Magnitude::I32))?;

        for (at, input) in data.zip(inputs) {
            let value = self.narrow.get(&input).map(|&(value, _)| value).or_else(|| {
                let known = Term::from(ir.constant(input)?.clone()).convert(DType::I32).ok()?;
                let state =
                    arith::constant(known.tensor().ok()?.clone().into()).located(ir.location(op));
                let constant = ir.insert(At::Before(op), state);
                Some(ir.result(constant))
            });
            ir.set_operand(
                Use::new(op, at),
                value.expect("it has a magnitude, so it is narrow or constant"),
            );
        }
        for result in results {
            let users = Vec::from_iter(ir.uses(result));
            let wide = ir.cast(result, ir.ty(result), Some(&DIALECT));
            ir.set_type(result, ir.ty(result).with_element(DType::I32));
            users.into_iter().for_each(|used| ir.set_operand(used, wide));
            self.narrow.insert(wide, (result, magnitude));
        }
        Some(())
    }

    /// The magnitude of `value`, if it is narrow or a constant that fits.
    fn magnitude(&self, ir: &Ir, value: Value) -> Option<Magnitude> {
        match ir.constant(value).filter(|known| known.is_small() && known.dtype() == DType::I64) {
            Some(known) => Some(Magnitude::of(known)).filter(|own| own.fits_i32()),
            None => self.narrow.get(&value).map(|&(_, magnitude)| magnitude),
        }
    }
}

/// The positions of the operands that have the type of the results, if `op` can compute sizes.
fn data_operands(ir: &Ir, op: OpId) -> Option<Range<usize>> {
    Some(match op {
        _ if ir.is_any(op, ops![Shape, Size]) => 0..0,
        _ if ir.is_any(op, ops![Add, Sub, Mul, Div, Mod, Neg, Abs, Min, Max]) => {
            0..ir.operands(op).len()
        }
        _ if ir.is_any(op, ops![ReduceProd, ReduceSum, ReduceMin, ReduceMax, Cast]) => 0..1,
        _ if ir.is::<Where>(op) => 1..3,
        _ => 0..moved_operands(ir, op)?.len(),
    })
}

/// The magnitude of the results of `op`, from those of its [`data_operands`].
fn of_results(ir: &Ir, op: OpId, data: Vec<Magnitude>) -> Magnitude {
    let function = match op {
        _ if ir.is::<Shape>(op) => return Magnitude::LENGTH,
        _ if ir.is::<Size>(op) => return Magnitude::I32,
        _ if ir.is_any(op, ops![ReduceProd, ReduceSum]) => return Magnitude::UNBOUNDED,
        _ if ir.is_any(op, ops![Add, Sub]) => Binary::Add,
        _ if ir.is::<Mul>(op) => Binary::Mul,
        _ if ir.is::<Div>(op) => Binary::Div,
        _ if ir.is::<Mod>(op) => Binary::Rem,
        // The others pick among their operands.
        _ => Binary::Max,
    };
    data.into_iter()
        .reduce(|all, next| all.combined(function, next))
        .unwrap_or(Magnitude::UNBOUNDED)
}
