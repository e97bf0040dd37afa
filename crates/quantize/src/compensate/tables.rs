//! Tied embeddings: weights that one op looks up and another multiplies by. They are rounded once for both.

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::{Contents, Identity, Tensor};
use tensorkiln_ir::{Ir, OpId, Use};

use crate::program::{computing_ops, constant_operand, replace_constant};
use crate::{Backend, Layers, Weights};

/// An op with constant weights.
struct Reader {
    op: OpId,
    roles: Weights,
    weights: Tensor,
}

/// The ops that look weights up, and those that multiply by them.
fn readers(ir: &Ir, backend: &dyn Backend) -> (Vec<Reader>, Vec<Reader>) {
    let of_op = |op| {
        backend.weights(ir, op).into_iter().filter_map(move |roles| {
            Some(Reader { op, roles, weights: constant_operand(ir, op, roles.operand)?.clone() })
        })
    };
    computing_ops(ir).into_iter().flat_map(of_op).partition(|reader| reader.roles.input.is_none())
}

/// Gives the table itself to each product whose weights are a copy of one, as exporters often write them.
pub(crate) fn merge_copies(ir: &mut Ir, backend: &dyn Backend) {
    let (lookups, products) = readers(ir, backend);
    for Reader { op, roles, weights } in products {
        if let Some(lookup) = lookups.iter().find(|lookup| is_copy(&weights, &lookup.weights)) {
            replace_constant(ir, backend, Use::new(op, roles.operand), lookup.weights.clone());
        }
    }
}

fn is_copy(a: &Tensor, b: &Tensor) -> bool {
    let [a, b] = [a, b].map(Tensor::identity);
    a != b && Contents::from(a) == Contents::from(b)
}

/// Each table, with the first product that stores it in the same format, if there is one.
pub(super) fn with_products(
    ir: &Ir,
    backend: &dyn Backend,
    layers: &Layers,
) -> FxHashMap<Identity, Option<(OpId, Weights)>> {
    let (lookups, products) = readers(ir, backend);
    let stored =
        |reader: &Reader| (reader.weights.identity(), layers.scheme(ir, reader.op).format());
    let with_product = |lookup: &Reader| {
        let product = products.iter().find(|product| stored(product) == stored(lookup));
        (lookup.weights.identity(), product.map(|product| (product.op, product.roles)))
    };
    lookups.iter().map(with_product).collect()
}
