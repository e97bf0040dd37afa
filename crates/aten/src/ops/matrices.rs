//! Diagonals and triangles.

use tensorkiln_ir::tensor::Band;

use super::prelude::*;
use super::views::at_least;

operators! { OPS, "aten.", op, m, #[op(pure)];
    #[op(with = Role::Exact)] Tril "tril"(x, diagonal: Option<Plain>) = triangle(x, Comparison::LessEqual, diagonal);
    #[op(with = Role::Exact)] Triu "triu"(x, diagonal: Option<Plain>) = triangle(x, Comparison::GreaterEqual, diagonal);
    #[op(with = Role::Exact, with = Aliases::Always)] Diagonal "diagonal"(x) { offset: i64 = 0, dim1: i64 = 0, dim2: i64 = 1 } =
        diagonal(&x.transpose(&matrices_last(x, [dim1, dim2])?)?, offset);
    #[op(with = Role::Exact)] DiagonalScatter "diagonal_scatter"(x, src) { offset: i64 = 0, dim1: i64 = 0, dim2: i64 = 1 } = {
        let order = matrices_last(x, [dim1, dim2])?;
        match src.shape().element_count() {
            Some(0) => Ok(x.clone()),
            _ => x.transpose(&order)?.with_band(band(offset), &src.convert(x.dtype())?)?.transpose_to(&order),
        }
    };
    #[op(with = Role::Exact)] DiagEmbed "diag_embed"(x) { offset: i64 = 0, dim1: i64 = -2, dim2: i64 = -1 } = {
        let matrices = embedded(x, offset)?;
        matrices.transpose_to(&matrices_last(&matrices, [dim1, dim2])?)
    };
    #[op(with = Role::Exact)] Diag "diag"(x) { diagonal: i64 = 0 } =
        if x.rank()? == 1 { embedded(x, diagonal) } else { self::diagonal(x, diagonal) };
    #[op(with = Role::Exact)] Diagflat "diagflat"(x) { offset: i64 = 0 } = embedded(&x.flat()?, offset);
    Trace "trace"(x: Num) = diagonal(x, 0)?.sum(&[0], false);
    BlockDiag "block_diag"(tensors: Vec<Num>) = {
        let blocks = tensors.iter().map(|x| at_least(x, 2)).collect::<Result<Vec<_>>>()?;
        let widths = blocks.iter().map(|block| block.dim(1)?.known()).collect::<Result<Vec<_>>>()?;
        let width = |widths: &[usize]| widths.iter().fold(0_usize, |sum, &width| sum.saturating_add(width));
        let row = |(at, block): (usize, &Term)| {
            block.pad(&[[0, 0], [width(&widths[..at]), width(&widths[at + 1..])]], &block.literal(0.0))
        };
        Term::concat(&blocks.iter().enumerate().map(row).collect::<Result<Vec<_>>>()?, 0)
    };
}

fn band(offset: i64) -> Band {
    Band { offsets: [offset; 2], ends_row: [false; 2] }
}

/// The transposition that takes the axes of the rows and the columns to the end.
fn matrices_last(x: &Term, [rows, columns]: [i64; 2]) -> Result<Vec<usize>> {
    let last = [x.axis(rows)?, x.axis(columns)?];
    Ok((0..x.rank()?).filter(|axis| !last.contains(axis)).chain(last).collect())
}

fn diagonal(x: &Term, offset: i64) -> Result<Term> {
    let side = x.dim(if offset < 0 { -2 } else { -1 })?.known()?;
    if offset.unsigned_abs() >= side as u64 {
        return x.literal(0.0).broadcast_to(&[&x.dims()?[..x.axis(-2)?], &[Dim::new(0)]].concat());
    }
    x.band(band(offset), &x.literal(0.0))
}

fn embedded(x: &Term, offset: i64) -> Result<Term> {
    let shift = Dim::from_signed(offset.saturating_abs()).known()?;
    let matrices = x.to_diagonal_matrices()?;
    let mut amounts = vec![[0, 0]; x.rank()? - 1];
    amounts.extend(if offset < 0 { [[shift, 0], [0, shift]] } else { [[0, shift], [shift, 0]] });
    matrices.pad(&amounts, &x.literal(0.0))
}
