//! TensorFlow's own element types and attributes, which `tfl` uses too.

use std::fmt;

use crate::tensor::{DType, Shape};
use crate::text::{List, ParseResult, Parser};
use crate::{Attr, AttrValue, Attrs, Dialect, DialectAttr, DialectType, Symbol, Type};

/// The `tf_type` dialect.
pub static DIALECT: Dialect = Dialect { parse_type, parse_attr, ..Dialect::named("tf_type") };

/// An element type of TensorFlow. `qint8` and the other quantized ones are kept as opaque types.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TfType {
    /// A byte string.
    String,
    /// A handle to state such as a variable, with the types of what it holds if they are known.
    Resource(Vec<Type>),
    /// A value such as a tensor list, with the types of what it holds if they are known.
    Variant(Vec<Type>),
    /// An element of a TF1 variable, which its users may write to.
    Ref(Type),
}

/// The name of each type's reference type, without the `ref` at its end.
const REFERENCES: [(&str, DType); 18] = [
    ("f32", DType::F32),
    ("f64", DType::F64),
    ("half", DType::F16),
    ("bfloat16", DType::BF16),
    ("bool", DType::Bool),
    ("int4", DType::I4),
    ("int8", DType::I8),
    ("int16", DType::I16),
    ("int32", DType::I32),
    ("int64", DType::I64),
    ("uint4", DType::U4),
    ("uint8", DType::U8),
    ("uint16", DType::U16),
    ("uint32", DType::U32),
    ("uint64", DType::U64),
    ("complex64", DType::C64),
    ("complex128", DType::C128),
    ("string", DType::String),
];

/// The type of a handle to a variable that holds a `value`.
pub fn resource_of(value: Type) -> Type {
    Type::scalar(Type::dialect(TfType::Resource(vec![value])))
}

/// For a tensor of resource handles, the types that it is known to hold.
pub fn resource_subtypes(ty: Type) -> Option<&'static [Type]> {
    let TfType::Resource(subtypes) = ty.element().downcast()? else { return None };
    Some(subtypes)
}

impl DialectType for TfType {
    fn dtype(&self) -> Option<DType> {
        (*self == Self::String).then_some(DType::String)
    }

    fn unify(&self, other: Type) -> Option<Type> {
        let unified = match (self, other.downcast()) {
            (Self::Ref(element), _) => return element.unify(other),
            (Self::Resource(a), Some(Self::Resource(b))) => Self::Resource(unify_subtypes(a, b)?),
            (Self::Variant(a), Some(Self::Variant(b))) => Self::Variant(unify_subtypes(a, b)?),
            _ => return None,
        };
        Some(Type::dialect(unified))
    }
}

fn unify_subtypes(a: &[Type], b: &[Type]) -> Option<Vec<Type>> {
    match (a, b) {
        ([], known) | (known, []) => Some(known.to_vec()),
        _ => Type::unify_all(a, b),
    }
}

impl fmt::Display for TfType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, subtypes) = match self {
            Self::String => return f.write_str("!tf_type.string"),
            Self::Ref(element) => {
                let known = REFERENCES.iter().find(|(_, dtype)| element.dtype() == Some(*dtype));
                return write!(f, "!tf_type.{}ref", known.map_or("resource", |(name, _)| name));
            }
            Self::Resource(subtypes) => ("resource", subtypes),
            Self::Variant(subtypes) => ("variant", subtypes),
        };
        write!(f, "!tf_type.{name}")?;
        if subtypes.is_empty() { Ok(()) } else { write!(f, "<{}>", List(subtypes)) }
    }
}

fn parse_type(p: &mut Parser<'_>, mnemonic: &str) -> ParseResult<Option<Type>> {
    let subtypes =
        |p: &mut Parser<'_>| if p.sees("<") { p.angled(Parser::types) } else { Ok(vec![]) };
    let ty = match mnemonic {
        "string" => TfType::String,
        "resource" => TfType::Resource(subtypes(p)?),
        "variant" => TfType::Variant(subtypes(p)?),
        _ => match REFERENCES.iter().find(|(name, _)| mnemonic.strip_suffix("ref") == Some(name)) {
            Some(&(_, dtype)) => TfType::Ref(dtype.into()),
            None => return Ok(None),
        },
    };
    Ok(Some(Type::dialect(ty)))
}

/// `#tf_type.shape<2x?>`. A [`Shape`] field of an op reads and writes it.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ShapeAttr(Shape);

impl DialectAttr for ShapeAttr {}

impl fmt::Display for ShapeAttr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |dims: &[_]| dims.iter().map(ToString::to_string).collect::<Vec<_>>().join("x");
        write!(f, "#tf_type.shape<{}>", self.0.dims().map_or("*".to_owned(), spell))
    }
}

impl AttrValue for Shape {
    fn description() -> String {
        "a #tf_type.shape".to_owned()
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        attr.downcast().map(|ShapeAttr(shape)| shape.clone())
    }

    fn into_attr(self) -> Attr {
        Attr::dialect(ShapeAttr(self))
    }
}

/// `#tf_type.func<@name, {...}>`: a function together with attributes for calling it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FuncAttr {
    /// The function.
    pub name: Symbol,
    /// The attributes.
    pub attrs: Attrs,
}

impl DialectAttr for FuncAttr {
    fn nested(&self) -> Vec<Attr> {
        vec![self.name.into_attr(), self.attrs.clone().into_attr()]
    }
}

impl fmt::Display for FuncAttr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#tf_type.func<{}, {}>", self.name, self.attrs)
    }
}

fn parse_attr(p: &mut Parser<'_>, mnemonic: &str) -> ParseResult<Option<Attr>> {
    Ok(match mnemonic {
        "shape" => Some(p.angled(parse_shape)?.into_attr()),
        "func" if p.eat("<") && p.sees("@") => {
            let name = p.symbol()?;
            p.expect(",")?;
            let attrs = p.dictionary()?;
            p.expect(">")?;
            Some(Attr::dialect(FuncAttr { name, attrs }))
        }
        _ => None,
    })
}

fn parse_shape(p: &mut Parser<'_>) -> ParseResult<Shape> {
    if p.eat("*") {
        return Ok(Shape::UNRANKED);
    }
    let mut dims = Vec::new();
    while let Some(dim) = p.dim()? {
        dims.push(dim);
        if !p.times() {
            break;
        }
    }
    Ok(Shape::new(dims))
}
