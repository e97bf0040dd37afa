use bytemuck::Pod;
use pulp::Simd;

use super::{Flow, Rule, common_dtype};
use crate::carrier::{Carrier, with_carrier};
use crate::strided::{broadcast_strides, for_each_offset, loops, row_major_strides};
use crate::{DType, Result, Shape, Tensor, Term, ensure};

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

    shorthands!(add Add, sub Sub, mul Mul, div Div, max Max, min Min);
}

/// Updates each element of a row from the matching element of another. Elementwise functions,
/// reductions and pooling all run on these, so each function has one loop, which vectorizes.
pub(super) type RowKernel<T> = fn(&mut [T], &[T]);

macro_rules! row_kernel {
    (|$a:ident, $b:ident| $result:expr) => {
        |row, other| {
            for (slot, &$b) in row.iter_mut().zip(other) {
                let $a = *slot;
                *slot = $result;
            }
        }
    };
}

pub(super) trait Arithmetic: Carrier {
    fn row_kernel(function: Binary) -> RowKernel<Self>;
    /// `self + a * b`, rounded twice so that results do not depend on the processor.
    fn add_product(self, a: Self, b: Self) -> Self;

    /// As many elements as one instruction handles.
    type Vector<S: Simd>: Pod;
    /// `sums + self * vector`, rounded likewise.
    fn scale_onto<S: Simd>(
        self,
        simd: S,
        vector: Self::Vector<S>,
        sums: Self::Vector<S>,
    ) -> Self::Vector<S>;
}

macro_rules! float_arithmetic {
    ($($float:ident: $vector:ident $splat:ident $mul:ident $add:ident),*) => {$(
        impl Arithmetic for $float {
            fn row_kernel(function: Binary) -> RowKernel<Self> {
                match function {
                    Binary::Add => row_kernel!(|a, b| a + b),
                    Binary::Sub => row_kernel!(|a, b| a - b),
                    Binary::Mul => row_kernel!(|a, b| a * b),
                    Binary::Div => row_kernel!(|a, b| a / b),
                    Binary::FloorDiv => row_kernel!(|a, b| (a / b).floor()),
                    Binary::FloorMod => row_kernel!(|a, b| match a % b {
                        rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
                        rest => rest,
                    }),
                    Binary::Pow => row_kernel!(|a, b| libm::pow(a as f64, b as f64) as Self),
                    Binary::Max => row_kernel!(|a, b| if a > b || a.is_nan() { a } else { b }),
                    Binary::Min => row_kernel!(|a, b| if a < b || a.is_nan() { a } else { b }),
                    Binary::And | Binary::Or => unreachable!("the shape rule rejects floats"),
                }
            }

            #[inline(always)]
            fn add_product(self, a: Self, b: Self) -> Self {
                self + a * b
            }

            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn scale_onto<S: Simd>(self, simd: S, x: S::$vector, sums: S::$vector) -> S::$vector {
                simd.$add(sums, simd.$mul(simd.$splat(self), x))
            }
        }
    )*};
}

macro_rules! integer_arithmetic {
    ($($integer:ident),*) => {$(
        impl Arithmetic for $integer {
            fn row_kernel(function: Binary) -> RowKernel<Self> {
                fn truncation_rounds_up(a: $integer, b: $integer) -> bool {
                    a.wrapping_rem(b) != 0 && (a > 0) != (b > 0)
                }
                match function {
                    Binary::Add => row_kernel!(|a, b| a.wrapping_add(b)),
                    Binary::Sub => row_kernel!(|a, b| a.wrapping_sub(b)),
                    Binary::Mul => row_kernel!(|a, b| a.wrapping_mul(b)),
                    Binary::Div => row_kernel!(|a, b| a.wrapping_div(b)),
                    Binary::FloorDiv => {
                        row_kernel!(|a, b| a.wrapping_div(b) - Self::from(truncation_rounds_up(a, b)))
                    }
                    Binary::FloorMod => {
                        row_kernel!(|a, b| a.wrapping_rem(b) + Self::from(truncation_rounds_up(a, b)) * b)
                    }
                    Binary::Pow => row_kernel!(|a, b| a.wrapping_pow(b as u32)),
                    Binary::Max => row_kernel!(|a, b| a.max(b)),
                    Binary::Min => row_kernel!(|a, b| a.min(b)),
                    Binary::And => row_kernel!(|a, b| a & b),
                    Binary::Or => row_kernel!(|a, b| a | b),
                }
            }

            #[inline(always)]
            fn add_product(self, a: Self, b: Self) -> Self {
                self.wrapping_add(a.wrapping_mul(b))
            }

            type Vector<S: Simd> = Self;

            #[inline(always)]
            fn scale_onto<S: Simd>(self, _: S, x: Self, sum: Self) -> Self {
                sum.add_product(self, x)
            }
        }
    )*};
}

float_arithmetic!(f32: f32s splat_f32s mul_f32s add_f32s, f64: f64s splat_f64s mul_f64s add_f64s);
integer_arithmetic!(i64, u64);

impl Binary {
    pub(super) fn check_dtype(self, dtype: DType) -> Result<()> {
        let bitwise = matches!(self, Binary::And | Binary::Or);
        ensure!(!bitwise || dtype.integer_range().is_some(), "{self:?} is not defined on {dtype}");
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
                (Tensor::scalar(dtype, f64::NEG_INFINITY), Tensor::scalar(dtype, f64::INFINITY))
            }
        };
        Ok(match self {
            Binary::Add | Binary::Or => Tensor::scalar(dtype, 0_i64),
            Binary::Mul => Tensor::scalar(dtype, 1_i64),
            Binary::And => Tensor::scalar(dtype, -1_i64),
            Binary::Max => lowest,
            Binary::Min => highest,
            _ => return Err(crate::Error::Invalid(format!("{self:?} cannot reduce"))),
        })
    }

    fn apply<T: Arithmetic>(self, lhs: &Tensor, rhs: &Tensor, sizes: &[usize]) -> Vec<T> {
        let kernel = T::row_kernel(self);
        let mut result = lhs.broadcast(sizes).to_vec::<T>();
        let others = rhs.elements::<T>();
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
            _ if rhs.dtype().is_float() => {}
            Binary::Div | Binary::FloorDiv | Binary::FloorMod => {
                ensure!(!rhs.elements::<i64>().contains(&0), "integer division by zero");
            }
            Binary::Pow => {
                let fits =
                    rhs.elements::<i64>().iter().all(|&exponent| u32::try_from(exponent).is_ok());
                ensure!(fits, "an integer exponent is negative or too large");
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
