//! Writes weights in order, while all cores compute the ones that come next.

use std::io::{self, Write};
use std::sync::Arc;

use rayon::prelude::*;
use tensorkiln_ir::tensor::{Bytes, Slabs, Tensor};

/// About this many bytes are computed while as many are written.
const BATCH_BYTES: usize = 1 << 20;
/// Fewer bytes are not worth starting threads for.
const MIN_PARALLEL_BYTES: usize = 1 << 20;

/// A weight, and the bytes between it and the one before.
pub(crate) struct Placed {
    pub(crate) lead: Bytes,
    pub(crate) tensor: Tensor,
}

/// A slab of a weight.
struct Piece {
    lead: Bytes,
    slabs: Arc<Slabs>,
    index: usize,
    rough_length: usize,
}

fn pieces(weight: &Placed) -> impl Iterator<Item = Piece> {
    let slabs = Arc::new(weight.tensor.slabs());
    let rough_length = weight.tensor.byte_len() / slabs.count();
    (0..slabs.count()).map(move |index| {
        let lead = if index == 0 { weight.lead.clone() } else { Bytes::new() };
        Piece { lead, slabs: slabs.clone(), index, rough_length }
    })
}

fn compute_batch(pieces: &mut impl Iterator<Item = Piece>) -> Vec<[Bytes; 2]> {
    let mut batch = Vec::new();
    let mut length = 0;
    while (length < BATCH_BYTES || batch.len() < rayon::current_num_threads())
        && let Some(piece) = pieces.next()
    {
        length += piece.rough_length;
        batch.push(piece);
    }
    let computed = |piece: Piece| [piece.lead, piece.slabs.get(piece.index).to_bytes()];
    batch.into_par_iter().with_max_len(1).map(computed).collect()
}

pub(crate) fn write(weights: &[Placed], out: &mut (impl Write + Send)) -> io::Result<()> {
    if weights.iter().map(|weight| weight.tensor.byte_len()).sum::<usize>() < MIN_PARALLEL_BYTES {
        return weights.iter().try_for_each(|weight| {
            out.write_all(&weight.lead).and_then(|()| weight.tensor.write_to(out))
        });
    }
    let mut pieces = weights.iter().flat_map(pieces);
    rayon::scope(|_| {
        let mut ready = compute_batch(&mut pieces);
        while !ready.is_empty() {
            let write = || ready.into_iter().flatten().try_for_each(|bytes| out.write_all(&bytes));
            let written;
            (written, ready) = rayon::join(write, || compute_batch(&mut pieces));
            written?;
        }
        Ok(())
    })
}
