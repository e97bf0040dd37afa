//! Padding.

use super::prelude::*;

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Exact)];
    /// `pad` has the amounts before and after each axis, from the last axis on. A negative one trims.
    Pad "pad"(x, pad, value: Option<Plain>) { mode: PadMode = PadMode::Constant } = {
        let filler = value.as_ref().map_or(Ok(x.literal(0.0)), |value| value.convert(x.dtype()))?;
        padded(m, x, &Pad::amounts(x, pad)?, mode, &filler)
    };
}

impl Pad {
    /// The scalar amounts before and after each axis of `x`.
    pub fn amounts(x: &Term, pad: &Term) -> Result<Vec<[Term; 2]>> {
        let listed = entries(pad)?;
        let (pairs, odd) = listed.as_chunks();
        ensure!(odd.is_empty() && pairs.len() <= x.rank()?, "each axis needs two amounts");
        let mut amounts = pairs.to_vec();
        amounts.resize(x.rank()?, [index(0), index(0)]);
        amounts.reverse();
        Ok(amounts)
    }
}
