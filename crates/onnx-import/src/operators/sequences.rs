//! Sequences and optionals. While the items of a sequence are known, its operators leave no op behind.

use tensorkiln_ir::tensor::{Dim, Shape};
use tensorkiln_ir::{OpState, Type};

use super::Reader::Any;
use super::prelude::*;
use crate::binding::{Binding, Form, List};
use crate::graph::Importer;
use crate::loops::Round;

/// A longer sequence is a list, even if its items are known.
const MAX_ITEMS: usize = 1024;

pub(super) const TABLE: Table = &[
    (STANDARD, "Identity", Any(|_, node| Ok(vec![node.binding(0)?]))),
    (STANDARD, "Optional", Any(optional)),
    (STANDARD, "OptionalGetElement", Any(|_, node| Ok(vec![node.binding(0)?]))),
    (STANDARD, "OptionalHasElement", Tensors(has_element)),
    (
        STANDARD,
        "SequenceEmpty",
        Any(|_, node| node.result_dtype().map(|_| vec![Binding::Items(Vec::new())])),
    ),
    (STANDARD, "SequenceConstruct", Any(construct)),
    (
        STANDARD,
        "SequenceInsert",
        Any(|importer, node| {
            let sequence = node.binding(0)?;
            let item = node.input(1)?;
            let position = node.optional(2)?;
            Ok(vec![insert(&mut importer.b, sequence, item, position)?])
        }),
    ),
    (STANDARD, "SequenceErase", Any(erase)),
    (
        STANDARD,
        "SequenceAt",
        Tensors(|b, node| Ok(vec![item(b, &node.binding(0)?, node.input(1)?)?])),
    ),
    (STANDARD, "SequenceLength", Tensors(|b, node| Ok(vec![length(b, &node.binding(0)?)?]))),
    (STANDARD, "ConcatFromSequence", Tensors(concat)),
    (STANDARD, "SplitToSequence", Any(split)),
    (STANDARD, "SequenceMap", Any(map)),
];

fn optional(_: &mut Importer, node: &mut Node) -> Result<Vec<Binding>> {
    node.attrs.remove("type");
    Ok(vec![node.binding(0).unwrap_or(Binding::Nothing)])
}

fn has_element(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let is_empty = matches!(node.binding(0), Err(_) | Ok(Binding::Nothing));
    Ok(vec![b.scalar(DType::Bool, f64::from(!is_empty))])
}

fn construct(_: &mut Importer, node: &mut Node) -> Result<Vec<Binding>> {
    Ok(vec![Binding::Items(node.bindings(0)?.iter().map(Binding::tensor).collect::<Result<_>>()?)])
}

/// `sequence` as a list, which must be able to hold an item.
fn as_list(b: &mut Builder, sequence: &Binding, other: Option<Value>) -> Result<List> {
    match sequence.form(&b.ir)? {
        form @ Form::Sequence(_) => {
            match form.join(Form::Sequence(other.map(|other| b.ir.ty(other))))? {
                Form::Sequence(Some(item)) => sequence.list(b, item),
                _ => Err(Diagnostic::invalid("its sequence is empty")),
            }
        }
        _ => Err(Diagnostic::invalid("expected a sequence")),
    }
}

/// The items of `sequence` and the index of `position`, if both are known. The index may lie so far `beyond` the last.
fn known(
    b: &mut Builder,
    sequence: &Binding,
    position: Value,
    beyond: usize,
) -> Result<Option<(Vec<Value>, usize)>> {
    let (Binding::Items(items), Ok(position)) = (sequence, b.term(position)?.int()) else {
        return Ok(None);
    };
    let at =
        usize::try_from(if position < 0 { position + items.len() as i64 } else { position }).ok();
    let outside = || {
        Diagnostic::invalid(format!(
            "a sequence of {} items has no position {position}",
            items.len()
        ))
    };
    Ok(Some((items.clone(), at.filter(|&at| at < items.len() + beyond).ok_or_else(outside)?)))
}

fn insert(
    b: &mut Builder,
    sequence: Binding,
    item: Value,
    position: Option<Value>,
) -> Result<Binding> {
    let found = match (&sequence, position) {
        (Binding::Items(items), None) => Some((items.clone(), items.len())),
        (_, Some(position)) => known(b, &sequence, position, 1)?,
        _ => None,
    };
    let Some((mut items, at)) = found else {
        return Ok(Binding::List(as_list(b, &sequence, Some(item))?.with(b, item, position)?));
    };
    items.insert(at, item);
    Ok(Binding::Items(items))
}

fn erase(importer: &mut Importer, node: &mut Node) -> Result<Vec<Binding>> {
    let b = &mut importer.b;
    let sequence = node.binding(0)?;
    let position = node.optional(1)?.unwrap_or_else(|| b.scalar(DType::I64, -1.0));
    if let Some((mut items, at)) = known(b, &sequence, position, 0)? {
        items.remove(at);
        return Ok(vec![Binding::Items(items)]);
    }
    let list = as_list(b, &sequence, None)?;
    let [rows, sizes] =
        b.add_all(onnx::ListErase { rows: list.rows, sizes: list.sizes, position })?;
    Ok(vec![Binding::List(List { rows, sizes, ..list })])
}

fn item(b: &mut Builder, sequence: &Binding, position: Value) -> Result<Value> {
    if let Some((items, at)) = known(b, sequence, position, 0)? {
        return Ok(items[at]);
    }
    let list = as_list(b, sequence, None)?;
    b.add(onnx::ListItem { rows: list.rows, sizes: list.sizes, position, ragged: list.ragged()? })
}

fn length(b: &mut Builder, sequence: &Binding) -> Result<Value> {
    if let Binding::Items(items) = sequence {
        return Ok(b.scalar(DType::I64, items.len() as f64));
    }
    let rows = as_list(b, sequence, None)?.rows;
    let size = b.size(rows, 0)?;
    b.single(size, DType::I64)
}

fn concat(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let sequence = node.binding(0)?;
    let axis = node.required_attr("axis")?;
    let new_axis = node.flag("new_axis")?;
    if let Binding::Items(items) = sequence {
        let inputs = items
            .into_iter()
            .map(|item| if new_axis { b.unsqueeze(item, &[axis]) } else { Ok(item) })
            .collect::<Result<_>>()?;
        return Ok(vec![b.add(onnx::Concat { inputs, axis })?]);
    }
    let list = as_list(b, &sequence, None)?;
    Ok(vec![b.add(onnx::ListConcat {
        rows: list.rows,
        sizes: list.sizes,
        axis,
        new_axis,
        ragged: list.ragged()?,
    })?])
}

fn split(importer: &mut Importer, node: &mut Node) -> Result<Vec<Binding>> {
    let b = &mut importer.b;
    let x = node.input(0)?;
    let split = node.optional(1)?;
    let axis = node.attr_or("axis", 0_i64)?;
    let keeps_axis = node.attr_or("keepdims", 1_i64)? != 0;
    let split = split.or_else(|| keeps_axis.then(|| b.scalar(DType::I64, 1.0)));
    let like = b.term(x)?;
    let lengths = split.map(|split| b.term(split)).transpose()?;
    let step =
        lengths.as_ref().map_or(Some(1), |step| step.int().ok().filter(|_| step.rank() == Ok(0)));
    if step.is_some_and(|step| step < 1) {
        return Err(Diagnostic::invalid("its parts must have a length"));
    }
    let (count, listed) = match (step, like.dim(axis)?.get()) {
        (Some(step), Some(size)) if size.div_ceil(step as usize) <= MAX_ITEMS => {
            let size = size as i64;
            let lengths = Vec::from_iter(
                (0..size).step_by(step as usize).map(|start| step.min(size - start)),
            );
            (Some(lengths.len()), Some(b.ints(&lengths)))
        }
        _ => (
            lengths
                .and_then(|lengths| lengths.dims_array::<1>().ok()?[0].get())
                .filter(|&count| count <= MAX_ITEMS),
            split,
        ),
    };
    if let Some(count) = count {
        let parts = if count == 0 {
            Vec::new()
        } else {
            b.insert(OpState::of(onnx::Split { x, split: listed, axis }), count, None)?
        };
        let axes = Some(b.ints(&[axis]));
        let items = parts
            .into_iter()
            .map(|x| if split.is_some() { Ok(x) } else { b.add(onnx::Squeeze { x, axes }) });
        return Ok(vec![Binding::Items(items.collect::<Result<_>>()?)]);
    }
    let mut dims = like.dims()?.to_vec();
    match split {
        Some(_) => dims[like.axis(axis)?] = if step == Some(1) { Dim::ONE } else { Dim::UNKNOWN },
        None => drop(dims.remove(like.axis(axis)?)),
    }
    let [rows, sizes] = b.add_all(onnx::ListSplit { x, split, axis })?;
    Ok(vec![Binding::List(List {
        rows,
        sizes,
        item: Type::tensor(Shape::new(dims), like.dtype()),
    })])
}

fn map(importer: &mut Importer, node: &mut Node) -> Result<Vec<Binding>> {
    let first = node.binding(0)?;
    let others = node.bindings(1)?;
    let graph = node.graph("body")?;
    let inputs = [vec![first], others].concat();
    let step = |importer: &mut Importer, position: Value, so_far: Vec<Binding>| {
        let argument = |input: &Binding| {
            Ok(Binding::Tensor(input.tensor().or_else(|_| item(&mut importer.b, input, position))?))
        };
        let arguments = inputs.iter().map(argument).collect::<Result<_>>()?;
        let results = importer.subgraph(node.scope, graph, arguments)?;
        so_far
            .into_iter()
            .zip(results)
            .map(|(sequence, result)| insert(&mut importer.b, sequence, result.tensor()?, None))
            .collect()
    };
    let empty = vec![Binding::Items(Vec::new()); graph.outputs.len()];
    if let Binding::Items(items) = &inputs[0] {
        return (0..items.len()).try_fold(empty, |so_far, at| {
            let position = importer.b.scalar(DType::I64, at as f64);
            step(importer, position, so_far)
        });
    }
    let count = length(&mut importer.b, &inputs[0])?;
    importer.repeat(Some(count), None, empty, &mut |importer, position, round| {
        Ok(Round { carried: step(importer, position, round.carried)?, ..round })
    })
}
