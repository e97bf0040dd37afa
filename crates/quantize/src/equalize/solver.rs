//! The factors with the least rounding noise.
//!
//! Each source of noise is the square of a step, which the widest channel sets, times the summed sensitivity of all
//! channels. With a p-norm in place of that maximum, the total is smooth and convex in the factors' logarithms.

/// The order of the p-norm.
const SHARPNESS: i32 = 16;
const ITERATIONS: usize = 40;

/// Numbers that are rounded with one step.
pub(super) struct Source {
    /// Whether they are divided by the factors, as weights are, and not multiplied.
    pub(super) is_inverse: bool,
    pub(super) channels: Vec<Channel>,
}

#[derive(Clone, Copy)]
pub(super) struct Channel {
    /// The number of its factor.
    pub(super) factor: usize,
    /// The step that it would need alone, without a factor.
    pub(super) step: f64,
    pub(super) sensitivity: f64,
}

/// The factors of a region, by their numbers.
pub(super) type Factors = Vec<f64>;

impl Source {
    /// Each channel's step and sensitivity under `factors`.
    fn scaled(&self, factors: &[f64]) -> impl Iterator<Item = [f64; 2]> {
        self.channels.iter().map(move |channel| {
            let factor = factors[channel.factor];
            let gain = if self.is_inverse { factor.recip() } else { factor };
            [channel.step * gain, channel.sensitivity / (gain * gain)]
        })
    }

    pub(super) fn noise(&self, factors: &[f64]) -> f64 {
        let [step, sensitivity] = totals(self.scaled(factors));
        step * step / 12.0 * sensitivity
    }
}

fn totals(channels: impl Iterator<Item = [f64; 2]>) -> [f64; 2] {
    channels
        .fold([0.0; 2], |[widest, sum], [step, sensitivity]| [widest.max(step), sum + sensitivity])
}

/// Factors from 1 up to their `limits`.
pub(super) fn minimize(sources: &[Source], limits: &[f64]) -> Factors {
    let mut factors = vec![1.0; limits.len()];
    for _ in 0..ITERATIONS {
        // The two sides of the gradient: what a factor would gain by growing, and by shrinking.
        let mut pulls = vec![[0.0; 2]; limits.len()];
        for source in sources {
            let scaled = Vec::from_iter(source.scaled(&factors));
            let [widest, sensitivity] = totals(scaled.iter().copied());
            let power = |step: f64| (step / widest).powi(SHARPNESS);
            let powers: f64 = scaled.iter().map(|&[step, _]| power(step)).sum();
            let noise = widest * widest * sensitivity;
            for (channel, [step, own]) in
                source.channels.iter().zip(scaled).filter(|_| noise.is_normal())
            {
                let pulls = &mut pulls[channel.factor];
                pulls[usize::from(source.is_inverse)] += noise * own / sensitivity;
                pulls[usize::from(!source.is_inverse)] += noise * power(step) / powers;
            }
        }
        for ((factor, &limit), [up, down]) in factors.iter_mut().zip(limits).zip(pulls) {
            let change = (up / down).powf(1.0 / f64::from(SHARPNESS + 2));
            if !change.is_nan() {
                *factor = (*factor * change.min(2.0)).clamp(1.0, limit);
            }
        }
    }
    factors
}
