//! Operations that several dialects share, each written once in terms of the primitives.

mod activation;
mod arrange;
mod blocks;
mod einsum;
mod image;
mod resize;
mod sequence;
mod subscript;

pub use arrange::Mirror;
pub use einsum::Einsum;
pub use resize::{Interpolation, Sampling};
pub use subscript::{SliceMasks, Subscript};
