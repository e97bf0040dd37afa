//! The bytes in which a buffer holds strings, or elements of less than a byte.

use tensorkiln_ir::tensor::{Bytes, DType, Dim, Error, Result, Span, Tensor, Term};

const WORD: usize = size_of::<u32>();

/// A tensor whose bytes are the buffer's. Strings follow their count and the offset of each one's
/// start and of the end.
pub(crate) fn encode(tensor: &Tensor) -> Result<Tensor> {
    if let Some(strings) = tensor.to_strings() {
        let mut bytes = (strings.len() as u32).to_le_bytes().to_vec();
        let mut end = (strings.len() + 2) * WORD;
        for length in [0].into_iter().chain(strings.iter().map(Bytes::len)) {
            end += length;
            bytes.extend((end as u32).to_le_bytes());
        }
        strings.iter().for_each(|string| bytes.extend_from_slice(string));
        return Tensor::from_bytes(DType::U8, &[bytes.len()], bytes.into());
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
