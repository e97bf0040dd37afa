//! The bytes in which a buffer holds strings, or elements of less than a byte.

use tensorkiln_ir::tensor::{Bytes, DType, Dim, Error, Result, Span, Tensor, Term};
use tensorkiln_tfl::builtin::string_buffer;

const WORD: usize = size_of::<u32>();

/// A tensor whose bytes are the buffer's.
pub(crate) fn encode(tensor: &Tensor) -> Result<Tensor> {
    if let Some(strings) = tensor.to_strings() {
        let bytes = string_buffer(&strings);
        return Tensor::from_bytes(DType::U8, &[bytes.len()], bytes);
    }
    let Some(per_byte) = per_byte(tensor.dtype()) else { return Ok(tensor.clone()) };
    let flat = Term::from(tensor.clone()).reshape(&[Dim::new(tensor.len())])?;
    let filled = flat
        .pad(&[[0, tensor.len().next_multiple_of(per_byte) - tensor.len()]], &flat.literal(0.0))?;
    filled.reshape(&[Dim::UNKNOWN, Dim::new(per_byte)])?.bitcast(DType::U8)?.tensor().cloned()
}

fn per_byte(dtype: DType) -> Option<usize> {
    (dtype.is_integer() && dtype.bits() < 8).then(|| 8 / dtype.bits())
}

pub(crate) fn decode(dtype: DType, sizes: &[usize], bytes: Bytes) -> Result<Tensor> {
    let dims: Vec<Dim> = sizes.iter().copied().map(Dim::new).collect();
    let count = Dim::product(&dims).known()?;
    if dtype == DType::String {
        let word =
            |at: usize| Some(u32::from_le_bytes(*bytes.get(at * WORD..)?.first_chunk()?) as usize);
        let string = |at| Some(bytes.slice_ref(bytes.get(word(at + 1)?..word(at + 2)?)?));
        let strings = (0..count).map(string).collect::<Option<_>>();
        return Tensor::from_strings(
            sizes,
            strings.ok_or(Error::Invalid("a string is cut off".into()))?,
        );
    }
    if per_byte(dtype).is_none() {
        return Tensor::from_bytes(dtype, sizes, bytes);
    }
    let pieces =
        Term::from(Tensor::from_bytes(DType::U8, &[bytes.len()], bytes)?).bitcast(dtype)?;
    pieces.reshape(&[Dim::UNKNOWN])?.slice(&[Span::at(0, count)])?.reshape(&dims)?.tensor().cloned()
}
