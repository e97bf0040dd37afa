//! Process-wide interning, which makes types and names `Copy` and free of any context.

use std::any::Any;
use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashSet};

pub(crate) struct Interner<T: ?Sized + 'static>(Mutex<FxHashSet<&'static T>>);

impl<T: ?Sized + Hash + Eq> Interner<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(FxHashSet::with_hasher(FxBuildHasher)))
    }

    pub(crate) fn intern(&self, value: impl Borrow<T> + Into<Box<T>>) -> &'static T {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&found) = known.get(value.borrow()) {
            return found;
        }
        let leaked: &'static T = Box::leak(value.into());
        known.insert(leaked);
        leaked
    }
}

/// Interns `name`. The copy is never freed, so use this for names and not for data.
pub fn intern(name: &str) -> &'static str {
    static NAMES: Interner<str> = Interner::new();
    NAMES.intern(name)
}

/// Equality and hashing behind `dyn`. Every `Eq + Hash` type has it.
pub trait DynValue: Any + Send + Sync {
    /// Whether `other` is of this type and equal.
    fn dyn_eq(&self, other: &dyn Any) -> bool;
    /// Feeds this value to `state`.
    fn dyn_hash(&self, state: &mut dyn Hasher);
}

impl<T: Any + Send + Sync + Eq + Hash> DynValue for T {
    fn dyn_eq(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn dyn_hash(&self, mut state: &mut dyn Hasher) {
        self.hash(&mut state);
    }
}

/// Implements `Eq` and `Hash` for the trait object of a subtrait of [`DynValue`].
macro_rules! compare_by_value {
    ($object:ty) => {
        impl PartialEq for $object {
            fn eq(&self, other: &Self) -> bool {
                self.dyn_eq(other)
            }
        }

        impl Eq for $object {}

        impl std::hash::Hash for $object {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.dyn_hash(state);
            }
        }
    };
}
pub(crate) use compare_by_value;
