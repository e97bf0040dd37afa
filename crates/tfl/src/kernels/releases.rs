//! Version numbers: LiteRT's releases, op versions, and the months that date TFLite Micro.

use std::fmt;

use tensorkiln_ir::{Attrs, Ir};

use crate::{METADATA, RUNTIME};

macro_rules! dates {
    ($kind:ident: $($name:ident $numbers:tt),* $(,)?) => {$(
        #[doc = concat!("`", stringify!($kind $numbers), "`.")]
        pub const $name: $kind = $kind $numbers;
    )*};
}

dates! { Release:
    V1_5(1, 5, 0), V1_6(1, 6, 0), V1_7(1, 7, 0), V1_8(1, 8, 0), V1_9(1, 9, 0), V1_10(1, 10, 0),
    V1_10_1(1, 10, 1), V1_11(1, 11, 0), V1_12(1, 12, 0), V1_13(1, 13, 0), V1_13_1(1, 13, 1),
    V1_14(1, 14, 0), V1_15(1, 15, 0), V2_0(2, 0, 0), V2_1(2, 1, 0), V2_2(2, 2, 0), V2_3(2, 3, 0),
    V2_4(2, 4, 0), V2_5(2, 5, 0), V2_6(2, 6, 0), V2_7(2, 7, 0), V2_8(2, 8, 0), V2_9(2, 9, 0),
    V2_10(2, 10, 0), V2_11(2, 11, 0), V2_12(2, 12, 0), V2_13(2, 13, 0), V2_14(2, 14, 0),
    V2_15(2, 15, 0), V2_16(2, 16, 0), V2_17(2, 17, 0), V2_18(2, 18, 0), V2_20(2, 20, 0),
    V2_21(2, 21, 0),
}

dates! { Month:
    MAY_2024(2024, 5), JUN_2024(2024, 6), OCT_2024(2024, 10), APR_2025(2025, 4), JUL_2025(2025, 7),
    AUG_2025(2025, 8), SEP_2025(2025, 9), DEC_2025(2025, 12), FEB_2026(2026, 2), MAR_2026(2026, 3),
}

/// A release of LiteRT, as major, minor and patch number. They are TensorFlow's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Release(pub u16, pub u16, pub u16);

impl Release {
    /// The runtime that the file from which `ir` was read asks for.
    pub fn stated_by(ir: &Ir) -> Option<Self> {
        Self::parse(&ir.attrs(ir.root()).get::<Attrs>(METADATA)?.get::<String>(RUNTIME)?)
    }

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
