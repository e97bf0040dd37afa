//! Normalization layers.

use tensorkiln_ir::tensor::{Padding, Window};

use super::pooling::lp_norm;
use super::prelude::*;

const WITH_STATISTICS: Gives = Gives(&[Element::Like(0), Element::Is(DType::F32)]);

operators! { OPS, "onnx.", op, m, #[op(pure, with = Role::Layer)];
    /// Only the form for inference.
    BatchNormalization(x: Wide, scale: Num, b: Num, mean: Num, variance: Num) { epsilon: f64 = 1e-5 } =
        batch_norm(x, [scale, b, mean, variance].map(|each| Some(each.clone())).each_ref(), epsilon);
    InstanceNormalization(x: Wide, scale: Num, b: Num) { epsilon: f64 = 1e-5 } = {
        let [normalized, ..] = normalize(x, &Vec::from_iter(x.axis(2)?..x.rank()?), true, epsilon)?;
        by_channel(&normalized, &Some(scale.clone()), &Some(b.clone()))
    };
    GroupNormalization(x: Wide, scale: Num, bias: Num) { epsilon: f64 = 1e-5, num_groups: i64 } =
        by_channel(&group_norm(x, positive(num_groups)? as i64, epsilon)?[0], &Some(scale.clone()), &Some(bias.clone()));
    #[op(with = WITH_STATISTICS)] LayerNormalization(x: Wide, scale: Num, b: Option<Num>) { axis: i64 = -1, epsilon: f64 = 1e-5 } = {
        let [normalized, mean, factor] = normalize(x, &Vec::from_iter(x.axis(axis)?..x.rank()?), true, epsilon)?;
        Ok([normalized.mul(scale)?.plus(b)?, mean, factor])
    };
    /// The second result is the reciprocal root, as ONNX Runtime's simplified layer norm has it.
    #[op(with = Gives(&[Element::Like(1), Element::Is(DType::F32)]))]
    RMSNormalization(x: Wide, scale: Wide) { axis: i64 = -1, epsilon: f64 = 1e-5 } = {
        let [normalized, _, factor] = normalize(x, &Vec::from_iter(x.axis(axis)?..x.rank()?), false, epsilon)?;
        Ok([normalized.convert(scale.dtype())?.mul(scale)?, factor])
    };
    LpNormalization(x: Wide) { axis: i64 = -1, p: i64 = 2 } = {
        let norm = lp_norm(x, p, |powers| powers.sum(&[x.axis(axis)?], true))?;
        x.div(&norm.equals(0.0)?.select(&x.literal(1.0), &norm)?)
    };
    MeanVarianceNormalization(x: Wide) { axes: Vec<i64> = vec![0, 2, 3], epsilon: f64 = 1e-9 } = {
        let axes = if axes.is_empty() { (0..x.rank()?).collect() } else { x.axes(&axes)? };
        let deviations = x.sub(&x.mean(&axes, true)?)?;
        deviations.div(&deviations.square()?.mean(&axes, true)?.unary(Unary::Sqrt)?.offset(epsilon)?)
    };
    LocalResponseNorm "LRN"(x: Wide) { alpha: f64 = 1e-4, beta: f64 = 0.75, bias: f64 = 1.0, size: i64 } = {
        let taps = positive(size)?;
        let sums = x.square()?.slide(Binary::Add, 1, taps, Window::new(1, 1, Padding::Same)?)?.with_shape(x.shape())?;
        x.div(&power(&sums.scale(alpha / taps as f64)?.offset(bias)?, &x.literal(beta))?)
    };
}
