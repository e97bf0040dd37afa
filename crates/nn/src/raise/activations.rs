//! GELU, hard-swish, the sigmoid and the rectifiers that are not zero below zero.
//!
//! Frameworks write the first two in many orders, so no fixed pattern would do. All are a polynomial in `x` and in
//! one gate `g(p(x))`, and it is those two polynomials that are compared.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tensorkiln_ir::Value;
use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{Binary, Comparison, Unary};

use super::expr::Expr;
use super::steps::Definitions;
use crate::{Elu, Gelu, HardSwish, LeakyRelu, Logistic};

#[derive(Clone, Copy, PartialEq)]
enum Gate {
    Unary(Unary),
    Clamp(f64, f64),
}

/// How many steps deep an expansion is followed.
const MAX_DEPTH: usize = 7;
/// Models round their coefficients, such as 1/6 to 0.16667.
const TOLERANCE: f64 = 5e-5;

/// `terms[i][j]` is the coefficient of `gateⁱ · xʲ`.
#[derive(Clone, Copy)]
struct Polynomial([[f64; 4]; 2]);

struct Expansion {
    gate: Gate,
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
        gate: Gate::Unary(Unary::Erf),
        argument: in_x([0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
        result: x_times(0.5, 0.5),
        replace: |rw, x| rw.replace_with(Gelu { x, approximate: false }),
    },
    Expansion {
        gate: Gate::Unary(Unary::Erfc),
        argument: in_x([0.0, -FRAC_1_SQRT_2, 0.0, 0.0]),
        result: x_times(0.0, 0.5),
        replace: |rw, x| rw.replace_with(Gelu { x, approximate: false }),
    },
    Expansion {
        gate: Gate::Unary(Unary::Tanh),
        argument: in_x([0.0, SQRT_2_OVER_PI, 0.0, SQRT_2_OVER_PI * 0.044715]),
        result: x_times(0.5, 0.5),
        replace: |rw, x| rw.replace_with(Gelu { x, approximate: true }),
    },
    Expansion {
        gate: Gate::Clamp(0.0, 6.0),
        argument: in_x([3.0, 1.0, 0.0, 0.0]),
        result: x_times(0.0, 1.0 / 6.0),
        replace: |rw, x| rw.replace_with(HardSwish { x }),
    },
    Expansion {
        gate: Gate::Clamp(0.0, 1.0),
        argument: in_x([0.5, 1.0 / 6.0, 0.0, 0.0]),
        result: x_times(0.0, 1.0),
        replace: |rw, x| rw.replace_with(HardSwish { x }),
    },
];

pub(super) fn raise(rw: &mut Rewriter, definitions: &Definitions) -> Rewrite {
    let root = super::root(rw, definitions).matched()?;
    if let Some(x) = sigmoid(&root) {
        return rw.replace_with(Logistic { x });
    }
    match rectifier(&root) {
        Some((x, Some(alpha))) => return rw.replace_with(LeakyRelu { x, alpha }),
        Some((x, None)) => return rw.replace_with(Elu { x }),
        None => {}
    }
    let (expansion, x) = gated(&root).matched()?;
    (expansion.replace)(rw, x)
}

/// `1 / (1 + exp(-x))`
fn sigmoid(root: &Expr) -> Option<Value> {
    let [numerator, denominator] = root.binary(Binary::Div)?;
    let (exponential, one) = denominator.with_number(Binary::Add)?;
    (numerator.number()? == 1.0 && one == 1.0).then_some(())?;
    exponential.unary(Unary::Exp)?.unary(Unary::Neg)?.input()
}

/// `x` and both choices of `where(x > 0, above, below)`. At zero both sides of a rectifier agree, so `>=` will do too.
fn by_sign<'a>(value: &Expr<'a>) -> Option<[Expr<'a>; 3]> {
    let [condition, above, below] = value.select()?;
    let [x, bound] = (condition.comparison(Comparison::Greater))
        .or_else(|| condition.comparison(Comparison::GreaterEqual))?;
    (bound.number()? == 0.0).then_some([x, above, below])
}

/// `where(x > 0, x, x * alpha)` with its slope, or `where(x > 0, x, expm1(x))` without one.
fn rectifier(root: &Expr) -> Option<(Value, Option<f32>)> {
    let [x, _, below] = by_sign(root).filter(|[x, above, _]| x == above)?;
    if let Some((scaled, alpha)) = below.with_number(Binary::Mul) {
        return Some((x.input().filter(|_| scaled == x && alpha.is_finite())?, Some(alpha as f32)));
    }
    // JAX keeps the side that is not chosen from overflowing.
    let argument = below.unary(Unary::Expm1)?;
    let is_guarded = by_sign(&argument).is_some_and(|[tested, _, kept]| tested == x && kept == x);
    Some((x.input().filter(|_| argument == x || is_guarded)?, None))
}

/// The expansion that `root` equals as a polynomial, and its `x`.
fn gated(root: &Expr) -> Option<(&'static Expansion, Value)> {
    terms_of(root).iter().skip(1).find_map(|gated| {
        let (gate, argument) = gate(gated)?;
        EXPANSIONS.iter().filter(|expansion| expansion.gate == gate).find_map(|expansion| {
            let fits = |x: &&Expr| {
                let equals = |value, wanted| {
                    Polynomial::of(value, [x, gated], MAX_DEPTH)
                        .is_some_and(|found| found.is_close(wanted))
                };
                equals(&argument, expansion.argument) && equals(root, expansion.result)
            };
            Some((expansion, terms_of(&argument).iter().find(fits)?.input()?))
        })
    })
}

/// The function that `value` applies and its argument, with a maximum and a minimum read as a clamp.
fn gate<'a>(value: &Expr<'a>) -> Option<(Gate, Expr<'a>)> {
    if let Primitive::Unary(function) = value.step()?.primitive {
        return Some((Gate::Unary(function), value.unary(function)?));
    }
    let (x, low, high) = value.clamp()?;
    Some((Gate::Clamp(low, high), x))
}

/// The operands of `value`, if it is one of the steps that polynomials are made of.
fn arithmetic<'a>(value: &Expr<'a>) -> Option<Vec<Expr<'a>>> {
    use Binary::{Add, Div, Mul, Pow, Sub};
    match value.step()?.primitive {
        Primitive::Binary(Add | Sub | Mul | Div | Pow) => value.operands::<2>().map(Vec::from),
        Primitive::Unary(Unary::Neg) => value.operands::<1>().map(Vec::from),
        _ => None,
    }
}

/// `value` and the operands of its arithmetic, breadth first.
fn terms_of<'a>(value: &Expr<'a>) -> Vec<Expr<'a>> {
    let mut found = vec![value.clone()];
    let mut level = 0..1;
    for _ in 0..MAX_DEPTH {
        for at in level.clone() {
            for operand in arithmetic(&found[at]).unwrap_or_default() {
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
    /// `value` as a polynomial in `x` and `gate`.
    fn of(value: &Expr, variables @ [x, gate]: [&Expr; 2], depth: usize) -> Option<Self> {
        let constant = |value: f64| in_x([value, 0.0, 0.0, 0.0]);
        if value == x {
            return Some(x_times(1.0, 0.0));
        } else if value == gate {
            return Some(Self([[0.0; 4], [1.0, 0.0, 0.0, 0.0]]));
        } else if let Some(number) = value.number() {
            return Some(constant(number));
        }
        let operands = arithmetic(value)?;
        let operand = |index: usize| Self::of(&operands[index], variables, depth.checked_sub(1)?);
        let first = operand(0)?;
        let Primitive::Binary(function) = value.step()?.primitive else {
            return first.times(constant(-1.0));
        };
        match function {
            Binary::Add => Some(first.plus(operand(1)?)),
            Binary::Sub => Some(first.plus(operand(1)?.times(constant(-1.0))?)),
            Binary::Mul => first.times(operand(1)?),
            Binary::Div => first.times(constant(operands[1].number()?.recip())),
            Binary::Pow if operands[1].number()? == 2.0 => first.times(first),
            Binary::Pow if operands[1].number()? == 3.0 => first.times(first)?.times(first),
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
