//! Keeps `docs/ops.md` and `docs/passes.md` equal to what the registry says. `UPDATE_DOCS=1`
//! rewrites them.

use std::fmt::Write;
use std::{env, fs};

use tensorkiln_ir::op::Implementation;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::{OpDef, Registry, Semantics};
use tensorkiln_tfl::builtin::Builtin;

const WIDTH: usize = 100;

/// Each family of passes, with how their names start. The longest match counts.
const FAMILIES: &[(&str, &str)] = &[
    ("General", ""),
    ("Stages of `convert`", "stage-"),
    ("TensorFlow", "tf-"),
    ("Executor graphs", "tf-executor- tf-functional-to-executor tf-functionalize tfe-"),
    ("SavedModels", "tf-saved-model-"),
    ("Devices and TPUs", "tf-device- tf-tpu- tf-launch- tf-replicate- tf-parallel- tf-extract-"),
    ("PyTorch", "aten-"),
    ("ONNX", "onnx-"),
    ("LiteRT", "tfl- tf-to-tfl to-tfl"),
    (
        "StableHLO",
        "stablehlo- chlo- legalize-to-stablehlo outline-composites constant-fold- tf-xla-",
    ),
    ("Quantization", "quant- tf-stablehlo-"),
];

fn check_page(file: &str, title: &str, lead: &str, sections: &[(&str, String)]) {
    let path = format!("{}/../../docs/{file}", env!("CARGO_MANIFEST_DIR"));
    let origin = "Generated from the registry: UPDATE_DOCS=1 cargo test -p tensorkiln manual";
    let mut page = format!("# {title}\n\n<!-- {origin} -->\n\n{lead}\n");
    for (title, body) in sections {
        writeln!(page, "\n## {title}\n\n{}", body.trim_end()).unwrap();
    }
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "run this test with UPDATE_DOCS=1");
}

fn is_defined(def: &OpDef) -> bool {
    def.get::<Implementation<dyn Semantics>>().is_some()
}

/// A paragraph of the names of those ops of `dialect` that are `wanted`.
fn names(registry: &Registry, dialect: &str, wanted: impl Fn(&OpDef) -> bool) -> String {
    let defs = registry.dialect(dialect).unwrap().op_defs().filter(|def| wanted(def));
    paragraph(defs.map(OpDef::short_name))
}

fn paragraph<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names = Vec::from_iter(names.map(|name| format!("`{name}`")));
    names.sort_by_key(|name| name.to_lowercase());
    let mut lines = vec![format!("{} ops:", names.len())];
    for name in names {
        match lines.last_mut().filter(|line| line.len() + name.len() < WIDTH) {
            Some(line) => write!(line, " {name}").unwrap(),
            None => lines.push(name),
        }
    }
    lines.join("\n")
}

fn family(pass: &Pass) -> &'static str {
    let matched = |starts: &str| {
        starts.split(' ').filter(|start| pass.name.starts_with(start)).map(str::len).max()
    };
    FAMILIES.iter().max_by_key(|(_, starts)| matched(starts)).unwrap().0
}

fn pass_row(pass: &Pass) -> String {
    let mark = if pass.anchor == Anchor::Function { " (f)" } else { "" };
    let options = pass.options.iter().map(|it| format!("<br>`{}`: {}", it.usage(), it.help));
    let effect = format!("{}{}", pass.summary, options.collect::<String>());
    format!("| `{}`{mark} | {} |\n", pass.name, effect.replace('|', "\\|"))
}

#[test]
fn the_list_of_passes_is_current() {
    let mut passes: Vec<_> = tensorkiln::registry().passes().collect();
    passes.sort_by_key(|pass| pass.name);
    let table = |&(title, _): &(&'static str, _)| {
        let members = passes.iter().filter(|pass| family(pass) == title);
        let rows: String = members.map(|pass| pass_row(pass)).collect();
        (!rows.is_empty())
            .then(|| (title, format!("| Pass | Effect and options |\n|---|---|\n{rows}")))
    };
    let lead = "Each is a flag of [`tensorkiln opt`](command-line.md#opt). (f) marks a pass that runs on \
        each function.";
    check_page("passes.md", "Passes", lead, &FAMILIES.iter().filter_map(table).collect::<Vec<_>>());
}

#[test]
fn the_list_of_ops_is_current() {
    let registry = tensorkiln::registry();
    let is_builtin = |def: &OpDef| def.get::<Builtin>().is_some();
    let onnx = |is_wanted: fn(&str) -> bool| {
        let all = tensorkiln_onnx_import::supported_operators().into_iter();
        paragraph(all.filter(|(domain, _)| is_wanted(domain)).map(|(_, name)| name))
    };
    let sections = [
        (
            "TensorFlow ops with a definition",
            "One definition serves to infer shapes, fold, interpret and convert.",
            names(&registry, "tf", is_defined),
        ),
        (
            "Other TensorFlow ops",
            "Calls, control flow, lists, state and the like, which passes of their own remove or convert.",
            names(&registry, "tf", |def| !is_defined(def)),
        ),
        (
            "PyTorch's operators",
            "Each stands for its overloads, its aliases, its form in place, and its forms in one to three dimensions.",
            names(&registry, "aten", |_| true),
        ),
        (
            "ONNX's operators",
            "Those of the standard, in each [opset that is read](onnx.md).",
            onnx(|domain| domain.starts_with("ai.onnx")),
        ),
        (
            "ONNX Runtime's operators",
            "Those of the domain `com.microsoft`.",
            onnx(|domain| domain == "com.microsoft"),
        ),
        (
            "LiteRT's built-in ops with a definition",
            "They are read, written and [interpreted](interpreter.md).",
            names(&registry, "tfl", |def| is_builtin(def) && is_defined(def)),
        ),
        (
            "LiteRT's other built-in ops",
            "They are read and written. The interpreter also runs control flow, variables, tables and random numbers.",
            names(&registry, "tfl", |def| is_builtin(def) && !is_defined(def)),
        ),
    ];
    let sections = sections.map(|(title, lead, names)| (title, format!("{lead}\n\n{names}")));
    let lead = "[Conversion](conversion.md) has the limits on types, ranks and attributes.";
    check_page("ops.md", "Ops", lead, &sections);
}
