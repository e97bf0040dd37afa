//! Finds GELU and hard-swish in their expansions.
//!
//! Frameworks write each in many orders, so no fixed pattern would do. All are a polynomial in `x`
//! and in one gate `g(p(x))`, and it is those two polynomials that are compared. Ops are read
//! through [`Pointwise`], so this works on the source dialect, where `erf` still exists.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::{Declined, Driver, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{Binary, DType, Unary};
use tensorkiln_ir::{Ir, OpId, Value, require, rules};

use crate::{Activated, Activation, Gelu, HardSwish};

/// Replaces the expansions of GELU and hard-swish, in any dialect, with the `tfl` ops.
pub static RECOVER_ACTIVATIONS: Pass = Pass::new(
    "tfl-recover-activations",
    Anchor::Function,
    "Recover GELU and hard-swish from their expansions",
    run,
);

/// How many ops deep an expansion is followed.
const MAX_DEPTH: usize = 6;
/// Models round their coefficients, such as 1/6 to 0.16667.
const TOLERANCE: f64 = 5e-5;

/// `terms[i][j]` is the coefficient of `gateⁱ · xʲ`.
#[derive(Clone, Copy)]
struct Polynomial([[f64; 4]; 2]);

struct Expansion {
    gate: Pointwise,
    argument: Polynomial,
    result: Polynomial,
    replace: fn(&mut Rewriter, Value) -> Rewrite,
}

const fn in_x(coefficients: [f64; 4]) -> Polynomial {
    Polynomial([coefficients, [0.0; 4]])
}

/// `x · (plain + gated · gate)`
const fn x_times(plain: f64, gated: f64) -> Polynomial {
    Polynomial([[0.0, plain, 0.0, 0.0], [0.0, gated, 0.0, 0.0]])
}

const SQRT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

const EXPANSIONS: [Expansion; 5] = [
    Expansion {
        gate: Pointwise::Unary(Unary::Erf),
        argument: in_x([0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
        result: x_times(0.5, 0.5),
        replace: |rw, x| rw.replace_with(Gelu { x, approximate: false }),
    },
    Expansion {
        gate: Pointwise::Unary(Unary::Erfc),
        argument: in_x([0.0, -FRAC_1_SQRT_2, 0.0, 0.0]),
        result: x_times(0.0, 0.5),
        replace: |rw, x| rw.replace_with(Gelu { x, approximate: false }),
    },
    Expansion {
        gate: Pointwise::Unary(Unary::Tanh),
        argument: in_x([0.0, SQRT_2_OVER_PI, 0.0, SQRT_2_OVER_PI * 0.044715]),
        result: x_times(0.5, 0.5),
        replace: |rw, x| rw.replace_with(Gelu { x, approximate: true }),
    },
    Expansion {
        gate: Pointwise::Clamp(0.0, 6.0),
        argument: in_x([3.0, 1.0, 0.0, 0.0]),
        result: x_times(0.0, 1.0 / 6.0),
        replace: |rw, x| rw.replace_with(HardSwish { x }),
    },
    Expansion {
        gate: Pointwise::Clamp(0.0, 1.0),
        argument: in_x([0.5, 1.0 / 6.0, 0.0, 0.0]),
        result: x_times(0.0, 1.0),
        replace: |rw, x| rw.replace_with(HardSwish { x }),
    },
];

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    Driver::new(rules![recover_activation]).without_folding().run(ir, function)?;
    Ok(())
}

fn recover_activation(rw: &mut Rewriter, root: OpId) -> Rewrite {
    require!(rw.results(root).len() == 1 && arithmetic(rw, rw.output()).is_some());
    let output = rw.output();
    require!(rw.ty(output).dtype() == Some(DType::F32));
    for gated in terms_of(rw, output) {
        let Some((gate, argument)) = gate(rw, gated) else { continue };
        for expansion in EXPANSIONS.iter().filter(|expansion| expansion.gate == gate) {
            let fits = |&x: &Value| {
                let equals = |value, wanted| {
                    Polynomial::of(rw, value, [x, gated], MAX_DEPTH)
                        .is_some_and(|found| found.is_close(wanted))
                };
                rw.ty(x) == rw.ty(output)
                    && equals(argument, expansion.argument)
                    && equals(output, expansion.result)
            };
            if let Some(x) = terms_of(rw, argument).into_iter().find(fits) {
                return (expansion.replace)(rw, x);
            }
        }
    }
    Err(Declined::NO_MATCH)
}

fn pointwise(ir: &Ir, value: Value) -> Option<(Pointwise, &[Value])> {
    let op = ir.defining_op(value)?;
    let unless_activated = ir.def(op).get::<Activated>().and_then(|Activated(function)| {
        (ir.attrs(op).get(Activation::ATTRIBUTE) == Some(Activation::None))
            .then_some(Pointwise::Binary(*function))
    });
    Some((ir.def(op).get().copied().or(unless_activated)?, ir.operands(op)))
}

/// Like [`pointwise`], for the functions that polynomials are made of.
fn arithmetic(ir: &Ir, value: Value) -> Option<(Pointwise, &[Value])> {
    use Binary::{Add, Div, Mul, Pow, Sub};
    pointwise(ir, value).filter(|(function, _)| {
        matches!(
            function,
            Pointwise::Binary(Add | Sub | Mul | Div | Pow)
                | Pointwise::Unary(Unary::Neg)
                | Pointwise::Square
        )
    })
}

fn number(ir: &Ir, value: Value) -> Option<f64> {
    ir.constant(value).filter(|constant| constant.len() == 1)?.uniform_value()
}

/// The function that `value` applies and its argument, with a maximum and a minimum read as a clamp.
fn gate(ir: &Ir, value: Value) -> Option<(Pointwise, Value)> {
    let bound = |value, function| match pointwise(ir, value)? {
        (found, &[x, bound]) if found == Pointwise::Binary(function) => {
            Some((x, number(ir, bound)?))
        }
        _ => None,
    };
    let nested = |outer, inner| {
        let (x, first) = bound(value, outer)?;
        bound(x, inner).map(|(x, second)| (x, first, second))
    };
    let clamp = nested(Binary::Max, Binary::Min)
        .or_else(|| nested(Binary::Min, Binary::Max).map(|(x, high, low)| (x, low, high)));
    match clamp {
        Some((x, low, high)) => Some((Pointwise::Clamp(low, high), x)),
        None => pointwise(ir, value)
            .and_then(|(function, operands)| Some((function, *operands.first()?))),
    }
}

/// `value`, and what arithmetic it is made from, the nearest first.
fn terms_of(ir: &Ir, value: Value) -> Vec<Value> {
    let mut found = vec![value];
    let mut level = 0..1;
    for _ in 0..MAX_DEPTH {
        for at in level.clone() {
            for &operand in arithmetic(ir, found[at]).map_or(&[][..], |(_, operands)| operands) {
                if !found.contains(&operand) {
                    found.push(operand);
                }
            }
        }
        level = level.end..found.len();
    }
    found
}

impl Polynomial {
    /// `value` as a polynomial in the values `x` and `gate`.
    fn of(ir: &Ir, value: Value, variables @ [x, gate]: [Value; 2], depth: usize) -> Option<Self> {
        let constant = |value: f64| in_x([value, 0.0, 0.0, 0.0]);
        if value == x {
            return Some(x_times(1.0, 0.0));
        } else if value == gate {
            return Some(Self([[0.0; 4], [1.0, 0.0, 0.0, 0.0]]));
        } else if let Some(number) = number(ir, value) {
            return Some(constant(number));
        }
        let (function, operands) = arithmetic(ir, value)?;
        let operand =
            |index: usize| Self::of(ir, *operands.get(index)?, variables, depth.checked_sub(1)?);
        let first = operand(0)?;
        let second = || number(ir, *operands.get(1)?);
        match function {
            Pointwise::Binary(Binary::Add) => Some(first.plus(operand(1)?)),
            Pointwise::Binary(Binary::Sub) => Some(first.plus(operand(1)?.times(constant(-1.0))?)),
            Pointwise::Binary(Binary::Mul) => first.times(operand(1)?),
            Pointwise::Binary(Binary::Div) => first.times(constant(second()?.recip())),
            Pointwise::Binary(Binary::Pow) if second()? == 2.0 => first.times(first),
            Pointwise::Binary(Binary::Pow) if second()? == 3.0 => first.times(first)?.times(first),
            Pointwise::Square => first.times(first),
            Pointwise::Unary(Unary::Neg) => first.times(constant(-1.0)),
            _ => None,
        }
    }

    /// The terms that are there, as powers of the gate and of `x`, and coefficient.
    fn terms(self) -> impl Iterator<Item = (usize, usize, f64)> {
        let all = (0..2).flat_map(move |i| (0..4).map(move |j| (i, j, self.0[i][j])));
        all.filter(|&(.., coefficient)| coefficient != 0.0)
    }

    fn plus(mut self, other: Self) -> Self {
        other.terms().for_each(|(i, j, coefficient)| self.0[i][j] += coefficient);
        self
    }

    /// `None` if the degree gets too high.
    fn times(self, other: Self) -> Option<Self> {
        let mut product = in_x([0.0; 4]);
        for (i, j, left) in self.terms() {
            for (k, l, right) in other.terms() {
                *product.0.get_mut(i + k)?.get_mut(j + l)? += left * right;
            }
        }
        Some(product)
    }

    fn is_close(self, wanted: Self) -> bool {
        let mut pairs = self.0.as_flattened().iter().zip(wanted.0.as_flattened());
        pairs.all(|(found, wanted)| (found - wanted).abs() <= TOLERANCE * wanted.abs())
    }
}
