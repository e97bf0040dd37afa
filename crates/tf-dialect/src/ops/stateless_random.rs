//! Random numbers that are a function of a seed, with the bits of TensorFlow's CPU kernels.

use tensorkiln_ir::tensor::{Binary, Dim, Shape, Span, Tensor};

use super::prelude::*;

/// The key under which a seed is scrambled.
const SEED_KEY: [i64; 2] = [0x3EC8_F720, 0x0246_1E29];
/// The values of `alg` that mean Philox on a CPU: by name, and as the device's choice.
const PHILOX: [i64; 2] = [1, 3];
const MANTISSA_RANGE: i64 = 1 << 23;

const KEY_AND_COUNTER: Outputs = Outputs(&[
    Output::named("key").of(Element::Fixed(DType::U64)),
    Output::named("counter").of(Element::Fixed(DType::U64)),
]);

fn key_and_counter(seed: &Term) -> Result<Vec<Term>> {
    let words = seed.with_shape(&Shape::of(&[2]))?.convert(DType::I64)?.bitcast(DType::I32)?;
    let key = Tensor::vector(DType::I32, SEED_KEY.into()).into();
    let mixed = words.reshape(&[Dim::ONE, Dim::new(4)])?.philox(&key)?;
    let mixed = mixed.reshape(&[Dim::new(2); 2])?.bitcast(DType::I64)?.split_evenly(0, 2)?;
    Ok(vec![mixed[0].bitcast(DType::U64)?, mixed[1].placed(0, 1, 2)?.bitcast(DType::U64)?])
}

/// Each four numbers come from the next value of the 128-bit counter.
fn uniform(m: &Math, dims: &[Dim], key: &Term, counter: &Term) -> Result<Term> {
    let count = Dim::product(dims);
    let blocks = Term::of_size(DType::I32, count).offset(3.0)?;
    let blocks = m.size(&blocks.binary(Binary::FloorDiv, &blocks.integer(4))?)?;
    let start = counter.bitcast(DType::I64)?.unstack(0, 2)?;
    let low = Term::iota(DType::I64, blocks)?.add(&start[0])?;
    let carry = start[0].is_below(0.0)?.and(&low.is_above(-1.0)?)?.convert(DType::I64)?;
    let counters = Term::stack(&[low, carry.add(&start[1])?], 1)?.bitcast(DType::I32)?;
    let key = key.bitcast(DType::I64)?.bitcast(DType::I32)?;
    let words = counters.reshape(&[blocks, Dim::new(4)])?.philox(&key)?.flat()?;
    let words = match count.get() {
        Some(count) => words.slice_axis(0, Span::at(0, count))?,
        None => words.gather(&Term::iota(DType::I32, count)?, 0, 0)?,
    };
    let mantissas = words.binary(Binary::FloorMod, &words.integer(MANTISSA_RANGE))?;
    mantissas.convert(DType::F32)?.scale(1.0 / MANTISSA_RANGE as f64)?.reshape(dims)
}

formulas! { OPS, "tf.", m;
    /// The key and the first counter of the generator, for a seed of two integers.
    #[op(results = 2, with = KEY_AND_COUNTER)]
    StatelessRandomGetKeyCounter(seed) = key_and_counter(seed);
    /// Numbers from 0 up to but excluding 1.
    #[op(with = Outputs(&[Output::only(Element::AttrOr("dtype", DType::F32))]))]
    StatelessRandomUniformV2(shape, key, counter, alg) = {
        let dims = shape.to_dims()?;
        if [key, counter, alg].iter().any(|operand| operand.is_opaque()) || dims.contains(&Dim::UNKNOWN) {
            Ok(Term::unknown(m.result_dtype()?, Shape::new(dims)))
        } else if m.result_dtype()? == DType::F32 && PHILOX.contains(&alg.int()?) {
            uniform(m, &dims, key, counter)
        } else {
            Err(Error::Unsupported("drawing other than f32 by Philox".into()))
        }
    };
}
