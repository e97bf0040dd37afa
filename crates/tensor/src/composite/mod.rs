//! Operations that several dialects share, each written once in terms of the primitives.

mod activation;
mod arrange;
mod bits;
mod blocks;
mod complex;
mod einsum;
mod folding;
mod image;
mod indexing;
mod resize;
mod sequence;
mod sort;
mod subscript;

pub use arrange::Mirror;
pub use einsum::Einsum;
pub use folding::Combiner;
pub use indexing::Addressing;
pub use resize::{Interpolation, Sampling};
pub use subscript::{SliceMasks, Subscript};
