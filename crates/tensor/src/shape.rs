use std::fmt;
use std::ops::{Add, Mul};

use smallvec::SmallVec;

use crate::{Error, Result, ensure};

/// The size of one axis, which may be unknown until the model runs.
///
/// Arithmetic saturates, so absurd sizes stay absurd instead of wrapping into plausible ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim(i64);

impl Dim {
    /// A size that is not known.
    pub const UNKNOWN: Dim = Dim(-1);
    /// The size that broadcasts.
    pub const ONE: Dim = Dim(1);

    /// A known size.
    pub fn new(size: usize) -> Dim {
        Dim(i64::try_from(size).unwrap_or(i64::MAX))
    }

    /// Reads the convention of TensorFlow and TFLite, in which a negative size is unknown.
    pub fn from_signed(size: i64) -> Dim {
        Dim(size.max(-1))
    }

    /// The size, or -1 if it is unknown.
    pub fn signed(self) -> i64 {
        self.0
    }

    /// The size, if it is known.
    pub fn get(self) -> Option<usize> {
        usize::try_from(self.0).ok()
    }

    /// The size, for a computation that cannot go on without it.
    pub fn known(self) -> Result<usize> {
        self.get().ok_or(Error::Unknown("the size of an axis"))
    }

    /// Applies `f` to a known size.
    pub fn map(self, f: impl FnOnce(usize) -> usize) -> Dim {
        self.get().map_or(Dim::UNKNOWN, |size| Dim::new(f(size)))
    }

    /// Combines two descriptions of one size.
    pub fn unify(self, other: Dim) -> Result<Dim> {
        let agree = self == other || self == Dim::UNKNOWN || other == Dim::UNKNOWN;
        ensure!(agree, "sizes {self} and {other} must be equal");
        Ok(Dim(self.0.max(other.0)))
    }

    /// Divides by a factor that must leave no remainder.
    pub fn divide(self, factor: usize) -> Result<Dim> {
        let divides = factor > 0 && self.get().is_none_or(|size| size % factor == 0);
        ensure!(divides, "size {self} is not a multiple of {factor}");
        Ok(self.map(|size| size / factor))
    }

    /// The product of `dims`.
    pub fn product(dims: &[Dim]) -> Dim {
        dims.iter().fold(Dim::ONE, |product, &dim| product * dim)
    }

    fn broadcast(self, other: Dim) -> Result<Dim> {
        match (self, other) {
            (Dim::ONE, dim) | (dim, Dim::ONE) => Ok(dim),
            _ => self.unify(other),
        }
    }
}

impl Add for Dim {
    type Output = Dim;

    fn add(self, other: Dim) -> Dim {
        other.get().map_or(Dim::UNKNOWN, |other| self.map(|size| size.saturating_add(other)))
    }
}

impl Mul for Dim {
    type Output = Dim;

    fn mul(self, other: Dim) -> Dim {
        other.get().map_or(Dim::UNKNOWN, |other| self.map(|size| size.saturating_mul(other)))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get() {
            Some(size) => size.fmt(f),
            None => f.write_str("?"),
        }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The sizes of a tensor's axes. Any size may be unknown, and so may their number.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape(Option<SmallVec<[Dim; 4]>>);

impl Shape {
    /// A shape of unknown rank.
    pub const UNRANKED: Shape = Shape(None);

    /// A shape of known rank.
    pub fn new(dims: impl IntoIterator<Item = Dim>) -> Shape {
        Shape(Some(dims.into_iter().collect()))
    }

    /// A fully known shape.
    pub fn of(sizes: &[usize]) -> Shape {
        Shape::new(sizes.iter().copied().map(Dim::new))
    }

    /// A shape of which only the rank is known.
    pub fn of_rank(rank: usize) -> Shape {
        Shape::new(std::iter::repeat_n(Dim::UNKNOWN, rank))
    }

    /// The axes' sizes.
    pub fn dims(&self) -> Result<&[Dim]> {
        self.0.as_deref().ok_or(Error::Unknown("the rank of a tensor"))
    }

    /// The number of axes, if it is known.
    pub fn rank(&self) -> Option<usize> {
        self.0.as_ref().map(SmallVec::len)
    }

    /// Every size, if all are known.
    pub fn sizes(&self) -> Option<Vec<usize>> {
        self.0.as_ref()?.iter().map(|dim| dim.get()).collect()
    }

    /// The number of elements, if every size is known.
    pub fn element_count(&self) -> Option<usize> {
        Dim::product(self.0.as_ref()?).get()
    }

    /// Combines two descriptions of one shape, keeping all that either knows.
    pub fn unify(&self, other: &Shape) -> Result<Shape> {
        let (Some(ours), Some(theirs)) = (&self.0, &other.0) else {
            return Ok(Shape(self.0.clone().or_else(|| other.0.clone())));
        };
        let dims: Result<_> = ours.iter().zip(theirs).map(|(a, &b)| a.unify(b)).collect();
        ensure!(
            ours.len() == theirs.len() && dims.is_ok(),
            "shapes {self} and {other} must be equal"
        );
        Ok(Shape(Some(dims?)))
    }

    /// What holds of a tensor that has either shape.
    pub fn join(&self, other: &Shape) -> Shape {
        match (&self.0, &other.0) {
            (Some(ours), Some(theirs)) if ours.len() == theirs.len() => Shape::new(
                ours.iter().zip(theirs).map(|(&a, &b)| if a == b { a } else { Dim::UNKNOWN }),
            ),
            _ => Shape::UNRANKED,
        }
    }

    /// The shape of an elementwise result, by NumPy's broadcasting rule.
    pub fn broadcast(&self, other: &Shape) -> Result<Shape> {
        let (Some(ours), Some(theirs)) = (&self.0, &other.0) else {
            return Ok(Shape::UNRANKED);
        };
        let (long, short) =
            if ours.len() >= theirs.len() { (ours, theirs) } else { (theirs, ours) };
        let mut dims = long.clone();
        for (dim, &other_dim) in dims.iter_mut().rev().zip(short.iter().rev()) {
            *dim = dim.broadcast(other_dim).map_err(|_| {
                Error::Invalid(format!("shapes {self} and {other} do not broadcast"))
            })?;
        }
        Ok(Shape(Some(dims)))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(dims) => write!(f, "{dims:?}"),
            None => f.write_str("[*]"),
        }
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Resolves an axis that counts from the end when negative.
pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&resolved), "axis {axis} is out of range for rank {rank}");
    Ok(resolved as usize)
}
