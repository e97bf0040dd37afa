//! How the runtimes are dated.

use std::fmt;

/// A release of LiteRT, as major, minor and patch number. They are TensorFlow's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Release(pub u16, pub u16, pub u16);

impl Release {
    /// Reads two or three numbers between dots. Files pad them with zero bytes.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = text.trim_end_matches('\0').split('.').map(|number| number.parse().ok());
        match numbers.collect::<Option<Vec<u16>>>()?[..] {
            [major, minor] => Some(Self(major, minor, 0)),
            [major, minor, patch] => Some(Self(major, minor, patch)),
            _ => None,
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// A version of an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Version {
    /// Its number.
    pub number: i32,
    /// The first release that has it.
    pub since: Release,
}

/// A year and a month. TFLite Micro has no releases, so this stands for its source on the first of that month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Month(pub u16, pub u8);

impl Month {
    /// Reads `YYYY-MM`.
    pub fn parse(text: &str) -> Option<Self> {
        let (year, month) = text.split_once('-')?;
        let date = Self(year.parse().ok()?, month.parse().ok()?);
        (year.len() == 4 && (1..=12).contains(&date.1)).then_some(date)
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:02}", self.0, self.1)
    }
}
