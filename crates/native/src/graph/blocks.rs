//! Blockwise quantized weights. Strides cannot repeat a scale along part of an axis, so their users get that axis split
//! into blocks and elements. The weights then stay a formula, and are never dequantized whole.

use tensorkiln_ir::tensor::primitive::{Gather, Primitive};
use tensorkiln_ir::tensor::{Contraction, Dim, Result, Term};

use super::NodeId;
use super::builder::Builder;

impl Builder<'_> {
    /// A product along the blocks of weights, or a gather across them, on the blocks themselves.
    pub(super) fn blockwise(
        &self,
        primitive: &Primitive,
        operands: &[NodeId],
        result: &Term,
    ) -> Result<Option<Term>> {
        match (primitive, operands) {
            (Primitive::Contraction(contraction), &[x, weights]) => {
                let Some((blocks, last)) = self.blocks_of(weights) else { return Ok(None) };
                let &[[axis, along]] = &contraction.summed[..] else { return Ok(None) };
                if along != last || !contraction.batch.is_empty() {
                    return Ok(None);
                }
                let blocks = blocks?;
                let x = self.term(x).regrouped(axis..axis + 1, &blocks.dims()?[last..])?;
                let summed = vec![[axis, last], [axis + 1, last + 1]];
                x.dot(&blocks, Contraction { batch: Vec::new(), summed }).map(Some)
            }
            (&Primitive::Gather(Gather { axis, batch_axes }), &[table, indices]) => {
                let Some((blocks, _)) = self.blocks_of(table).filter(|&(_, last)| axis < last)
                else {
                    return Ok(None);
                };
                let rows = blocks?.gather(&self.term(indices), axis, batch_axes)?;
                rows.reshape(result.dims()?).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// `weights` with their last axis as blocks and their elements, and the position of that axis.
    fn blocks_of(&self, weights: NodeId) -> Option<(Result<Term>, usize)> {
        let node = &self.nodes[weights];
        let (Primitive::Reshape(_), &[blocks]) = (node.primitive()?, &node.operands[..]) else {
            return None;
        };
        let (&row, leading) = node.sizes.split_last()?;
        let &[_, length] = &self.nodes[blocks].sizes[..] else { return None };
        (node.decodes_weights && row > length && row.is_multiple_of(length)).then(|| {
            let sizes = leading.iter().copied().chain([row / length, length]);
            (self.term(blocks).reshape(&Vec::from_iter(sizes.map(Dim::new))), leading.len())
        })
    }
}
