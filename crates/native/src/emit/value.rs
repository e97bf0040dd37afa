//! Typed SSA values: scalars and vectors whose operators pick the instruction for their element type.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Rem, Shl, Shr, Sub};

use melior::dialect::arith::{self, CmpfPredicate, CmpiPredicate};
use melior::ir::attribute::DenseI64ArrayAttribute;
use melior::ir::{self as mlir, Attribute, Location, Operation};
use tensorkiln_ir::tensor::{Comparison, DType, Tensor};

use super::builder::{Builder, Raw};

/// One lane is a scalar. Signs and complex numbers exist only here: MLIR sees plain bits.
#[derive(Clone, Copy)]
pub(crate) struct Value<'c> {
    pub(super) builder: &'c Builder<'c>,
    pub(super) raw: Raw<'c>,
    pub(super) dtype: DType,
    pub(super) lanes: usize,
}

/// The second operand of an operator: a value, or a number for each lane.
pub(crate) trait Operand<'c> {
    fn like(self, other: Value<'c>) -> Value<'c>;
}

impl<'c> Operand<'c> for Value<'c> {
    fn like(self, _: Self) -> Self {
        self
    }
}

impl<'c> Operand<'c> for i64 {
    fn like(self, other: Value<'c>) -> Value<'c> {
        other.builder.literal(&Tensor::scalar(other.dtype, self), other.lanes)
    }
}

impl<'c> Operand<'c> for f64 {
    fn like(self, other: Value<'c>) -> Value<'c> {
        other.builder.literal(&Tensor::scalar(other.dtype, self), other.lanes)
    }
}

type Binary = for<'c> fn(mlir::Value<'c, '_>, mlir::Value<'c, '_>, Location<'c>) -> Operation<'c>;
type Cast = for<'c> fn(mlir::Value<'c, '_>, mlir::Type<'c>, Location<'c>) -> Operation<'c>;

impl<'c> Value<'c> {
    pub(super) fn constant(self, number: impl Operand<'c>) -> Self {
        number.like(self)
    }

    /// Applies the op for floats, for signed integers, or for the rest.
    fn binary(self, other: impl Operand<'c>, [float, signed, unsigned]: [Binary; 3]) -> Self {
        let build = match self.dtype {
            dtype if dtype.is_float() => float,
            dtype if dtype.is_signed() => signed,
            _ => unsigned,
        };
        let op = build(self.raw, other.like(self).raw, self.builder.location);
        self.builder.pure(op, self.dtype, self.lanes)
    }

    /// A multiply-add of floats, fused where that is faster. A model's elementwise ops never become this, since `x * y
    /// - x * y` would then not be 0.
    pub(super) fn mul_add(self, factor: impl Operand<'c>, term: impl Operand<'c>) -> Self {
        self.intrinsic("llvm.fmuladd", &[factor.like(self), term.like(self)])
    }

    /// Of floats, `other` is the result if either is NaN.
    pub(super) fn max(self, other: impl Operand<'c>) -> Self {
        let other = other.like(self);
        self.compare(Comparison::Greater, other).select(self, other)
    }

    /// Of floats, `other` is the result if either is NaN.
    pub(super) fn min(self, other: impl Operand<'c>) -> Self {
        let other = other.like(self);
        self.is_below(other).select(self, other)
    }

    pub(super) fn is_below(self, other: impl Operand<'c>) -> Self {
        self.compare(Comparison::Less, other)
    }

    pub(super) fn equals(self, other: impl Operand<'c>) -> Self {
        self.compare(Comparison::Equal, other)
    }

    pub(super) fn compare(self, relation: Comparison, other: impl Operand<'c>) -> Self {
        use {CmpfPredicate as F, CmpiPredicate as I};
        let (float, signed, unsigned) = match relation {
            Comparison::Equal => (F::Oeq, I::Eq, I::Eq),
            Comparison::NotEqual => (F::Une, I::Ne, I::Ne),
            Comparison::Less => (F::Olt, I::Slt, I::Ult),
            Comparison::LessEqual => (F::Ole, I::Sle, I::Ule),
            Comparison::Greater => (F::Ogt, I::Sgt, I::Ugt),
            Comparison::GreaterEqual => (F::Oge, I::Sge, I::Uge),
        };
        let b = self.builder;
        let other = other.like(self).raw;
        let op = match self.dtype {
            dtype if dtype.is_float() => arith::cmpf(b.context, float, self.raw, other, b.location),
            dtype if dtype.is_signed() => {
                arith::cmpi(b.context, signed, self.raw, other, b.location)
            }
            _ => arith::cmpi(b.context, unsigned, self.raw, other, b.location),
        };
        b.pure(op, DType::Bool, self.lanes)
    }

    pub(super) fn select(self, if_true: Self, if_false: impl Operand<'c>) -> Self {
        let op =
            arith::select(self.raw, if_true.raw, if_false.like(if_true).raw, self.builder.location);
        self.builder.pure(op, if_true.dtype, if_true.lanes)
    }

    /// The result of the op called `name`, which has `lanes` elements of this value's type.
    fn named_op(
        self,
        name: &str,
        operands: &[Raw<'c>],
        attributes: &[(&str, Attribute<'c>)],
        lanes: usize,
    ) -> Self {
        let b = self.builder;
        b.pure(b.op(name, operands, attributes, &[b.ty(self.dtype, lanes)]), self.dtype, lanes)
    }

    /// Applies the op of this name to it and to `others`, which all have the type of the result.
    pub(super) fn function(self, name: &str, others: &[Self]) -> Self {
        let operands = Vec::from_iter([self].iter().chain(others).map(|operand| operand.raw));
        self.named_op(name, &operands, &[], self.lanes)
    }

    /// Applies an intrinsic to it and to `others`. The result has its type.
    pub(super) fn intrinsic(self, name: &str, others: &[Self]) -> Self {
        self.builder.intrinsic(name, &[&[self], others].concat(), self.dtype, self.lanes)
    }

    /// Integers wrap. Floats are truncated towards zero, and must then fit.
    pub(super) fn to(self, dtype: DType) -> Self {
        let b = self.builder;
        let from = self.dtype;
        let cast: Cast = match (from.is_float(), dtype.is_float()) {
            _ if b.ty(from, 1) == b.ty(dtype, 1) => return Self { dtype, ..self },
            _ if dtype == DType::Bool => return self.compare(Comparison::NotEqual, 0),
            (true, false) if dtype.is_signed() => arith::fptosi,
            (true, false) => arith::fptoui,
            (true, true) if from.size() < dtype.size() => arith::extf,
            (true, true) => arith::truncf,
            (false, true) if from.is_signed() => arith::sitofp,
            (false, true) => arith::uitofp,
            (false, false) if from.bits() > dtype.bits() => arith::trunci,
            (false, false) if from.is_signed() => arith::extsi,
            (false, false) => arith::extui,
        };
        b.pure(cast(self.raw, b.ty(dtype, self.lanes), b.location), dtype, self.lanes)
    }

    /// The same bits as elements of `dtype`, of which there may be more or fewer.
    pub(super) fn bits_as(self, dtype: DType) -> Self {
        let b = self.builder;
        let lanes = self.lanes * self.dtype.bits() / dtype.bits();
        match b.ty(dtype, lanes) {
            ty if ty == b.ty(self.dtype, self.lanes) => Self { dtype, ..self },
            ty => b.pure(b.op("llvm.bitcast", &[self.raw], &[], &[ty]), dtype, lanes),
        }
    }

    /// This scalar in each lane.
    pub(super) fn splat(self, lanes: usize) -> Self {
        if lanes == 1 { self } else { self.named_op("vector.broadcast", &[self.raw], &[], lanes) }
    }

    pub(super) fn lane(self, lane: usize) -> Self {
        let b = self.builder;
        if self.lanes == 1 {
            return self;
        }
        let position =
            [("static_position", DenseI64ArrayAttribute::new(b.context, &[lane as i64]).into())];
        self.named_op("vector.extract", &[self.raw], &position, 1)
    }

    /// The lanes at `positions` of it and `other`, one after the other.
    pub(super) fn shuffle(self, other: Self, positions: impl IntoIterator<Item = usize>) -> Self {
        let b = self.builder;
        let positions = Vec::from_iter(positions);
        let lane = |&at: &usize| {
            at.checked_sub(self.lanes).map_or_else(|| self.lane(at), |at| other.lane(at))
        };
        if positions.len() == 1 || self.lanes == 1 || other.lanes == 1 {
            return Self::concat(&Vec::from_iter(positions.iter().map(lane)));
        }
        let mask = Vec::from_iter(positions.iter().map(|&at| at as i64));
        let mask = [("mask", DenseI64ArrayAttribute::new(b.context, &mask).into())];
        self.named_op("vector.shuffle", &[self.raw, other.raw], &mask, positions.len())
    }

    /// So many lanes from `first` on. Those past its end repeat others.
    pub(super) fn part(self, first: usize, lanes: usize) -> Self {
        match (first, lanes) {
            (0, _) if lanes == self.lanes => self,
            _ => self.shuffle(self, (first..first + lanes).map(|at| at % self.lanes)),
        }
    }

    /// The lanes of all `parts`, of which there is at least one.
    pub(super) fn concat(parts: &[Self]) -> Self {
        if parts.len() == 1 {
            return parts[0];
        } else if parts.iter().all(|part| part.lanes == 1) {
            let scalars = Vec::from_iter(parts.iter().map(|part| part.raw));
            return parts[0].named_op("vector.from_elements", &scalars, &[], parts.len());
        }
        let (low, high) = parts.split_at(parts.len().next_power_of_two() / 2);
        let [low, high] = [low, high].map(Self::concat);
        // LLVM joins only vectors of one length.
        let length = low.lanes.max(high.lanes);
        low.part(0, length)
            .shuffle(high.part(0, length), (0..low.lanes).chain(length..length + high.lanes))
    }

    /// Applies `function` to pieces of `operands` that have so many `lanes`, as an instruction needs them.
    pub(super) fn by_pieces<const N: usize>(
        operands: [Self; N],
        lanes: usize,
        function: impl Fn([Self; N]) -> Self,
    ) -> Self {
        let total = operands[0].lanes;
        let pieces =
            (0..total).step_by(lanes).map(|first| function(operands.map(|x| x.part(first, lanes))));
        Self::concat(&Vec::from_iter(pieces)).part(0, total)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $ops:expr;)*) => {$(
        impl<'c, T: Operand<'c>> $name<T> for Value<'c> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(other, $ops)
            }
        }
    )*};
}

// A divisor of 0 and a distance of all bits or more are undefined here.
operators! {
    Add add [arith::addf, arith::addi, arith::addi];
    Sub sub [arith::subf, arith::subi, arith::subi];
    Mul mul [arith::mulf, arith::muli, arith::muli];
    Div div [arith::divf, arith::divsi, arith::divui];
    Rem rem [arith::remf, arith::remsi, arith::remui];
    BitAnd bitand [arith::andi; 3];
    BitOr bitor [arith::ori; 3];
    BitXor bitxor [arith::xori; 3];
    Shl shl [arith::shli; 3];
    Shr shr [arith::shrsi, arith::shrsi, arith::shrui];
}

impl Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        match self.dtype.is_float() {
            true => self.builder.pure(
                arith::negf(self.raw, self.builder.location),
                self.dtype,
                self.lanes,
            ),
            false => self.constant(0) - self,
        }
    }
}
