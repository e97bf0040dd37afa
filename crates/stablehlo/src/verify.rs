//! The rules that all ops share. Most of an op's constraints are in its definition, which is run
//! here on the operands' types: inference doubles as verification.

use tensorkiln_ir::tensor::{DType, Error, Shape, Term};
use tensorkiln_ir::{BlockId, Ir, OpId, RegionId, Semantics, Traits, Type, Value, Verifier, check};

use crate::{Accuracy, AccuracyMode, Return};

/// The element types that an op's first operand may have. Quantized elements count as floats.
#[derive(Clone, Copy)]
pub(crate) struct Takes(&'static str, fn(DType) -> bool);

impl Takes {
    pub(crate) const ANY: Self = Self("anything", |_| true);
    pub(crate) const NUMBERS: Self = Self("numbers", |dtype| dtype != DType::Bool);
    pub(crate) const SIGNED: Self =
        Self("numbers with a sign", |dtype| dtype != DType::Bool && !dtype.is_unsigned());
    pub(crate) const BITS: Self =
        Self("booleans or integers", |dtype| dtype.integer_range().is_some());
    pub(crate) const INTEGERS: Self = Self("integers", DType::is_integer);
    pub(crate) const FLOATS: Self = Self("floats", DType::is_float);
    pub(crate) const INEXACT: Self =
        Self("floats or complex numbers", |dtype| dtype.is_float() || dtype.is_complex());
}

/// The positions of the operands of an elementwise op that may be scalars. The others need one shape.
pub(crate) struct MayBeScalar(pub(crate) &'static [usize]);

pub(crate) fn any_op(v: &Verifier<'_>, op: OpId) -> Result<(), String> {
    for &region in v.regions(op) {
        let ends_well = only_block(v, region)
            .and_then(|body| v.last_op(body))
            .is_some_and(|last| v.is::<Return>(last));
        check!(ends_well, "needs regions of one block that ends in 'stablehlo.return'");
    }
    if v.interface::<dyn Semantics>(op).is_none() {
        return Ok(());
    }
    let operands = v.operands(op);
    let results = v.results(op);
    for ty in v.types(operands).into_iter().chain(v.types(results)) {
        check!(ty.shape().is_some(), "works on tensors, not on {ty}");
    }
    crate::quantized::verify(v, op)?;
    check_accuracy(v, op)?;
    if let (Some(Takes(kinds, accepts)), Some(&first)) = (v.def(op).get(), operands.first()) {
        let element = v.ty(first).element();
        check!(element.expressed().dtype().is_some_and(accepts), "takes {kinds}, not {element}");
    }
    if v.has(op, Traits::ELEMENTWISE) {
        check_shapes_match(v, op)?;
    }
    check_inferred_types(v, op)
}

fn check_accuracy(ir: &Ir, op: OpId) -> Result<(), String> {
    let Some(Accuracy { atol, rtol, ulps, mode }) = ir.attrs(op).get("result_accuracy") else {
        return Ok(());
    };
    let tolerances = [atol, rtol, ulps as f64];
    let is_sound = if mode == AccuracyMode::Tolerance {
        tolerances.iter().all(|&tolerance| tolerance >= 0.0)
    } else {
        tolerances == [0.0; 3]
    };
    check!(is_sound, "needs tolerances that are not negative, and only with the mode TOLERANCE");
    Ok(())
}

fn check_shapes_match(ir: &Ir, op: OpId) -> Result<(), String> {
    let exempt = ir.def(op).get().map_or(&[][..], |MayBeScalar(positions)| positions);
    let mut common = Shape::UNRANKED;
    for (at, ty) in ir.types(ir.operands(op)).into_iter().enumerate() {
        if let Some(shape) =
            ty.shape().filter(|shape| !exempt.contains(&at) || shape.rank() != Some(0))
        {
            common = common.unify(shape).map_err(|why| format!("does not broadcast: {why}"))?;
        }
    }
    Ok(())
}

fn check_inferred_types(ir: &Ir, op: OpId) -> Result<(), String> {
    // Lists of sizes are read. Data is not, since verifying must not compute.
    let lists_sizes = |value: Value| {
        !ir.has(op, Traits::ELEMENTWISE) && ir.regions(op).is_empty() && is_short_list(ir.ty(value))
    };
    let operand = |value| match ir.constant(value).filter(|_| lists_sizes(value)) {
        Some(sizes) => Ok(Term::from(sizes.clone())),
        None => ir.ty(value).stored().term(),
    };
    let inferred = match ir.evaluate(op, operand) {
        Ok(terms) => terms,
        Err(Error::Invalid(why)) => return Err(format!("is not valid: {why}")),
        Err(_) => return Ok(()),
    };
    for (term, declared) in inferred.iter().zip(ir.types(ir.results(op))) {
        let fits = declared.stored().term().is_ok_and(|stored| {
            stored.dtype() == term.dtype() && stored.with_shape(term.shape()).is_ok()
        });
        check!(fits, "gives {}, not {declared}", Type::from(term));
    }
    Ok(())
}

fn is_short_list(ty: Type) -> bool {
    ty.term().is_ok_and(|term| {
        term.dtype().is_integer()
            && term.dims_array::<1>().is_ok_and(|[n]| n.get() <= Some(Term::MAX_PARTIAL))
    })
}

pub(crate) fn only_block(ir: &Ir, region: RegionId) -> Option<BlockId> {
    let &[block] = ir.blocks(region) else { return None };
    Some(block)
}

/// Fails unless the two lists of types are compatible.
pub(crate) fn check_types(what: &str, found: &[Type], wanted: &[Type]) -> Result<(), String> {
    let expressed = |types: &[Type]| types.iter().map(|ty| ty.expressed()).collect::<Vec<_>>();
    let fits = Type::unify_all(&expressed(found), &expressed(wanted)).is_some();
    check!(fits, "needs {what} of {wanted:?}, but has {found:?}");
    Ok(())
}

/// Fails unless `region` is a block from `arguments` to `results`.
pub(crate) fn check_region(
    ir: &Ir,
    region: RegionId,
    arguments: &[Type],
    results: &[Type],
) -> Result<(), String> {
    let body = only_block(ir, region).ok_or("needs regions of one block")?;
    check_types("a region with arguments", &ir.types(ir.arguments(body)), arguments)?;
    check_types("a region with results", &ir.types(ir.yielded(body)), results)
}
