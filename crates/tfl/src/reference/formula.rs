//! Terms with operators, so that a kernel reads like scalar code.

use std::ops::{Add, BitAnd, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use tensorkiln_ir::tensor::DType::{self, I32};
use tensorkiln_ir::tensor::{Binary, Carrier, Comparison, Result, Tensor, Term, Unary, ensure};

/// A term, or the first error on the way to it. Operands broadcast, and integers wrap around.
#[derive(Clone)]
pub(super) struct Formula(pub(super) Result<Term>);

/// Another formula, or a number that takes the type of what it is combined with.
pub(super) trait Operand {
    fn beside(self, other: &Term) -> Result<Term>;
}

impl Operand for Formula {
    fn beside(self, _: &Term) -> Result<Term> {
        self.0
    }
}

impl Operand for &Formula {
    fn beside(self, _: &Term) -> Result<Term> {
        self.0.clone()
    }
}

impl Operand for i32 {
    fn beside(self, other: &Term) -> Result<Term> {
        Ok(other.integer(self.into()))
    }
}

impl Operand for f64 {
    fn beside(self, other: &Term) -> Result<Term> {
        Ok(other.literal(self))
    }
}

impl From<&Term> for Formula {
    fn from(term: &Term) -> Self {
        Self(Ok(term.clone()))
    }
}

impl From<Tensor> for Formula {
    fn from(tensor: Tensor) -> Self {
        Self(Ok(tensor.into()))
    }
}

impl From<i32> for Formula {
    fn from(number: i32) -> Self {
        Tensor::scalar(I32, number).into()
    }
}

macro_rules! comparisons {
    ($($method:ident $relation:ident),*) => {$(
        pub(super) fn $method(&self, other: impl Operand) -> Self {
            self.compare(Comparison::$relation, other)
        }
    )*};
}

impl Formula {
    /// A constant for each position of the last axis, or a scalar if all are equal.
    pub(super) fn per_channel<T: Carrier>(
        dtype: DType,
        values: impl IntoIterator<Item = T>,
    ) -> Self {
        let values = Vec::from_iter(values);
        match values.split_first() {
            Some((&first, rest)) if rest.iter().all(|&value| value == first) => {
                Tensor::scalar(dtype, first).into()
            }
            _ => Tensor::vector(dtype, values).into(),
        }
    }

    /// A scalar in place of a constant that repeats it.
    pub(super) fn compact(&self) -> Self {
        let several = self.known().filter(|tensor| !tensor.sizes().is_empty());
        let scalar = several.and_then(|tensor| tensor.computed().uniform());
        scalar.map_or_else(|| self.computed(), Self::from)
    }

    pub(super) fn then(&self, step: impl FnOnce(&Term) -> Result<Term>) -> Self {
        Self(self.0.as_ref().map_err(Clone::clone).and_then(step))
    }

    pub(super) fn known(&self) -> Option<&Tensor> {
        self.0.as_ref().ok()?.tensor().ok()
    }

    /// Whether these booleans are known, and one is true.
    pub(super) fn is_ever_true(&self) -> bool {
        self.known().is_some_and(|flags| flags.to_bytes().iter().any(|&flag| flag != 0))
    }

    /// These integers, from a kernel that fails if one of the `failures` is true. Where those are not
    /// known yet, a failure becomes a division by 0, which is an error when the model runs.
    pub(super) fn failing_on(&self, failures: &Self, message: &str) -> Result<Term> {
        ensure!(!failures.is_ever_true(), "{message}");
        if failures.known().is_some() {
            return self.0.clone();
        }
        let any = failures.then(|x| x.reduce(Binary::Or, &Vec::from_iter(0..x.rank()?), false));
        let zero = Self::from(1) / (!&any).to(I32) - 1;
        self.then(|x| x.add(&zero.0?.convert(x.dtype())?)).0
    }

    /// For a value that is used several times, which would otherwise be computed as often.
    pub(super) fn computed(&self) -> Self {
        self.then(|x| Ok(x.computed()))
    }

    pub(super) fn to(&self, dtype: DType) -> Self {
        self.then(|x| x.convert(dtype))
    }

    /// `value` in this formula's type.
    pub(super) fn like(&self, value: impl Operand) -> Self {
        self.then(|x| value.beside(x))
    }

    pub(super) fn unary(&self, function: Unary) -> Self {
        self.then(|x| x.unary(function))
    }

    /// A step that changes no integer is left out.
    fn binary(&self, function: Binary, other: impl Operand) -> Self {
        let neutral = match function {
            Binary::Add | Binary::Sub | Binary::ShiftLeft | Binary::ShiftRight => Some(0.0),
            Binary::Mul | Binary::Div => Some(1.0),
            _ => None,
        };
        self.then(|x| {
            let y = other.beside(x)?;
            let is_scalar = x.dtype().is_integer() && y.dtype() == x.dtype() && y.rank()? == 0;
            match is_scalar && neutral.is_some() && y.number() == neutral {
                true => Ok(x.clone()),
                false => x.binary(function, &y),
            }
        })
    }

    pub(super) fn min(&self, other: impl Operand) -> Self {
        self.binary(Binary::Min, other)
    }

    pub(super) fn max(&self, other: impl Operand) -> Self {
        self.binary(Binary::Max, other)
    }

    pub(super) fn abs(&self) -> Self {
        self.then(Term::abs)
    }

    /// Limits integers. A bound that their type keeps anyway is left out.
    pub(super) fn clamp(&self, least: i32, greatest: i32) -> Self {
        let range = self.0.as_ref().ok().and_then(|x| x.dtype().integer_range());
        let (low, high) = range.unwrap_or((i128::MIN, i128::MAX));
        let raised = if low < least.into() { self.max(least) } else { self.clone() };
        if high > greatest.into() { raised.min(greatest) } else { raised }
    }

    pub(super) fn compare(&self, relation: Comparison, other: impl Operand) -> Self {
        self.then(|x| x.compare(relation, &other.beside(x)?))
    }

    comparisons!(equals Equal, is_below Less, is_above Greater);

    /// `self` where the `condition` does not hold, and `other` where it does.
    pub(super) fn unless(&self, condition: &Self, other: impl Operand) -> Self {
        self.then(|x| condition.0.clone()?.select(&other.beside(x)?, x))
    }

    /// Combines each row along the last axis, which stays with size 1.
    pub(super) fn along_rows(&self, function: Binary) -> Self {
        self.then(|x| x.reduce(function, &[x.axis(-1)?], true)).computed()
    }

    /// The entries of this vector at `indices`.
    pub(super) fn at(&self, indices: &Self) -> Self {
        self.then(|table| table.gather(&indices.computed().0?, 0, 0)).computed()
    }

    /// The same bits as unsigned integers, which index a table of all values with no check.
    pub(super) fn unsigned(&self) -> Self {
        self.then(|x| x.bitcast(DType::unsigned(x.dtype().bits()).unwrap_or(x.dtype())))
    }

    /// Each integer of 8 or 16 bits, in the order of [`unsigned`](Self::unsigned).
    pub(super) fn every(dtype: DType) -> Self {
        Tensor::vector(dtype, (0..1 << dtype.bits().min(16)).collect::<Vec<i32>>()).into()
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $function:ident),*) => {$(
        impl<T: Operand> $operator<T> for Formula {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                self.binary(Binary::$function, other)
            }
        }

        impl<T: Operand> $operator<T> for &Formula {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                self.binary(Binary::$function, other)
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitXor bitxor Xor,
    Shl shl ShiftLeft, Shr shr ShiftRight
}

impl Neg for &Formula {
    type Output = Formula;

    fn neg(self) -> Formula {
        self.unary(Unary::Neg)
    }
}

impl Not for &Formula {
    type Output = Formula;

    fn not(self) -> Formula {
        self.unary(Unary::Not)
    }
}
