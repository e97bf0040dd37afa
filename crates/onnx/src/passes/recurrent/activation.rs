//! The activations that a recurrent layer names in its attributes.

use tensorkiln_ir::rewrite::{Declined, Rewriter};
use tensorkiln_ir::{OpState, Value, require};

use super::{Built, Cell, Layer, number};
use crate::*;

#[derive(Clone, Copy)]
pub(super) enum Activation {
    Plain(fn(Value) -> OpState),
    With([f64; 2], fn(Value, [f64; 2]) -> OpState),
    Affine([f64; 2]),
    ScaledTanh([f64; 2]),
}

impl Activation {
    pub(super) fn apply(self, rw: &mut Rewriter, x: Value) -> Built {
        let state = match self {
            Self::Plain(op) => op(x),
            Self::With(numbers, op) => op(x, numbers),
            Self::Affine([alpha, beta]) => {
                OpState::of(Add { a: times(rw, x, alpha)?, b: number(rw, x, beta)? })
            }
            Self::ScaledTanh([alpha, beta]) => {
                let x = times(rw, x, beta)?;
                OpState::of(Mul { a: rw.add(Tanh { x })?, b: number(rw, x, alpha)? })
            }
        };
        let op = rw.add_state(state.returning(&[rw.ty(x)]));
        Ok(rw.result(op))
    }
}

impl Layer {
    /// The activations of each direction in turn. Each takes the next `alpha` and `beta` if it has such.
    pub(super) fn activations(&self, directions: usize) -> Built<Vec<Activation>> {
        let defaults: &[&str] = match self.cell {
            Cell::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
            Cell::Gru { .. } => &["Sigmoid", "Tanh"],
            Cell::Rnn => &["Tanh"],
        };
        let Rnn { activations, activation_alpha, activation_beta, .. } = &self.common;
        let count = defaults.len() * directions;
        require!(
            activations.is_empty() || activations.len() >= count,
            "it needs {count} activations"
        );
        let [mut alphas, mut betas] =
            [activation_alpha, activation_beta].map(|list| list.iter().copied());
        let activation = |at: usize| {
            let name = activations.get(at).map_or(defaults[at % defaults.len()], String::as_str);
            let mut alpha = |default| alphas.next().unwrap_or(default);
            let mut beta = |default| betas.next().unwrap_or(default);
            Ok(match &*name.to_lowercase() {
                "relu" => Activation::Plain(|x| OpState::of(Relu { x })),
                "tanh" => Activation::Plain(|x| OpState::of(Tanh { x })),
                "sigmoid" => Activation::Plain(|x| OpState::of(Sigmoid { x })),
                "softsign" => Activation::Plain(|x| OpState::of(Softsign { x })),
                "softplus" => Activation::Plain(|x| OpState::of(Softplus { x })),
                "leakyrelu" => Activation::With([alpha(0.01), 0.0], |x, [alpha, _]| {
                    OpState::of(LeakyRelu { x, alpha })
                }),
                "thresholdedrelu" => Activation::With([alpha(1.0), 0.0], |x, [alpha, _]| {
                    OpState::of(ThresholdedRelu { x, alpha })
                }),
                "elu" => Activation::With([alpha(1.0), 0.0], |x, [alpha, _]| {
                    OpState::of(Elu { x, alpha })
                }),
                "hardsigmoid" => Activation::With([alpha(0.2), beta(0.5)], |x, [alpha, beta]| {
                    OpState::of(HardSigmoid { x, alpha, beta })
                }),
                "affine" => Activation::Affine([alpha(1.0), beta(0.0)]),
                "scaledtanh" => Activation::ScaledTanh([alpha(1.0), beta(1.0)]),
                _ => return Err(Declined::because(format!("there is no activation '{name}'"))),
            })
        };
        (0..count).map(activation).collect()
    }
}

fn times(rw: &mut Rewriter, a: Value, factor: f64) -> Built {
    let b = number(rw, a, factor)?;
    rw.add(Mul { a, b })
}
