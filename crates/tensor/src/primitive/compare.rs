//! Elementwise comparison and select.

use super::{Rule, common_dtype};
use crate::carrier::with_carrier;
use crate::{DType, Result, Shape, Tensor, Term, ensure};

/// A relation between two numbers. Only `NotEqual` holds for NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `==`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterEqual,
}

macro_rules! shorthands {
    ($($method:ident $relation:ident),*) => {$(
        #[doc = concat!("Compares with a number by [`Comparison::", stringify!($relation), "`].")]
        pub fn $method(&self, number: f64) -> Result<Term> {
            self.compare(Comparison::$relation, &self.literal(number))
        }
    )*};
}

impl Term {
    shorthands!(equals Equal, is_below Less, is_above Greater);

    /// Which elements are NaN.
    pub fn is_nan(&self) -> Result<Term> {
        self.compare(Comparison::NotEqual, self)
    }

    /// Compares pairs of elements, with broadcasting.
    pub fn compare(&self, relation: Comparison, other: &Term) -> Result<Term> {
        Term::apply(relation, &[self, other])
    }

    /// Picks an element of one operand for each of these booleans, with broadcasting.
    pub fn select(&self, if_true: &Term, if_false: &Term) -> Result<Term> {
        Term::apply(Select, &[self, if_true, if_false])
    }
}

impl Comparison {
    fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Comparison::Equal => a == b,
            Comparison::NotEqual => a != b,
            Comparison::Less => a < b,
            Comparison::LessEqual => a <= b,
            Comparison::Greater => a > b,
            Comparison::GreaterEqual => a >= b,
        }
    }
}

impl Rule for Comparison {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        common_dtype(operands)?;
        Ok((DType::Bool, operands[0].shape().broadcast(operands[1].shape())?))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let flags = with_carrier!(operands[0].dtype(), T => {
            let [lhs, rhs] = [0, 1].map(|index| operands[index].broadcast(sizes).elements::<T>());
            lhs.iter().zip(rhs.iter()).map(|(a, b)| u8::from(self.holds(a, b))).collect()
        });
        Tensor::dense(dtype, sizes, flags)
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

/// See [`Term::select`].
#[derive(Clone, Debug, PartialEq)]
pub struct Select;

impl Rule for Select {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let condition = operands[0];
        ensure!(
            condition.dtype() == DType::Bool,
            "a condition must be boolean, not {}",
            condition.dtype()
        );
        let shape =
            condition.shape().broadcast(operands[1].shape())?.broadcast(operands[2].shape())?;
        Ok((common_dtype(&operands[1..])?, shape))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let [conditions, if_true, if_false] =
            [0, 1, 2].map(|index| operands[index].broadcast(sizes).to_bytes());
        let chosen = match dtype.size() {
            1 => choose::<1>,
            2 => choose::<2>,
            4 => choose::<4>,
            8 => choose::<8>,
            _ => choose::<16>,
        };
        Tensor::dense(dtype, sizes, chosen(&conditions, [&if_true, &if_false]).into())
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

/// Elements move as byte arrays, which need no alignment.
fn choose<const WIDTH: usize>(conditions: &[u8], options: [&[u8]; 2]) -> Vec<u8> {
    let [if_true, if_false] = options.map(|bytes| bytes.as_chunks::<WIDTH>().0);
    let pairs = conditions.iter().zip(if_true.iter().zip(if_false));
    let chosen = pairs.map(|(&flag, (&a, &b))| std::hint::select_unpredictable(flag != 0, a, b));
    Vec::from_iter(chosen).into_flattened()
}
