//! Activations, softmax, embeddings, and the casts by which a model declares its scales.

use tensorkiln_ir::formulas;
use tensorkiln_ir::interfaces::Quantization;
use tensorkiln_ir::tensor::{Binary, Comparison, Result, Term, Unary};

formulas! { OPS, "nn.", m;
    /// The Gaussian error linear unit, exact or in its approximation by `tanh`.
    Gelu "gelu"(x) { approximate: bool } = x.gelu(approximate);
    /// `x * relu6(x + 3) / 6`.
    HardSwish "hard_swish"(x) = x.hard_swish();
    /// `x` where that is positive, and else `alpha * x`.
    LeakyRelu "leaky_relu"(x) { alpha: f32 } = x.leaky_relu(&x.literal(alpha.into()));
    /// `x` where that is positive, and else `exp(x) - 1`.
    Elu "elu"(x) = x.elu();
    /// The sigmoid `1 / (1 + exp(-x))`.
    Logistic "logistic"(x) = x.unary(Unary::Logistic);
    /// The softmax along `axis`.
    Softmax "softmax"(logits) { axis: i64 } = logits.softmax(axis);
    /// The logarithm of [`Softmax`].
    LogSoftmax "log_softmax"(logits) { axis: i64 } = logits.log_softmax(axis);
    /// The softmax of `scores + mask`, as attention takes it. A row whose mask is all `-inf` gives zeros.
    MaskedSoftmax "masked_softmax"(scores, mask) { axis: i64 } = {
        let [logits, factors] = MaskedSoftmax::parts(scores, mask, axis)?;
        logits.softmax(axis)?.mul(&factors)
    };
    /// The rows of `table`. A negative index counts from the end, and one out of range gives NaN.
    Embedding "embedding"(table, indices) = embedding(table, indices);
    /// The slices of `table` along its first axis at `indices`. An index out of range is an error.
    Take "take"(table, indices) = table.gather(indices, 0, 0);
    /// Quantizes or dequantizes, as its types say.
    #[op(with = Quantization::Cast)]
    QuantizedCast "quantized_cast"(x) = Ok(x.clone());
    /// Lets the layers that read it round `x` to 8 bits, as dynamic quantization does.
    #[op(with = Quantization::Dynamic)]
    DynamicCast "dynamic_cast"(x) = Ok(x.clone());
}

impl MaskedSoftmax {
    /// The logits of a plain softmax, and the factor for each of its rows. All but one sum is computed
    /// from the mask alone, which heads and layers share.
    pub fn parts(scores: &Term, mask: &Term, axis: i64) -> Result<[Term; 2]> {
        let rank = scores.rank()?.max(mask.rank()?);
        let mask = mask.spread(&Vec::from_iter(rank - mask.rank()?..rank), rank)?;
        let is_open = mask.compare(Comparison::NotEqual, &mask.literal(f64::NEG_INFINITY))?;
        let is_attended = is_open.reduce(Binary::Or, &[mask.axis(axis)?], true)?;
        let logits = scores.add(&is_attended.select(&mask, &mask.literal(0.0))?)?;
        Ok([logits, is_attended.convert(mask.dtype())?])
    }
}

fn embedding(table: &Term, indices: &Term) -> Result<Term> {
    let [count, _] = table.dims_array()?;
    let count = Term::of_size(indices.dtype(), count);
    let rows = table.gather(&indices.binary(Binary::FloorMod, &count)?, 0, 0)?;
    let column = indices.expand_dims(-1)?;
    let is_not_below = column.compare(Comparison::GreaterEqual, &count.unary(Unary::Neg)?)?;
    let is_inside = is_not_below.binary(Binary::And, &column.compare(Comparison::Less, &count)?)?;
    is_inside.select(&rows, &rows.literal(f64::NAN))
}
