//! Carriers: the six machine types in which kernels compute. Every other element type is converted on the way in and
//! out, which keeps the kernels few and the build short.

use std::ops::Deref;

use bytemuck::Pod;
use bytes::Bytes;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::DType;

/// A machine type that elements are read as and written from: `f32`, `f64`, `i32`, `i64`, `u64`,
/// or `[f64; 2]` for the parts of a complex number.
///
/// Conversions behave like `as`, except that any non-zero value is `true`.
pub trait Carrier: Pod + PartialOrd + Send + Sync + sealed::Convert {}

pub(crate) mod sealed {
    use super::{Bytes, DType};

    pub trait Convert: Sized {
        const DTYPE: DType;
        fn load(dtype: DType, bytes: &[u8]) -> Vec<Self>;
        fn store(values: Vec<Self>, dtype: DType) -> Bytes;
    }
}

fn load_as<S: Pod, T>(bytes: &[u8], convert: impl Fn(S) -> T) -> Vec<T> {
    bytes
        .chunks_exact(size_of::<S>())
        .map(|chunk| convert(bytemuck::pod_read_unaligned(chunk)))
        .collect()
}

fn store_as<S, T: Pod + Send>(values: Vec<S>, convert: impl Fn(S) -> T) -> Bytes {
    share(values.into_iter().map(convert).collect())
}

/// Converts a whole slice to `f16`, which processors have vector instructions for.
fn halves(values: &[f32]) -> Bytes {
    let mut halves = vec![f16::ZERO; values.len()];
    halves.convert_from_f32_slice(values);
    share(halves)
}

/// Wraps a vector without copying it.
pub(crate) fn share<T: Pod + Send>(values: Vec<T>) -> Bytes {
    struct Owner<T>(Vec<T>);
    impl<T: Pod> AsRef<[u8]> for Owner<T> {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }
    Bytes::from_owner(Owner(values))
}

macro_rules! carriers {
    ($($carrier:ident $dtype:ident),*) => {$(
        impl Carrier for $carrier {}

        impl sealed::Convert for $carrier {
            const DTYPE: DType = DType::$dtype;

            fn load(dtype: DType, bytes: &[u8]) -> Vec<Self> {
                match dtype {
                    DType::Bool => load_as(bytes, |x: u8| u8::from(x != 0) as Self),
                    DType::I2 | DType::I4 | DType::I8 => load_as(bytes, |x: i8| x as Self),
                    DType::I16 => load_as(bytes, |x: i16| x as Self),
                    DType::I32 => load_as(bytes, |x: i32| x as Self),
                    DType::I64 => load_as(bytes, |x: i64| x as Self),
                    DType::U2 | DType::U4 | DType::U8 => load_as(bytes, |x: u8| x as Self),
                    DType::U16 => load_as(bytes, |x: u16| x as Self),
                    DType::U32 => load_as(bytes, |x: u32| x as Self),
                    DType::U64 | DType::String => load_as(bytes, |x: u64| x as Self),
                    DType::F16 => load_as(bytes, |x: f16| x.to_f32() as Self),
                    DType::BF16 => load_as(bytes, |x: bf16| x.to_f32() as Self),
                    DType::F32 => load_as(bytes, |x: f32| x as Self),
                    DType::F64 => load_as(bytes, |x: f64| x as Self),
                    DType::C64 => load_as(bytes, |[real, _]: [f32; 2]| real as Self),
                    DType::C128 => load_as(bytes, |[real, _]: [f64; 2]| real as Self),
                    _ => load_as(bytes, |x: u8| dtype.float_from_bits(x.into()) as Self),
                }
            }

            fn store(values: Vec<Self>, dtype: DType) -> Bytes {
                if dtype == Self::DTYPE {
                    return share(values);
                }
                match dtype {
                    DType::Bool => store_as(values, |x| u8::from(x != 0 as Self)),
                    DType::I2 => store_as(values, |x| (x as i8) << 6 >> 6),
                    DType::I4 => store_as(values, |x| (x as i8) << 4 >> 4),
                    DType::I8 => store_as(values, |x| x as i8),
                    DType::I16 => store_as(values, |x| x as i16),
                    DType::I32 => store_as(values, |x| x as i32),
                    DType::I64 => store_as(values, |x| x as i64),
                    DType::U2 => store_as(values, |x| x as u8 & 0x3),
                    DType::U4 => store_as(values, |x| x as u8 & 0xf),
                    DType::U8 => store_as(values, |x| x as u8),
                    DType::U16 => store_as(values, |x| x as u16),
                    DType::U32 => store_as(values, |x| x as u32),
                    DType::U64 | DType::String => store_as(values, |x| x as u64),
                    DType::F16 if Self::DTYPE == DType::F32 => halves(bytemuck::cast_slice(&values)),
                    DType::F16 | DType::BF16 => {
                        store_as(values, |x| dtype.float_to_bits(x as f64) as u16)
                    }
                    DType::F32 => store_as(values, |x| x as f32),
                    DType::F64 => store_as(values, |x| x as f64),
                    DType::C64 => store_as(values, |x| [x as f32, 0.0]),
                    DType::C128 => store_as(values, |x| [x as f64, 0.0]),
                    _ => store_as(values, |x| dtype.float_to_bits(x as f64) as u8),
                }
            }
        }
    )*};
}

carriers!(f32 F32, f64 F64, i32 I32, i64 I64, u64 U64);

/// Arrays compare lexicographically, which is the order that StableHLO gives complex numbers.
impl Carrier for [f64; 2] {}

impl sealed::Convert for [f64; 2] {
    const DTYPE: DType = DType::C128;

    fn load(dtype: DType, bytes: &[u8]) -> Vec<Self> {
        match dtype {
            DType::C64 => load_as(bytes, |parts: [f32; 2]| parts.map(f64::from)),
            DType::C128 => load_as(bytes, |parts: Self| parts),
            _ => f64::load(dtype, bytes).into_iter().map(|real| [real, 0.0]).collect(),
        }
    }

    fn store(values: Vec<Self>, dtype: DType) -> Bytes {
        match dtype {
            DType::C64 => store_as(values, |parts| parts.map(|part| part as f32)),
            DType::C128 => share(values),
            _ => f64::store(values.into_iter().map(|[real, _]| real).collect(), dtype),
        }
    }
}

/// Evaluates `$body` with `$T` naming the carrier that holds every value of `$dtype`.
macro_rules! with_carrier {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::DType::F64 => {
                type $T = f64;
                $body
            }
            $crate::DType::U64 => {
                type $T = u64;
                $body
            }
            $crate::DType::C64 | $crate::DType::C128 => {
                type $T = [f64; 2];
                $body
            }
            dtype if dtype.is_float() => {
                type $T = f32;
                $body
            }
            $crate::DType::I64 | $crate::DType::U32 | $crate::DType::String => {
                type $T = i64;
                $body
            }
            _ => {
                type $T = i32;
                $body
            }
        }
    };
}
pub(crate) use with_carrier;

/// Row-major elements, shared with their tensor where its bytes are usable as they are.
pub struct Elements<T>(Held<T>);

enum Held<T> {
    Shared(Bytes),
    Owned(Vec<T>),
}

impl<T: Carrier> Elements<T> {
    pub(crate) fn new(dtype: DType, bytes: Bytes) -> Self {
        // A mapped file may hold its tensors at any alignment.
        if dtype == T::DTYPE && bytemuck::try_cast_slice::<u8, T>(&bytes).is_ok() {
            Self(Held::Shared(bytes))
        } else {
            Self(Held::Owned(T::load(dtype, &bytes)))
        }
    }
}

impl<T: Carrier> Deref for Elements<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.0 {
            Held::Shared(bytes) => bytemuck::cast_slice(bytes),
            Held::Owned(values) => values,
        }
    }
}
