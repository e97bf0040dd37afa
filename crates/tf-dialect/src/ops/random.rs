//! Ops that draw random numbers. Only their types are defined.

use tensorkiln_ir::tensor::Shape;

use super::prelude::*;
use crate::effects::RANDOM_NUMBERS;

pub(super) const OPS: OpList = ops![RandomUniform, RandomStandardNormal, Multinomial];

const DRAWS: Effect = Effect::Runtime(RANDOM_NUMBERS, Mode::Write);
/// Draws of this kind need no order among themselves.
const DRAWS_UNORDERED: Effect = Effect::Runtime(RANDOM_NUMBERS, Mode::Read);

macro_rules! distributions {
    ($($(#[$doc:meta])* $name:ident: $effect:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), removable, random, implements(Semantics))]
        #[op(with = OF_DTYPE, with = $effect)]
        pub struct $name {
            /// The result's sizes.
            pub shape: Value,
            /// With `seed2`, fixes the sequence, unless both are 0.
            #[op(default)]
            pub seed: i64,
            /// The second half of the seed.
            #[op(default)]
            pub seed2: i64,
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                Ok(Term::unknown(m.result_dtype()?, Shape::new(m[self.shape].to_dims()?)).into())
            }
        }
    )*};
}

distributions! {
    /// Numbers from 0 up to but excluding 1.
    RandomUniform: DRAWS_UNORDERED;
    /// Numbers of mean 0 and variance 1.
    RandomStandardNormal: DRAWS;
}

/// Classes, drawn by the softmax of each row.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Multinomial", removable, random, implements(Semantics), with = DRAWS)]
#[op(with = Outputs(&[Output::only(Element::AttrOr("output_dtype", DType::I64))]))]
pub struct Multinomial {
    /// Unnormalized log-probabilities.
    pub logits: Value,
    /// How many to draw per row.
    pub num_samples: Value,
    /// With `seed2`, fixes the sequence, unless both are 0.
    #[op(default)]
    pub seed: i64,
    /// The second half of the seed.
    #[op(default)]
    pub seed2: i64,
}

impl Semantics for Multinomial {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [rows, _] = m[self.logits].dims_array()?;
        let samples = m[self.num_samples].to_dims()?;
        Ok(Term::unknown(m.result_dtype()?, Shape::new([vec![rows], samples].concat())).into())
    }
}
