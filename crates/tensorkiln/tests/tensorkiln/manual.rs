//! Keeps `docs/ops.md` equal to what the registry says. `UPDATE_DOCS=1` rewrites it.

use std::fmt::Write;
use std::{env, fs};

use tensorkiln_ir::op::Implementation;
use tensorkiln_ir::{OpDef, Registry, Semantics};
use tensorkiln_tfl::builtin::Builtin;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/ops.md");
const WIDTH: usize = 100;

const HEAD: &str = "# Ops and passes

<!-- Generated from the registry: UPDATE_DOCS=1 cargo test -p tensorkiln manual -->

[Conversion](conversion.md) has the limits on types, ranks and attributes.
";

fn is_defined(def: &OpDef) -> bool {
    def.get::<Implementation<dyn Semantics>>().is_some()
}

/// A paragraph of the names of those ops of `dialect` that are `wanted`.
fn names(registry: &Registry, dialect: &str, wanted: impl Fn(&OpDef) -> bool) -> String {
    let defs = registry.dialect(dialect).unwrap().op_defs().filter(|def| wanted(def));
    let mut names: Vec<_> = defs.map(|def| format!("`{}`", def.short_name())).collect();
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

fn pass_table(registry: &Registry) -> String {
    let mut passes: Vec<_> = registry.passes().collect();
    passes.sort_by_key(|pass| pass.name);
    let mut table = String::from("| Flag | Effect | Options |\n|---|---|---|\n");
    for pass in passes {
        let options: Vec<_> = pass.options.iter().map(|it| format!("`{}`", it.name)).collect();
        writeln!(table, "| `{}` | {} | {} |", pass.name, pass.summary, options.join(", ")).unwrap();
    }
    table
}

#[test]
fn the_list_of_ops_is_current() {
    let registry = tensorkiln_passes::registry();
    let is_builtin = |def: &OpDef| def.get::<Builtin>().is_some();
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
            "LiteRT's built-in ops with a definition",
            "They are read, written, interpreted and converted to StableHLO.",
            names(&registry, "tfl", |def| is_builtin(def) && is_defined(def)),
        ),
        (
            "LiteRT's other built-in ops",
            "They are read and written. The interpreter also runs control flow and variables.",
            names(&registry, "tfl", |def| is_builtin(def) && !is_defined(def)),
        ),
        ("Passes", "Each is a flag of `tensorkiln opt`.", pass_table(&registry)),
    ];
    let page = sections.iter().fold(HEAD.to_owned(), |page, (title, lead, body)| {
        format!("{page}\n## {title}\n\n{lead}\n\n{}\n", body.trim_end())
    });
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PATH, &page).unwrap();
    }
    assert!(fs::read_to_string(PATH).unwrap() == page, "run this test with UPDATE_DOCS=1");
}
