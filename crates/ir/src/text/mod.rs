//! MLIR's text, in generic and custom form, read and written.

mod aliases;
mod cursor;
mod dense;
mod names;
mod number;
mod parse_attr;
mod parse_location;
mod parse_op;
mod parse_type;
mod print_attr;
mod print_op;
mod print_type;
mod resources;
mod spelling;
mod template;

pub use cursor::{ParseResult, Parser};
pub use names::{Argument, Operand};
pub use print_op::{PrintOptions, Printer};
pub use spelling::{List, Quoted};

pub(crate) use cursor::MAX_NESTING;
pub(crate) use number::Float;
pub(crate) use print_attr::location_attr;
pub(crate) use print_type::Results;
pub(crate) use spelling::{Name, symbols_in};

use crate::{Diagnostics, Ir, OpId, OpState, Registry};

/// The custom assembly format of an op: the text that follows its name.
pub enum Syntax {
    /// Literal text with placeholders, such as `{callee}({operands}) {attrs} : {signature}`.
    ///
    /// | Placeholder | Stands for |
    /// |---|---|
    /// | `{field}` | The operands, attribute, region or successor of that field. |
    /// | `{operands}` | All operands, unless a field has that name. |
    /// | `{attrs}` | The dictionary of all other attributes, if there are any. |
    /// | `{operand_types}`, `{result_types}` | Types with commas between. |
    /// | `{signature}` | `(operand types) -> result types`. |
    /// | `{type}` | One type if all operands and results share it, or else the signature. |
    /// | `{? ... ?}` | Text that is there only if the attribute in it is, or else if the op has operands. |
    Template(&'static str),
    /// A pair of functions.
    Custom {
        /// Fills in the op. Its kind and location are already set.
        parse: fn(&mut Parser<'_>, &mut OpState) -> ParseResult<()>,
        /// Prints the op. `None` discards what it printed and asks for the generic form.
        print: fn(&mut Printer<'_>, OpId) -> Option<()>,
    },
}

/// Reads and verifies a program. Top-level ops other than a single module are put into one.
/// `file` is the name that locations and errors carry.
pub fn parse(registry: &Registry, file: &str, source: &str) -> Result<Ir, Diagnostics> {
    let ir = Parser::new(registry, file, source).program()?;
    ir.verify()?;
    Ok(ir)
}

/// The text of `op` and everything in it.
pub fn print(ir: &Ir, op: OpId, options: &PrintOptions) -> String {
    Printer::new(ir, options).finish(op)
}

impl std::fmt::Display for Ir {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&print(self, self.root(), &PrintOptions::default()))
    }
}

impl std::fmt::Debug for Ir {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}
