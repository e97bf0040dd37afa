//! The types of values.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};

use crate::dialects::tf_type;
use crate::intern::{DynValue, Interner, compare_by_value};
use crate::tensor::{self, DType, Shape, Term};

/// An interned type. Copying, comparing and hashing cost what they do for a pointer.
#[derive(Clone, Copy, Eq)]
pub struct Type(&'static TypeKind);

/// The structure of a [`Type`].
#[derive(Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TypeKind {
    /// `i32`, `ui8`, `si4`.
    Integer {
        /// The number of bits.
        width: u32,
        /// What the prefix says.
        signedness: Signedness,
    },
    /// `index`.
    Index,
    /// A floating-point format, by its name: `f32`, `bf16`, `f8E5M2`.
    Float(&'static str),
    /// `complex<f32>`.
    Complex(Type),
    /// `none`.
    None,
    /// `tensor<2x?xf32>`. The encoding is kept as text.
    Tensor {
        /// The sizes, as far as they are known.
        shape: Shape,
        /// The type of each element.
        element: Type,
        /// The attribute after that type.
        encoding: Option<&'static str>,
    },
    /// `tuple<i32, f32>`.
    Tuple(Vec<Type>),
    /// `(i32) -> f32`.
    Function {
        /// The types of the arguments.
        inputs: Vec<Type>,
        /// The types of the results.
        results: Vec<Type>,
    },
    /// A type that a dialect defines.
    Dialect(Box<dyn DialectType>),
    /// A type that no registered dialect parses, kept as text.
    Opaque(Box<str>),
}

/// How an integer type reads its top bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Signedness {
    /// `i32`. Tensor dialects treat it as signed.
    Signless,
    /// `si32`.
    Signed,
    /// `ui32`.
    Unsigned,
}

/// A type that a dialect defines. `Display` gives its whole text, from the `!` on.
pub trait DialectType: DynValue + fmt::Debug + fmt::Display {
    /// The `DType` in which elements of this type are stored, if there is one.
    fn dtype(&self) -> Option<DType> {
        None
    }

    /// [`Type::unify`] for this type and a different type `other`.
    fn unify(&self, _other: Type) -> Option<Type> {
        None
    }
}

compare_by_value!(dyn DialectType);

impl Type {
    /// The type `none`, of an operand that is left out.
    pub fn none() -> Self {
        TypeKind::None.into()
    }

    /// A tensor type.
    pub fn tensor(shape: Shape, element: impl Into<Type>) -> Self {
        let shape = shape.without_symbols();
        TypeKind::Tensor { shape, element: element.into(), encoding: None }.into()
    }

    /// The type of a tensor of rank 0.
    pub fn scalar(element: impl Into<Type>) -> Self {
        Self::tensor(Shape::of(&[]), element)
    }

    /// A function type.
    pub fn function(inputs: Vec<Type>, results: Vec<Type>) -> Self {
        TypeKind::Function { inputs, results }.into()
    }

    /// Interns a dialect's type.
    pub fn dialect(ty: impl DialectType) -> Self {
        TypeKind::Dialect(Box::new(ty)).into()
    }

    /// The structure of this type.
    pub fn kind(self) -> &'static TypeKind {
        self.0
    }

    /// This type as the dialect type `T`.
    pub fn downcast<T: DialectType>(self) -> Option<&'static T> {
        let TypeKind::Dialect(ty) = self.0 else { return None };
        (&**ty as &dyn Any).downcast_ref()
    }

    /// Whether this is `none`.
    pub fn is_none(self) -> bool {
        matches!(self.0, TypeKind::None)
    }

    pub(crate) fn can_be_element(self) -> bool {
        !matches!(self.0, TypeKind::Tensor { .. } | TypeKind::None | TypeKind::Function { .. })
    }

    /// The shape of a tensor type.
    pub fn shape(self) -> Option<&'static Shape> {
        let TypeKind::Tensor { shape, .. } = self.0 else { return None };
        Some(shape)
    }

    /// The element type of a tensor type. Any other type is its own element.
    pub fn element(self) -> Type {
        if let TypeKind::Tensor { element, .. } = self.0 { *element } else { self }
    }

    /// The inputs and results of a function type.
    pub fn signature(self) -> Option<(&'static [Type], &'static [Type])> {
        let TypeKind::Function { inputs, results } = self.0 else { return None };
        Some((inputs, results))
    }

    /// The `DType` of this type's elements. `None` for quantized, opaque and handle types.
    pub fn dtype(self) -> Option<DType> {
        match *self.element().0 {
            TypeKind::Index => Some(DType::I64),
            TypeKind::Dialect(ref ty) => ty.dtype(),
            TypeKind::Integer { width: 1, .. } => Some(DType::Bool),
            TypeKind::Integer { width, signedness: Signedness::Unsigned } => {
                DType::unsigned(width as usize)
            }
            TypeKind::Integer { width, .. } => DType::signed(width as usize),
            TypeKind::Float(name) => DType::ALL.iter().rfind(|dtype| dtype.name() == name).copied(),
            TypeKind::Complex(part) => part.dtype()?.complex(),
            _ => None,
        }
    }

    /// This type with elements of type `element`.
    pub fn with_element(self, element: impl Into<Type>) -> Self {
        match *self.0 {
            TypeKind::Tensor { ref shape, encoding, .. } => {
                TypeKind::Tensor { shape: shape.clone(), element: element.into(), encoding }.into()
            }
            _ => element.into(),
        }
    }

    /// This type as a [`Term`] whose elements are unknown. A bare number counts as a tensor of rank
    /// 0.
    pub fn term(self) -> tensor::Result<Term> {
        let unsupported = || tensor::Error::Unsupported(format!("computing with {self}"));
        let shape = self.shape().cloned().unwrap_or_else(|| Shape::of(&[]));
        Ok(Term::unknown(self.dtype().ok_or_else(unsupported)?, shape))
    }

    /// The most general type that refines both, or `None` if they are incompatible.
    /// `tensor<2x?xf32>` and `tensor<?x3xf32>` give `tensor<2x3xf32>`.
    pub fn unify(self, other: Type) -> Option<Type> {
        if self == other {
            return Some(self);
        }
        if let (
            TypeKind::Tensor { shape, element, encoding },
            TypeKind::Tensor { shape: other_shape, element: other_element, encoding: other },
        ) = (self.0, other.0)
        {
            let shape = shape.unify(other_shape).ok()?;
            let element = element.unify(*other_element)?;
            return Some(TypeKind::Tensor { shape, element, encoding: encoding.or(*other) }.into());
        }
        if let (TypeKind::Tuple(ours), TypeKind::Tuple(theirs)) = (self.0, other.0) {
            return Some(TypeKind::Tuple(Self::unify_all(ours, theirs)?).into());
        }
        [(self, other), (other, self)].into_iter().find_map(|(one, other)| match one.0 {
            TypeKind::Dialect(ty) => ty.unify(other),
            _ => None,
        })
    }

    /// [`unify`](Self::unify) for two lists of one length.
    pub fn unify_all(ours: &[Type], theirs: &[Type]) -> Option<Vec<Type>> {
        (ours.len() == theirs.len()).then_some(())?;
        ours.iter().zip(theirs).map(|(one, &other)| one.unify(other)).collect()
    }

    /// The most specific type that both refine, or `None` if their element types differ.
    /// `tensor<2x3xf32>` and `tensor<4x3xf32>` give `tensor<?x3xf32>`.
    pub fn join(self, other: Type) -> Option<Type> {
        if self == other {
            return Some(self);
        }
        let shape = self.shape()?.join(other.shape()?);
        (self.element() == other.element()).then(|| Type::tensor(shape, self.element()))
    }

    /// Whether this type is at least as specific as `other`.
    pub fn refines(self, other: Type) -> bool {
        self.unify(other) == Some(self)
    }
}

impl From<TypeKind> for Type {
    fn from(kind: TypeKind) -> Self {
        static TYPES: Interner<TypeKind> = Interner::new();
        Self(TYPES.intern(kind))
    }
}

/// The element type that stands for a `DType`.
impl From<DType> for Type {
    fn from(dtype: DType) -> Self {
        if dtype == DType::String {
            Self::dialect(tf_type::TfType::String)
        } else if let Some(part) = dtype.complex_part() {
            TypeKind::Complex(part.into()).into()
        } else if dtype.is_float() {
            TypeKind::Float(dtype.name()).into()
        } else {
            let signedness =
                if dtype.is_unsigned() { Signedness::Unsigned } else { Signedness::Signless };
            TypeKind::Integer { width: dtype.bits() as u32, signedness }.into()
        }
    }
}

impl From<&Term> for Type {
    fn from(term: &Term) -> Self {
        Self::tensor(term.shape().clone(), term.dtype())
    }
}

impl PartialEq for Type {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Hash for Type {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
