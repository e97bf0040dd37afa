//! The tests of the `ir` crate. They use a small dialect of their own, as any user would.

mod editing;
mod passes;
mod round_trip;
mod text;
mod toy;
