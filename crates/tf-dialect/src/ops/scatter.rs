//! `GatherNd` and the scatters that mirror it, with their policy on indices out of range.

use tensorkiln_ir::tensor::{Binary, Comparison, Tensor, Unary};

use super::prelude::*;

/// What `bad_indices_policy` asks for.
#[derive(PartialEq)]
enum Policy {
    /// An error on TensorFlow's CPU. A converted file checks only the flat position.
    Default,
    Error,
    Ignore,
}

impl Policy {
    fn named(name: Option<&str>) -> Result<Self> {
        match name {
            None | Some("" | "DEFAULT") => Ok(Self::Default),
            Some("ERROR") => Ok(Self::Error),
            Some("IGNORE") => Ok(Self::Ignore),
            Some(other) => Err(Error::Invalid(format!("{other:?} is no bad_indices_policy"))),
        }
    }
}

/// Index vectors along a last axis, with a bounds check against the axes that they address.
struct Checked {
    indices: Term,
    sizes: Term,
    /// Keeps the last axis, with size 1.
    is_inside: Term,
}

impl Checked {
    /// `None` if there is nothing to check.
    fn of(x: &Term, indices: &Term, policy: &Policy) -> Result<Option<Self>> {
        if *policy == Policy::Default || indices.dim(-1)?.known()? == 0 {
            return Ok(None);
        }
        let indices = indices.to_index()?;
        let addressed = x.dims()?.iter().take(indices.dim(-1)?.known()?);
        let sizes = Vec::from_iter(addressed.map(|&dim| Term::of_size(indices.dtype(), dim)));
        let sizes = Term::stack(&sizes, 0)?;
        let fits = indices.is_above(-1.0)?.and(&indices.compare(Comparison::Less, &sizes)?)?;
        let is_inside = fits.reduce(Binary::And, &[indices.axis(-1)?], true)?;
        Ok(Some(Self { indices, sizes, is_inside }))
    }

    /// The indices, with `substitute` for each vector that is out of range.
    fn or(&self, substitute: &Term) -> Result<Term> {
        self.is_inside.select(&self.indices, substitute)
    }
}

fn gather(m: &Math, params: &Term, indices: &Term, policy: Option<&str>) -> Result<Term> {
    let policy = Policy::named(policy)?;
    let Some(checked) = Checked::of(params, indices, &policy)? else {
        return params.gather_nd(&m.checked_vectors(indices, params.dims()?)?);
    };
    // Kernels check only the flat position, which an index that is past one axis may pass.
    if policy == Policy::Error {
        return params.gather_nd(&checked.or(&checked.sizes)?);
    }
    let found = params.gather_nd(&checked.or(&checked.indices.integer(0))?)?;
    let places = Vec::from_iter(0..indices.axis(-1)?);
    let is_inside = checked.is_inside.squeeze(&[-1])?.spread(&places, found.rank()?)?;
    is_inside.select(&found, &found.literal(0.0))
}

fn scatter(
    m: &Math,
    [tensor, indices, updates]: [&Term; 3],
    function: Option<Binary>,
    policy: Option<&str>,
) -> Result<Term> {
    let policy = Policy::named(policy)?;
    let indices = match Checked::of(tensor, indices, &policy)? {
        None => m.checked_vectors(indices, tensor.dims()?)?,
        Some(checked) if policy == Policy::Error => checked.or(&checked.sizes)?,
        Some(checked) => {
            // These add up to the row -1, whose updates are skipped.
            let mut nowhere = vec![0_i64; indices.dim(-1)?.known()? - 1];
            nowhere.push(-1);
            checked.or(&Tensor::vector(checked.indices.dtype(), nowhere).into())?
        }
    };
    tensor.scatter_nd(&indices, updates, function)
}

formulas! { OPS, "tf.", m;
    /// The slices whose leading positions the last axis of `indices` gives.
    #[op(with = of_attr!("Tparams"))]
    GatherNd(params, indices) { bad_indices_policy: Option<String> } =
        gather(m, params, indices, bad_indices_policy.as_deref());
    /// Sums `updates` into zeros, where [`GatherNd`] would read them.
    ScatterNd(indices, updates, shape) { bad_indices_policy: Option<String> } = {
        let zeros = updates.literal(0.0).broadcast_to(&shape.to_dims()?)?;
        scatter(m, [&zeros, indices, updates], Some(Binary::Add), bad_indices_policy.as_deref())
    };
    /// Replaces the slices that [`GatherNd`] would read.
    TensorScatterUpdate(tensor, indices, updates) { bad_indices_policy: Option<String> } =
        scatter(m, [tensor, indices, updates], None, bad_indices_policy.as_deref());
    /// Adds to the slices that [`GatherNd`] would read.
    TensorScatterAdd(tensor, indices, updates) { bad_indices_policy: Option<String> } =
        scatter(m, [tensor, indices, updates], Some(Binary::Add), bad_indices_policy.as_deref());
    /// Subtracts from the slices that [`GatherNd`] would read.
    TensorScatterSub(tensor, indices, updates) { bad_indices_policy: Option<String> } =
        scatter(m, [tensor, indices, &updates.unary(Unary::Neg)?], Some(Binary::Add), bad_indices_policy.as_deref());
    /// Lowers the slices that [`GatherNd`] would read to `updates`.
    TensorScatterMin(tensor, indices, updates) { bad_indices_policy: Option<String> } =
        scatter(m, [tensor, indices, updates], Some(Binary::Min), bad_indices_policy.as_deref());
    /// Raises the slices that [`GatherNd`] would read to `updates`.
    TensorScatterMax(tensor, indices, updates) { bad_indices_policy: Option<String> } =
        scatter(m, [tensor, indices, updates], Some(Binary::Max), bad_indices_policy.as_deref());
}
