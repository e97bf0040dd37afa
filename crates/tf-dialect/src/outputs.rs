//! The outputs of an op as a GraphDef sees them. A node does not list its outputs, so their
//! names, number and element types have to be known from its kind.

use tensorkiln_ir::OpDef;
use tensorkiln_ir::tensor::DType;

/// The outputs of an op that does not have just one, of the type `T`.
#[derive(Clone, Copy, Debug)]
pub struct Outputs(pub &'static [Output]);

impl Outputs {
    /// The outputs of a declared op.
    pub fn of(def: &OpDef) -> &'static [Output] {
        const ONE: &[Output] = &[Output::named("output")];
        let usual = if def.result_count() == Some(0) { &[] } else { ONE };
        def.get::<Self>().map_or(usual, |outputs| outputs.0)
    }
}

/// One named output, which may be a list of tensors.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Output {
    /// The name by which a function's body refers to it.
    pub name: &'static str,
    /// Its element type.
    pub element: Element,
    /// The attribute that says how many tensors it has, if it has several of one type.
    pub count: Option<&'static str>,
}

/// Where the element type of an output comes from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Element {
    /// The attribute `T`, or without it the first operand.
    Usual,
    /// It is always the same.
    Fixed(DType),
    /// An attribute. If that is a list of types, the output has a tensor for each.
    Attr(&'static str),
    /// An attribute that has a default.
    AttrOr(&'static str, DType),
    /// It is a resource handle.
    Resource,
    /// It is a tensor list.
    Variant,
}

impl Output {
    /// One tensor of the usual type.
    pub const fn named(name: &'static str) -> Self {
        Self { name, element: Element::Usual, count: None }
    }

    /// An op's only output.
    pub(crate) const fn only(element: Element) -> Self {
        Self::named("output").of(element)
    }

    /// The same output with another element type.
    pub const fn of(self, element: Element) -> Self {
        Self { element, ..self }
    }

    /// The same output, as a list whose length the attribute `count` gives.
    pub const fn times(self, count: &'static str) -> Self {
        Self { count: Some(count), ..self }
    }
}
