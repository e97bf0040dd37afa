//! Tensor storage, shape rules and numeric kernels. This crate knows no IR.
//!
//! A [`Tensor`] holds elements. A [`Term`] holds whatever is known about a tensor, and every
//! operation is a method on it. On terms that know only their shape, a formula is shape
//! inference; on terms that know their elements, the same formula computes; and on
//! [traced](Term::input) terms, it records a [`Recipe`] that can be written in any dialect.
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
mod dim;
mod dtype;
mod effort;
mod error;
mod expansion;
mod float_format;
mod identity;
mod integrity;
mod mapping;
pub mod primitive;
mod shape;
mod slabs;
mod strided;
mod tensor;
mod term;
mod trace;

pub use bytes::Bytes;
pub use carrier::{Carrier, Elements};
pub use composite::{
    Addressing, Band, Combiner, DimensionNumbers, Einsum, Interpolation, Mirror, Sampling,
    SliceMasks, Subscript, distinct_axes,
};
pub use dim::Dim;
pub use dtype::DType;
pub use effort::sparingly;
pub use error::{Error, Result};
pub use float_format::FloatFormat;
pub use identity::{Contents, Identity};
pub use integrity::find_damage_beside;
pub use mapping::{is_lfs_pointer, map_file, map_open_file};
pub use primitive::{Binary, Comparison, Contraction, Extreme, Padding, Span, Unary, Window};
pub use shape::Shape;
pub use slabs::Slabs;
pub use tensor::Tensor;
pub use term::Term;
pub use trace::{Recipe, TermId};
