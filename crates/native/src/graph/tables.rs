//! Lookup tables. A chain of elementwise steps on one 8-bit tensor becomes one lookup, if it has a lookup or floats
//! already. So a quantized swish, which multiplies its input by a table of that, is a single table.

use tensorkiln_ir::tensor::primitive::{Gather, Primitive};
use tensorkiln_ir::tensor::{DType, Dim, Recipe, Result, Tensor, Term};

use super::NodeId;
use super::builder::Builder;

/// A node as a function of another.
#[derive(Clone)]
pub(super) struct Tabulated {
    source: NodeId,
    /// For each byte that the source may hold.
    values: Term,
    /// Whether the steps take longer than a lookup.
    is_costly: bool,
}

fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8)
}

impl Builder<'_> {
    fn tabulated(&self, id: NodeId) -> Option<Tabulated> {
        let identity = || {
            let bytes =
                Term::iota(DType::I32, Dim::new(256)).ok()?.convert(self.nodes[id].dtype).ok()?;
            Some(Tabulated { source: id, values: bytes, is_costly: false })
        };
        let is_source = is_byte(self.nodes[id].dtype) && self.nodes[id].constant().is_none();
        self.tables.get(&id).cloned().or_else(|| is_source.then(identity)?)
    }

    /// The step of `primitive` as a function of one tensor of bytes, if it is one.
    pub(super) fn tabulate(
        &self,
        primitive: &Primitive,
        operands: &[NodeId],
        result: &Term,
    ) -> Option<Tabulated> {
        use Primitive as P;
        let is_lookup = *primitive == P::Gather(Gather { axis: 0, batch_axes: 0 });
        let is_elementwise = matches!(
            primitive,
            P::Unary(_)
                | P::Binary(_)
                | P::Comparison(_)
                | P::Select(_)
                | P::Convert(_)
                | P::Bitcast(_)
                | P::Requantize(_)
        );
        let parts = Vec::from_iter(operands.iter().map(|&operand| self.tabulated(operand)));
        let source = parts.iter().flatten().next().filter(|_| is_lookup || is_elementwise)?.source;
        let values = |(at, (&operand, part)): (usize, (&NodeId, &Option<Tabulated>))| match part {
            Some(part) => {
                (part.source == source && !(is_lookup && at == 0)).then(|| part.values.clone())
            }
            None if is_lookup && at == 0 => self.nodes[operand].constant().cloned().map(Term::from),
            None => Some(self.nodes[operand].constant()?.unrepeated())
                .filter(Tensor::is_small)?
                .uniform()
                .map(Term::from),
        };
        if result.shape().sizes()? != self.nodes[source].sizes {
            return None;
        }
        let values =
            operands.iter().zip(&parts).enumerate().map(values).collect::<Option<Vec<_>>>()?;
        // A step that fails for some byte is left to its check.
        let values = primitive.apply(&values).ok()?.computed();
        let is_costly = is_lookup
            || result.dtype().is_float()
            || parts.iter().flatten().any(|part| part.is_costly);
        Some(Tabulated { source, values, is_costly })
    }

    /// The lookup that stands for `function`, if that has reached bytes again and gains by one.
    pub(super) fn lookup(&mut self, function: &Tabulated) -> Result<Option<NodeId>> {
        let Tabulated { source, values, is_costly } = function;
        // A table would outweigh a few elements.
        if !is_costly || !is_byte(values.dtype()) || self.nodes[*source].len() < 16 {
            return Ok(None);
        }
        let indices = self.term(*source).bitcast(DType::U8)?;
        let shape = indices.shape().clone();
        let indices = match indices.recipe() {
            Some(Recipe::Step(bitcast, _)) => {
                self.plain_step(bitcast, vec![*source], DType::U8, &shape)?
            }
            _ => *source,
        };
        let operands = vec![self.node(values)?, indices];
        self.plain_step(Gather { axis: 0, batch_axes: 0 }.into(), operands, values.dtype(), &shape)
            .map(Some)
    }
}
