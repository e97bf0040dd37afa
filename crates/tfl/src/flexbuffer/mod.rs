//! FlexBuffers, in which most custom ops have their options. The `flexbuffers` crate serves neither direction, for the
//! reasons that each module gives.

mod read;
mod write;

pub(crate) use read::Map;

/// The type of a value, as the high six bits of its tag.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Int = 1,
    Unsigned = 2,
    Float = 3,
    Key = 4,
    Text = 5,
    Map = 9,
    Vector = 10,
    Ints = 11,
    Floats = 13,
    Keys = 14,
    Texts = 15,
    Bool = 26,
    Bools = 36,
}
