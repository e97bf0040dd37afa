//! Elementwise binary primitives, with NumPy broadcasting.

use super::arithmetic::Arithmetic;
use super::{Flow, Rule, common_dtype};
use crate::carrier::with_carrier;
use crate::strided::{broadcast_strides, for_each_offset, loops, row_major_strides};
use crate::{DType, FloatFormat, Result, Shape, Tensor, Term, ensure};

/// A function of two elements. Integers wrap on overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Binary {
    /// The sum.
    Add,
    /// The difference.
    Sub,
    /// The product.
    Mul,
    /// The quotient, rounded towards zero for integers.
    Div,
    /// The quotient, rounded down.
    FloorDiv,
    /// The remainder that has the divisor's sign.
    FloorMod,
    /// The remainder that has the dividend's sign.
    Rem,
    /// The power.
    Pow,
    /// The greater operand, or NaN if either is.
    Max,
    /// The lesser operand, or NaN if either is.
    Min,
    /// Logical on booleans, bitwise on integers.
    And,
    /// Logical on booleans, bitwise on integers.
    Or,
    /// Logical on booleans, bitwise on integers.
    Xor,
    /// A distance that is negative or too long shifts all bits out.
    ShiftLeft,
    /// Fills with the sign if the type is signed. Distances are as for `ShiftLeft`.
    ShiftRight,
    /// The angle of the point whose ordinate is the first operand.
    Atan2,
}

macro_rules! shorthands {
    ($($method:ident $function:ident),*) => {$(
        #[doc = concat!("Short for [`binary`](Self::binary) with [`Binary::", stringify!($function), "`].")]
        pub fn $method(&self, other: &Term) -> Result<Term> {
            self.binary(Binary::$function, other)
        }
    )*};
}

impl Term {
    /// Applies `function` to pairs of elements, broadcasting as NumPy does.
    pub fn binary(&self, function: Binary, other: &Term) -> Result<Term> {
        Term::apply(function, &[self, other])
    }

    shorthands!(add Add, sub Sub, mul Mul, div Div, max Max, min Min, and And, or Or, xor Xor);

    /// Each element plus a number.
    pub fn offset(&self, number: f64) -> Result<Term> {
        self.binary(Binary::Add, &self.literal(number))
    }

    /// Each element times a number.
    pub fn scale(&self, number: f64) -> Result<Term> {
        self.binary(Binary::Mul, &self.literal(number))
    }
}

impl Binary {
    pub(super) fn check_dtype(self, dtype: DType) -> Result<()> {
        let defined = match self {
            Binary::And | Binary::Or | Binary::Xor => dtype.integer_range().is_some(),
            Binary::ShiftLeft | Binary::ShiftRight => dtype.is_integer(),
            Binary::FloorDiv | Binary::FloorMod | Binary::Rem => !dtype.is_complex(),
            Binary::Atan2 => dtype.integer_range().is_none(),
            _ => true,
        };
        ensure!(defined, "{self:?} is not defined on {dtype}");
        Ok(())
    }

    /// The value that leaves the other operand unchanged, for functions that can reduce.
    pub fn identity(self, dtype: DType) -> Result<Tensor> {
        self.check_dtype(dtype)?;
        let (lowest, highest) = match dtype.integer_range() {
            Some((low, high)) => {
                (Tensor::scalar(dtype, low as i64), Tensor::scalar(dtype, high as u64))
            }
            None => {
                let top = dtype.float_format().map_or(f64::INFINITY, FloatFormat::greatest);
                (Tensor::scalar(dtype, [-top; 2]), Tensor::scalar(dtype, [top; 2]))
            }
        };
        Ok(match self {
            Binary::Add | Binary::Or | Binary::Xor => Tensor::scalar(dtype, 0_i64),
            Binary::Mul => Tensor::scalar(dtype, 1_i64),
            Binary::And => Tensor::scalar(dtype, -1_i64),
            Binary::Max => lowest,
            Binary::Min => highest,
            _ => return Err(crate::Error::Invalid(format!("{self:?} cannot reduce"))),
        })
    }

    fn apply<T: Arithmetic>(self, lhs: &Tensor, rhs: &Tensor, sizes: &[usize]) -> Vec<T> {
        let kernel = T::row_kernel(self);
        let mut result =
            if lhs.sizes() == sizes { lhs.to_vec::<T>() } else { lhs.broadcast(sizes).to_vec() };
        let others = rhs.elements::<T>();
        if others.len() == result.len() {
            kernel(&mut result, &others);
            return result;
        }
        let strides = broadcast_strides(rhs.sizes(), &row_major_strides(rhs.sizes()), sizes.len());
        let (outer, inner) = loops(sizes, &strides);
        let mut repeated = vec![T::zeroed(); inner.size.min(256)];
        for_each_offset(&outer, 0, |from, to| {
            let row = &mut result[to..][..inner.size];
            if inner.source == 0 {
                repeated.fill(others[from as usize]);
                row.chunks_mut(repeated.len()).for_each(|chunk| kernel(chunk, &repeated));
            } else {
                kernel(row, &others[from as usize..]);
            }
        });
        result
    }
}

impl Rule for Binary {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let dtype = common_dtype(operands)?;
        self.check_dtype(dtype)?;
        Ok((dtype, operands[0].shape().broadcast(operands[1].shape())?))
    }

    fn check(&self, operands: &[Tensor]) -> Result<()> {
        let rhs = &operands[1];
        match self {
            _ if rhs.dtype().integer_range().is_none() => {}
            Binary::Div | Binary::FloorDiv | Binary::FloorMod | Binary::Rem => {
                ensure!(!rhs.elements::<i64>().contains(&0), "integer division by zero");
            }
            Binary::Pow if rhs.dtype().is_signed() => {
                let fits = rhs.elements::<i64>().iter().all(|&exponent| exponent >= 0);
                ensure!(fits, "an integer exponent is negative");
            }
            _ => {}
        }
        Ok(())
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        with_carrier!(dtype, T => {
            Tensor::from_carrier(dtype, sizes, self.apply::<T>(&operands[0], &operands[1], sizes))
        })
    }

    fn flow(&self) -> Flow {
        Flow::Combines(Binary::And.into())
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
