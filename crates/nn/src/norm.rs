//! Layer, RMS, group and instance normalization, which differ only in their axes and their centre.

use tensorkiln_ir::op::OpList;
use tensorkiln_ir::tensor::{Result, Term, Unary};
use tensorkiln_ir::{Attr, Location, LocationKind, Math, Op, Semantics, Terms, Value, ops};

pub(crate) const OPS: OpList = ops![Norm];

/// `d * rsqrt(mean(d²) + epsilon) * gain + offset`, with the mean taken along `axes`.
#[derive(Clone, Debug, Op)]
#[op(name = "nn.norm", pure, implements(Semantics))]
pub struct Norm {
    /// What is normalized. A group norm takes a view in which each group has an axis.
    pub input: Value,
    /// A factor that broadcasts to the input.
    pub gain: Option<Value>,
    /// A shift that broadcasts to the input.
    pub offset: Option<Value>,
    /// The axes that each mean runs along.
    pub axes: Vec<i64>,
    /// Whether `d` is the input less its mean. In an RMS norm it is the input itself.
    pub centered: bool,
    /// Keeps the root away from zero.
    pub epsilon: f32,
}

impl Norm {
    /// The factor `rsqrt(mean(d²) + epsilon)`, with `d` before it.
    pub fn parts(x: &Term, axes: &[usize], centered: bool, epsilon: f64) -> Result<[Term; 2]> {
        let deviations = if centered { x.sub(&x.mean(axes, true)?)? } else { x.clone() };
        let variance = deviations.square()?.mean(axes, true)?;
        Ok([deviations, variance.offset(epsilon)?.unary(Unary::Rsqrt)?])
    }
}

impl Semantics for Norm {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.input];
        let [deviations, factor] =
            Self::parts(x, &x.axes(&self.axes)?, self.centered, self.epsilon.into())?;
        let mut y = deviations.mul(&factor)?;
        if let Some(gain) = self.gain {
            y = y.mul(&m[gain])?;
        }
        if let Some(offset) = self.offset {
            y = y.add(&m[offset])?;
        }
        Ok(y.into())
    }
}

/// Where the steps of a raised [`Norm`] came from. Recipes and statistics know those steps by name, so a
/// back end that spells the norm out gives each its location back.
#[derive(Clone, Debug)]
pub struct NormLocations {
    /// `mean(x)`
    pub mean: Location,
    /// `d`
    pub deviations: Location,
    /// `d²`
    pub squares: Location,
    /// `mean(d²)`
    pub variance: Location,
    /// `mean(d²) + epsilon`
    pub padded: Location,
    /// Its reciprocal root.
    pub factor: Location,
    /// The last step.
    pub result: Location,
}

/// Marks a fused location as one of these.
const METADATA: &str = "nn.norm";

impl From<NormLocations> for Location {
    fn from(steps: NormLocations) -> Self {
        let NormLocations { mean, deviations, squares, variance, padded, factor, result } = steps;
        let parts = vec![mean, deviations, squares, variance, padded, factor, result];
        LocationKind::Fused { parts, metadata: Some(METADATA.into()) }.into()
    }
}

impl From<&Location> for NormLocations {
    /// The steps of a norm that was never spelled out all have its own location.
    fn from(whole: &Location) -> Self {
        let parts = match whole.kind() {
            Some(LocationKind::Fused { parts, metadata })
                if metadata.as_ref().and_then(Attr::as_str) == Some(METADATA) =>
            {
                &parts[..]
            }
            _ => &[],
        };
        let [mean, deviations, squares, variance, padded, factor, result] =
            std::array::from_fn(|at| parts.get(at).unwrap_or(whole).clone());
        Self { mean, deviations, squares, variance, padded, factor, result }
    }
}
