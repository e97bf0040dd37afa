//! Attention.

use tensorkiln_nn::Scores;

use super::prelude::*;

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Layer)];
    Attention "scaled_dot_product_attention"(query: Num, key: Num, value: Num, attn_mask: Option<Plain>) {
        is_causal: bool = false, scale: Option<Real>,
    } = Scores::of(query, key, attn_mask.as_ref(), scale.map(|scale| scale.0), is_causal)?.attend(value);
}
