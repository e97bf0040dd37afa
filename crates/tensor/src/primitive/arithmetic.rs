//! The loops that combine rows of each carrier type.

use bytemuck::Pod;
use num_complex::Complex64;
use pulp::Simd;

use super::Binary;
use crate::carrier::Carrier;

/// Updates each element of a row from the matching element of another. Elementwise functions,
/// reductions and pooling all run on these, so each function has one loop, which vectorizes.
pub(super) type RowKernel<T> = fn(&mut [T], &[T]);

macro_rules! row_kernel {
    // Worth compiling once more, for the widest vectors that the processor has.
    (wide |$a:ident, $b:ident| $result:expr) => {
        |row, other| {
            pulp::Arch::new().dispatch(
                #[inline(always)]
                || {
                    for (slot, &$b) in row.iter_mut().zip(other) {
                        let $a = *slot;
                        *slot = $result;
                    }
                },
            )
        }
    };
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
                    Binary::Add => row_kernel!(wide |a, b| a + b),
                    Binary::Sub => row_kernel!(wide |a, b| a - b),
                    Binary::Mul => row_kernel!(wide |a, b| a * b),
                    Binary::Div => row_kernel!(|a, b| a / b),
                    Binary::FloorDiv => row_kernel!(|a, b| (a / b).floor()),
                    Binary::FloorMod => row_kernel!(|a, b| match a % b {
                        rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
                        rest => rest,
                    }),
                    Binary::Pow => row_kernel!(|a, b| libm::pow(a as f64, b as f64) as Self),
                    Binary::Rem => row_kernel!(|a, b| a % b),
                    Binary::Atan2 => row_kernel!(|a, b| libm::atan2(a as f64, b as f64) as Self),
                    // Giving `a` itself for a NaN would compile to a masked store, which is slow.
                    Binary::Max => row_kernel!(wide |a, b| if a.is_nan() { a + a } else if a > b { a } else { b }),
                    Binary::Min => row_kernel!(wide |a, b| if a.is_nan() { a + a } else if a < b { a } else { b }),
                    _ => unreachable!("the shape rule rejects floats"),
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
                fn power(base: $integer, exponent: $integer) -> $integer {
                    let high = base.wrapping_pow(1 << 16).wrapping_pow(1 << 16);
                    base.wrapping_pow(exponent as u32).wrapping_mul(high.wrapping_pow(exponent.unbounded_shr(32) as u32))
                }
                fn distance(bits: $integer) -> u32 {
                    bits.try_into().unwrap_or(u32::MAX)
                }
                match function {
                    Binary::Add => row_kernel!(wide |a, b| a.wrapping_add(b)),
                    Binary::Sub => row_kernel!(wide |a, b| a.wrapping_sub(b)),
                    Binary::Mul => row_kernel!(wide |a, b| a.wrapping_mul(b)),
                    Binary::Div => row_kernel!(|a, b| a.wrapping_div(b)),
                    Binary::FloorDiv => {
                        row_kernel!(|a, b| a.wrapping_div(b) - Self::from(truncation_rounds_up(a, b)))
                    }
                    Binary::FloorMod => {
                        row_kernel!(|a, b| a.wrapping_rem(b) + Self::from(truncation_rounds_up(a, b)) * b)
                    }
                    Binary::Pow => row_kernel!(|a, b| power(a, b)),
                    Binary::Rem => row_kernel!(|a, b| a.wrapping_rem(b)),
                    Binary::Max => row_kernel!(wide |a, b| a.max(b)),
                    Binary::Min => row_kernel!(wide |a, b| a.min(b)),
                    Binary::And => row_kernel!(|a, b| a & b),
                    Binary::Or => row_kernel!(|a, b| a | b),
                    Binary::Xor => row_kernel!(|a, b| a ^ b),
                    Binary::ShiftLeft => row_kernel!(wide |a, b| a.unbounded_shl(distance(b))),
                    Binary::ShiftRight => row_kernel!(wide |a, b| a.unbounded_shr(distance(b))),
                    Binary::Atan2 => unreachable!("the shape rule rejects integers"),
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
integer_arithmetic!(i32, i64, u64);

/// Computes `function` of two complex numbers that are given as their parts.
fn on_complex(
    [a, b]: [[f64; 2]; 2],
    function: impl Fn(Complex64, Complex64) -> Complex64,
) -> [f64; 2] {
    let result = function(Complex64::new(a[0], a[1]), Complex64::new(b[0], b[1]));
    [result.re, result.im]
}

fn complex_atan2(y: Complex64, x: Complex64) -> Complex64 {
    -Complex64::I * ((x + Complex64::I * y) / (x * x + y * y).sqrt()).ln()
}

impl Arithmetic for [f64; 2] {
    fn row_kernel(function: Binary) -> RowKernel<Self> {
        match function {
            Binary::Add => row_kernel!(|a, b| on_complex([a, b], |a, b| a + b)),
            Binary::Sub => row_kernel!(|a, b| on_complex([a, b], |a, b| a - b)),
            Binary::Mul => row_kernel!(|a, b| on_complex([a, b], |a, b| a * b)),
            Binary::Div => row_kernel!(|a, b| on_complex([a, b], |a, b| a / b)),
            Binary::Pow => row_kernel!(|a, b| on_complex([a, b], Complex64::powc)),
            Binary::Atan2 => row_kernel!(|a, b| on_complex([a, b], complex_atan2)),
            Binary::Max => row_kernel!(|a, b| if a > b { a } else { b }),
            Binary::Min => row_kernel!(|a, b| if a < b { a } else { b }),
            _ => unreachable!("the shape rule rejects complex numbers"),
        }
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        on_complex([self, on_complex([a, b], |a, b| a * b)], |sum, product| sum + product)
    }

    type Vector<S: Simd> = Self;

    #[inline(always)]
    fn scale_onto<S: Simd>(self, _: S, x: Self, sum: Self) -> Self {
        sum.add_product(self, x)
    }
}
