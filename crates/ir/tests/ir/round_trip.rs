//! Printing and then parsing gives the same program.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tensorkiln_ir::bytecode;
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::dialects::{cf, quant, tf_type};
use tensorkiln_ir::tensor::{DType, Dim, Shape, Tensor};
use tensorkiln_ir::text::{self, PrintOptions};
use tensorkiln_ir::{
    At, Attr, AttrValue, Attrs, BlockId, Ir, Location, OpState, Symbol, Type, TypeKind, Value,
};

use crate::toy;

fn shape() -> impl Strategy<Value = Shape> {
    prop::option::of(vec((-1..5_i64).prop_map(Dim::from_signed), 0..4))
        .prop_map(|dims| dims.map_or(Shape::UNRANKED, Shape::new))
}

fn quantized() -> impl Strategy<Value = Type> {
    let mapping = (1e-9..1e3_f64, -9..9_i64)
        .prop_map(|(scale, zero_point)| quant::Mapping { scale, zero_point });
    (2..=32_u32, any::<bool>(), 0..2_i64, vec(mapping, 1..3)).prop_map(
        |(bits, signed, narrow, mappings)| {
            let full = quant::Storage::full(bits, signed);
            let storage = quant::Storage { range: (full.range.0 + narrow, full.range.1), ..full };
            let axis = (mappings.len() > 1).then_some(3);
            Type::dialect(quant::Uniform {
                storage,
                expressed: DType::F32.into(),
                axis,
                blocks: None,
                mappings: mappings.into_iter().collect(),
            })
        },
    )
}

fn ty() -> impl Strategy<Value = Type> {
    let element = prop_oneof![
        select(DType::ALL).prop_map(Type::from),
        quantized(),
        Just(TypeKind::Opaque("!other.t<(a) -> \">\">".into()).into())
    ];
    let leaf = (prop::option::of(shape()), element)
        .prop_map(|(shape, element)| shape.map_or(element, |shape| Type::tensor(shape, element)));
    leaf.prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(|items| TypeKind::Tuple(items).into()),
            (vec(inner.clone(), 0..3), vec(inner.clone(), 0..3))
                .prop_map(|(inputs, results)| Type::function(inputs, results)),
            inner.prop_map(tf_type::resource_of),
        ]
    })
}

/// Any bits at all, so that NaNs, infinities and denormals occur. Some are long enough for hex.
fn tensor() -> impl Strategy<Value = Tensor> {
    let sizes = prop_oneof![vec(0..4_usize, 0..3), Just(vec![3, 40])];
    (select(DType::ALL), sizes, vec(any::<u8>(), 1..40)).prop_map(|(dtype, sizes, noise)| {
        let count: usize = sizes.iter().product();
        let bytes = noise.iter().copied().cycle();
        match dtype {
            DType::String => Tensor::from_strings(
                &sizes,
                (0..count).map(|at| noise[at % noise.len()..].to_vec().into()).collect(),
            ),
            DType::Bool => Tensor::from_values(
                dtype,
                &sizes,
                bytes.take(count).map(|byte| i64::from(byte % 2)).collect(),
            ),
            _ if dtype.bits() < 8 => {
                Tensor::from_values(dtype, &sizes, bytes.take(count).map(i64::from).collect())
            }
            _ => Tensor::from_bytes(dtype, &sizes, bytes.take(count * dtype.size()).collect()),
        }
        .unwrap()
    })
}

fn attrs_of(attr: impl Strategy<Value = Attr>) -> impl Strategy<Value = Attrs> {
    vec((".{1,5}", attr), 0..3).prop_map(|entries| {
        entries.into_iter().fold(Attrs::new(), |attrs, (name, attr)| attrs.with(&name, attr))
    })
}

fn attr() -> impl Strategy<Value = Attr> {
    let leaf = prop_oneof![
        Just(Attr::Unit),
        any::<bool>().prop_map(Attr::Bool),
        any::<i32>().prop_map(i32::into_attr),
        (any::<i64>(), select(vec![DType::I64, DType::U64]))
            .prop_map(|(value, dtype)| Attr::Int(value, dtype.into())),
        any::<f32>().prop_map(f32::into_attr),
        any::<u64>().prop_map(|bits| Attr::Float(bits, DType::F64.into())),
        vec(any::<u8>(), 0..6).prop_map(|bytes| Attr::String(bytes.into())),
        ".{0,5}".prop_map(|name| Symbol::new(&name).into_attr()),
        ty().prop_map(Attr::Type),
        shape().prop_map(Shape::into_attr),
        tensor().prop_map(|tensor| Attr::Dense(tensor.into())),
        vec(any::<i64>(), 0..3)
            .prop_map(|values| Attr::DenseArray(Tensor::vector(DType::I64, values).into())),
    ];
    leaf.prop_recursive(2, 8, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Attr::from),
            attrs_of(inner).prop_map(Attr::Dict)
        ]
    })
}

#[derive(Clone, Debug)]
struct Sketch {
    is_add: bool,
    operands: Vec<Index>,
    results: Vec<Type>,
    attrs: Attrs,
    name: String,
    /// Blocks, as their arguments and ops.
    regions: Vec<(Vec<Type>, Vec<Sketch>)>,
}

fn sketch() -> impl Strategy<Value = Sketch> {
    let leaf =
        (any::<bool>(), vec(any::<Index>(), 2..4), vec(ty(), 0..3), attrs_of(attr()), ".{0,5}")
            .prop_map(|(is_add, operands, results, attrs, name)| Sketch {
                is_add,
                operands,
                results,
                attrs,
                name,
                regions: Vec::new(),
            })
            .boxed();
    leaf.clone().prop_recursive(2, 8, 2, move |inner| {
        (leaf.clone(), vec((vec(ty(), 0..2), vec(inner, 0..3)), 1..3))
            .prop_map(|(outer, regions)| Sketch { is_add: false, regions, ..outer })
    })
}

fn fill(ir: &mut Ir, block: BlockId, sketches: &[Sketch], visible: &mut Vec<Value>) {
    visible.extend(ir.arguments(block));
    for sketch in sketches {
        let operands: Vec<Value> =
            sketch.operands.iter().map(|index| *index.get(visible)).collect();
        let mut state =
            OpState::new(toy::registry().op("other.op").unwrap()).returning(&sketch.results);
        if sketch.is_add {
            state = OpState::of(toy::Add { x: operands[0], y: operands[1] })
                .returning(&[ir.ty(operands[0])]);
        } else {
            state.operands = operands;
        }
        for (arguments, ops) in &sketch.regions {
            let (region, inner) = ir.new_body(arguments);
            fill(ir, inner, ops, &mut visible.clone());
            state.regions.push(region);
        }
        state.attrs = sketch.attrs.clone();
        // The folders of an absolute path are left out on purpose.
        let file = sketch.name.replace(['/', '\\'], "_");
        let location = Location::named(&sketch.name).called_from(&Location::file(&file, 1, 2));
        let op = ir.insert(At::End(block), state.located(&location));
        visible.extend(ir.results(op));
    }
}

/// A function of two blocks with a branch between them.
fn program(inputs: &[Type], first: &[Sketch], second: &[Sketch]) -> Ir {
    let mut ir = Ir::new();
    let mut visible = Vec::new();
    let (function, entry) = Func::append(&mut ir, "a function", inputs);
    fill(&mut ir, entry, first, &mut visible);
    let dest = ir.new_block();
    let passed = visible[visible.len() - 1];
    ir.append_block(ir.regions(function)[0], dest);
    ir.add_argument(dest, ir.ty(passed), Location::named("passed"));
    ir.build(At::End(entry), &Location::UNKNOWN, cf::Branch { operands: vec![passed], dest }, &[]);
    fill(&mut ir, dest, second, &mut visible);
    ir.build(
        At::End(dest),
        &Location::UNKNOWN,
        Return { operands: visible.split_off(visible.len() / 2) },
        &[],
    );
    Func::update_type(&mut ir, function);
    ir
}

/// All that a program says, read through the API so that the printer has no part in it.
fn structure(ir: &Ir) -> impl PartialEq + std::fmt::Debug {
    let ops = ir.walk(ir.root());
    let blocks: Vec<BlockId> = ops
        .iter()
        .flat_map(|&op| ir.regions(op))
        .flat_map(|&region| ir.blocks(region))
        .copied()
        .collect();
    let arguments = blocks.iter().flat_map(|&block| ir.arguments(block));
    let values: Vec<Value> =
        arguments.chain(ops.iter().flat_map(|&op| ir.results(op))).copied().collect();
    let block_number = |block: &BlockId| blocks.iter().position(|other| other == block);
    let describe = |&op: &_| {
        let operands: Vec<_> = ir
            .operands(op)
            .iter()
            .map(|operand| values.iter().position(|other| other == operand))
            .collect();
        let links: Vec<_> =
            ir.parent_block(op).iter().chain(ir.successors(op)).map(block_number).collect();
        (
            ir.name(op),
            ir.attrs(op).clone(),
            ir.location(op).clone(),
            operands,
            links,
            ir.results(op).len(),
            ir.regions(op).len(),
        )
    };
    let typed: Vec<_> =
        values.iter().map(|&value| (ir.ty(value), ir.value_location(value).clone())).collect();
    (ops.iter().map(describe).collect::<Vec<_>>(), typed)
}

proptest! {
    #[test]
    fn attributes(attr in attr()) {
        let ir = toy::parse(&format!("\"other.op\"() {{it = {attr}}} : () -> ()"));
        prop_assert_eq!(ir.attrs(ir.first_op(ir.root_body()).unwrap()).attr("it"), Some(&attr));
    }

    #[test]
    fn programs(inputs in vec(ty(), 1..3), first in vec(sketch(), 0..3), second in vec(sketch(), 0..3), generic: bool) {
        let original = program(&inputs, &first, &second);
        let mut options = PrintOptions::default();
options.generic = generic;
options.locations = true;
        let printed = text::print(&original, original.root(), &options);
        let parsed = toy::parse(&printed);
        prop_assert_eq!(structure(&parsed), structure(&original));
        prop_assert_eq!(text::print(&parsed, parsed.root(), &options), printed);
    }

    #[test]
    fn programs_as_bytecode(inputs in vec(ty(), 1..3), first in vec(sketch(), 0..3), second in vec(sketch(), 0..3)) {
        let original = program(&inputs, &first, &second);
        let mut bytes = Vec::new();
        let encoded = bytecode::Encoded::of(&original, "test").unwrap();
        encoded.write(&mut bytes).unwrap();
        prop_assert_eq!(encoded.size(), bytes.len() as u64);
        let read = bytecode::read(&toy::registry(), bytes.into()).unwrap();
        prop_assert_eq!(structure(&read), structure(&original));
    }
}
