//! Which outputs a node has. The table of TensorFlow's ops says so, or our own declaration of its
//! op, or the description that a SavedModel carries of each op that it uses.

use tensorkiln_ir::dialects::tf_type::TfType;
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{OpDef, Type};
use tensorkiln_tf_dialect::outputs::{Element, Output, Outputs};

use crate::error::{Cause, Result};
use crate::proto::{self, AttrKind, NodeDef};
use crate::signatures;
use crate::tensors::{element_type, shape};

/// Bounds what one number in a file can make the reader allocate.
pub(crate) const MAX_OUTPUTS: usize = 1 << 16;

/// The element types of a node's outputs.
#[derive(Default)]
pub(crate) struct Layout {
    pub(crate) elements: Vec<Type>,
    /// Where each named output starts.
    starts: Vec<(String, usize)>,
}

impl Layout {
    /// Outputs that have no names.
    pub(crate) fn unnamed(elements: Vec<Type>) -> Self {
        Self { elements, starts: Vec::new() }
    }

    /// The layout of a declared op. `operand` is the element type of its first operand.
    pub(crate) fn declared(def: &OpDef, node: &NodeDef, operand: Option<Type>) -> Result<Self> {
        // Only a declaration says what a handle holds.
        let opens =
            Outputs::of(def).iter().any(|output| matches!(output.element, Element::Resource));
        let signature = signatures::of(node.kind()).filter(|_| !opens);
        match signature.map(|signature| Self::described(signature, node)) {
            Some(Ok(layout)) => Ok(layout),
            // A graph that was written by hand may leave out `T`.
            _ => Self::listed(Outputs::of(def), node, operand),
        }
    }

    pub(crate) fn listed(
        outputs: &[Output],
        node: &NodeDef,
        operand: Option<Type>,
    ) -> Result<Self> {
        let mut layout = Self::default();
        for output in outputs {
            let (attr, default) = match output.element {
                Element::Fixed(dtype) => ("", Some(dtype.into())),
                Element::Resource => {
                    ("", Some(Type::dialect(TfType::Resource(Vec::from_iter(held_type(node))))))
                }
                Element::Variant => ("", Some(Type::dialect(TfType::Variant(Vec::new())))),
                Element::Attr(name) => (name, None),
                Element::AttrOr(name, dtype) => (name, Some(dtype.into())),
                _ => ("T", operand),
            };
            let elements = types_in(node.get(attr)).or(default.map(|ty| vec![ty]));
            let count = output.count.map(|name| (name, node.get(name)));
            layout.push(node, output.name, (attr, elements), count)?;
        }
        Ok(layout)
    }

    /// The layout of an op or function that the file describes.
    pub(crate) fn described(description: &proto::OpDef, node: &NodeDef) -> Result<Self> {
        let get = |name: &str| {
            let default = || {
                description
                    .attr
                    .iter()
                    .find(|attr| attr.name == name)?
                    .default_value
                    .as_ref()?
                    .kind
                    .as_ref()
            };
            node.get(name).or_else(default)
        };
        let mut layout = Self::default();
        for output in &description.output_arg {
            let attr = if output.type_attr.is_empty() {
                &output.type_list_attr
            } else {
                &output.type_attr
            };
            let elements = if attr.is_empty() {
                Some(vec![element_type(output.r#type)])
            } else {
                types_in(get(attr))
            };
            let count = Some(output.number_attr.as_str()).filter(|name| !name.is_empty());
            layout.push(
                node,
                &output.name,
                (attr, elements),
                count.map(|name| (name, get(name))),
            )?;
        }
        Ok(layout)
    }

    /// A layout for an op of which nothing is known but how many outputs are used.
    pub(crate) fn guessed(node: &NodeDef, operand: Option<Type>, count: usize) -> Self {
        let stated =
            ["dtype", "out_type", "T"].into_iter().find_map(|name| types_in(node.get(name))?.pop());
        let element = stated.or(operand).unwrap_or_else(|| DType::F32.into());
        Self::unnamed(vec![element; count.min(MAX_OUTPUTS)])
    }

    fn push(
        &mut self,
        node: &NodeDef,
        name: &str,
        (type_attr, elements): (&str, Option<Vec<Type>>),
        count: Option<(&str, Option<&AttrKind>)>,
    ) -> Result<()> {
        let lacks = |attr| Cause::node(&node.name, format!("lacks a valid attribute '{attr}'"));
        let mut elements = elements.ok_or_else(|| lacks(type_attr))?;
        match count {
            None => {}
            Some((_, Some(&AttrKind::I(count))))
                if elements.len() == 1 && count as usize <= MAX_OUTPUTS =>
            {
                elements = elements.repeat(count as usize);
            }
            Some((attr, _)) => return Err(lacks(attr)),
        }
        self.starts.push((name.to_owned(), self.elements.len()));
        self.elements.extend(elements);
        Ok(())
    }

    /// The position of tensor `index` of the output called `name`.
    pub(crate) fn position(&self, name: Option<&str>, index: usize) -> Option<usize> {
        let start = match name {
            Some(name) if self.starts.len() > 1 => {
                self.starts.iter().find(|(known, _)| known == name)?.1
            }
            _ => 0,
        };
        start.checked_add(index).filter(|&position| position < self.elements.len())
    }
}

/// The type of what the variable of `node` holds.
fn held_type(node: &NodeDef) -> Option<Type> {
    let AttrKind::Shape(proto) = node.get("shape")? else { return None };
    Some(Type::tensor(shape(proto), types_in(node.get("dtype"))?.pop()?))
}

fn types_in(attr: Option<&AttrKind>) -> Option<Vec<Type>> {
    match attr? {
        AttrKind::Type(code) => Some(vec![element_type(*code)]),
        AttrKind::List(list) => Some(list.r#type.iter().map(|&code| element_type(code)).collect()),
        _ => None,
    }
}
