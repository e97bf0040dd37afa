//! Tensor storage, shape rules and numeric kernels. This crate knows no IR.
//!
//! A [`Tensor`] holds elements. A [`Term`] holds whatever is known about a tensor, and every
//! operation is a method on it. On terms that know only their shape, a formula is shape
//! inference; on terms that know their elements, the same formula computes.
//!
//! ```
//! use tensorkiln_tensor::{DType, Dim, Shape, Tensor, Term};
//!
//! let batch = Term::unknown(DType::F32, Shape::new([Dim::UNKNOWN, Dim::new(3)]));
//! assert_eq!(batch.transpose(&[1, 0])?.shape().to_string(), "[3, ?]");
//!
//! let row = Term::from(Tensor::vector(DType::F32, vec![1.0_f32, 2.0]));
//! assert_eq!(row.mul(&row)?.tensor()?.to_vec::<f32>(), [1.0, 4.0]);
//! # Ok::<(), tensorkiln_tensor::Error>(())
//! ```

mod carrier;
mod composite;
mod dtype;
mod error;
mod identity;
mod primitive;
mod shape;
mod strided;
mod tensor;
mod term;

pub use bytes::Bytes;
pub use carrier::Carrier;
pub use composite::{Einsum, Interpolation, Mirror, Sampling, SliceMasks, Subscript};
pub use dtype::DType;
pub use error::{Error, Result};
pub use identity::Identity;
pub use primitive::{Binary, Comparison, Contraction, Extreme, Padding, Span, Unary, Window};
pub use shape::{Dim, Shape};
pub use tensor::Tensor;
pub use term::Term;
