//! Writing the custom syntax. Values are named after their node's kind, as TensorFlow names them.

use rustc_hash::FxHashMap;
use tensorkiln_ir::text::{Printer, Quoted};
use tensorkiln_ir::{Attr, AttrValue, Attrs, BlockId, Ir, OpId, Symbol, SymbolTable, Value};

use super::{DIALECT, Func, Graph, KEYWORDS, Return, split_controls};

pub(super) fn graph(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let Graph { version, .. } = p.ir().get(op)?;
    let body = Body::of(p.ir(), op, &[])?;
    p.space().attr(&version.into_attr()).keyword_attrs(op, &["version"]);
    body.print(p);
    Some(())
}

pub(super) fn function(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    const SPELLED_OUT: [&str; 6] =
        ["sym_name", "function_type", "sym_visibility", "generic", "arg_attrs", "res_attrs"];
    let ir = p.ir();
    let function: Func = ir.get(op)?;
    let (_, results) = function.function_type.signature()?;
    let body = Body::of(ir, op, &function.arg_attrs)?;
    if function.arg_attrs.iter().skip(1).step_by(2).any(|of_control| !of_control.is_empty()) {
        return None;
    }
    if let Some(visibility) = ir.attrs(op).get::<String>("sym_visibility") {
        p.space().text(visibility);
    }
    if function.generic.is_some() {
        p.space().text("generic");
    }
    p.space().text(Symbol::new(&function.sym_name)).text('(');
    let arguments = ir.arguments(body.block).iter().zip(&function.arg_attrs).step_by(2);
    p.separated(arguments, |p, (&argument, attrs)| {
        p.text(format_args!("{}: {}", body.names[&argument], ir.ty(argument)));
        annotate(p, attrs).location(ir.value_location(argument))
    });
    p.text(')');
    if !results.is_empty() {
        let results = results.iter().zip(&function.res_attrs);
        p.text(" -> (").separated(results, |p, (ty, attrs)| annotate(p.text(ty), attrs)).text(')');
    }
    p.keyword_attrs(op, &SPELLED_OUT);
    body.print(p);
    Some(())
}

fn annotate<'p, 'a>(p: &'p mut Printer<'a>, attrs: &Attrs) -> &'p mut Printer<'a> {
    if attrs.is_empty() { p } else { p.space().attr(&Attr::Dict(attrs.clone())) }
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

struct Body {
    block: BlockId,
    names: FxHashMap<Value, String>,
}

impl Body {
    /// Names the values in `owner`, unless it holds something that has no custom syntax.
    fn of(ir: &Ir, owner: OpId, argument_attrs: &[Attrs]) -> Option<Self> {
        let block = ir.only_block(owner)?;
        let mut names = FxHashMap::default();
        let mut taken = SymbolTable::default();
        let mut fresh = |wanted: &str| taken.fresh(wanted).as_str();
        for (index, pair) in ir.arguments(block).chunks(2).enumerate() {
            let wanted = argument_attrs.get(2 * index)?.get::<String>("tfg.name");
            let name = fresh(wanted.as_deref().filter(|name| is_identifier(name)).unwrap_or("arg"));
            names.extend([(pair[0], format!("%{name}")), (*pair.get(1)?, format!("%{name}.ctl"))]);
        }
        for node in ir.ops(block) {
            let kind = ir.def(node).short_name();
            let is_keyword = KEYWORDS.iter().any(|&(keyword, _)| keyword == kind);
            let is_plain = ir.def(node).is_in(&DIALECT) && ir.regions(node).is_empty();
            if !is_plain || !is_identifier(kind) || is_keyword {
                return None;
            }
            let (data, control) = split_controls(ir, ir.results(node));
            let name = if data.is_empty() { "" } else { fresh(kind) };
            for (index, &value) in data.iter().enumerate() {
                let suffix = if data.len() == 1 { String::new() } else { format!("#{index}") };
                names.insert(value, format!("%{name}{suffix}"));
            }
            names.extend(control.iter().map(|&value| (value, format!("%{}", fresh("ctl")))));
        }
        let mut operands = ir.ops(block).flat_map(|node| ir.operands(node));
        operands.all(|operand| names.contains_key(operand)).then_some(Self { block, names })
    }

    fn print(&self, p: &mut Printer<'_>) {
        p.text(" {");
        for node in p.ir().ops(self.block) {
            self.node(p.new_line().text("  "), node);
        }
        p.new_line().text('}');
    }

    fn node(&self, p: &mut Printer<'_>, node: OpId) {
        let ir = p.ir();
        let (results, control) = split_controls(ir, ir.results(node));
        if let Some(first) = results.first() {
            let count =
                if results.len() == 1 { String::new() } else { format!(":{}", results.len()) };
            p.text(self.names[first].trim_end_matches("#0")).text(count).text(", ");
        }
        if let [control] = control {
            p.text(&self.names[control]).text(" = ");
        }
        p.text(ir.def(node).short_name());

        let (data, controls) = split_controls(ir, ir.operands(node));
        if !data.is_empty() {
            p.text('(').separated(data, |p, value| p.text(&self.names[value])).text(')');
        }
        let mut spelled_out = KEYWORDS.map(|(_, attribute)| attribute).to_vec();
        let control_attrs = ir.get::<Return>(node).map(|exit| exit.control_ret_attrs);
        spelled_out.extend(control_attrs.is_some().then_some("control_ret_attrs"));
        if !controls.is_empty() {
            let attrs = control_attrs.into_iter().flatten().chain(std::iter::repeat(Attrs::new()));
            p.text(" [").separated(controls.iter().zip(attrs), |p, (value, attrs)| {
                annotate(p.text(&self.names[value]), &attrs)
            });
            p.text(']');
        }
        for (keyword, attribute) in KEYWORDS {
            if let Some(text) = ir.attrs(node).get::<String>(attribute) {
                p.text(format_args!(" {keyword}({})", Quoted(&text)));
            }
        }
        p.attrs(node, &spelled_out);
        match (data, results) {
            ([], []) => p,
            (_, []) => p.text(" : ").types(data),
            _ => p.text(" : (").types(data).text(") -> (").types(results).text(')'),
        }
        .location(ir.location(node));
    }
}
