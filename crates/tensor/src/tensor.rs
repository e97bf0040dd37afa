//! Immutable tensors: strided views of shared bytes, or lazily evaluated computations.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use crate::carrier::{Carrier, Elements};
use crate::primitive::{Primitive, chain};
use crate::strided::View;
use crate::{DType, Result, Shape, effort, ensure, mapping, slabs};

/// A deferred tensor is computed early once its formula has this many steps, which bounds both
/// the recursion that evaluates it and the work that is repeated when it is shared.
const MAX_DEFERRED_STEPS: usize = 64;

/// An immutable array of elements, cheap to clone.
///
/// Behind it is a strided view of shared bytes (often a mapped file; a splat has zero strides) or
/// a deferred computation on other tensors. A deferred result is never cached, so a model's
/// transformed weights exist only while somebody is looking at them.
#[derive(Clone)]
pub struct Tensor(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    dtype: DType,
    sizes: Vec<usize>,
    pub(crate) storage: Storage,
    /// What the elements of a string tensor index.
    strings: Option<Arc<[Bytes]>>,
}

pub(crate) enum Storage {
    Stored(View),
    Deferred { primitive: Primitive, operands: Vec<Tensor>, steps: usize },
}

/// The number of elements in a shape whose bytes could be addressed.
pub(crate) fn addressable_count(dtype: DType, sizes: &[usize]) -> Option<usize> {
    let mut nonzero = sizes.iter().filter(|&&size| size != 0);
    let bytes = nonzero.try_fold(dtype.size(), |product, &size| product.checked_mul(size))?;
    isize::try_from(bytes).ok().map(|_| sizes.iter().product())
}

fn check_count(dtype: DType, sizes: &[usize], actual: usize) -> Result<()> {
    let fits = addressable_count(dtype, sizes) == Some(actual);
    ensure!(fits, "{actual} elements do not fill the shape {sizes:?}");
    Ok(())
}

impl Tensor {
    /// The most elements that are computed or repeated into one tensor.
    pub const MAX_ELEMENTS: u64 = 1 << 32;

    /// Shares row-major, little-endian `bytes`, which need not be aligned.
    pub fn from_bytes(dtype: DType, sizes: &[usize], bytes: Bytes) -> Result<Tensor> {
        ensure!(dtype != DType::String, "strings have no fixed-width form");
        ensure!(
            bytes.len().is_multiple_of(dtype.size()),
            "{} bytes are not a whole number of {dtype}",
            bytes.len()
        );
        check_count(dtype, sizes, bytes.len() / dtype.size())?;
        Ok(Tensor::dense(dtype, sizes, bytes))
    }

    /// Converts row-major `values` to `dtype`.
    pub fn from_values<T: Carrier>(
        dtype: DType,
        sizes: &[usize],
        values: Vec<T>,
    ) -> Result<Tensor> {
        ensure!(dtype != DType::String, "numbers are not strings");
        check_count(dtype, sizes, values.len())?;
        Ok(Tensor::from_carrier(dtype, sizes, values))
    }

    /// A tensor of byte strings, in row-major order.
    pub fn from_strings(sizes: &[usize], strings: Vec<Bytes>) -> Result<Tensor> {
        check_count(DType::String, sizes, strings.len())?;
        let indices = (0..strings.len() as u64).flat_map(u64::to_le_bytes).collect();
        let storage = Storage::Stored(View::dense(indices, sizes));
        Ok(Tensor::new(DType::String, sizes, storage, Some(strings.into())))
    }

    /// A tensor of rank 1.
    pub fn vector<T: Carrier>(dtype: DType, values: Vec<T>) -> Tensor {
        Tensor::from_carrier(dtype, &[values.len()], values)
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Carrier>(dtype: DType, value: T) -> Tensor {
        Tensor::from_carrier(dtype, &[], vec![value])
    }

    /// Repeats this tensor's only element over a shape, without storing the copies.
    pub fn splat(&self, sizes: &[usize]) -> Result<Tensor> {
        ensure!(self.len() == 1, "only a single element can be repeated, not {}", self.len());
        ensure!(
            addressable_count(self.dtype(), sizes).is_some(),
            "the shape {sizes:?} is too large"
        );
        effort::check_size(sizes.iter().product())?;
        Ok(self.with_view(sizes, View { strides: vec![0; sizes.len()], ..self.to_view() }))
    }

    /// The elements at `offset + Σ position[axis] * steps[axis]` of this tensor's row-major order, as a
    /// tensor of `sizes`.
    pub fn strided(&self, sizes: &[usize], offset: isize, steps: &[isize]) -> Result<Tensor> {
        let reach = |pick: fn(i128, i128) -> i128| {
            sizes.iter().zip(steps).fold(offset as i128, |at, (&size, &step)| {
                at + pick(0, (size as i128 - 1) * step as i128)
            })
        };
        let fits = sizes.len() == steps.len()
            && addressable_count(self.dtype(), sizes).is_some_and(|count| count > 0);
        ensure!(
            fits && reach(i128::min) >= 0 && reach(i128::max) < self.len() as i128,
            "the steps leave the tensor"
        );
        Ok(self.with_view(sizes, View { bytes: self.to_bytes(), offset, strides: steps.to_vec() }))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The size of each axis.
    pub fn sizes(&self) -> &[usize] {
        &self.0.sizes
    }

    /// The sizes as a [`Shape`].
    pub fn shape(&self) -> Shape {
        Shape::of(self.sizes())
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.sizes().iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The length of [`to_bytes`](Self::to_bytes).
    pub fn byte_len(&self) -> usize {
        self.len() * self.dtype().size()
    }

    /// The elements as row-major, little-endian bytes. Dense stored elements are not copied.
    pub fn to_bytes(&self) -> Bytes {
        let Some(view) = self.view() else { return self.computed().to_bytes() };
        if self.is_empty() {
            Bytes::new()
        } else if view.is_dense(self.sizes()) {
            let start = view.offset as usize * self.dtype().size();
            mapping::will_read(&view.bytes, self.byte_len());
            view.bytes.slice(start..start + self.byte_len())
        } else {
            let mut bytes = vec![0; self.byte_len()];
            view.copy_to(self.sizes(), self.dtype().size(), &mut bytes);
            bytes.into()
        }
    }

    /// The elements in row-major order, converted to `T`. Complex numbers give their real part.
    pub fn to_vec<T: Carrier>(&self) -> Vec<T> {
        if self.dtype() != T::DTYPE {
            return T::load(self.dtype(), &self.to_bytes());
        }
        let mut values = bytemuck::zeroed_vec(self.len());
        self.to_view().copy_to(self.sizes(), size_of::<T>(), bytemuck::cast_slice_mut(&mut values));
        values
    }

    /// Like [`to_vec`](Self::to_vec), for reading only. Dense stored elements of type `T` are not copied.
    pub fn elements<T: Carrier>(&self) -> Elements<T> {
        Elements::new(self.dtype(), self.to_bytes())
    }

    /// The elements of a string tensor, in row-major order.
    pub fn to_strings(&self) -> Option<Vec<Bytes>> {
        let table = self.0.strings.as_ref()?;
        Some(self.to_vec::<u64>().into_iter().map(|index| table[index as usize].clone()).collect())
    }

    /// The one element that a non-empty tensor repeats, as a scalar.
    ///
    /// This is a cheap question: a deferred tensor is not computed to answer it.
    pub fn uniform(&self) -> Option<Tensor> {
        let view = self.view().filter(|_| !self.is_empty())?;
        let first = self.with_view(&[], View { strides: Vec::new(), ..view.clone() });
        let repeats = || match self.to_strings() {
            Some(strings) => strings.iter().all(|string| *string == strings[0]),
            None if view.is_dense(self.sizes()) || self.is_small() => {
                let first = first.to_bytes();
                let is_first = |element: &[u8]| *element == *first;
                self.slabs()
                    .iter()
                    .all(|slab| slab.to_bytes().chunks_exact(first.len()).all(is_first))
            }
            None => false,
        };
        (view.is_splat(self.sizes()) || repeats()).then_some(first)
    }

    /// The one real number that this tensor repeats; see [`uniform`](Self::uniform).
    pub fn uniform_value(&self) -> Option<f64> {
        self.uniform().filter(|scalar| scalar.dtype().is_real()).map(|scalar| scalar.to_vec()[0])
    }

    /// Whether one stored element stands for all.
    pub fn is_splat(&self) -> bool {
        !self.is_empty() && self.view().is_some_and(|view| view.is_splat(self.sizes()))
    }

    /// Whether no work is deferred.
    pub fn is_stored(&self) -> bool {
        self.view().is_some()
    }

    /// Whether reading all elements costs too little to be worth avoiding.
    pub fn is_small(&self) -> bool {
        self.byte_len() <= Tensor::SMALL_BYTES
    }

    pub(crate) const SMALL_BYTES: usize = 8192;

    /// The same elements with any deferred work done.
    pub fn computed(&self) -> Tensor {
        self.compute(&mut Vec::new())
    }

    /// `done` holds the results of shared steps, so that a formula computes each once.
    fn compute(&self, done: &mut Vec<(*const Inner, Tensor)>) -> Tensor {
        let Storage::Deferred { primitive, operands, .. } = &self.0.storage else {
            return self.clone();
        };
        let address = Arc::as_ptr(&self.0);
        if let Some((_, result)) = done.iter().find(|(step, _)| *step == address) {
            return result.clone();
        }
        let result = if let Some((first, links)) = self.as_chain() {
            chain::compute(first, &links, |operand| operand.compute(done))
        } else if let Some(result) = slabs::compute(self, &mut |operand| operand.compute(done)) {
            result
        } else {
            let operands: Vec<_> = operands.iter().map(|operand| operand.compute(done)).collect();
            primitive.compute(&operands, self.dtype(), self.sizes())
        };
        if Arc::strong_count(&self.0) > 1 {
            done.push((address, result.clone()));
        }
        result
    }

    pub(crate) fn deferred(
        primitive: Primitive,
        operands: Vec<Tensor>,
        dtype: DType,
        sizes: &[usize],
    ) -> Tensor {
        let steps = 1 + operands.iter().map(Tensor::steps).sum::<usize>();
        let strings = operands.first().and_then(|data| data.0.strings.clone());
        let tensor =
            Tensor::new(dtype, sizes, Storage::Deferred { primitive, operands, steps }, strings);
        if steps > MAX_DEFERRED_STEPS { tensor.computed() } else { tensor }
    }

    fn steps(&self) -> usize {
        match self.0.storage {
            Storage::Stored(_) => 0,
            Storage::Deferred { steps, .. } => steps,
        }
    }

    fn new(
        dtype: DType,
        sizes: &[usize],
        storage: Storage,
        strings: Option<Arc<[Bytes]>>,
    ) -> Tensor {
        Tensor(Arc::new(Inner { dtype, sizes: sizes.to_vec(), storage, strings }))
    }

    pub(crate) fn dense(dtype: DType, sizes: &[usize], bytes: Bytes) -> Tensor {
        Tensor::new(dtype, sizes, Storage::Stored(View::dense(bytes, sizes)), None)
    }

    pub(crate) fn from_carrier<T: Carrier>(
        dtype: DType,
        sizes: &[usize],
        values: Vec<T>,
    ) -> Tensor {
        Tensor::dense(dtype, sizes, T::store(values, dtype))
    }

    /// Elements of this tensor's type, and from its string table, laid out as `view` says.
    pub(crate) fn with_view(&self, sizes: &[usize], view: View) -> Tensor {
        Tensor::new(self.dtype(), sizes, Storage::Stored(view), self.0.strings.clone())
    }

    pub(crate) fn view(&self) -> Option<&View> {
        match &self.0.storage {
            Storage::Stored(view) => Some(view),
            Storage::Deferred { .. } => None,
        }
    }

    pub(crate) fn to_view(&self) -> View {
        self.view().cloned().unwrap_or_else(|| self.computed().to_view())
    }

    /// The bytes of the elements as `T`, at any alignment.
    pub(crate) fn unaligned<T: Carrier>(&self) -> Bytes {
        if self.dtype() == T::DTYPE { self.to_bytes() } else { T::store(self.to_vec(), T::DTYPE) }
    }
}

/// Equal types, shapes and bits: a NaN equals itself, and the two zeros differ.
impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        if self.dtype() != other.dtype() || self.sizes() != other.sizes() {
            false
        } else if !self.sizes().is_empty() && self.is_splat() && other.is_splat() {
            self.uniform() == other.uniform()
        } else if self.dtype() == DType::String {
            self.to_strings() == other.to_strings()
        } else {
            Arc::ptr_eq(&self.0, &other.0) || self.to_bytes() == other.to_bytes()
        }
    }
}

impl Eq for Tensor {}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype(), self.sizes())?;
        if self.len() <= 64 && self.dtype().is_real() {
            write!(f, " {:?}", self.to_vec::<f64>())?;
        }
        Ok(())
    }
}
