//! Each op with operands and attributes that are picked blindly. Most such programs make no sense,
//! and must be refused without a panic.

use std::collections::BTreeMap;
use std::{env, panic};

use fastrand::Rng;
use tensorkiln_ir::op::{Arity, FieldKind};
use tensorkiln_ir::{OpDef, Registry, text};
use tensorkiln_passes::frontends::Frontends;
use tensorkiln_passes::pipelines;

const SHAPES: &[&str] = &[
    "",
    "",
    "1x",
    "2x",
    "2x",
    "4x",
    "0x",
    "2x2x",
    "4x2x",
    "1x3x",
    "2x0x",
    "1x2x2x",
    "1x2x2x2x",
    "2x2x2x2x",
    "1x2x2x2x2x",
    "?x",
    "?x2x",
    "?x?x?x2x",
    "*x",
];
const ELEMENTS: &[&str] = &["f32", "f32", "f32", "i32", "i32", "i32", "i64", "i1"];
const NUMBERS: &[i64] = &[0, 0, 1, 1, 1, 2, 2, 3, -1, -3, 7, i32::MAX as i64];
const ATTRIBUTES: &str = r#"0 : i32; 1 : i32; 2 : i32; -1 : i32; 0; 1; 2; -1; 5; true; false; f32; i32
    0.0 : f32; 1.0 : f32; []; [1]; [0, 2]; [1, 1, 1, 1]; [1, 2, 2, 1]; [1, 1, 1, 1, 1]; array<i64>
    array<i64: 0>; array<i64: 1>; array<i64: 1, 0>; array<i64: 2, 2>; "SAME"; "VALID"; "NONE"; "NCHW"
    "DEFAULT"; "REFLECT"; "ab,bc->ac"; 0.5; "linear"; "nearest"; "cubic"; "reflect"; "lstm"; "sum"; "floor"
    "SAME_UPPER"; "edge"; "bidirectional"; "add"; "LEFT"; "tf_crop_and_resize"; "DCR"; "gguf:q4_0""#;

/// An op, and the values that each of its attributes has not been seen to refuse.
struct Subject {
    def: &'static OpDef,
    choices: BTreeMap<&'static str, (bool, Vec<&'static str>)>,
}

impl Subject {
    fn of(def: &'static OpDef) -> Self {
        let all: Vec<_> = ATTRIBUTES.split([';', '\n']).map(str::trim).collect();
        let attributes = def.fields().iter().filter(|field| field.kind == FieldKind::Attribute);
        Self {
            def,
            choices: attributes.map(|field| (field.name, (field.optional, all.clone()))).collect(),
        }
    }

    /// Gives a program that the parser does not refuse for the kind of an attribute.
    fn program(&mut self, registry: &Registry, random: &mut Rng) -> String {
        loop {
            let picked = self.choices.iter().filter_map(|(&name, (is_optional, values))| {
                random
                    .choice(values)
                    .filter(|_| !is_optional || random.bool())
                    .map(|&it| (name, it))
            });
            let picked: Vec<_> = picked.collect();
            let source = program(self.def, &picked, random);
            let parsed = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                text::parse(registry, "-", &source).err().map(|errors| errors.to_string())
            }));
            let error = parsed.ok().flatten().unwrap_or_default();
            let is_refused = |it: &&(&str, &str)| error.contains(&format!("'{}' to be", it.0));
            let Some(&(name, value)) = picked.iter().find(is_refused) else { return source };
            self.choices.get_mut(name).unwrap().1.retain(|&it| it != value);
        }
    }
}

fn program(def: &OpDef, attributes: &[(&str, &str)], random: &mut Rng) -> String {
    let counts = def.fields().iter().map(|field| match field.kind {
        FieldKind::Operands(Arity::One) => 1,
        FieldKind::Operands(_) => random.usize(0..3),
        _ => 0,
    });
    let count = counts.sum();
    let mut arguments = Vec::new();
    let mut body = String::new();
    let mut types = Vec::new();
    for at in 0..count {
        let shape = random.choice(SHAPES).unwrap();
        let element = *random.choice(ELEMENTS).unwrap();
        let ty = format!("tensor<{shape}{element}>");
        if shape.contains(['?', '*']) || random.u8(..4) < if at == 0 { 3 } else { 1 } {
            arguments.push(format!("%{at}: {ty}"));
        } else {
            let mut number = || match (*random.choice(NUMBERS).unwrap(), element) {
                (number, "f32") => format!("{number}.0"),
                (number, "i1") => (number == 1).to_string(),
                (number, _) => number.to_string(),
            };
            let value = match shape.trim_end_matches('x').parse() {
                Ok(length) => {
                    format!("[{}]", Vec::from_iter((0..length).map(|_| number())).join(", "))
                }
                Err(_) => number(),
            };
            body += &format!("%{at} = arith.constant dense<{value}> : {ty}\n");
        }
        types.push(ty);
    }
    let count = def.result_count().unwrap_or(2);
    let results = (0..count).map(|_| match types.first().filter(|_| random.bool()) {
        Some(first) => first.clone(),
        None => format!("tensor<*x{}>", random.choice(ELEMENTS).unwrap()),
    });
    let results = Vec::from_iter(results).join(", ");
    let list =
        |prefix, count| Vec::from_iter((0..count).map(|at| format!("%{prefix}{at}"))).join(", ");
    let operands = list("", types.len());
    let names = list("y", count);
    let attributes = Vec::from_iter(attributes.iter().map(|(name, it)| format!("{name} = {it}")));
    let [arguments, types, attributes] =
        [arguments, types, attributes].map(|parts| parts.join(", "));
    format!(
        "func.func @main({arguments}) -> ({results}) {{\n{body}\
         {names} = \"{}\"({operands}) {{{attributes}}} : ({types}) -> ({results})\n\
         return {names} : {results} }}",
        def.name()
    )
}

#[test]
fn no_op_panics_on_what_does_not_fit_it() {
    let setting = |name| env::var(name).ok()?.parse().ok();
    let mut random = Rng::with_seed(setting("PROPTEST_RNG_SEED").unwrap_or(1));
    let registry = tensorkiln::registry();
    let rounds = setting("PROPTEST_CASES").unwrap_or(128) / 8;
    let dialects = ["tf", "tfl", "stablehlo", "chlo", "aten", "onnx"]
        .map(|name| registry.dialect(name).unwrap());
    let mut panics = Vec::new();
    for def in dialects
        .iter()
        .flat_map(|dialect| dialect.op_defs())
        .filter(|def| def.result_count() != Some(0))
    {
        let mut subject = Subject::of(def);
        panics.extend((0..rounds).map(|_| subject.program(&registry, &mut random)).find(
            |source| {
                let convert = || {
                    let Ok(ir) = text::parse(&registry, "-", source) else { return };
                    let frontends = Frontends::built_in().used_by(&ir);
                    let _ =
                        pipelines::to_tflite(&frontends, &Default::default()).run(&mut ir.clone());
                    let _ = pipelines::to_stablehlo(&frontends).run(&mut ir.clone());
                };
                panic::catch_unwind(panic::AssertUnwindSafe(convert)).is_err()
            },
        ));
    }
    assert!(panics.is_empty(), "{}", panics.join("\n\n"));
}
