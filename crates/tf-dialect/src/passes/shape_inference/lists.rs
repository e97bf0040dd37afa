//! The types of tensor lists and of their items, as TensorFlow infers them.

use indexmap::IndexSet;
use tensorkiln_ir::dialects::tf_type::TfType;
use tensorkiln_ir::op::OpList;
use tensorkiln_ir::tensor::{DType, Dim, Shape};
use tensorkiln_ir::{At, Constants, Ir, OpId, Traits, Type, Value, ops};

use crate::passes::lists::listed_shape;
use crate::*;

const READERS: OpList = ops![
    TensorListConcatV2,
    TensorListGather,
    TensorListGetItem,
    TensorListLength,
    TensorListStack
];

fn list_of(item: Type) -> Type {
    Type::scalar(Type::dialect(TfType::Variant(vec![item])))
}

fn item_type(ir: &Ir, list: Value) -> Option<Type> {
    let TfType::Variant(held) = ir.ty(list).element().downcast()? else { return None };
    held.first().copied().filter(|_| held.len() == 1)
}

fn row_type(ir: &Ir, tensor: Value) -> Option<Type> {
    let (_, row) = ir.ty(tensor).shape()?.dims().ok()?.split_first()?;
    Some(Type::tensor(Shape::new(row.iter().copied()), ir.ty(tensor).element()))
}

/// The types of the results of an op on lists. Only their shapes count, unless they are lists.
pub(super) fn result_types(ir: &mut Ir, op: OpId, known: &Constants) -> Option<Vec<Type>> {
    let operands = ir.operands(op).to_vec();
    let result = *ir.results(op).first()?;
    // Only for the ops that have no struct.
    let name = ir.def(op).short_name();
    let stated_shape = |ir: &Ir, sizes| listed_shape(ir, sizes, known).unwrap_or(Shape::UNRANKED);
    let created = |ir: &mut Ir, sizes: Value, rows: Option<Value>| {
        let element = rows.map(|rows| ir.ty(rows)).or(item_type(ir, result))?.element();
        let stated = Type::tensor(stated_shape(ir, sizes), element);
        Some(vec![list_of(only_item_type(ir, result, sizes, rows).unwrap_or(stated))])
    };
    let item = |ir: &Ir, sizes: Value| {
        let held =
            item_type(ir, operands[0]).and_then(Type::shape).unwrap_or(const { &Shape::UNRANKED });
        held.unify(&stated_shape(ir, sizes)).ok()
    };
    let scattered = |rows, sizes| {
        Some(vec![list_of(Type::tensor(stated_shape(ir, sizes), ir.ty(rows).element()))])
    };
    let extended = |list, added| {
        let any = Type::tensor(Shape::UNRANKED, ir.ty(added).element());
        Some(vec![list_of(item_type(ir, list).unwrap_or(any))])
    };
    let stacked = |count: Dim, item: &[Dim]| Shape::new([&[count], item].concat());
    let shapes = match operands[..] {
        [sizes, _] if ir.is_any(op, ops![EmptyTensorList, TensorListReserve]) => {
            return created(ir, sizes, None);
        }
        [rows, sizes] if ir.is::<TensorListFromTensor>(op) => {
            return created(ir, sizes, Some(rows));
        }
        [rows, _, sizes, ..] if ir.is::<TensorListScatterV2>(op) || name == "TensorListScatter" => {
            return scattered(rows, sizes);
        }
        [rows, sizes, _] if name == "TensorListSplit" => return scattered(rows, sizes),
        [list, .., added] if ir.is_any(op, ops![TensorListPushBack, TensorListSetItem]) => {
            return extended(list, added);
        }
        [list, added, _] if ir.is::<TensorListScatterIntoExistingList>(op) => {
            return extended(list, added);
        }
        [list, _] if ir.is::<TensorListResize>(op) => {
            return Some(vec![Type::scalar(ir.ty(list).element())]);
        }
        [list, _] if ir.is::<TensorListPopBack>(op) => {
            return Some(vec![ir.ty(list), item_type(ir, list)?]);
        }
        [_, _, sizes] if ir.is::<TensorListGetItem>(op) => vec![item(ir, sizes)?],
        [_, sizes] if ir.is::<TensorListStack>(op) => {
            let count = Dim::from_signed(ir.attrs(op).get("num_elements").unwrap_or(-1));
            vec![stacked(count, item(ir, sizes)?.dims().ok()?)]
        }
        [_, indices, sizes] if ir.is::<TensorListGather>(op) => {
            let count = ir.ty(indices).shape()?.element_count().map_or(Dim::UNKNOWN, Dim::new);
            vec![stacked(count, item(ir, sizes)?.dims().ok()?)]
        }
        [_, sizes, _] if ir.is::<TensorListConcatV2>(op) => {
            let joined = item(ir, sizes)?
                .dims()
                .ok()
                .and_then(|dims| Some(stacked(Dim::UNKNOWN, dims.get(1..)?)));
            vec![joined.unwrap_or(Shape::UNRANKED), Shape::of_rank(1)]
        }
        _ if ir.is::<TensorListLength>(op) => vec![Shape::of(&[])],
        [list] if name == "TensorListElementShape" => {
            vec![Shape::of(&[item_type(ir, list)?.shape()?.rank()?])]
        }
        _ => return None,
    };
    Some(shapes.into_iter().map(|shape| Type::tensor(shape, DType::I32)).collect())
}

/// The one static type of all that is put into a new list, which starts with `rows` if any.
///
/// Asking the list for its items' shape must still give the `sizes` that it was made with, so the
/// ops that ask are bypassed.
fn only_item_type(ir: &mut Ir, list: Value, sizes: Value, rows: Option<Value>) -> Option<Type> {
    let (mut items, queries) = follow(ir, list)?;
    if let Some(rows) = rows {
        items.push(row_type(ir, rows)?);
    }
    let item = *items.first()?;
    (item.shape()?.sizes().is_some() && items.iter().all(|&other| other == item)).then_some(())?;
    for query in queries {
        let answer = ir.result(query);
        let location = ir.location(query).clone();
        if ir.ty(answer).element() == ir.ty(sizes).element() {
            ir.replace_uses_casting(answer, sizes, Some(&crate::DIALECT));
        } else if !ir.is_unused(answer) {
            let cast = Cast { x: sizes, truncate: false };
            let cast = ir.build(At::Before(query), &location, cast, &[ir.ty(answer)]);
            ir.replace_uses(answer, ir.result(cast));
        }
    }
    Some(item)
}

/// The types of what is put into `list` and the lists that come of it, and the ops that ask for the
/// items' shape. `None` if one of those lists goes where it cannot be followed.
fn follow(ir: &Ir, list: Value) -> Option<(Vec<Type>, Vec<OpId>)> {
    let mut items = Vec::new();
    let mut queries = Vec::new();
    let mut lists = IndexSet::from([list]);
    let mut followed = 0;
    while let Some(&list) = lists.get_index(followed) {
        followed += 1;
        for used in ir.uses(list) {
            let user = used.user;
            let at = used.index();
            let passed_on = match *ir.operands(user) {
                [.., item]
                    if at == 0 && ir.is_any(user, ops![TensorListPushBack, TensorListSetItem]) =>
                {
                    items.push(ir.ty(item));
                    ir.results(user).first()?
                }
                [_, rows, _] if at == 0 && ir.is::<TensorListScatterIntoExistingList>(user) => {
                    items.push(row_type(ir, rows)?);
                    ir.results(user).first()?
                }
                _ if ir.is_any(user, ops![TensorListPopBack, TensorListResize]) => {
                    ir.results(user).first()?
                }
                _ if ir.name(user) == "tf.TensorListElementShape"
                    && ir.results(user).len() == 1 =>
                {
                    queries.push(user);
                    continue;
                }
                _ if ir.is_any(user, READERS) => continue,
                _ if ir.is::<WhileRegion>(user) => {
                    for &region in ir.regions(user) {
                        lists.insert(*ir.arguments(ir.entry(region)?).get(at)?);
                    }
                    continue;
                }
                _ if ir.is::<Yield>(user) => ir.results(ir.parent_op(user)?).get(at)?,
                _ => ir.results(user).get(at).filter(|_| ir.has(user, Traits::FORWARDS))?,
            };
            lists.insert(*passed_on);
        }
    }
    Some((items, queries))
}
