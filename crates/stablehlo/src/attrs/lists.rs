//! Lists of integers and booleans.

use std::ops::Deref;

use tensorkiln_ir::op::ShortForm;
use tensorkiln_ir::tensor::{DType, Dim, Result, Tensor, distinct_axes, ensure};
use tensorkiln_ir::text::{List, ParseResult, Parser};
use tensorkiln_ir::{Attr, AttrValue};

/// `array<i64: 1, 2>`, which custom forms spell `[1, 2]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ints(pub Vec<i64>);

/// `array<i1: true, false>`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub Vec<bool>);

/// A dense matrix of `i64` with two columns, which custom forms spell `[[0, 1], [2, 3]]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pairs(pub Vec<[i64; 2]>);

/// The elements of a short list. Older programs have dense tensors where newer ones have arrays.
fn elements(attr: &Attr, dtype: DType, rank: usize) -> Option<Vec<i64>> {
    const MAX_LENGTH: usize = 1 << 20;
    let (Attr::DenseArray(list) | Attr::Dense(list)) = attr else { return None };
    let list = list.tensor();
    (list.dtype() == dtype && list.sizes().len() == rank && list.len() <= MAX_LENGTH)
        .then(|| list.to_vec())
}

fn integers(p: &mut Parser<'_>) -> ParseResult<Vec<i64>> {
    p.delimited(["[", "]"], Parser::integer)
}

impl AttrValue for Ints {
    const SHORT: Option<ShortForm> = Some(ShortForm {
        parse: |p| Ok(Ints(integers(p)?).into_attr()),
        print: |attr| Some(format!("{:?}", Ints::from_attr(attr)?.0)),
    });

    fn description() -> String {
        "an array<i64: ...>".to_owned()
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        elements(attr, DType::I64, 1).map(Self)
    }

    fn into_attr(self) -> Attr {
        Attr::DenseArray(Tensor::vector(DType::I64, self.0).into())
    }
}

impl AttrValue for Flags {
    const SHORT: Option<ShortForm> = Some(ShortForm {
        parse: |p| {
            let flag =
                |p: &mut Parser<'_>| Ok(p.eat("true") || !p.eat("false") && p.integer()? != 0);
            Ok(Flags(p.delimited(["[", "]"], flag)?).into_attr())
        },
        print: |attr| Some(format!("[{}]", List(&Flags::from_attr(attr)?.0))),
    });

    fn description() -> String {
        "an array<i1: ...>".to_owned()
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        Some(Self(elements(attr, DType::Bool, 1)?.into_iter().map(|flag| flag != 0).collect()))
    }

    fn into_attr(self) -> Attr {
        Attr::DenseArray(
            Tensor::vector(DType::Bool, self.0.into_iter().map(i64::from).collect()).into(),
        )
    }
}

impl AttrValue for Pairs {
    const SHORT: Option<ShortForm> = Some(ShortForm {
        parse: |p| {
            let pair = |p: &mut Parser<'_>| {
                integers(p)?.try_into().or_else(|_| p.fail("expected a pair before this"))
            };
            Ok(Pairs(p.delimited(["[", "]"], pair)?).into_attr())
        },
        print: |attr| Some(format!("{:?}", Pairs::from_attr(attr)?.0)),
    });

    fn description() -> String {
        "a dense tensor<Nx2xi64>".to_owned()
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        let values = elements(attr, DType::I64, 2)?;
        let shape = attr.ty()?.shape()?.sizes()?;
        (shape[1] == 2).then(|| Self(values.as_chunks().0.to_vec()))
    }

    fn into_attr(self) -> Attr {
        let matrix = Tensor::from_values(DType::I64, &[self.0.len(), 2], self.0.into_flattened());
        Attr::Dense(matrix.expect("pairs fill two columns").into())
    }
}

impl Deref for Ints {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &self.0
    }
}

impl FromIterator<usize> for Ints {
    fn from_iter<I: IntoIterator<Item = usize>>(items: I) -> Self {
        Self(items.into_iter().map(|item| item as i64).collect())
    }
}

impl Ints {
    /// These numbers as distinct axes of a tensor of `rank`.
    pub fn axes(&self, rank: usize) -> Result<Vec<usize>> {
        distinct_axes(self, rank)
    }

    /// These numbers as sizes.
    pub(crate) fn dims(&self) -> Result<Vec<Dim>> {
        ensure!(self.iter().all(|&size| size >= 0), "the sizes {:?} must not be negative", self.0);
        Ok(self.iter().copied().map(Dim::from_signed).collect())
    }
}
