//! Shapes, ranked or unranked, with unification and broadcasting.

use std::fmt;

use smallvec::SmallVec;

use crate::{Dim, Error, Result, ensure};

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

    /// This shape with each [symbolic](Dim::symbol) size merely unknown.
    pub fn without_symbols(self) -> Shape {
        Shape(self.0.map(|dims| dims.iter().map(|dim| Dim::from_signed(dim.signed())).collect()))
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
