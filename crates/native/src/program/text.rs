//! Prints programs and kernels. The text of a kernel says all about it, so equal texts share their code.

use std::fmt::{self, Display, Formatter, Write};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Expr, Kernel, Node, Place, Program, Statement, Storage};

/// Writes a line for each part of a formula, the first time that it is needed.
struct Lines<'a, 'f> {
    out: &'a mut Formatter<'f>,
    names: FxHashMap<*const Node, String>,
}

impl Lines<'_, '_> {
    fn place(&mut self, place: &Place) -> Result<String, fmt::Error> {
        let Place { buffer, dtype, layout, .. } = place;
        let mut text = format!("b{buffer}<{dtype}>[{} + {:?}", layout.offset, layout.strides);
        for jump in &place.jumps {
            let limit = if jump.is_in_range { "is at most" } else { "limited to" };
            write!(text, " + {} * ({} {limit} {})", jump.step, self.name(&jump.count)?, jump.last)?;
        }
        place.column_stride.iter().try_for_each(|stride| write!(text, ", packed by {stride}"))?;
        Ok(text + "]")
    }

    fn name(&mut self, expr: &Expr) -> Result<String, fmt::Error> {
        if let Some(name) = self.names.get(&Rc::as_ptr(&expr.node)) {
            return Ok(name.clone());
        }
        let text = match &*expr.node {
            Node::Literal(scalar) => {
                return Ok(tensorkiln_ir::Attr::Dense(scalar.clone().into()).to_string());
            }
            Node::Reduced => return Ok("reduced".to_owned()),
            Node::Load(place) => self.place(place)?,
            Node::Apply(operation, operands) => {
                let names = operands.iter().map(|operand| self.name(operand));
                format!("{operation:?} {}", names.collect::<Result<Vec<_>, _>>()?.join(", "))
            }
        };
        let name = format!("v{}", self.names.len());
        writeln!(self.out, "  {name}: {} = {text}", expr.dtype)?;
        self.names.insert(Rc::as_ptr(&expr.node), name.clone());
        Ok(name)
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (kept, reduced) = self.sizes.split_at(self.kept);
        writeln!(f, "for {kept:?}")?;
        let mut lines = Lines { out: f, names: FxHashMap::default() };
        if let Some((function, terms)) = &self.reduction {
            let terms = lines.name(terms)?;
            writeln!(lines.out, "  reduced = {function:?} over {reduced:?} of {terms}")?;
        }
        let value = lines.name(&self.value)?;
        let target = lines.place(&self.target)?;
        writeln!(f, "  {target} = {value}")
    }
}

fn write_statements<Work: Display>(
    f: &mut Formatter<'_>,
    statements: &[Statement<Work>],
    depth: usize,
) -> fmt::Result {
    for statement in statements {
        let text = match statement {
            Statement::Run(work) => work.to_string(),
            Statement::Check { flag, status } => format!("fail with {status:?} if b{flag}"),
            Statement::Loop { flag, .. } => format!("while b{flag}"),
            Statement::Branch { index, .. } => format!("branch on b{index}"),
        };
        text.lines()
            .try_for_each(|line| writeln!(f, "{:indent$}{line}", "", indent = 2 * depth))?;
        for list in statement.lists() {
            write_statements(f, list, depth + 1)?;
            writeln!(f, "{:indent$}end", "", indent = 2 * depth)?;
        }
    }
    Ok(())
}

impl<Work: Display> Display for Program<Work> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (id, buffer) in self.buffers.iter().enumerate() {
            write!(f, "b{id}: {}[{}] in ", buffer.dtype, buffer.length)?;
            match buffer.storage {
                Storage::Input(at) => writeln!(f, "input {at}")?,
                Storage::Output(at) => writeln!(f, "output {at}")?,
                Storage::State(_) => writeln!(f, "the state")?,
                Storage::Workspace => writeln!(f, "the workspace")?,
                Storage::Weights(_) => writeln!(f, "the weights")?,
            }
        }
        write_statements(f, &self.body, 0)
    }
}
