//! Compares tensors within a tolerance, which allows for each element's measured sensitivity to rounding.

use std::fmt;

use tensorkiln_ir::Type;
use tensorkiln_ir::tensor::{DType, Tensor};

/// A float whose relative error is larger counts as not compared, even if rounding explains the error.
const MAX_TELLING_ERROR: f64 = 1e-2;
/// An element is an outlier, such as the -1e9 of a mask, if it is this many times the lower quartile.
const OUTLIER: f64 = 1e3;

/// A tensor of the source, and how far rounding can move it.
pub(super) struct Expected {
    pub(super) tensor: Tensor,
    /// Per number, the most that it has moved under noise. It is empty until that is tried.
    spread: Vec<f64>,
    has_unstable_shape: bool,
}

/// How two tensors agree.
#[derive(Clone, Copy, Default)]
pub(super) struct Agreement {
    pub(super) compared: usize,
    /// The numbers that rounding decides, such as an argmax of near equals.
    pub(super) unstable: usize,
    pub(super) not_finite: usize,
    /// The greatest error of those compared, as a share of the scale.
    pub(super) error: f64,
}

/// How two tensors disagree.
pub(super) enum Difference {
    Type { expected: Type, found: Type },
    Elements { count: usize, of: usize, index: Vec<usize>, values: [String; 2], error: Option<f64> },
}

impl Expected {
    pub(super) fn new(tensor: Tensor) -> Self {
        Self { tensor, spread: Vec::new(), has_unstable_shape: false }
    }

    /// Allows for `rounded`, which the source gives when its floats are [`jittered`].
    pub(super) fn allow(&mut self, rounded: &Tensor) {
        if rounded.sizes() != self.tensor.sizes() {
            self.has_unstable_shape = true;
            return;
        }
        let distances = distances(&self.tensor, rounded);
        self.spread.resize(distances.len(), 0.0);
        self.spread.iter_mut().zip(distances).for_each(|(most, moved)| *most = most.max(moved));
    }

    /// Whether `found` has floats that are these, but for noise of at most this `share` of their energy.
    pub(super) fn is_near(&self, found: &Tensor, share: f64) -> bool {
        let energy = |numbers: Vec<f64>| numbers.iter().map(|x| x * x).sum::<f64>();
        let is_alike = (found.sizes(), found.dtype()) == (self.tensor.sizes(), self.tensor.dtype());
        let signal =
            floats(&self.tensor).map(energy).filter(|signal| is_alike && signal.is_finite());
        signal.is_some_and(|signal| energy(distances(&self.tensor, found)) <= share * signal)
    }

    /// Floats may be off by `tolerance` times the tensor's scale, or by `floor`. All else must be equal.
    pub(super) fn compare(
        &self,
        found: &Tensor,
        tolerance: f64,
        floor: f64,
    ) -> Result<Agreement, Difference> {
        let expected = &self.tensor;
        let mut agreement = Agreement::default();
        let types = [expected, found].map(|tensor| Type::tensor(tensor.shape(), tensor.dtype()));
        if types[0] != types[1] {
            return match self.has_unstable_shape && expected.dtype() == found.dtype() {
                true => Ok(Agreement { unstable: expected.len().max(1), ..agreement }),
                false => Err(Difference::Type { expected: types[0], found: types[1] }),
            };
        }
        let floats = floats(expected);
        let scale = floats.as_deref().map_or(0.0, scale);
        let tolerance = if floats.is_some() { tolerance.max(floor / scale) } else { tolerance };
        let mut count = 0;
        let mut worst = (0, 0.0);
        for (at, distance) in distances(expected, found).into_iter().enumerate() {
            let float = floats.as_ref().map(|all| all[at]);
            let spread = self.spread.get(at);
            let error = match float {
                Some(x) if x.is_finite() => distance / scale.max(x.abs()),
                _ => distance,
            };
            let is_explained = spread.is_some_and(|&spread| {
                spread > 0.0 && (float.is_none() || distance <= 2.0 * spread)
            });
            if float.is_some_and(|x| x.is_nan() || x.is_infinite() && distance == 0.0) {
                agreement.not_finite += 1;
            } else if error <= tolerance || is_explained && error <= MAX_TELLING_ERROR {
                agreement.compared += 1;
                agreement.error = agreement.error.max(error);
            } else if is_explained {
                agreement.unstable += 1;
            } else {
                count += 1;
                worst = if error > worst.1 { (at, error) } else { worst };
            }
        }
        if count == 0 {
            return Ok(agreement);
        }
        let of = floats.as_ref().map_or(expected.len(), Vec::len);
        let element = worst.0 / (of / expected.len());
        let error = floats.map(|_| worst.1);
        let values = [expected, found].map(|tensor| shown(tensor, element));
        Err(Difference::Elements {
            count,
            of,
            index: index(element, expected.sizes()),
            values,
            error,
        })
    }
}

impl Agreement {
    pub(super) fn and(self, other: Self) -> Self {
        Self {
            compared: self.compared + other.compared,
            unstable: self.unstable + other.unstable,
            not_finite: self.not_finite + other.not_finite,
            error: self.error.max(other.error),
        }
    }

    /// The greatest error among the outputs of all signatures.
    pub(super) fn worst_error(signatures: &[Vec<Self>]) -> f64 {
        signatures.iter().flatten().map(|agreement| agreement.error).fold(0.0, f64::max)
    }

    /// Whether the comparison is meaningful. Where rounding decides most numbers, the others may agree by chance.
    pub(super) fn is_telling(self) -> bool {
        self.compared > self.unstable
    }
}

impl Difference {
    /// Whether so few values differ that each may be a near tie.
    pub(super) fn is_sparse(&self) -> bool {
        matches!(self, Self::Elements { count, of, .. } if *count <= 4 + of / 20)
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Type { expected, found } => write!(f, "it is a {found} instead of a {expected}"),
            Self::Elements { count, of, index, values: [expected, found], error } => {
                write!(
                    f,
                    "{count} of {of} values differ; {index:?} is {found} instead of {expected}"
                )?;
                match error.filter(|error| error.is_finite()) {
                    Some(error) => write!(f, ", an error of {error:.1e} of the scale"),
                    None => Ok(()),
                }
            }
        }
    }
}

/// The numbers of a float tensor, or the parts of a complex one.
pub(super) fn floats(tensor: &Tensor) -> Option<Vec<f64>> {
    match tensor.dtype() {
        dtype if dtype.is_complex() => Some(tensor.to_vec::<[f64; 2]>().into_flattened()),
        dtype => dtype.is_float().then(|| tensor.to_vec()),
    }
}

/// How far apart the numbers of two tensors of one type are. Unequal strings are 1 apart.
pub(super) fn distances(expected: &Tensor, found: &Tensor) -> Vec<f64> {
    fn each<T>(a: Vec<T>, b: Vec<T>, distance: impl Fn(T, T) -> f64) -> Vec<f64> {
        a.into_iter().zip(b).map(|(a, b)| distance(a, b)).collect()
    }
    if let Some((a, b)) = floats(expected).zip(floats(found)) {
        // A clamp may turn an infinity into the greatest float.
        let clamped = |x: f64| if x.is_infinite() { f64::from(f32::MAX).copysign(x) } else { x };
        let apart = |a, b| (clamped(a) - clamped(b)).abs();
        each(a, b, |a, b| if apart(a, b).is_nan() { f64::INFINITY } else { apart(a, b) })
    } else if let Some((a, b)) = expected.to_strings().zip(found.to_strings()) {
        each(a, b, |a, b| f64::from(a != b))
    } else if expected.dtype() == DType::U64 {
        each(expected.to_vec(), found.to_vec(), |a: u64, b| a.abs_diff(b) as f64)
    } else {
        each(expected.to_vec(), found.to_vec(), |a: i64, b| a.abs_diff(b) as f64)
    }
}

/// The greatest magnitude, apart from outliers above 1, which would hide errors in the rest.
fn scale(numbers: &[f64]) -> f64 {
    let mut sizes: Vec<_> = numbers.iter().map(|x| x.abs()).filter(|x| x.is_normal()).collect();
    if sizes.is_empty() {
        // Zeros may come out as the rounding errors of numbers near 1.
        return 1e-2;
    }
    let quartile = sizes.len() / 4;
    let limit = (OUTLIER * *sizes.select_nth_unstable_by(quartile, f64::total_cmp).1).max(1.0);
    sizes.into_iter().filter(|&size| size <= limit).fold(0.0, f64::max)
}

/// `tensor` with noise in the last quarter of each fraction. Whole numbers stay, since they may be sizes.
///
/// Equal numbers must stay equal, as in `x == max(x)`. So the noise depends on the number alone, and it
/// ends in a mark, by which a number that is only passed on is left alone. The mark varies with
/// `seed`, so that no number is spared in every run.
pub(super) fn jittered(tensor: &Tensor, seed: u64) -> Option<Tensor> {
    let dtype = tensor.dtype().complex_part().unwrap_or(tensor.dtype());
    let bits = dtype.float_format()?.mantissa_bits;
    let shift = f64::MANTISSA_DIGITS - 1 - bits;
    let last = |count: u32| ((1_u64 << count) - 1) << shift;
    let noisy = last(bits.div_ceil(4));
    let marked = last(bits.div_ceil(12));
    let mark = (seed << shift) & marked;
    let round = |x: f64| match x.is_finite() && x.fract() != 0.0 && x.to_bits() & marked != mark {
        true => {
            let noise = fastrand::Rng::with_seed(x.to_bits().rotate_left(32) ^ seed).u64(..);
            f64::from_bits(x.to_bits() & !noisy | noise & noisy & !marked | mark)
        }
        false => x,
    };
    let rounded: Vec<_> = floats(tensor)?.into_iter().map(round).collect();
    match tensor.dtype().is_complex() {
        true => {
            Tensor::from_values(tensor.dtype(), tensor.sizes(), rounded.as_chunks::<2>().0.to_vec())
        }
        false => Tensor::from_values(dtype, tensor.sizes(), rounded),
    }
    .ok()
}

fn index(mut element: usize, sizes: &[usize]) -> Vec<usize> {
    let mut index = vec![0; sizes.len()];
    for (position, size) in index.iter_mut().zip(sizes).rev() {
        *position = element % size;
        element /= size;
    }
    index
}

fn shown(tensor: &Tensor, element: usize) -> String {
    match (tensor.dtype(), tensor.to_strings()) {
        (_, Some(strings)) => format!("{:?}", String::from_utf8_lossy(&strings[element])),
        (dtype, _) if dtype.is_complex() => format!("{:?}", tensor.to_vec::<[f64; 2]>()[element]),
        (dtype, _) if dtype.is_float() => format!("{:?}", tensor.to_vec::<f32>()[element]),
        (DType::U64, _) => tensor.to_vec::<u64>()[element].to_string(),
        _ => tensor.to_vec::<i64>()[element].to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vector(values: &[f32]) -> Tensor {
        Tensor::vector(DType::F32, values.to_vec())
    }

    fn agree(expected: &[f32], found: &[f32]) -> bool {
        Expected::new(vector(expected)).compare(&vector(found), 1e-4, 0.0).is_ok()
    }

    #[test]
    fn the_tolerance_follows_the_scale() {
        for scale in [1e-12, 1.0, 1e12] {
            assert!(agree(&[scale, 0.0], &[scale * 1.00001, scale * 1e-5]));
            assert!(!agree(&[scale, 0.0], &[scale, scale * 1e-3]));
        }
    }

    #[test]
    fn noise_is_small_and_is_added_once() {
        let exact: Vec<f32> = (0..100).map(|at| at as f32 / 10.0).collect();
        let once = jittered(&vector(&exact), 1).unwrap();
        let noisy = once.to_vec::<f32>();
        assert!(noisy != exact && agree(&exact, &noisy) && noisy[30] == 3.0);
        assert_eq!(jittered(&once, 1).unwrap().to_vec::<f32>(), noisy);
    }

    #[test]
    fn noise_counts_by_its_energy() {
        let expected = Expected::new(vector(&[3.0, 4.0]));
        assert!(expected.is_near(&vector(&[3.0, 5.0]), 0.1));
        for far in [&[3.0, 6.0][..], &[3.0, f32::NAN], &[3.0]] {
            assert!(!expected.is_near(&vector(far), 0.1));
        }
    }

    #[test]
    fn a_mask_hides_no_error() {
        assert!(agree(&[0.5, -1e9, -1e9], &[0.5, -1.00001e9, -1e9]));
        assert!(!agree(&[0.5, -1e9, -1e9], &[0.6, -1e9, -1e9]));
    }

    #[test]
    fn what_is_not_finite_must_not_appear_or_change_sign() {
        assert!(agree(&[1.0, f32::INFINITY, f32::NAN], &[1.0, f32::MAX, 0.0]));
        assert!(!agree(&[1.0, 2.0], &[1.0, f32::NAN]));
        assert!(!agree(&[1.0, f32::INFINITY], &[1.0, f32::NEG_INFINITY]));
    }

    #[test]
    fn only_the_integers_that_rounding_moves_may_differ() {
        let classes = |values: [i64; 3]| Tensor::vector(DType::I64, values.to_vec());
        let mut expected = Expected::new(classes([1, 2, 1 << 60]));
        assert!(expected.compare(&classes([7, 2, 1 << 60]), 1e-4, 0.0).is_err());
        expected.allow(&classes([3, 2, 1 << 60]));
        let agreement = expected.compare(&classes([7, 2, 1 << 60]), 1e-4, 0.0).ok().unwrap();
        assert_eq!((agreement.compared, agreement.unstable), (2, 1));
        assert!(expected.compare(&classes([7, 2, (1 << 60) + 1]), 1e-4, 0.0).is_err());
    }
}
