//! Ops on the diagonals of matrices.

use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::{Band, Dim};

use super::prelude::*;

string_enum! {
    /// Which end of its row a short diagonal takes, above and then below the main one.
    pub enum Alignment {
        LeftLeft = "LEFT_LEFT",
        LeftRight = "LEFT_RIGHT",
        RightLeft = "RIGHT_LEFT",
        RightRight = "RIGHT_RIGHT",
    }
}

fn band(k: &Term, align: Alignment) -> Result<Band> {
    use Alignment::*;
    let ends_row =
        [matches!(align, LeftRight | RightRight), matches!(align, RightLeft | RightRight)];
    match k.ints()?[..] {
        [only] => Ok(Band { offsets: [only; 2], ends_row }),
        [low, high] => Ok(Band { offsets: [low, high], ends_row }),
        _ => Err(Error::Invalid("'k' must be one or two numbers".into())),
    }
}

/// A size of -1 is the least that fits. If both are, the matrix is square.
fn matrices(diagonal: &Term, band: Band, sizes: [&Term; 2], filler: &Term) -> Result<Term> {
    let longest = diagonal.dim(-1)?;
    let [rows, columns] = [sizes[0].int()?, sizes[1].int()?];
    let least = band.least_sizes(longest);
    let size = |given: i64, least| if given < 0 { least } else { Dim::from_signed(given) };
    if rows >= 0 || columns >= 0 {
        return diagonal.as_band(band, [size(rows, least[0]), size(columns, least[1])], filler);
    }
    if band.offsets == [0, 0]
        && filler.tensor().is_ok_and(|filler| filler.uniform_value() == Some(0.0))
    {
        return diagonal.to_diagonal_matrices();
    }
    diagonal.as_band(band, [Dim::new(least[0].known()?.max(least[1].known()?)); 2], filler)
}

fn main_diagonal(input: &Term) -> Result<Term> {
    input.band(Band::default(), &input.literal(0.0))
}

formulas! { OPS, "tf.", m;
    /// A tensor of twice the rank, whose elements are zero unless both halves of a position agree.
    Diag(diagonal) = {
        let dims = diagonal.dims()?;
        diagonal.reshape(&[Dim::product(dims)])?.to_diagonal_matrices()?.reshape(&dims.repeat(2))
    };
    /// The inverse of [`Diag`].
    DiagPart(input) = {
        let half = &input.dims()?[..input.rank()? / 2];
        main_diagonal(&input.reshape(&[Dim::product(half); 2])?)?.reshape(half)
    };
    /// Square matrices with these diagonals.
    MatrixDiag(diagonal) = diagonal.to_diagonal_matrices();
    /// Matrices with the diagonals from `k[0]` to `k[1]`.
    MatrixDiagV2(diagonal, k, num_rows, num_cols, padding_value) =
        matrices(diagonal, band(k, Alignment::LeftLeft)?, [num_rows, num_cols], padding_value);
    /// [`MatrixDiagV2`] with a choice of alignment.
    MatrixDiagV3(diagonal, k, num_rows, num_cols, padding_value) {
        #[op(default = Alignment::RightLeft)] align: Alignment,
    } = matrices(diagonal, band(k, align)?, [num_rows, num_cols], padding_value);
    /// The main diagonals.
    MatrixDiagPart(input) = main_diagonal(input);
    /// The diagonals from `k[0]` to `k[1]`.
    MatrixDiagPartV2(input, k, padding_value) = input.band(band(k, Alignment::LeftLeft)?, padding_value);
    /// [`MatrixDiagPartV2`] with a choice of alignment.
    MatrixDiagPartV3(input, k, padding_value) { #[op(default = Alignment::RightLeft)] align: Alignment } =
        input.band(band(k, align)?, padding_value);
    /// Replaces the main diagonals.
    MatrixSetDiag(input, diagonal) = input.with_band(Band::default(), diagonal);
    /// Replaces the diagonals from `k[0]` to `k[1]`.
    MatrixSetDiagV2(input, diagonal, k) = input.with_band(band(k, Alignment::LeftLeft)?, diagonal);
    /// [`MatrixSetDiagV2`] with a choice of alignment.
    MatrixSetDiagV3(input, diagonal, k) { #[op(default = Alignment::RightLeft)] align: Alignment } =
        input.with_band(band(k, align)?, diagonal);
}
