//! Kernels know only numbers, so those that mix or compare strings get a number for each string.

use std::collections::HashMap;

use bytes::Bytes;

use super::{Comparison, Flow, Primitive};
use crate::{DType, Error, Result, Tensor};

/// Numbers strings in the order in which they first occur.
#[derive(Default)]
pub(crate) struct Numbering {
    numbers: HashMap<Bytes, i64>,
    strings: Vec<Bytes>,
}

impl Numbering {
    /// The numbers of a tensor's strings. Any other tensor stays as it is.
    pub(crate) fn of(&mut self, tensor: &Tensor) -> Tensor {
        let Some(strings) = tensor.to_strings() else { return tensor.clone() };
        let number = |string: Bytes| {
            *self.numbers.entry(string).or_insert_with_key(|string| {
                self.strings.push(string.clone());
                self.strings.len() as i64 - 1
            })
        };
        Tensor::from_carrier(DType::I64, tensor.sizes(), strings.into_iter().map(number).collect())
    }
}

/// The result of a primitive that involves strings, and does more than pick from one tensor.
pub(super) fn evaluate(
    primitive: Primitive,
    operands: &[Tensor],
    dtype: DType,
    sizes: &[usize],
) -> Result<Tensor> {
    let only_moves = matches!(primitive.rule().flow(), Flow::Moves)
        || matches!(primitive, Primitive::Select(_) | Primitive::DynamicUpdateSlice(_));
    if !only_moves
        && !matches!(primitive, Primitive::Comparison(Comparison::Equal | Comparison::NotEqual))
    {
        return Err(Error::Unsupported("arithmetic on strings".into()));
    }
    let mut numbering = Numbering::default();
    let numbers = operands.iter().map(|operand| numbering.of(operand)).collect();
    if dtype != DType::String {
        return primitive.evaluate(numbers, dtype, sizes);
    }
    let picked = primitive.evaluate(numbers, DType::I64, sizes)?.to_vec::<u64>();
    Tensor::from_strings(
        sizes,
        picked.iter().map(|&at| numbering.strings[at as usize].clone()).collect(),
    )
}
