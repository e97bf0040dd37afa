//! The Rust types that attributes read as.

use crate::tensor::DType;
use crate::text::{Float, ParseResult, Parser};
use crate::{Attr, Attrs, Dense, Symbol, Type};

/// How a custom assembly format spells an attribute whose type is implied: `2` for `2 : i64`.
#[derive(Clone, Copy, Debug)]
pub struct ShortForm {
    /// Reads it.
    pub parse: fn(&mut Parser<'_>) -> ParseResult<Attr>,
    /// Spells it, unless the attribute is not of this kind.
    pub print: fn(&Attr) -> Option<String>,
}

fn print_integer(attr: &Attr) -> Option<String> {
    i64::from_attr(attr).map(|value| value.to_string())
}

const SHORT_I64: ShortForm =
    ShortForm { parse: |p| Ok(p.integer()?.into_attr()), print: print_integer };
const SHORT_I32: ShortForm = ShortForm {
    parse: |p| match i32::try_from(p.integer()?) {
        Ok(value) => Ok(value.into_attr()),
        Err(_) => p.fail("the number before this does not fit in 32 bits"),
    },
    print: print_integer,
};
const SHORT_F64: ShortForm = ShortForm {
    parse: |p| Ok(p.float()?.into_attr()),
    print: |attr| Some(Float::from(f64::from_attr(attr)?).to_string()),
};

/// A Rust type that converts to and from [`Attr`], so that a field of an op's struct can have it.
pub trait AttrValue: Sized {
    /// How templates spell it, if not in full.
    const SHORT: Option<ShortForm> = None;
    /// What such an attribute is, for messages: "an integer".
    fn description() -> String;
    /// The value of `attr`, if it is of this kind.
    fn from_attr(attr: &Attr) -> Option<Self>;
    /// The attribute for this value.
    fn into_attr(self) -> Attr;
}

macro_rules! attr_values {
    ($($ty:ty $([$short:expr])?, $description:literal, $from:pat => $value:expr, $this:pat => $attr:expr;)*) => {$(
        impl AttrValue for $ty {
            $(const SHORT: Option<ShortForm> = Some($short);)?

            fn description() -> String {
                $description.to_owned()
            }

            #[allow(unreachable_patterns)]
            fn from_attr(attr: &Attr) -> Option<Self> {
                match attr {
                    $from => $value,
                    _ => None,
                }
            }

            fn into_attr(self) -> Attr {
                let $this = self;
                $attr
            }
        }
    )*};
}

attr_values! {
    Attr, "an attribute", attr => Some(attr.clone()), attr => attr;
    (), "a unit attribute", Attr::Unit => Some(()), () => Attr::Unit;
    bool, "a boolean", Attr::Bool(value) => Some(*value), value => Attr::Bool(value);
    Type, "a type", Attr::Type(ty) => Some(*ty), ty => Attr::Type(ty);
    Attrs, "a dictionary", Attr::Dict(attrs) => Some(attrs.clone()), attrs => Attr::Dict(attrs);
    Dense, "a dense tensor", Attr::Dense(dense) => Some(dense.clone()), dense => Attr::Dense(dense);
    i64 [SHORT_I64], "an integer",
        Attr::Int(value, _) => Some(*value),
        value => Attr::Int(value, DType::I64.into());
    i32 [SHORT_I32], "a 32-bit integer",
        Attr::Int(value, _) => (*value).try_into().ok(),
        value => Attr::Int(value.into(), DType::I32.into());
    f32, "a float",
        Attr::Float(bits, _) => Some(f64::from_bits(*bits) as f32),
        value => Attr::Float(f64::from(value).to_bits(), DType::F32.into());
    f64 [SHORT_F64], "a float",
        Attr::Float(bits, _) => Some(f64::from_bits(*bits)),
        value => Attr::Float(value.to_bits(), DType::F64.into());
    String, "a string",
        attr => attr.as_str().map(str::to_owned),
        text => Attr::String(text.into());
    Symbol, "a symbol",
        Attr::Symbol(path) => path.first().copied().filter(|_| path.len() == 1),
        symbol => Attr::Symbol([symbol].into());
}

impl<T: AttrValue> AttrValue for Vec<T> {
    fn description() -> String {
        format!("an array in which each item is {}", T::description())
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        let Attr::Array(items) = attr else { return None };
        items.iter().map(T::from_attr).collect()
    }

    fn into_attr(self) -> Attr {
        Attr::Array(self.into_iter().map(T::into_attr).collect())
    }
}

/// Declares an enum that ops store as a string attribute.
///
/// ```
/// tensorkiln_ir::string_enum! {
///     /// Which way to round.
///     pub enum Rounding { Up = "UP", Down = "DOWN" }
/// }
/// assert_eq!(Rounding::Up.as_str(), "UP");
/// ```
#[macro_export]
macro_rules! string_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis enum $name {
            $(#[doc = concat!("`", $text, "`")] $variant),+
        }

        impl $name {
            /// The spelling in the IR.
            $vis fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),+
                }
            }
        }

        impl $crate::AttrValue for $name {
            fn description() -> ::std::string::String {
                format!("one of {}", [$($text),+].join(", "))
            }

            fn from_attr(attr: &$crate::Attr) -> Option<Self> {
                match attr.as_str()? {
                    $($text => Some(Self::$variant),)+
                    _ => None,
                }
            }

            fn into_attr(self) -> $crate::Attr {
                self.as_str().into()
            }
        }
    };
}
