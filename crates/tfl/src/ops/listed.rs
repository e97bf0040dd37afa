//! Ops whose operands are one list, which their kernels take apart by position.

use tensorkiln_ir::tensor::Error;

use super::prelude::*;

/// Declares such ops, and a list of them. Each row has an op, its name, perhaps the table of its
/// options with that table's fields, and perhaps the attributes and regions of its struct.
macro_rules! listed {
    ($list:ident; $(
        $(#[$meta:meta])*
        $vis:vis $name:ident $text:literal $($table:ident [$($slot:expr),* $(,)?])?
        $({ $($fields:tt)* })?;
    )*) => {
        pub(in crate::ops) const $list: OpList = ops![$($name),*];
        $(
            #[derive(Clone, Debug, Op)]
            $(#[$meta])*
            #[op(name = concat!("tfl.", $text), variadic_results)]
            #[op(with = Builtin::new(Opcode::$name)$(.options(OptionsTable::$table, &[$($slot),*]))?)]
            $vis struct $name {
                /// The operands, in the order of the kernel.
                $vis inputs: Vec<Value>,
                $($($fields)*)?
            }
        )*
    };
}

pub(super) use listed;

/// The `N` operands that an op must have.
pub(super) fn exactly<const N: usize>(inputs: &[Value]) -> Result<[Value; N]> {
    let miscounted = |_| Error::Invalid(format!("it needs {N} operands, not {}", inputs.len()));
    inputs.try_into().map_err(miscounted)
}

/// The terms of those operands.
pub(super) fn terms<'m, const N: usize>(m: &'m Math, inputs: &[Value]) -> Result<[&'m Term; N]> {
    Ok(exactly(inputs)?.map(|operand| &m[operand]))
}
