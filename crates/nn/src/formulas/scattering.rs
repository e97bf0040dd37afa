//! Scatters that reduce: updates are combined into the rows of a table.

use tensorkiln_ir::{Attr, AttrValue};

use super::*;

/// How the values that arrive at one place are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Combination {
    /// By this function.
    By(Binary),
    /// By their mean.
    Mean,
}

const COMBINATIONS: [(&str, Combination); 10] = [
    ("sum", Combination::By(Binary::Add)),
    ("add", Combination::By(Binary::Add)),
    ("prod", Combination::By(Binary::Mul)),
    ("multiply", Combination::By(Binary::Mul)),
    ("amax", Combination::By(Binary::Max)),
    ("amin", Combination::By(Binary::Min)),
    ("mul", Combination::By(Binary::Mul)),
    ("max", Combination::By(Binary::Max)),
    ("min", Combination::By(Binary::Min)),
    ("mean", Combination::Mean),
];

impl AttrValue for Combination {
    fn description() -> String {
        format!("one of {}", COMBINATIONS.map(|(name, _)| name).join(", "))
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        COMBINATIONS
            .iter()
            .find(|(name, _)| attr.as_str() == Some(name))
            .map(|&(_, combination)| combination)
    }

    fn into_attr(self) -> Attr {
        COMBINATIONS.iter().find(|&&(_, own)| own == self).map_or("", |(name, _)| name).into()
    }
}

/// How often each position below `length` occurs among `rows`, or the sum of its `weights`. A row of -1 is skipped.
pub fn bincount(rows: &Term, weights: &Option<Term>, length: Dim) -> Result<Term> {
    let weights = weights.clone().map_or_else(|| ints([1]).expand(rows.dims()?), Ok)?;
    weights.literal(0.0).broadcast_to(&[length])?.scatter(rows, &weights, Some(Binary::Add))
}

/// Combines `updates` into the `rows` of `table`, or replaces those. Without `include_self`, a row that gets an
/// update loses what it held.
pub fn scatter_reduce(
    table: &Term,
    rows: &Term,
    updates: &Term,
    combination: Option<Combination>,
    include_self: bool,
) -> Result<Term> {
    let function = match (combination, table.dtype()) {
        (None, _) => return table.scatter(rows, updates, None),
        (Some(Combination::By(Binary::Add | Binary::Max)), DType::Bool) => Binary::Or,
        (Some(Combination::By(Binary::Mul | Binary::Min)), DType::Bool) => Binary::And,
        (Some(Combination::By(function)), _) => function,
        (Some(Combination::Mean), _) => Binary::Add,
    };
    let arrivals = bincount(rows, &None, table.dim(0)?)?.spread(&[0], table.rank()?)?;
    let start = match include_self {
        true => table.clone(),
        false => arrivals.equals(0.0)?.select(table, &function.identity(table.dtype())?.into())?,
    };
    let combined = start.scatter(rows, updates, Some(function))?;
    if combination != Some(Combination::Mean) {
        return Ok(combined);
    }
    let count =
        if include_self { arrivals.offset(1.0)? } else { arrivals.max(&arrivals.integer(1))? };
    let division = if table.dtype().is_float() { Binary::Div } else { Binary::FloorDiv };
    combined.binary(division, &count.convert(table.dtype())?)
}
