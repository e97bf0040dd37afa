//! Windows that slide along an axis, as pooling and convolution use them.

use super::arithmetic::Arithmetic;
use super::{Binary, Rule, Span, split_at_axis};
use crate::carrier::with_carrier;
use crate::{DType, Dim, Result, Shape, Tensor, Term, ensure};

/// How far a window may reach past the ends of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// Not at all.
    Valid,
    /// Enough for `ceil(size / stride)` positions, with any odd element at the end.
    Same,
    /// This far before and after. A negative amount trims the axis.
    Explicit(i64, i64),
}

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The distance between the window's positions.
    pub stride: usize,
    /// The distance between the window's taps.
    pub dilation: usize,
    /// The distance at which the input's elements are spread out first.
    pub input_dilation: usize,
    /// How far the window reaches past the ends.
    pub padding: Padding,
}

impl Window {
    /// A window over an undilated input, from parameters as models store them.
    pub fn new(stride: i64, dilation: i64, padding: Padding) -> Result<Window> {
        let valid =
            [stride, dilation].iter().all(|&step| (1..=i64::from(i32::MAX)).contains(&step));
        ensure!(valid, "stride {stride} and dilation {dilation} must be positive 32-bit numbers");
        Ok(Window {
            stride: stride as usize,
            dilation: dilation as usize,
            input_dilation: 1,
            padding,
        })
    }

    /// The same window on an input that is [already padded](Term::padded_for).
    pub fn unpadded(self) -> Window {
        Window { padding: Padding::Valid, input_dilation: 1, ..self }
    }

    /// The window whose convolution of `input` elements is the gradient of this one's, which has
    /// `taps` elements and moves along an axis of `size`. The filter has to be reversed.
    pub fn transposed(self, size: Dim, taps: Dim, input: Dim) -> Result<Window> {
        self.positions(size, taps)?.unify(input)?;
        let size = size.known()?;
        let taps = taps.known()?;
        let input = input.known()?;
        let [before, _] = self.padding_amounts(size, taps);
        let reach = ((taps - 1) * self.dilation) as i64;
        let spread = (input as i64 - 1) * self.stride as i64 + 1;
        let padding = Padding::Explicit(reach - before, size as i64 - spread + before);
        Ok(Window { stride: 1, input_dilation: self.stride, padding, ..self })
    }

    /// The elements that one of the `taps` of an unpadded window lands on.
    pub fn span_of(self, tap: usize, taps: usize) -> Span {
        let [begin, rest] = [tap, taps - 1 - tap].map(|count| (count * self.dilation) as i64);
        Span { begin: Some(begin), end: (rest > 0).then_some(-rest), step: self.stride as i64 }
    }

    /// The padding before and after an axis of `size`, for a window of `taps` elements.
    pub fn padding_amounts(self, size: usize, taps: usize) -> [i64; 2] {
        match self.padding {
            Padding::Valid => [0, 0],
            Padding::Explicit(before, after) => [before, after],
            Padding::Same => {
                let size = extent(size, self.input_dilation);
                let last_start = (size - 1).max(0) / self.stride as i128 * self.stride as i128;
                let total = (last_start + extent(taps, self.dilation) - size)
                    .clamp(0, i64::MAX.into()) as i64;
                [total / 2, total - total / 2]
            }
        }
    }

    /// Like [`padding_amounts`](Self::padding_amounts), for a size that may not matter.
    pub fn amounts_for(self, size: Dim, taps: usize) -> Result<[i64; 2]> {
        let matters = self.padding == Padding::Same && self.stride > 1;
        Ok(self
            .padding_amounts(if matters { size.known()? } else { size.get().unwrap_or(1) }, taps))
    }

    /// The number of positions that a window of `taps` elements takes along an axis.
    pub fn positions(self, size: Dim, taps: Dim) -> Result<Dim> {
        let steps = [self.stride, self.dilation, self.input_dilation];
        ensure!(
            !steps.contains(&0) && taps != Dim::new(0),
            "a window's size and steps must be positive"
        );
        let (Some(size), Some(taps)) = (size.get(), taps.get()) else {
            let keeps_size = |taps: usize| {
                let [before, after] = self.padding_amounts(1, taps).map(i128::from);
                (self.stride, self.input_dilation) == (1, 1)
                    && before + after + 1 == extent(taps, self.dilation)
            };
            return Ok(if taps.get().is_some_and(keeps_size) { size } else { Dim::UNKNOWN });
        };
        let [before, after] = self.padding_amounts(size, taps).map(i128::from);
        let stride = self.stride as i128;
        let padded = extent(size, self.input_dilation) + before + after;
        let room = padded - extent(taps, self.dilation) + stride;
        ensure!(room >= 0 || size == 0, "a window of {taps} does not fit an axis of size {size}");
        Ok(Dim::new(usize::try_from(room.max(0) / stride).unwrap_or(usize::MAX)))
    }

    /// For each position, the taps that land on an input element, as `(tap, element)`.
    pub(super) fn taps(
        self,
        size: usize,
        taps: usize,
        positions: usize,
    ) -> Vec<Vec<(usize, usize)>> {
        let [before, _] = self.padding_amounts(size, taps);
        let element = |position: usize, tap: usize| {
            let spread =
                usize::try_from((position * self.stride + tap * self.dilation) as i64 - before)
                    .ok()?;
            let element = spread / self.input_dilation;
            (spread % self.input_dilation == 0 && element < size).then_some((tap, element))
        };
        // A window may be far wider than the input, so only the taps that can land on it are tried.
        let within_reach = |position: usize| {
            let start = before as i128 - (position * self.stride) as i128;
            let tap =
                |distance: i128| (distance / self.dilation as i128).clamp(0, taps as i128) as usize;
            tap(start)..tap(start + extent(size, self.input_dilation) + self.dilation as i128)
        };
        (0..positions)
            .map(|at| within_reach(at).filter_map(|tap| element(at, tap)).collect())
            .collect()
    }
}

/// The distance covered by `count` elements that lie `step` apart.
fn extent(count: usize, step: usize) -> i128 {
    ((count as i128 - 1) * step as i128 + 1).max(0)
}

impl Term {
    /// Combines the elements under each position of a window along `axis`, ignoring padding.
    pub fn slide(
        &self,
        function: Binary,
        axis: usize,
        taps: usize,
        window: Window,
    ) -> Result<Term> {
        Term::apply(Slide { function, axis, taps, window }, &[self])
    }
}

/// See [`Term::slide`].
#[derive(Clone, Debug, PartialEq)]
pub struct Slide {
    /// What combines two elements.
    pub function: Binary,
    /// The axis along which the window moves.
    pub axis: usize,
    /// The number of elements under the window.
    pub taps: usize,
    /// How it moves.
    pub window: Window,
}

impl Slide {
    fn run<T: Arithmetic>(&self, x: &Tensor, sizes: &[usize]) -> Vec<T> {
        let (_, size, inner) = split_at_axis(x.sizes(), self.axis);
        let values = x.elements::<T>();
        let kernel = T::row_kernel(self.function);
        let taps = self.window.taps(size, self.taps, sizes[self.axis]);
        let identity = self.function.identity(x.dtype()).expect("the shape rule checked it");
        let mut result = identity.broadcast(sizes).to_vec::<T>();
        for (index, row) in result.chunks_exact_mut(inner).enumerate() {
            for &(_, element) in &taps[index % taps.len()] {
                kernel(row, &values[(index / taps.len() * size + element) * inner..]);
            }
        }
        result
    }
}

impl Rule for Slide {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let x = operands[0];
        self.function.identity(x.dtype())?;
        let axis = x.axis(self.axis as i64)?;
        let mut dims = x.dims()?.to_vec();
        dims[axis] = self.window.positions(dims[axis], Dim::new(self.taps))?;
        Ok((x.dtype(), Shape::new(dims)))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        with_carrier!(dtype, T => Tensor::from_carrier(dtype, sizes, self.run::<T>(&operands[0], sizes)))
    }
}
