//! Portable artifacts: bytecode in VHLO, the copy of StableHLO in which no op ever changes.
//!
//! VHLO never appears as IR here. With its dialect registered, an artifact of any version reads as
//! StableHLO, and [`encode`] writes StableHLO for a chosen version.

mod attrs;
mod history;
mod ops;
mod types;

use std::fmt;
use std::str::FromStr;

use tensorkiln_ir::bytecode::{Codec, Encoded, Error, Result};
use tensorkiln_ir::{Diagnostic, Diagnostics, Dialect, Ir};

/// The `vhlo` dialect.
pub static DIALECT: Dialect =
    Dialect { allows_undeclared_ops: true, bytecode: Some(&CODEC), ..Dialect::named("vhlo") };

static CODEC: Codec = Codec {
    check_producer,
    read_attr: attrs::read,
    read_type: types::read,
    properties: ops::properties,
    upgrade: ops::upgrade,
    write_attr: Some(attrs::write),
    write_type: Some(types::write),
};

const PRODUCER: &str = "StableHLO_v";

/// A release of StableHLO, as major and minor number. Patch releases change nothing in artifacts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32, u32);

impl Version {
    /// The first release with portable artifacts.
    pub const OLDEST: Self = Self(0, 9);
    /// The last release that is known.
    pub const NEWEST: Self = Self(1, 20);
}

/// The default has every op and type that exporters emit, and JAX has read it since early 2025.
impl Default for Version {
    fn default() -> Self {
        Self(1, 10)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.0", self.0, self.1)
    }
}

fn parse_version(text: &str) -> Option<Version> {
    match text.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?[..] {
        [major, minor] | [major, minor, _] => Some(Version(major, minor)),
        _ => None,
    }
}

/// Text that is not a known version.
#[derive(Debug, thiserror::Error)]
#[error("the versions of StableHLO go from {} to {}", Version::OLDEST, Version::NEWEST)]
#[non_exhaustive]
pub struct UnknownVersion;

impl FromStr for Version {
    type Err = UnknownVersion;

    fn from_str(text: &str) -> Result<Self, UnknownVersion> {
        parse_version(text)
            .filter(|version| (Self::OLDEST..=Self::NEWEST).contains(version))
            .ok_or(UnknownVersion)
    }
}

fn check_producer(producer: &str) -> Result<()> {
    match producer.strip_prefix(PRODUCER).and_then(parse_version) {
        Some(found) if found > Version::NEWEST => Err(Error::TooNew {
            what: "StableHLO",
            found: found.to_string(),
            known: Version::NEWEST.to_string(),
        }),
        _ => Ok(()),
    }
}

/// Encodes a verified program of StableHLO ops as an artifact that `version` and all later ones read.
pub fn encode(ir: &Ir, version: Version) -> Result<Encoded, Diagnostics> {
    let mut versioned = ir.clone();
    let errors = ir.walk(ir.root()).into_iter().skip(1).filter_map(|op| {
        let why = ops::downgrade(&mut versioned, op, version).err()?;
        Some(why.context(format!("cannot be written for StableHLO {version}")).of(ir, op))
    });
    Diagnostics::check(errors.collect::<Vec<Diagnostic>>())?;
    Ok(Encoded::of(&versioned, &format!("{PRODUCER}{version}"))?)
}
