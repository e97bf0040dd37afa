//! Writing attributes and locations.

use std::fmt::{self, Display};

use super::dense::{write_dense, write_dense_array};

use super::{Float, List, Name, Quoted};
use crate::tensor::DType;
use crate::{Attr, Attrs, Location, LocationKind, Signedness, TypeKind};

/// Displays an attribute, leaving out dense tensors above a number of elements.
#[derive(Clone, Copy)]
pub(super) struct Shown<'a> {
    pub(super) attr: &'a Attr,
    pub(super) elide_above: Option<usize>,
}

impl Display for Attr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Shown { attr: self, elide_above: None }.fmt(f)
    }
}

impl Display for Attrs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Dictionary { entries: self.iter(), elide_above: None }.fmt(f)
    }
}

impl Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let elide_above = self.elide_above;
        match self.attr {
            Attr::Unit => f.write_str("unit"),
            Attr::Bool(value) => write!(f, "{value}"),
            Attr::Int(value, ty) => match ty.kind() {
                TypeKind::Integer { signedness: Signedness::Unsigned, .. } => {
                    write!(f, "{} : {ty}", *value as u64)
                }
                _ => write!(f, "{value} : {ty}"),
            },
            Attr::Float(bits, ty) => {
                let dtype = ty.dtype().unwrap_or(DType::F64);
                write!(
                    f,
                    "{} : {ty}",
                    Float { bits: dtype.float_to_bits(f64::from_bits(*bits)), dtype }
                )
            }
            Attr::String(bytes) => Quoted(bytes).fmt(f),
            Attr::Type(ty) => ty.fmt(f),
            Attr::Array(items) => {
                write!(f, "[{}]", List(items.iter().map(|attr| Item(Shown { attr, elide_above }))))
            }
            Attr::Dict(attrs) => Dictionary { entries: attrs.iter(), elide_above }.fmt(f),
            Attr::Symbol(path) => (path.iter().enumerate()).try_for_each(|(at, symbol)| {
                write!(f, "{}{symbol}", if at == 0 { "" } else { "::" })
            }),
            Attr::Dense(dense) => write_dense(f, dense, elide_above),
            Attr::DenseArray(dense) => write_dense_array(f, dense),
            Attr::Dialect(attr) => Display::fmt(attr, f),
            Attr::Opaque(spelling, None) => f.write_str(spelling),
            Attr::Opaque(spelling, Some(ty)) => write!(f, "{spelling} : {ty}"),
        }
    }
}

/// Displays an item of an array, where `i64` goes without saying.
struct Item<'a>(Shown<'a>);

impl Display for Item<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.attr {
            Attr::Int(value, ty) if *ty == DType::I64.into() => write!(f, "{value}"),
            _ => self.0.fmt(f),
        }
    }
}

pub(super) struct Dictionary<I> {
    pub(super) entries: I,
    pub(super) elide_above: Option<usize>,
}

impl<'a, I: Iterator<Item = (&'static str, &'a Attr)> + Clone> Display for Dictionary<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{")?;
        for (index, (name, attr)) in self.entries.clone().enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { ", " }, Name(name))?;
            if !matches!(attr, Attr::Unit) {
                write!(f, " = {}", Shown { attr, elide_above: self.elide_above })?;
            }
        }
        f.write_str("}")
    }
}

/// `location` as an attribute, which is kept as text.
pub(crate) fn location_attr(location: &Location) -> Attr {
    Attr::Opaque(format!("loc({})", Spelled(location)).into(), None)
}

/// Displays what stands inside `loc(...)`.
pub(super) struct Spelled<'a>(pub(super) &'a Location);

impl Display for Spelled<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.kind() {
            None => f.write_str("unknown"),
            Some(LocationKind::File { file, line, column }) => {
                write!(f, "{}:{line}:{column}", Quoted(Location::without_folders(file)))
            }
            Some(LocationKind::Name { name, within }) => match within.kind() {
                Some(_) => write!(f, "{}({})", Quoted(&**name), Spelled(within)),
                None => Quoted(&**name).fmt(f),
            },
            Some(LocationKind::CallSite { callee, caller }) => {
                write!(f, "callsite({} at {})", Spelled(callee), Spelled(caller))
            }
            Some(LocationKind::Fused { parts, metadata }) => {
                f.write_str("fused")?;
                metadata.iter().try_for_each(|metadata| write!(f, "<{metadata}>"))?;
                write!(f, "[{}]", List(parts.iter().map(Spelled)))
            }
        }
    }
}
