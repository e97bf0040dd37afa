//! The `formulas!` macro, which declares ops whose semantics are one expression.

/// Declares pure ops that are each one formula, and a list of them for [`Dialect::ops`](crate::Dialect).
///
/// An op has its operands in parentheses and its attributes in braces. In the formula those names
/// are the operands' terms and the attributes' values, and the name given third is the
/// [`Math`](crate::Math). The op is spelled like its struct unless a string follows that.
///
/// ```
/// use tensorkiln_ir::{Dialect, formulas};
///
/// static DIALECT: Dialect = Dialect { ops: &[OPS], ..Dialect::named("toy") };
///
/// formulas! { OPS, "toy.", m;
///     /// `x * factor + y`.
///     ScaledSum "scaled_sum"(x, y) { factor: f64 } = x.scale(factor)?.add(y);
/// }
/// # fn main() { assert_eq!(DIALECT.op_defs().next().unwrap().name(), "toy.scaled_sum"); }
/// ```
#[macro_export]
macro_rules! formulas {
    (@spelling $name:ident) => { stringify!($name) };
    (@spelling $name:ident $text:literal) => { $text };
    ($list:ident, $prefix:literal, $m:ident; $(
        $(#[$meta:meta])*
        $name:ident $($text:literal)? ($($operand:ident),*)
        $({ $($(#[$field_meta:meta])* $field:ident: $ty:ty),* $(,)? })? = $formula:expr;
    )*) => {
        pub(crate) const $list: $crate::op::OpList = $crate::ops![$($name),*];
        $(
            #[derive(Clone, Debug, $crate::Op)]
            $(#[$meta])*
            #[op(name = concat!($prefix, $crate::formulas!(@spelling $name $($text)?)))]
            #[op(pure, implements($crate::Semantics))]
            pub struct $name {
                $(#[doc = concat!("The operand `", stringify!($operand), "`.")] pub $operand: $crate::Value,)*
                $($(
                    #[doc = concat!("The attribute `", stringify!($field), "`.")]
                    $(#[$field_meta])*
                    pub $field: $ty,
                )*)?
            }

            impl $crate::Semantics for $name {
                #[allow(unused_variables)]
                fn define(&self, $m: &$crate::Math) -> $crate::tensor::Result<$crate::Terms> {
                    let Self { $($operand,)* $($($field,)*)? } = self.clone();
                    $(let $operand = &$m[$operand];)*
                    let results: $crate::tensor::Result<_> = $formula;
                    Ok(results?.into())
                }
            }
        )*
    };
}
