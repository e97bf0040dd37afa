//! Random numbers, from the counter-based generators Philox and Threefry (Salmon et al., 2011).

use std::f64::consts::TAU;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use tensorkiln_ir::tensor::{Dim, Error, Tensor};
use tensorkiln_ir::{Datum, Diagnostic, ErrorKind, Execute, Interpreter, OpId};

use super::listed::{listed, terms};
use super::prelude::*;

pub(super) const OPS: OpList = ops![RandomUniform, RandomStandardNormal, Multinomial];

/// The most words that one op may draw at once.
const MAX_WORDS: usize = 1 << 28;

const SEEDS: &[Slot] = &[Slot::Long("seed"), Slot::Long("seed2")];

macro_rules! distributions {
    ($($(#[$doc:meta])* $name:ident $text:literal ($($operand:ident),*) = $draw:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tfl.", $text), removable, random, implements(Execute))]
        #[op(with = Builtin::new(Opcode::$name).options(OptionsTable::Random, SEEDS))]
        pub struct $name {
            $(#[doc = concat!("The operand `", stringify!($operand), "`.")] pub $operand: Value,)*
            /// With `seed2`, fixes the sequence, unless both are 0.
            #[op(default)]
            pub seed: i64,
            /// The second half of the seed.
            #[op(default)]
            pub seed2: i64,
        }

        impl Execute for $name {
            fn execute(
                &self,
                interpreter: &mut Interpreter<'_>,
                op: OpId,
                operands: Vec<Datum>,
            ) -> Result<Vec<Datum>, Diagnostic> {
                draw(interpreter, op, [self.seed, self.seed2], &operands, $draw)
            }
        }
    )*};
}

distributions! {
    /// Random numbers from 0 up to but excluding 1.
    RandomUniform "random_uniform" (shape) = uniform;
    /// Random numbers of mean 0 and variance 1.
    RandomStandardNormal "random_standard_normal" (shape) = normal;
    /// Classes, drawn by the softmax of each row.
    Multinomial "multinomial" (logits, num_samples) = classes;
}

fn halves(bits: u64) -> [u32; 2] {
    [bits as u32, (bits >> 32) as u32]
}

/// The words of Philox for these numbers of blocks.
fn philox(key: u64, stream: u64, blocks: impl Iterator<Item = u64>) -> Result<Vec<u32>> {
    let signed = |words: Vec<u32>| {
        Term::from(Tensor::vector(I32, Vec::from_iter(words.into_iter().map(u32::cast_signed))))
    };
    let counters = signed(blocks.flat_map(|block| [block, stream]).flat_map(halves).collect());
    let counters = counters.reshape(&[Dim::new(counters.dim(0)?.known()? / 4), Dim::new(4)])?;
    let words = counters.philox(&signed(halves(key).into()))?.computed();
    Ok(words.tensor()?.to_vec::<i32>().into_iter().map(i32::cast_unsigned).collect())
}

fn threefry(key: u64, counter: u64) -> [u32; 2] {
    const ROTATIONS: [u32; 8] = [13, 15, 26, 6, 17, 29, 16, 24];
    let [first, second] = halves(key);
    let keys = [first, second, first ^ second ^ 0x1BD1_1BDA];
    let inject = |[a, b]: [u32; 2], number: usize| {
        let tweaked = keys[(number + 1) % 3].wrapping_add(number as u32);
        [a.wrapping_add(keys[number % 3]), b.wrapping_add(tweaked)]
    };
    (0..20).fold(inject(halves(counter), 0), |[a, b], round| {
        let a = a.wrapping_add(b);
        let mixed = [a, b.rotate_left(ROTATIONS[round % 8]) ^ a];
        if round % 4 == 3 { inject(mixed, round / 4 + 1) } else { mixed }
    })
}

/// A sequence of blocks of words.
struct Generator {
    key: u64,
    /// The number of the next block.
    block: u64,
    /// The upper half of Philox's counter. Without it, the generator is Threefry.
    stream: Option<u64>,
}

impl Generator {
    /// The next `count` words, and the rest of their last block.
    fn words(&mut self, count: usize) -> Result<Vec<u32>> {
        ensure!(count <= MAX_WORDS, "{count} random numbers are too many");
        let first = self.block;
        let blocks = count.div_ceil(if self.stream.is_some() { 4 } else { 2 }) as u64;
        self.block = first.wrapping_add(blocks);
        let blocks = (0..blocks).map(|at| first.wrapping_add(at));
        match self.stream {
            Some(stream) => philox(self.key, stream, blocks),
            None => Ok(blocks.flat_map(|block| threefry(self.key, block)).collect()),
        }
    }
}

/// From the operands, and the type of the result.
type Distribution = fn(&mut Generator, &[Term], DType) -> Result<Tensor>;

/// With a seed, each run of an op gives what it does on LiteRT. Without one, the op's place in the
/// program stands in, so that calibration is repeatable.
fn draw(
    interpreter: &mut Interpreter<'_>,
    op: OpId,
    seeds: [i64; 2],
    operands: &[Datum],
    distribution: Distribution,
) -> Result<Vec<Datum>, Diagnostic> {
    let ir = interpreter.ir();
    // The kernels keep 32 bits of each.
    let seeds = seeds.map(|seed| seed as i32);
    let key = if seeds == [0, 0] { FxBuildHasher.hash_one(op) } else { seeds[0] as u64 };
    let block = interpreter.counter(op);
    let mut generator = Generator { key, block: *block, stream: Some(seeds[1] as u64) };
    let operands = operands.iter().map(|datum| Ok(datum.tensor()?.clone().into()));
    let drawn = operands.collect::<Result<Vec<Term>>>().and_then(|operands| {
        distribution(&mut generator, &operands, ir.ty(ir.result(op)).term()?.dtype())
    });
    *block = generator.block;
    let failed = |error| Diagnostic::new(ErrorKind::Execution, error).context("cannot run");
    Ok(vec![Datum::Tensor(drawn.map_err(|error| failed(error).of(ir, op))?)])
}

/// A float from 0 up to 1, from the low bits of `word`.
fn unit(word: u32) -> f32 {
    (word & 0x7F_FFFF) as f32 / (1 << 23) as f32
}

fn filled(
    generator: &mut Generator,
    shape: &Term,
    dtype: DType,
    from_pair: fn([u32; 2]) -> [f32; 2],
) -> Result<Tensor> {
    let count = Dim::product(&shape.to_dims()?).known()?;
    let words = generator.words(count)?;
    let numbers = words.as_chunks().0.iter().flat_map(|&pair| from_pair(pair));
    Tensor::from_values(dtype, &shape.sizes()?, numbers.take(count).collect())
}

fn uniform(generator: &mut Generator, operands: &[Term], dtype: DType) -> Result<Tensor> {
    filled(generator, &operands[0], dtype, |pair| pair.map(unit))
}

/// By the Box-Muller transform.
fn normal(generator: &mut Generator, operands: &[Term], dtype: DType) -> Result<Tensor> {
    filled(generator, &operands[0], dtype, |pair| {
        let radius = (-2.0 * libm::logf(unit(pair[0]).max(1e-7))).sqrt();
        let (sine, cosine) = libm::sincosf((TAU * f64::from(unit(pair[1]))) as f32);
        [sine * radius, cosine * radius]
    })
}

fn classes(generator: &mut Generator, operands: &[Term], dtype: DType) -> Result<Tensor> {
    let [batch, classes] = operands[0].dims_array()?;
    let batch = batch.known()?;
    let classes = classes.known()?;
    let samples = usize::try_from(operands[1].int()?).ok().filter(|_| classes > 0);
    let needs = || Error::Invalid("it needs classes, and a count that is not negative".into());
    let samples = samples.ok_or_else(needs)?;
    let start = generator.block;
    let words = generator.words(batch.saturating_mul(samples).saturating_mul(2))?;
    // The kernel sets aside far more blocks than it uses.
    generator.block = start.wrapping_add((batch * samples.next_multiple_of(4)) as u64 * 512);
    let mut shares = words.as_chunks().0.iter().map(|&[high, low]| {
        (u64::from(high & 0xF_FFFF) << 32 | u64::from(low)) as f64 / (1_u64 << 52) as f64
    });
    let mut drawn = Vec::new();
    for row in operands[0].tensor()?.to_vec::<f64>().chunks(classes) {
        let top = row.iter().copied().filter(|x| x.is_finite()).fold(f64::MIN, f64::max);
        let mut total = 0.0;
        let totals = Vec::from_iter(row.iter().map(|logit| {
            total += if logit.is_finite() { libm::exp(logit - top) } else { 0.0 };
            total
        }));
        let class = |share: f64| totals.partition_point(|&sum| sum <= share * total) as i64;
        drawn.extend(shares.by_ref().take(samples).map(class));
    }
    Tensor::from_values(dtype, &[batch, samples], drawn)
}

listed! { GENERATORS;
    /// The next state, and random bits that depend on the state alone.
    #[op(implements(Semantics))]
    StablehloRngBitGenerator "stablehlo_rng_bit_generator"
    StablehloRngBitGenerator [Slot::Choice("algorithm", &["DEFAULT", "PHILOX", "THREEFRY"])] {
        #[op(default)]
        algorithm: String,
    };
}

impl Semantics for StablehloRngBitGenerator {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [state] = terms(m, &self.inputs)?;
        let like = m.declared_at(1)?;
        let has_types = state.dtype() == DType::U64 && matches!(like.dtype().bits(), 32 | 64);
        ensure!(has_types, "it takes a state of ui64, and gives 32 or 64 bits");
        let Ok(known) = state.tensor() else {
            return Ok(vec![Term::unknown(state.dtype(), state.shape().clone()), like].into());
        };
        let mut next = known.to_vec::<u64>();
        let mut generator = match (self.algorithm == "THREEFRY", &next[..]) {
            (true, &[key, block]) => Generator { key, block, stream: None },
            (false, &[key, block]) => Generator { key, block, stream: Some(key) },
            (false, &[key, block, stream]) => Generator { key, block, stream: Some(stream) },
            _ => return Err(Error::Invalid("its state has the wrong length".into())),
        };
        let sizes = like.shape().sizes().ok_or(Error::Unknown("the shape of the bits"))?;
        let count = Dim::product(like.dims()?).known()?.saturating_mul(like.dtype().bits() / 32);
        let bytes = generator.words(count)?.into_iter().take(count).flat_map(u32::to_le_bytes);
        let bits = Tensor::from_bytes(like.dtype(), &sizes, Vec::from_iter(bytes).into())?;
        next[1] = generator.block;
        Ok(vec![Tensor::vector(DType::U64, next).into(), Term::from(bits)].into())
    }
}
