//! Scaled dot-product attention.

use tensorkiln_ir::op::OpList;
use tensorkiln_ir::tensor::{Comparison, DType, Dim, Result, Term};
use tensorkiln_ir::{Math, Op, Semantics, Terms, Value, ops};

use crate::MaskedSoftmax;
use crate::formulas::repeat_kv_heads;

pub(crate) const OPS: OpList = ops![Attention];

/// `softmax(query · keyᵀ * scale + mask) · value`, on the matrices in the last two axes.
#[derive(Clone, Debug, Op)]
#[op(name = "nn.attention", pure, implements(Semantics))]
pub struct Attention {
    /// A row for each position that attends.
    pub query: Value,
    /// A row for each position that is attended to. With fewer heads than the query, each serves a group of those.
    pub key: Value,
    /// A row for each row of the key.
    pub value: Value,
    /// Floats that are added to the scores, or booleans that say which count. A row in which none counts gives zeros.
    pub mask: Option<Value>,
    /// The factor of the scores. The default is the reciprocal root of the query's depth.
    pub scale: Option<f64>,
    /// Whether no position attends to a later one.
    #[op(default)]
    pub causal: bool,
}

impl Semantics for Attention {
    fn define(&self, m: &Math) -> Result<Terms> {
        let mask = self.mask.map(|mask| &m[mask]);
        let scores = Scores::of(&m[self.query], &m[self.key], mask, self.scale, self.causal)?;
        Ok(scores.attend(&m[self.value])?.into())
    }
}

/// [`Attention`] but for its softmax, for which a back end may have a kernel.
pub struct Scores {
    /// The operand of the softmax, which runs along the last axis.
    pub logits: Term,
    /// 0 for each row that attends to nothing, and else 1.
    factors: Option<Term>,
    heads: Option<Dim>,
}

impl Scores {
    /// All that precedes the softmax.
    pub fn of(
        query: &Term,
        key: &Term,
        mask: Option<&Term>,
        scale: Option<f64>,
        causal: bool,
    ) -> Result<Self> {
        let scale = match scale {
            Some(scale) => scale,
            None => (query.dim(-1)?.known()? as f64).sqrt().recip(),
        };
        let heads = query.dim(-3).ok();
        let mut logits = query.scale(scale)?.batch_product(&repeat_kv_heads(key, heads)?, true)?;
        let additive =
            |counts: &Term| counts.select(&query.literal(0.0), &query.literal(f64::NEG_INFINITY));
        let mut mask = match mask {
            Some(mask) if mask.dtype() == DType::Bool => Some(additive(mask)?),
            _ => mask.map(|mask| mask.convert(query.dtype())).transpose()?,
        };
        if causal {
            let rows = Term::positions(DType::I32, query.dim(-2)?, 0, 2)?;
            let columns = Term::iota(DType::I32, key.dim(-2)?)?;
            let earlier = additive(&columns.compare(Comparison::LessEqual, &rows)?)?;
            match &mut mask {
                Some(mask) => *mask = mask.add(&earlier)?,
                // Each row has its first position.
                None => logits = logits.add(&earlier)?,
            }
        }
        let Some(mask) = mask else { return Ok(Self { logits, factors: None, heads }) };
        let [masked, factors] = MaskedSoftmax::parts(&logits, &mask, -1)?;
        Ok(Self { logits: masked.with_shape(logits.shape())?, factors: Some(factors), heads })
    }

    /// The softmax, and all that follows it.
    pub fn attend(&self, value: &Term) -> Result<Term> {
        self.mix(&self.logits.softmax(-1)?, value)
    }

    /// All that follows the softmax, which gave `weights`.
    pub fn mix(&self, weights: &Term, value: &Term) -> Result<Term> {
        let mixed = weights.batch_product(&repeat_kv_heads(value, self.heads)?, false)?;
        match &self.factors {
            Some(factors) => mixed.mul(factors),
            None => Ok(mixed),
        }
    }
}
