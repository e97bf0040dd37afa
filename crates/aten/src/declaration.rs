//! The types of attributes, and what a reader needs to know of an op.

use std::ops::Deref;

use tensorkiln_ir::tensor::{Result, ensure};
use tensorkiln_ir::{Attr, AttrValue};

/// An attribute that is a list of integers, or one that stands for as many as are needed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ints(pub Vec<i64>);

impl Ints {
    /// One integer for each of `count` axes. The empty list stands for `default`.
    pub fn each(&self, count: usize, default: i64) -> Result<Vec<i64>> {
        ensure!(self.len() <= 1 || self.len() == count, "{:?} does not fit {count} axes", self.0);
        let each = match self[..] {
            [] => vec![default; count],
            [one] => vec![one; count],
            _ => self.0.clone(),
        };
        let fits = |number: &i64| (0..=i32::MAX.into()).contains(number);
        ensure!(each.iter().all(fits), "{each:?} is out of range");
        Ok(each)
    }
}

impl Deref for Ints {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &self.0
    }
}

impl AttrValue for Ints {
    fn description() -> String {
        "an integer or an array of integers".to_owned()
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        i64::from_attr(attr).map(|one| vec![one]).or_else(|| Vec::from_attr(attr)).map(Self)
    }

    fn into_attr(self) -> Attr {
        self.0.into_attr()
    }
}

/// An attribute that is a float, or an integer in its place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Real(pub f64);

impl AttrValue for Real {
    fn description() -> String {
        "a number".to_owned()
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        f64::from_attr(attr).or_else(|| Some(i64::from_attr(attr)? as f64)).map(Self)
    }

    fn into_attr(self) -> Attr {
        self.0.into_attr()
    }
}

/// The result's type does not tell in which type the op compares its operands, so a reader converts those.
#[derive(Clone, Copy, Debug)]
pub struct Compares;

/// In PyTorch the op's results share their storage with `x`, so that a write to one changes the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aliases {
    /// They always do.
    Always,
    /// They do if the strides of `x` allow the new shape.
    IfViewable,
    /// They do if they have the type and the strides of `x`.
    IfUnchanged,
}
