//! Writing types.

use std::fmt::{self, Display};

use super::List;
use crate::{Signedness, Type, TypeKind};

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            TypeKind::Integer { width, signedness: Signedness::Signless } => write!(f, "i{width}"),
            TypeKind::Integer { width, signedness: Signedness::Signed } => write!(f, "si{width}"),
            TypeKind::Integer { width, signedness: Signedness::Unsigned } => write!(f, "ui{width}"),
            TypeKind::Index => f.write_str("index"),
            TypeKind::Float(name) => f.write_str(name),
            TypeKind::Complex(part) => write!(f, "complex<{part}>"),
            TypeKind::None => f.write_str("none"),
            TypeKind::Tensor { shape, element, encoding } => {
                f.write_str("tensor<")?;
                match shape.dims() {
                    Ok(dims) => dims.iter().try_for_each(|dim| write!(f, "{dim}x"))?,
                    Err(_) => f.write_str("*x")?,
                }
                match encoding {
                    Some(encoding) => write!(f, "{element}, {encoding}>"),
                    None => write!(f, "{element}>"),
                }
            }
            TypeKind::Tuple(items) => write!(f, "tuple<{}>", List(items)),
            TypeKind::Function { inputs, results } => {
                write!(f, "({}) -> {}", List(inputs), Results(results))
            }
            TypeKind::Dialect(ty) => Display::fmt(ty, f),
            TypeKind::Opaque(spelling) => f.write_str(spelling),
        }
    }
}

/// Displays what follows `->`, in parentheses unless it is clear without.
pub(crate) struct Results<'a>(pub(crate) &'a [Type]);

impl Display for Results<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [only] if only.signature().is_none() => write!(f, "{only}"),
            all => write!(f, "({})", List(all)),
        }
    }
}
