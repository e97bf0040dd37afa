//! The lattice of types for shape inference: one type is below another if it is more refined.

use crate::Type;
use crate::dialects::tf_type::TfType;

/// `declared` with what `inferred` adds to its shape and to what its handles hold. A contradiction
/// is left for whoever has to run the op.
pub fn meet(declared: Type, inferred: Type) -> Type {
    if declared == inferred {
        return declared;
    }
    let element = meet_elements(declared, inferred);
    declared.with_element(element).unify(inferred.with_element(element)).unwrap_or(declared)
}

/// The element type of [`meet`].
pub fn meet_elements(declared: Type, inferred: Type) -> Type {
    let declared = declared.element();
    let inferred = inferred.element();
    let elements = |held: &[Type]| Vec::from_iter(held.iter().map(|ty| ty.element()));
    match (declared.downcast(), inferred.downcast()) {
        // An importer that did not know what a list holds has put anything there.
        (Some(TfType::Variant(old)), Some(TfType::Variant(new)))
            if !new.is_empty() && Type::unify_all(&elements(old), &elements(new)).is_none() =>
        {
            inferred
        }
        (Some(TfType::Variant(_) | TfType::Resource(_)), _) => {
            declared.unify(inferred).unwrap_or(declared)
        }
        _ => declared,
    }
}

/// Whether a type leaves room for saying more.
pub fn is_open(ty: Type) -> bool {
    let may_hold_more = match ty.element().downcast() {
        Some(TfType::Resource(held) | TfType::Variant(held)) => {
            held.is_empty() || held.iter().copied().any(is_open)
        }
        _ => false,
    };
    ty.shape().is_some_and(|shape| may_hold_more || shape.element_count().is_none())
}
