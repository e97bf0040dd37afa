//! Space-to-batch and space-to-depth, and their inverses.

use crate::{Dim, Result, Span, Term, ensure};

impl Term {
    /// Moves each `block` × `block` square of an NHWC image into the channels.
    pub fn space_to_depth(&self, block: i64) -> Result<Term> {
        let [batch, height, width, channels] = self.dims_array()?;
        let side = block_side(block)?;
        let height = height.divide(side.known()?)?;
        let width = width.divide(side.known()?)?;
        let squares = self.reshape(&[batch, height, side, width, side, channels])?;
        squares.transpose(&[0, 1, 3, 2, 4, 5])?.reshape(&[
            batch,
            height,
            width,
            channels * side * side,
        ])
    }

    /// The inverse of [`space_to_depth`](Self::space_to_depth).
    pub fn depth_to_space(&self, block: i64) -> Result<Term> {
        let [batch, height, width, channels] = self.dims_array()?;
        let side = block_side(block)?;
        let channels = channels.divide((side * side).known()?)?;
        let squares = self.reshape(&[batch, height, width, side, side, channels])?;
        squares.transpose(&[0, 1, 3, 2, 4, 5])?.reshape(&[
            batch,
            height * side,
            width * side,
            channels,
        ])
    }

    /// Pads the spatial axes with zeros, then makes each offset within a block a batch of its own.
    pub fn space_to_batch(&self, blocks: &[usize], paddings: &Term) -> Result<Term> {
        let rank = self.rank()?;
        let spatial = blocks.len();
        ensure!(spatial < rank, "{spatial} block sizes are too many for rank {rank}");
        let no_padding =
            |rows: usize| paddings.literal(0.0).broadcast_to(&[Dim::new(rows), Dim::new(2)]);
        let paddings =
            Term::concat(&[no_padding(1)?, paddings.clone(), no_padding(rank - 1 - spatial)?], 0)?;
        let padded = self.pad_by(&paddings, &self.literal(0.0))?;
        let dims = padded.dims()?;
        let blocks: Vec<Dim> = blocks.iter().copied().map(Dim::new).collect();
        let counts = (0..spatial)
            .map(|axis| dims[axis + 1].divide(blocks[axis].known()?))
            .collect::<Result<Vec<_>>>()?;
        let split: Vec<Dim> =
            counts.iter().zip(&blocks).flat_map(|(&count, &block)| [count, block]).collect();
        let rest = &dims[spatial + 1..];
        padded
            .reshape(&[&dims[..1], &split, rest].concat())?
            .transpose(&blocks_first(spatial, rank + spatial))?
            .reshape(&[&[dims[0] * Dim::product(&blocks)], &counts[..], rest].concat())
    }

    /// The inverse of [`space_to_batch`](Self::space_to_batch), with `crops` for its paddings.
    pub fn batch_to_space(&self, blocks: &[usize], crops: &Term) -> Result<Term> {
        let dims = self.dims()?;
        let spatial = blocks.len();
        ensure!(spatial < dims.len(), "{spatial} block sizes are too many for rank {}", dims.len());
        let blocks: Vec<Dim> = blocks.iter().copied().map(Dim::new).collect();
        let batch = dims[0].divide(Dim::product(&blocks).known()?)?;
        let rest = &dims[spatial + 1..];
        if crops.tensor().is_err() {
            let dims = [&[batch], &vec![Dim::UNKNOWN; spatial][..], rest].concat();
            return Ok(Term::unknown(self.dtype(), crate::Shape::new(dims)));
        }

        let merged: Vec<Dim> =
            blocks.iter().zip(&dims[1..]).map(|(&block, &count)| block * count).collect();
        let mut image = self
            .reshape(&[&blocks, &[batch][..], &dims[1..]].concat())?
            .transpose_to(&blocks_first(spatial, dims.len() + spatial))?
            .reshape(&[&[batch], &merged[..], rest].concat())?;
        let crops = crops.to_paddings()?;
        ensure!(crops.len() == spatial, "expected {spatial} pairs of crops, not {}", crops.len());
        for (axis, [before, after]) in crops.into_iter().enumerate() {
            let span = Span {
                begin: Some(before as i64),
                end: (after > 0).then(|| -(after as i64)),
                step: 1,
            };
            image = image.slice_axis(axis + 1, span)?;
        }
        Ok(image)
    }
}

fn block_side(block: i64) -> Result<Dim> {
    ensure!(block > 0, "the block size {block} must be positive");
    Ok(Dim::from_signed(block))
}

/// Reorders `[batch, count, block, count, block, .., rest..]` to `[blocks.., batch, counts.., rest..]`.
fn blocks_first(spatial: usize, rank: usize) -> Vec<usize> {
    let blocks = (0..spatial).map(|axis| 2 * axis + 2);
    let counts = (0..spatial).map(|axis| 2 * axis + 1);
    blocks.chain([0]).chain(counts).chain(2 * spatial + 1..rank).collect()
}
