//! Padding.

use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::Mirror;

use super::*;

string_enum! {
    /// What is added at the ends of an axis.
    pub enum PadMode { Constant = "constant", Reflect = "reflect", Replicate = "replicate", Circular = "circular" }
}

/// Pads each axis by its two scalar `amounts`, before and after. A negative one trims.
pub fn padded(
    m: &Math,
    x: &Term,
    amounts: &[[Term; 2]],
    mode: PadMode,
    filler: &Term,
) -> Result<Term> {
    let known = amounts.iter().map(|[before, after]| Ok([before.int()?, after.int()?]));
    match (known.collect::<Result<Vec<_>>>(), mode) {
        (Ok(amounts), PadMode::Constant) => x.pad_or_trim(&amounts, filler),
        (Ok(amounts), PadMode::Reflect) => {
            let trimmed =
                Vec::from_iter(amounts.iter().map(|pair| pair.map(|amount| amount.min(0))));
            let added = Vec::from_iter(
                amounts.iter().map(|pair| pair.map(|amount| amount.max(0) as usize)),
            );
            x.mirror_pad(&added, Mirror::Reflect)?.pad_or_trim(&trimmed, filler)
        }
        _ => amounts
            .iter()
            .enumerate()
            .try_rfold(x.clone(), |x, (axis, pair)| gathered(m, &x, axis, pair, mode, filler)),
    }
}

/// Pads one axis by picking a position for each of the new ones.
fn gathered(
    m: &Math,
    x: &Term,
    axis: usize,
    amounts: &[Term],
    mode: PadMode,
    filler: &Term,
) -> Result<Term> {
    if amounts.iter().all(|amount| amount.number() == Some(0.0)) {
        return Ok(x.clone());
    }
    let before = &amounts[0].convert(DType::I64)?;
    let after = &amounts[1].convert(DType::I64)?;
    if mode == PadMode::Circular
        && amounts.iter().any(|amount| amount.number().is_some_and(|amount| amount < 0.0))
    {
        // What is trimmed does not come round again.
        let start = before.neg()?.max(&index(0))?;
        let end = x.size(axis)?.add(&after.min(&index(0))?)?;
        let rest = [before.max(&index(0))?, after.max(&index(0))?];
        return gathered(
            m,
            &slice(m, x, axis, [Some(start), Some(end)], 1)?,
            axis,
            &rest,
            mode,
            filler,
        );
    }
    let length = m.size(&x.size(axis)?.add(before)?.add(after)?)?;
    let places = Term::iota(DType::I32, length)?.sub(&before.convert(DType::I32)?)?;
    gather_padded(x, axis, &places, mode, filler)
}

/// The elements at `places` along `axis`. `mode` says what lies beyond its ends.
pub fn gather_padded(
    x: &Term,
    axis: usize,
    places: &Term,
    mode: PadMode,
    filler: &Term,
) -> Result<Term> {
    let size = Term::of_size(DType::I32, x.dims()?[axis]);
    let last = size.offset(-1.0)?;
    let nearest = places.max(&places.integer(0))?.min(&last)?;
    match mode {
        PadMode::Replicate => x.gather(&nearest, axis, 0),
        PadMode::Reflect => x.gather(&nearest.scale(2.0)?.sub(places)?, axis, 0),
        PadMode::Circular => x.gather(&places.binary(Binary::FloorMod, &size)?, axis, 0),
        PadMode::Constant => {
            let is_inside =
                places.compare(Comparison::Equal, &nearest)?.spread(&[axis], x.rank()?)?;
            is_inside.select(&x.gather(&nearest, axis, 0)?, filler)
        }
    }
}
