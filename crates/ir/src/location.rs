//! Source locations of ops.

use std::fmt;
use std::sync::Arc;

use crate::{Attr, intern};

/// The origin of an op: a line of text, a node of a graph, or a combination. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location(Option<Arc<Node>>);

#[derive(Debug, PartialEq, Eq)]
struct Node {
    kind: LocationKind,
    depth: u32,
    /// How many locations it is made of, with shared ones counted each time.
    parts: u32,
}

/// A larger location keeps only its name and position. So whatever is inlined or shared, looking
/// through one is quick, and its text can be read again.
const MAX_DEPTH: u32 = 60;
const MAX_PARTS: u32 = 4096;

/// The forms that a known [`Location`] takes.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LocationKind {
    /// A position in a text file, counted from 1.
    File {
        /// The file's name.
        file: &'static str,
        /// The line.
        line: u32,
        /// The column.
        column: u32,
    },
    /// A named thing, such as a TensorFlow node.
    Name {
        /// Its name.
        name: Box<str>,
        /// Where it came from, if that is known.
        within: Location,
    },
    /// Code that was inlined.
    CallSite {
        /// Where the code was.
        callee: Location,
        /// The call that it replaced.
        caller: Location,
    },
    /// Several origins at once.
    Fused {
        /// The origins.
        parts: Vec<Location>,
        /// Anything that a tool noted with them.
        metadata: Option<Attr>,
    },
}

impl Location {
    /// No known origin.
    pub const UNKNOWN: Self = Self(None);

    /// A position in a text file.
    pub fn file(file: &str, line: u32, column: u32) -> Self {
        LocationKind::File { file: intern(file), line, column }.into()
    }

    /// The innermost line of a Python traceback that is not PyTorch's own, or else the innermost.
    pub fn of_traceback(traceback: &str) -> Self {
        let mut frames = traceback.lines().rev().filter_map(|text| {
            let (file, rest) =
                text.trim_start().strip_prefix("File \"")?.split_once("\", line ")?;
            Some((file, rest.split(',').next()?.parse().ok()?))
        });
        let is_users =
            |(file, _): &(&str, u32)| !file.split(['/', '\\']).any(|folder| folder == "torch");
        let frame = frames.clone().find(is_users).or_else(|| frames.next());
        frame.map_or(Self::UNKNOWN, |(file, line)| Self::file(file, line, 0))
    }

    /// A named thing, such as a TensorFlow node.
    pub fn named(name: &str) -> Self {
        LocationKind::Name { name: name.into(), within: Self::UNKNOWN }.into()
    }

    /// What is written out for the name of a `file`. An absolute path, in the form of any system, would
    /// give away the folders of the machine that made the model, so only its last part is kept.
    pub(crate) fn without_folders(file: &str) -> &str {
        const SEPARATORS: [char; 2] = ['/', '\\'];
        let after_drive = file.split_once(':').map_or("", |(_, rest)| rest);
        match file.starts_with(SEPARATORS) || after_drive.starts_with(SEPARATORS) {
            true => file.rsplit(SEPARATORS).next().unwrap_or(file),
            false => file,
        }
    }

    /// This location after inlining at `caller`.
    pub fn called_from(&self, caller: &Self) -> Self {
        match (&self.0, &caller.0) {
            (None, _) => caller.clone(),
            (_, None) => self.clone(),
            _ => LocationKind::CallSite { callee: self.clone(), caller: caller.clone() }.into(),
        }
    }

    /// This location under another name, at the same line.
    pub fn renamed(&self, name: &str) -> Self {
        let within = self.position().map(|(file, line, column)| Self::file(file, line, column));
        LocationKind::Name { name: name.into(), within: within.unwrap_or_default() }.into()
    }

    /// The innermost line for a report, as in `resnet.py:153`.
    pub fn line(&self) -> Option<String> {
        self.position().map(|(file, line, _)| format!("{}:{line}", Self::without_folders(file)))
    }

    /// The form of this location, unless it is unknown.
    pub fn kind(&self) -> Option<&LocationKind> {
        self.0.as_ref().map(|node| &node.kind)
    }

    /// The innermost name, which for an imported op is that of its node.
    pub fn name(&self) -> Option<&str> {
        match self.kind()? {
            LocationKind::File { .. } => None,
            LocationKind::Name { name, .. } => Some(name),
            LocationKind::CallSite { callee, caller } => callee.name().or_else(|| caller.name()),
            // TensorFlow puts the op's type first and the node's name last.
            LocationKind::Fused { parts, .. } => parts.iter().rev().find_map(Self::name),
        }
    }

    /// The innermost file, line and column.
    pub fn position(&self) -> Option<(&'static str, u32, u32)> {
        match self.kind()? {
            LocationKind::File { file, line, column } => Some((file, *line, *column)),
            LocationKind::Name { within, .. } => within.position(),
            LocationKind::CallSite { callee, caller } => {
                callee.position().or_else(|| caller.position())
            }
            LocationKind::Fused { parts, .. } => parts.iter().find_map(Self::position),
        }
    }
}

impl From<LocationKind> for Location {
    fn from(kind: LocationKind) -> Self {
        let mut depth = 1;
        let mut parts = 1_u32;
        let mut count = |inner: &Self| {
            if let Some(node) = &inner.0 {
                depth = depth.max(node.depth + 1);
                parts = parts.saturating_add(node.parts);
            }
        };
        match &kind {
            LocationKind::File { .. } => {}
            LocationKind::Name { within, .. } => count(within),
            LocationKind::CallSite { callee, caller } => {
                [callee, caller].into_iter().for_each(count)
            }
            LocationKind::Fused { parts, .. } => parts.iter().for_each(count),
        }
        let whole = Self(Some(Arc::new(Node { kind, depth, parts })));
        if depth <= MAX_DEPTH && parts <= MAX_PARTS {
            return whole;
        }
        let within = whole.position().map(|(file, line, column)| Self::file(file, line, column));
        match (whole.name(), within.unwrap_or_default()) {
            (Some(name), within) => LocationKind::Name { name: name.into(), within }.into(),
            (None, within) => within,
        }
    }
}

/// The short form for messages. It is empty when nothing is known.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.position(), self.name()) {
            // Columns count from 1, so this one is not known.
            (Some((file, line, 0)), Some(name)) => write!(f, "{file}:{line}: node {name:?}"),
            (Some((file, line, column)), Some(name)) => {
                write!(f, "{file}:{line}:{column}: node {name:?}")
            }
            (Some((file, line, column)), None) => write!(f, "{file}:{line}:{column}"),
            (None, Some(name)) => write!(f, "node {name:?}"),
            (None, None) => Ok(()),
        }
    }
}
