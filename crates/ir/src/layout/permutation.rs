//! Permutations of axes.

use crate::tensor::Shape;
use crate::{Type, TypeKind};

/// A reordering of axes. Axis `i` of the outcome is axis `self.axes()[i]` of the original.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Permutation(Vec<usize>);

impl Permutation {
    /// `None` unless `axes` has each number below its length once.
    pub fn new<T: TryInto<usize>>(axes: impl IntoIterator<Item = T>) -> Option<Self> {
        let axes = axes.into_iter().map(|axis| axis.try_into().ok());
        let axes: Vec<usize> = axes.collect::<Option<_>>()?;
        let mut sorted = axes.clone();
        sorted.sort_unstable();
        Self(sorted).is_identity().then_some(Self(axes))
    }

    /// The permutation that moves none of `rank` axes.
    pub(crate) fn identity(rank: usize) -> Self {
        Self((0..rank).collect())
    }

    /// This permutation followed by `next`, which must have its rank.
    pub fn then(&self, next: &Self) -> Self {
        Self(next.0.iter().map(|&axis| self.0[axis]).collect())
    }

    /// Where each axis comes from.
    pub fn axes(&self) -> &[usize] {
        &self.0
    }

    /// Whether every axis stays.
    pub fn is_identity(&self) -> bool {
        self.0.iter().copied().eq(0..self.0.len())
    }

    /// The permutation that undoes this one. Its axes say where each axis goes.
    pub fn inverse(&self) -> Self {
        let mut places = vec![0; self.0.len()];
        self.0.iter().enumerate().for_each(|(place, &axis)| places[axis] = place);
        Self(places)
    }

    /// How the other axes are reordered once the axes `dropped` of the original are gone.
    pub fn without(&self, dropped: &[usize]) -> Self {
        let kept = self.0.iter().filter(|axis| !dropped.contains(axis));
        let renumbered = |&axis: &usize| (0..axis).filter(|lower| !dropped.contains(lower)).count();
        Self(kept.map(renumbered).collect())
    }

    /// Reorders a list, if it has an entry per axis.
    pub fn apply<T: Clone>(&self, per_axis: &[T]) -> Option<Vec<T>> {
        (per_axis.len() == self.0.len())
            .then(|| self.0.iter().map(|&axis| per_axis[axis].clone()).collect())
    }

    /// The type of a transposed tensor. `None` for another rank, or if more than the shape would
    /// have to change.
    pub fn apply_to_type(&self, ty: Type) -> Option<Type> {
        let TypeKind::Tensor { shape, element, encoding: None } = ty.kind() else { return None };
        if ty.quantization().is_some_and(|scales| scales.axis.is_some() || scales.blocks.is_some())
        {
            return None;
        }
        let Ok(dims) = shape.dims() else { return Some(ty) };
        Some(Type::tensor(Shape::new(self.apply(dims)?), *element))
    }
}
