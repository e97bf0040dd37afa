//! Random numbers. The specification leaves their sequence open, so they are never folded, and
//! the interpreter's differ from XLA's.

use std::f64::consts::TAU;
use std::hash::{BuildHasher, RandomState};

use tensorkiln_ir::tensor::Tensor;

use super::prelude::*;

pub(super) const OPS: OpList = ops![Rng, RngBitGenerator];

/// Output number `index` of SplitMix64.
fn random_bits(seed: u64, index: u64) -> u64 {
    let mix = |z: u64, shift: u32, factor: u64| (z ^ z >> shift).wrapping_mul(factor);
    let counter = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    mix(mix(mix(counter, 30, 0xBF58_476D_1CE4_E5B9), 27, 0x94D0_49BB_1331_11EB), 31, 1)
}

fn random_words(seed: u64, dims: &[Dim]) -> Result<Term> {
    let count = Dim::product(dims).known()?;
    ensure!(count <= i32::MAX as usize, "{count} random numbers are too many");
    let words = (0..count as u64).map(|index| random_bits(seed, index)).collect();
    Term::from(Tensor::vector::<u64>(DType::U64, words)).reshape(dims)
}

/// Numbers that are uniform from `a` up to `b`, or normal with mean `a` and deviation `b`.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.rng", removable, random, implements(Verify, Execute))]
#[op(syntax = "{a}, {b}, {shape}, distribution = {rng_distribution} {attrs} : {signature}")]
pub struct Rng {
    /// The lower bound or the mean.
    pub a: Value,
    /// The upper bound or the deviation.
    pub b: Value,
    /// The result's sizes.
    pub shape: Value,
    /// Which of the two distributions.
    pub rng_distribution: RngDistribution,
}

impl Verify for Rng {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let result = v.ty(v.result(op));
        let is_uniform = self.rng_distribution == RngDistribution::Uniform;
        check_types(
            "parameters",
            &v.types(&[self.a, self.b]),
            &[Type::scalar(result.element()); 2],
        )?;
        let is_drawable = |dtype: DType| dtype.is_float() || is_uniform && dtype.is_real();
        check!(
            result.dtype().is_some_and(is_drawable),
            "cannot draw {} from this distribution",
            result.element()
        );
        match v
            .term(self.shape)
            .and_then(|sizes| result.term()?.with_shape(&Shape::new(sizes.to_dims()?)))
        {
            Err(Error::Invalid(why)) => Err(format!("is not valid: {why}")),
            _ => Ok(()),
        }
    }
}

impl Rng {
    fn draw(&self, operands: &[Datum]) -> Result<Tensor> {
        let operand = |at: usize| Ok::<_, Error>(Term::from(operands[at].tensor()?.clone()));
        let dtype = operand(0)?.dtype();
        let dims = operand(2)?.to_dims()?;
        let a = operand(0)?.convert(DType::F64)?;
        let b = operand(1)?.convert(DType::F64)?;
        // Few enough bits that no number rounds up to 1.
        let bits = dtype.float_format().map_or(53, |format| format.mantissa_bits as i32 + 1);
        let unit = |bits: i32| {
            let words = random_words(RandomState::new().hash_one(()), &dims)?;
            words
                .shift_right(&words.integer((64 - bits).into()), false)?
                .convert(DType::F64)?
                .scale(0.5_f64.powi(bits))
        };
        let drawn = match self.rng_distribution {
            RngDistribution::Uniform if dtype.is_float() => {
                unit(bits)?.mul(&b.sub(&a)?)?.add(&a)?
            }
            RngDistribution::Uniform => {
                unit(bits)?.mul(&b.sub(&a)?)?.unary(Unary::Floor)?.add(&a)?
            }
            RngDistribution::Normal => {
                let radius = unit(53)?
                    .unary(Unary::Neg)?
                    .unary(Unary::Log1p)?
                    .scale(-2.0)?
                    .unary(Unary::Sqrt)?;
                radius.mul(&unit(53)?.scale(TAU)?.unary(Unary::Cos)?)?.mul(&b)?.add(&a)?
            }
        };
        Ok(drawn.convert(dtype)?.tensor()?.computed())
    }
}

impl Execute for Rng {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        operands: Vec<Datum>,
    ) -> Outcome {
        let drawn = self
            .draw(&operands)
            .map_err(|why| Diagnostic::execution(why).of(interpreter.ir(), op))?;
        Ok(vec![Datum::Tensor(drawn)])
    }
}

/// The next state, and random bits that depend on the state alone.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.rng_bit_generator", results = 2, pure, implements(Verify, Execute))]
#[op(syntax = "{initial_state}, algorithm = {rng_algorithm} {attrs} : {signature}")]
pub struct RngBitGenerator {
    /// The generator's state.
    pub initial_state: Value,
    /// The generator.
    pub rng_algorithm: RngAlgorithm,
}

impl Verify for RngBitGenerator {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_types("a next state", &v.types(&v.results(op)[..1]), &[v.ty(self.initial_state)])
    }
}

impl Execute for RngBitGenerator {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        operands: Vec<Datum>,
    ) -> Outcome {
        let ir = interpreter.ir();
        let bits = |seed: u64, like: Term| {
            let width = DType::unsigned(like.dtype().bits())
                .ok_or(Error::Unsupported(format!("random {}", like.dtype())))?;
            let bits = random_words(seed, like.dims()?)?.convert(width)?.bitcast(like.dtype())?;
            Ok(Datum::Tensor(bits.tensor()?.computed()))
        };
        let generate = || -> Result<_> {
            let state = operands[0].tensor()?;
            let seed =
                state.to_bytes().iter().fold(0, |seed, &byte| random_bits(seed, byte.into()));
            Ok(vec![
                bits(!seed, state.clone().into())?,
                bits(seed, ir.ty(ir.results(op)[1]).term()?)?,
            ])
        };
        generate().map_err(|why| Diagnostic::execution(why).of(ir, op))
    }
}
