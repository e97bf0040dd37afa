//! Recipes: ordered rules that give each layer a scheme, by its kind and a regular expression for its name.

mod json;

use regex_lite::Regex;

use crate::{Granularity, IoType, Method, Scheme, WeightFormat};

const ANY: &str = "*";
/// What stands for a function's inputs and outputs in place of an op's kind.
const BOUNDARIES: [&str; 2] = ["INPUT", "OUTPUT"];

/// Rules that give each layer a [`Scheme`]. The last that matches wins.
#[derive(Clone, Debug, Default)]
pub struct Recipe(Vec<Rule>);

#[derive(Clone, Debug)]
struct Rule {
    scope: Regex,
    kind: String,
    scheme: Scheme,
    /// Whether a person wrote it, and so expects it to match something.
    is_written: bool,
}

impl Rule {
    /// Whether it is about a function's inputs or outputs.
    fn is_boundary(&self) -> bool {
        BOUNDARIES.contains(&self.kind.as_str())
    }

    fn matches(&self, kind: &str, scope: &str) -> bool {
        (self.kind == ANY || self.kind == kind) && self.scope.is_match(scope)
    }
}

impl Recipe {
    /// One scheme for all layers.
    pub fn of(scheme: Scheme) -> Self {
        Self::default().with(".*", ANY, scheme)
    }

    /// These rules, and after them those of `later`.
    pub fn then(mut self, later: Self) -> Self {
        self.0.extend(later.0);
        self
    }

    /// These rules, but with one scale for the weights of each op of `kind`, or of all ops for `*`.
    pub fn per_tensor(self, kind: &str) -> Self {
        let with_exception = |rule: Rule| {
            let mut own = Rule { is_written: false, ..rule.clone() };
            if own.kind == ANY {
                kind.clone_into(&mut own.kind);
            }
            if let Scheme::Weights { format, .. } | Scheme::Integer { format, .. } = &mut own.scheme
            {
                format.granularity = Granularity::Tensor;
            }
            let applies = kind == ANY || own.kind == kind;
            std::iter::once(rule).chain(applies.then_some(own))
        };
        Self(self.0.into_iter().flat_map(with_exception).collect())
    }

    /// These rules, but where a kernel rounds its input for weights of 8 bits, both are first rotated in runs of `size`.
    pub fn rotated(mut self, size: usize) -> Self {
        for rule in &mut self.0 {
            if let Scheme::Weights {
                format: format @ WeightFormat { bits: 8, .. },
                is_hybrid: true,
                ..
            } = &mut rule.scheme
            {
                format.method = Method::Hadamard(size);
            }
        }
        self
    }

    /// These rules, and one for the layer whose scope is exactly `scope`.
    pub(crate) fn except(self, scope: &str, scheme: Scheme) -> Self {
        self.with(&format!("^{}$", regex_lite::escape(scope)), ANY, scheme)
    }

    fn with(mut self, pattern: &str, kind: &str, scheme: Scheme) -> Self {
        let scope = Regex::new(pattern).expect("our own patterns are valid");
        self.0.push(Rule { scope, kind: kind.to_owned(), scheme, is_written: false });
        self
    }

    /// The scheme of an op of `kind`, such as `CONV_2D`. Its `scope` is the name of each of its results
    /// followed by `;`. A rule about weights alone passes over an op that has none.
    pub fn scheme(&self, kind: &str, scope: &str, has_weights: bool) -> Scheme {
        self.scheme_and_origin(kind, scope, has_weights).0
    }

    /// The [`scheme`](Self::scheme) of an op, and whether a person wrote the rule that gives it.
    pub(crate) fn scheme_and_origin(
        &self,
        kind: &str,
        scope: &str,
        has_weights: bool,
    ) -> (Scheme, bool) {
        let applies = |rule: &&Rule| {
            (has_weights || !matches!(rule.scheme, Scheme::Weights { .. }))
                && rule.matches(kind, scope)
        };
        self.0
            .iter()
            .rfind(applies)
            .map_or((Scheme::Float, false), |rule| (rule.scheme, rule.is_written))
    }

    /// Whether some rule asks for activations that are integers.
    pub fn has_integers(&self) -> bool {
        self.0.iter().any(|rule| rule.scheme.activation_bits().is_some())
    }

    /// What the rules for `INPUT` and for `OUTPUT` ask of those.
    pub fn io_types(&self) -> [IoType; 2] {
        BOUNDARIES.map(|kind| {
            let last = self.0.iter().rfind(|rule| rule.kind == kind);
            match last.and_then(|rule| rule.scheme.activation_bits()) {
                None => IoType::Float32,
                Some(8) => IoType::Int8,
                Some(_) => IoType::Int16,
            }
        })
    }

    /// These rules, with those that say `io_types`. Without them ai-edge-quantizer would let `*` decide.
    pub(crate) fn with_io_types(mut self, io_types: [IoType; 2]) -> Self {
        self.0.retain(|rule| !rule.is_boundary());
        BOUNDARIES.into_iter().zip(io_types).fold(self, |recipe, (kind, io_type)| {
            let integers = io_type.storage().map(|storage| Scheme::integer(storage.bits));
            recipe.with(".*", kind, integers.unwrap_or(Scheme::Float))
        })
    }

    /// A remark on each rule that matches none of `layers`, which are kinds with scopes.
    pub(crate) fn idle_rules<'a>(
        &self,
        layers: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    ) -> Vec<String> {
        let matches = |rule: &Rule| layers.clone().any(|(kind, scope)| rule.matches(kind, scope));
        let is_general =
            |rule: &Rule| rule.is_boundary() || rule.kind == ANY && rule.scope.as_str() == ".*";
        let idle =
            self.0.iter().filter(|rule| rule.is_written && !is_general(rule) && !matches(rule));
        idle.map(|rule| {
            format!(
                "the recipe's rule for {:?} in {:?} matches no layer",
                rule.kind,
                rule.scope.as_str()
            )
        })
        .collect()
    }
}
