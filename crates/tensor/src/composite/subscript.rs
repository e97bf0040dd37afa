//! Slicing as TensorFlow and TFLite encode it in operands.

use crate::{Dim, Result, Shape, Span, Term, ensure};

/// The bit masks of a strided slice. Bit `i` qualifies entry `i` of `begin`, `end` and `strides`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SliceMasks {
    /// The entry starts at the edge.
    pub begin: i64,
    /// The entry runs to the edge.
    pub end: i64,
    /// The entry stands for as many whole axes as are needed.
    pub ellipsis: i64,
    /// The entry inserts an axis of size 1.
    pub new_axis: i64,
    /// The entry picks one position and drops the axis.
    pub shrink_axis: i64,
}

/// One step of a NumPy-style subscript, after any ellipsis is spelled out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subscript {
    /// Keeps a span of the next axis; `None` if its bounds are not known.
    Span(Option<Span>),
    /// Picks one position of the next axis, if known, and drops the axis.
    Index(Option<i64>),
    /// Inserts an axis of size 1.
    NewAxis,
}

impl SliceMasks {
    /// Decodes a strided slice of a tensor of `rank`.
    pub fn decode(
        self,
        rank: usize,
        begin: &Term,
        end: &Term,
        strides: &Term,
    ) -> Result<Vec<Subscript>> {
        let begin = begin.partial_ints()?;
        let end = end.partial_ints()?;
        let strides = strides.partial_ints()?;
        let count = begin.len();
        ensure!(
            end.len() == count && strides.len() == count && count < 64,
            "begin, end and strides must be short vectors of one length"
        );
        let mut subscripts = Vec::new();
        let mut ellipsis = None;
        for entry in 0..count {
            let set = |mask: i64| mask >> entry & 1 == 1;
            let bound = |mask: i64, value: Option<i64>| {
                if set(mask) { Some(None) } else { value.map(Some) }
            };
            if set(self.ellipsis) {
                ensure!(
                    ellipsis.replace(subscripts.len()).is_none(),
                    "a slice may have one ellipsis"
                );
            } else if set(self.new_axis) {
                subscripts.push(Subscript::NewAxis);
            } else if set(self.shrink_axis) {
                subscripts.push(Subscript::Index(begin[entry]));
            } else {
                let known = bound(self.begin, begin[entry])
                    .zip(bound(self.end, end[entry]))
                    .zip(strides[entry]);
                subscripts.push(Subscript::Span(known.map(|((begin, end), step)| Span {
                    begin,
                    end,
                    step,
                })));
            }
        }
        let used = subscripts.iter().filter(|&&subscript| subscript != Subscript::NewAxis).count();
        ensure!(used <= rank, "cannot slice {used} axes of a tensor of rank {rank}");
        let position = ellipsis.unwrap_or(subscripts.len());
        subscripts.splice(position..position, vec![Subscript::Span(Some(Span::ALL)); rank - used]);
        Ok(subscripts)
    }
}

impl Term {
    /// Applies the subscripts that [`SliceMasks::decode`] gave for this tensor's rank.
    pub fn subscript(&self, subscripts: &[Subscript]) -> Result<Term> {
        let mut axes = self.dims()?.iter().copied();
        let mut spans = Vec::new();
        let mut dims = Vec::new();
        for &subscript in subscripts {
            match subscript {
                Subscript::NewAxis => dims.push(Dim::ONE),
                Subscript::Span(span) => {
                    ensure!(
                        span.is_none_or(|span| span.step != 0),
                        "the step of a slice must not be 0"
                    );
                    let sliced = axes
                        .next()
                        .zip(span)
                        .map(|(dim, span)| dim.map(|size| span.resolve(size).1));
                    dims.push(sliced.unwrap_or(Dim::UNKNOWN));
                    spans.push(span);
                }
                Subscript::Index(index) => {
                    if let (Some(size), Some(index)) = (axes.next().and_then(Dim::get), index) {
                        let size = size as i64;
                        ensure!(
                            (-size..size).contains(&index),
                            "index {index} is out of range for an axis of size {size}"
                        );
                    }
                    spans.push(index.map(Span::only));
                }
            }
        }
        match spans.into_iter().collect::<Option<Vec<Span>>>() {
            Some(spans) => self.slice(&spans)?.reshape(&dims),
            None => Ok(Term::unknown(self.dtype(), Shape::new(dims))),
        }
    }

    /// The block that starts at the vector `begin` and has the vector `size`, in which -1 takes the
    /// rest of an axis.
    pub fn slice_block(&self, begin: &Term, size: &Term) -> Result<Term> {
        let begin = begin.to_dims()?;
        let size = size.partial_ints()?;
        ensure!(begin.len() == size.len(), "begin and size must have one length");
        let x = self.with_rank(size.len())?;
        let mut dims = Vec::new();
        for ((&dim, &start), size) in x.dims()?.iter().zip(&begin).zip(size) {
            let room = start
                .get()
                .map_or(Dim::UNKNOWN, |start| dim.map(|size| size.saturating_sub(start)));
            let length =
                size.map_or(
                    Dim::UNKNOWN,
                    |size| if size == -1 { room } else { Dim::from_signed(size) },
                );
            let fits = size.is_none_or(|size| size >= -1)
                && (start + length).get().zip(dim.get()).is_none_or(|(end, size)| end <= size);
            ensure!(fits, "the slice does not lie within an axis of size {dim}");
            dims.push(length);
        }
        let spans = begin
            .iter()
            .zip(&dims)
            .map(|(start, length)| Some(Span::at(start.get()?, length.get()?)));
        match spans.collect::<Option<Vec<Span>>>() {
            Some(spans) => x.slice(&spans)?.with_shape(&Shape::new(dims)),
            None => Ok(Term::unknown(self.dtype(), Shape::new(dims))),
        }
    }
}
