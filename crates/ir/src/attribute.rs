//! Attributes: the constant data that ops carry.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::intern::{DynValue, compare_by_value};
use crate::tensor::{self, Bytes, DType, Tensor};
use crate::{AttrValue, Symbol, Type, intern};

/// An attribute. It is cheap to clone, and not interned, so that dead weights are freed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Attr {
    /// `unit`: present, with no value.
    Unit,
    /// `true` or `false`.
    Bool(bool),
    /// An integer. One of type `ui64` keeps its bits.
    Int(i64, Type),
    /// A float, as the bits of the `f64` that equals it.
    Float(u64, Type),
    /// A string, which need not be UTF-8.
    String(Bytes),
    /// A type.
    Type(Type),
    /// `[a, b]`.
    Array(Arc<[Attr]>),
    /// `{key = value}`.
    Dict(Attrs),
    /// `@outer::@inner`: a path of at least one symbol.
    Symbol(Arc<[Symbol]>),
    /// `dense<[1, 2]> : tensor<2xi32>`.
    Dense(Dense),
    /// `array<i32: 1, 2>`.
    DenseArray(Dense),
    /// An attribute that a dialect defines.
    Dialect(Arc<dyn DialectAttr>),
    /// An attribute that no registered dialect parses: its text, and its type if it has one.
    Opaque(Arc<str>, Option<Type>),
}

/// An attribute that a dialect defines. `Display` gives its whole text, from the `#` on.
pub trait DialectAttr: DynValue + fmt::Debug + fmt::Display {
    /// The attributes inside this one, so that the symbols they name count as used.
    fn nested(&self) -> Vec<Attr> {
        Vec::new()
    }
}

compare_by_value!(dyn DialectAttr);

impl Attr {
    /// Wraps a dialect's attribute.
    pub fn dialect(attr: impl DialectAttr) -> Self {
        Self::Dialect(Arc::new(attr))
    }

    /// This attribute as the dialect attribute `T`.
    pub fn downcast<T: DialectAttr>(&self) -> Option<&T> {
        let Self::Dialect(attr) = self else { return None };
        (&**attr as &dyn Any).downcast_ref()
    }

    /// The text of a string attribute that is UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        let Self::String(bytes) = self else { return None };
        std::str::from_utf8(bytes).ok()
    }

    /// The type of the value that this attribute denotes.
    pub fn ty(&self) -> Option<Type> {
        match self {
            Self::Bool(_) => Some(DType::Bool.into()),
            Self::Int(_, ty) | Self::Float(_, ty) => Some(*ty),
            Self::Dense(dense) => Some(dense.ty),
            Self::Opaque(_, ty) => *ty,
            _ => None,
        }
    }
}

impl<T: AttrValue> From<Vec<T>> for Attr {
    fn from(items: Vec<T>) -> Self {
        items.into_attr()
    }
}

impl From<&str> for Attr {
    fn from(text: &str) -> Self {
        Self::String(Bytes::copy_from_slice(text.as_bytes()))
    }
}

/// A tensor with its IR type. That can be more specific than the tensor's `DType`: `index` and
/// `i64` are stored alike.
#[derive(Clone, Debug, Eq)]
pub struct Dense {
    ty: Type,
    tensor: Tensor,
}

impl Dense {
    /// `tensor` with the element type `element`. `None` unless that type has the tensor's `DType`.
    pub fn with_element(tensor: Tensor, element: Type) -> Option<Self> {
        (element.dtype() == Some(tensor.dtype()))
            .then(|| Self { ty: Type::tensor(tensor.shape(), element), tensor })
    }

    /// A tensor of type `ty` from MLIR's raw form, which holds all elements or the one that repeats.
    /// Booleans may be packed into bits. Elements of whole bytes are not copied.
    pub fn from_raw(ty: Type, mut bytes: Bytes) -> tensor::Result<Self> {
        let term = ty.term()?;
        let dtype = term.dtype();
        let unknown = tensor::Error::Unknown("the shape of a constant");
        let (sizes, count) =
            term.shape().sizes().zip(term.shape().element_count()).ok_or(unknown)?;
        if dtype == DType::Bool && bytes.len() == count.div_ceil(8) && bytes.len() != count {
            bytes = (0..count).map(|at| (bytes[at / 8] >> (at % 8)) & 1).collect();
        }
        if let unused @ 1.. = 8_usize.saturating_sub(dtype.bits()) {
            let extend = |&byte: &u8| match dtype {
                DType::Bool => (byte != 0).into(),
                _ if dtype.is_signed() => ((byte << unused) as i8 >> unused) as u8,
                _ => byte << unused >> unused,
            };
            bytes = bytes.iter().map(extend).collect();
        }
        let tensor = match bytes.len() == dtype.size() {
            true => Tensor::from_bytes(dtype, &[], bytes)?.splat(&sizes)?,
            false => Tensor::from_bytes(dtype, &sizes, bytes)?,
        };
        Ok(Self { ty: Type::tensor(tensor.shape(), ty.element()), tensor })
    }

    /// The inverse of [`from_raw`](Self::from_raw), in the form that every version of MLIR reads.
    pub(crate) fn to_raw(&self) -> Bytes {
        let repeated = self.tensor.is_splat().then(|| self.tensor.uniform()).flatten();
        let bytes = repeated.as_ref().unwrap_or(&self.tensor).to_bytes();
        match self.tensor.dtype().bits() {
            1 if bytes.len() == 1 => vec![if bytes[0] == 0 { 0 } else { 0xFF }].into(),
            1 => {
                let packed =
                    |bits: &[u8]| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit != 0));
                bytes.chunks(8).map(packed).collect()
            }
            bits @ ..8 => bytes.iter().map(|byte| byte & ((1 << bits) - 1)).collect(),
            _ => bytes,
        }
    }

    /// The tensor type.
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// The elements.
    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }
}

impl From<Tensor> for Dense {
    fn from(tensor: Tensor) -> Self {
        Self { ty: Type::tensor(tensor.shape(), tensor.dtype()), tensor }
    }
}

impl PartialEq for Dense {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty
            && (self.tensor.identity() == other.tensor.identity() || self.tensor == other.tensor)
    }
}

impl Hash for Dense {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ty.hash(state);
        // Hashing weights would page them in.
        if self.tensor.is_small() {
            self.tensor.identity().hash(state);
        }
    }
}

/// Named attributes, sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attrs(Vec<Entry>);

#[derive(Clone, Debug, Eq)]
struct Entry {
    name: &'static str,
    value: Attr,
    /// Written between `<{` and `}>`. For an op that does not declare the attribute, this is the
    /// only record of where to print it.
    is_property: bool,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.value == other.value
    }
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name, &self.value).hash(state);
    }
}

impl Attrs {
    /// No attributes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The attribute called `name`.
    pub fn attr(&self, name: &str) -> Option<&Attr> {
        self.position(name).ok().map(|at| &self.0[at].value)
    }

    /// The attribute called `name`, if it is there and is a `T`.
    pub fn get<T: AttrValue>(&self, name: &str) -> Option<T> {
        T::from_attr(self.attr(name)?)
    }

    /// Whether there is an attribute called `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.position(name).is_ok()
    }

    /// Adds or replaces an attribute.
    pub fn set(&mut self, name: &str, value: impl AttrValue) {
        let value = value.into_attr();
        match self.position(name) {
            Ok(at) => self.0[at].value = value,
            Err(at) => self.0.insert(at, Entry { name: intern(name), value, is_property: false }),
        }
    }

    /// These attributes and one more.
    pub fn with(mut self, name: &str, value: impl AttrValue) -> Self {
        self.set(name, value);
        self
    }

    /// Adds or replaces each attribute of `other`.
    pub fn set_all(&mut self, other: &Attrs) {
        other.iter().for_each(|(name, attr)| self.set(name, attr.clone()));
    }

    /// A copy of the attributes whose names pass `keep`.
    pub fn filtered(&self, keep: impl Fn(&str) -> bool) -> Self {
        self.iter()
            .filter(|(name, _)| keep(name))
            .map(|(name, attr)| (name, attr.clone()))
            .collect()
    }

    /// Takes an attribute out.
    pub fn remove(&mut self, name: &str) -> Option<Attr> {
        self.position(name).ok().map(|at| self.0.remove(at).value)
    }

    /// The names and values, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &Attr)> + Clone {
        self.0.iter().map(|entry| (entry.name, &entry.value))
    }

    pub(crate) fn mark_as_properties(&mut self) {
        self.0.iter_mut().for_each(|entry| entry.is_property = true);
    }

    pub(crate) fn is_property(&self, name: &str) -> bool {
        self.position(name).is_ok_and(|at| self.0[at].is_property)
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|entry| entry.name.cmp(name))
    }
}

/// Of entries with one name, the last wins.
impl<Name: AsRef<str>> FromIterator<(Name, Attr)> for Attrs {
    fn from_iter<I: IntoIterator<Item = (Name, Attr)>>(entries: I) -> Self {
        entries.into_iter().fold(Self::new(), |attrs, (name, attr)| attrs.with(name.as_ref(), attr))
    }
}
