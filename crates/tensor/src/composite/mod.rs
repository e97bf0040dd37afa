//! Operations that several dialects share, each written once in terms of the primitives.

mod activation;
mod arrange;
mod backprop;
mod bits;
mod blocks;
mod complex;
mod diagonal;
mod dimension_numbers;
mod einsum;
mod expand;
mod folding;
mod histogram;
mod image;
mod indexing;
mod lookup;
mod philox;
mod resize;
mod sequence;
mod shorthand;
mod sort;
mod subscript;
mod suppression;
mod unique;

pub use arrange::Mirror;
pub use diagonal::Band;
pub use dimension_numbers::{DimensionNumbers, distinct_axes};
pub use einsum::Einsum;
pub use folding::Combiner;
pub use indexing::Addressing;
pub use resize::{Interpolation, Sampling};
pub use subscript::{SliceMasks, Subscript};
