//! Widens `f16` and `bf16` computations to `f32`. Each dialect's pass classifies its ops through a
//! [`Widening`].

mod rounding;

use rustc_hash::FxHashSet;

use crate::pass::{Context, PassOption, PassResult};
use crate::tensor::{DType, Term};
use crate::{Attr, Diagnostic, Dialect, Ir, OpId, Use, Value};

/// The option of a pass that calls [`widen_floats`].
pub const KEEP_ROUNDING: PassOption =
    PassOption::flag("keep-rounding", "Still round the values whose rounding decides a result");

/// What rounding means to an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It changes the element type.
    Cast,
    /// It accumulates in an unspecified order, as a convolution does, so its rounding cannot be
    /// reproduced.
    Layer,
    /// It compares its operands.
    Comparison,
    /// It is a step function, such as `floor`, which turns a last bit into a different answer.
    Step,
    /// Its results are exact in the narrow type if its operands are, as for a reshape or a maximum.
    Exact,
    /// It is both `Exact` and a `Step`, as `floor` is.
    ExactStep,
    /// It reads only shapes.
    ShapeQuery,
    /// It computes and rounds.
    Other,
}

/// What [`widen_floats`] needs to know of a dialect.
pub struct Widening {
    /// The dialect whose [cast](Dialect::cast) changes the element type.
    pub dialect: &'static Dialect,
    /// Whether an op means the same, up to rounding, in any float type.
    pub adapts: fn(&Ir, OpId) -> bool,
    /// What rounding means to an op.
    pub role: fn(&Ir, OpId) -> Role,
}

fn is_narrow(ir: &Ir, value: Value) -> bool {
    matches!(ir.ty(value).dtype(), Some(DType::F16 | DType::BF16))
}

/// Computes in `f32` what a mixed-precision function computes in `f16` or `bf16`. The interface keeps its types, and
/// a cast straight there and back still rounds.
pub fn widen_floats(
    ir: &mut Ir,
    function: OpId,
    context: &Context<'_>,
    &Widening { dialect, adapts, role }: &Widening,
) -> PassResult {
    let keeps_rounding = context.options.flag(KEEP_ROUNDING);
    let rounded =
        if keeps_rounding { rounding::decisive(ir, function, role) } else { FxHashSet::default() };
    let mut narrow = Vec::new();
    for op in ir.walk(function) {
        let values = ir.defined_by(op).into_iter();
        narrow.extend(values.filter(|&value| is_narrow(ir, value)).map(|value| (op, value)));
    }
    for (owner, value) in narrow {
        let is_cast = |op| role(ir, op) == Role::Cast;
        let only_rounds = is_cast(owner) && ir.users(value).all(is_cast);
        if only_rounds {
            continue;
        }
        let ty = ir.ty(value);
        let wide = ty.with_element(DType::F32);
        let (adapting, strict): (Vec<Use>, Vec<Use>) =
            ir.uses(value).partition(|used| adapts(ir, used.user));
        let rounds = rounded.contains(&value) && adapts(ir, owner);
        let widened_again = if rounds { adapting.clone() } else { Vec::new() };
        let (converted, cast_to) = if adapts(ir, owner) { (strict, ty) } else { (adapting, wide) };
        if adapts(ir, owner) {
            if let Some(Ok(known)) =
                ir.constant(value).map(|constant| Term::from(constant.clone()).convert(DType::F32))
            {
                let widened =
                    known.tensor().map_err(|error| Diagnostic::from(error).of(ir, owner))?;
                ir.attrs_mut(owner).set("value", Attr::Dense(widened.clone().into()));
            }
            ir.set_type(value, wide);
        }
        if converted.is_empty() && widened_again.is_empty() {
            continue;
        }
        let cast = ir.cast(value, cast_to, Some(dialect));
        converted.into_iter().for_each(|used| ir.set_operand(used, cast));
        if !widened_again.is_empty() {
            let back = ir.cast(cast, wide, Some(dialect));
            widened_again.into_iter().for_each(|used| ir.set_operand(used, back));
        }
    }
    Ok(())
}
