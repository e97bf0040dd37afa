//! Reading the custom syntax. A body has a grammar and names of its own: any word is a kind of node,
//! and an argument `%x` also defines `%x.ctl`.
//!
//! ```text
//! %Add, %ctl = Add(%x, %y#1) [%x.ctl] device("/cpu:0") name("sum") {T = f32} : (A, B) -> (C)
//! ```

use rustc_hash::FxHashMap;
use tensorkiln_ir::text::{ParseResult, Parser};
use tensorkiln_ir::{
    At, Attr, Attrs, BlockId, Diagnostic, Ir, Location, Op, OpId, OpState, Type, Use, Value,
};

use super::{DIALECT, KEYWORDS, Return, control};

pub(super) fn graph(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    state.attrs.set("version", p.attr()?);
    p.keyword_attrs(&mut state.attrs)?;
    Body::new(p, state).parse(p)
}

pub(super) fn function(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    if let Some(visibility) = ["public", "private", "nested"].into_iter().find(|word| p.eat(word)) {
        state.attrs.set("sym_visibility", Attr::from(visibility));
    }
    if p.eat("generic") {
        state.attrs.set("generic", ());
    }
    state.attrs.set("sym_name", Attr::from(p.symbol()?.as_str()));

    let mut body = Body::new(p, state);
    let arguments = p.delimited(["(", ")"], |p| {
        let name = name(p)?;
        let location = p.here();
        p.expect(":")?;
        let (ty, attrs) = annotated(p, Parser::ty)?;
        let location = p.optional_location()?.unwrap_or(location);
        for (name, ty) in [(name.clone(), ty), (name + ".ctl", control())] {
            let argument = p.ir().add_argument(body.block, ty, location.clone());
            body.define(p, name, vec![argument])?;
        }
        Ok([(ty, attrs), (control(), Attrs::new())])
    })?;
    let results = if p.eat("->") {
        p.delimited(["(", ")"], |p| annotated(p, Parser::ty))?
    } else {
        Vec::new()
    };
    let (inputs, argument_attrs): (_, Vec<_>) = arguments.into_iter().flatten().unzip();
    let (results, result_attrs): (_, Vec<_>) = results.into_iter().unzip();
    state.attrs.set("function_type", Type::function(inputs, results));
    state.attrs.set("arg_attrs", argument_attrs);
    state.attrs.set("res_attrs", result_attrs);
    p.keyword_attrs(&mut state.attrs)?;
    body.parse(p)
}

/// Reads an item, and the dictionary that may follow it.
fn annotated<'a, T>(
    p: &mut Parser<'a>,
    item: fn(&mut Parser<'a>) -> ParseResult<T>,
) -> ParseResult<(T, Attrs)> {
    Ok((item(p)?, if p.sees("{") { p.dictionary()? } else { Attrs::new() }))
}

fn name(p: &mut Parser<'_>) -> ParseResult<String> {
    p.expect("%")?;
    p.word().map_or_else(|| Ok(p.integer()?.to_string()), |word| Ok(word.to_owned()))
}

/// `%name#index`, which may be defined further down.
struct Reference {
    location: Location,
    name: String,
    index: usize,
}

fn reference(p: &mut Parser<'_>) -> ParseResult<Reference> {
    let location = p.here();
    let name = name(p)?;
    Ok(Reference { location, name, index: if p.eat("#") { p.integer()? as usize } else { 0 } })
}

/// The operands of a node, each with the type that the text gives it.
type Operands = Vec<(Reference, Type)>;

struct Body {
    block: BlockId,
    values: FxHashMap<String, Vec<Value>>,
}

impl Body {
    fn new(p: &mut Parser<'_>, owner: &mut OpState) -> Self {
        let (region, block) = p.ir().new_body(&[]);
        owner.regions.push(region);
        Self { block, values: FxHashMap::default() }
    }

    fn define(&mut self, p: &mut Parser<'_>, name: String, values: Vec<Value>) -> ParseResult<()> {
        match self.values.insert(name.clone(), values) {
            Some(_) => p.fail(format!("%{name}, before this, is defined twice")),
            None => Ok(()),
        }
    }

    fn parse(mut self, p: &mut Parser<'_>) -> ParseResult<()> {
        p.expect("{")?;
        let mut nodes = Vec::new();
        while !p.eat("}") {
            let groups = result_groups(p)?;
            let (state, operands) = node(p)?;
            let op = p.ir().insert(At::End(self.block), state);
            let mut results = p.ir().results(op).to_vec();
            let named = groups.iter().fold(0_usize, |sum, (_, count)| sum.saturating_add(*count));
            if !groups.is_empty() && named != results.len() {
                let message = format!("has {} result(s), but {named} are named", results.len());
                return Err(p.ir().error(op, message));
            }
            for (name, count) in groups {
                self.define(p, name, results.drain(..count).collect())?;
            }
            nodes.push((op, operands));
        }
        self.resolve(p.ir(), nodes)
    }

    fn resolve(&self, ir: &mut Ir, nodes: Vec<(OpId, Operands)>) -> ParseResult<()> {
        let mut early = Vec::new();
        let mut late = Vec::new();
        for (op, operands) in nodes {
            for (at, (Reference { location, name, index }, used)) in
                operands.into_iter().enumerate()
            {
                let error = |problem| {
                    Err(Diagnostic::invalid(format!("%{name}#{index} {problem}")).at(&location))
                };
                let Some(&value) = self.values.get(&name).and_then(|group| group.get(index)) else {
                    return error("is never defined".to_owned());
                };
                if ir.ty(value) != used {
                    return error(format!("is used as {used}, but is {}", ir.ty(value)));
                }
                ir.push_operand(op, value);
                let is_early =
                    ir.defining_op(value).is_some_and(|producer| !ir.is_before(producer, op));
                if is_early { &mut early } else { &mut late }.push((Use::new(op, at), value));
            }
        }
        // Sorting nodes follows the order of uses, so it must be the one that the generic form gives.
        early.into_iter().rev().chain(late).for_each(|(used, value)| ir.set_operand(used, value));
        Ok(())
    }
}

/// Reads `%a:2, %b =`, if that comes next.
fn result_groups(p: &mut Parser<'_>) -> ParseResult<Vec<(String, usize)>> {
    if !p.sees("%") {
        return Ok(Vec::new());
    }
    let groups =
        p.separated(|p| Ok((name(p)?, if p.eat(":") { p.integer()? as usize } else { 1 })))?;
    p.expect("=").map(|()| groups)
}

fn node(p: &mut Parser<'_>) -> ParseResult<(OpState, Operands)> {
    let location = p.here();
    let is_generic = p.sees("\"");
    let kind = if is_generic { Some(p.string()?) } else { p.word().map(str::to_owned) };
    let Some(kind) = kind else { return p.expected("a node") };
    let def = match kind.strip_prefix("tfg.").unwrap_or(&kind) {
        "return" => Return::def(),
        short if !short.contains('.') && !matches!(short, "graph" | "func") => {
            DIALECT.undeclared_op(&format!("tfg.{short}"))
        }
        _ => {
            return Err(
                Diagnostic::invalid(format!("expected a node, found '{kind}'")).at(&location)
            );
        }
    };
    let mut state = OpState::new(def);

    let data = if p.sees("(") { p.delimited(["(", ")"], reference)? } else { Vec::new() };
    let controls = if p.sees("[") {
        p.delimited(["[", "]"], |p| annotated(p, reference))?
    } else {
        Vec::new()
    };
    let (controls, control_attrs): (Vec<_>, Vec<_>) = controls.into_iter().unzip();
    if is_generic && p.sees("<") {
        state.attrs = p.angled(Parser::dictionary)?;
    }
    for (keyword, attribute) in KEYWORDS {
        if p.eat(keyword) {
            p.expect("(")?;
            state.attrs.set(attribute, p.string()?);
            p.expect(")")?;
        }
    }
    p.optional_attrs(&mut state.attrs)?;
    let (types, results) = match p.eat(":") {
        true if p.sees("(") => p.signature()?,
        true => (p.types()?, Vec::new()),
        false => Default::default(),
    };
    if types.len() != data.len() {
        let message = format!("{} operands, but {} types", data.len(), types.len());
        return Err(Diagnostic::invalid(message).at(&location));
    }
    state.result_types = results;
    match (is_generic, def == Return::def()) {
        (true, _) => {}
        (false, true) => state.attrs.set("control_ret_attrs", control_attrs),
        (false, false) => state.result_types.push(control()),
    }
    state.location = p.optional_location()?.unwrap_or(location);
    let controls = controls.into_iter().map(|reference| (reference, control()));
    Ok((state, data.into_iter().zip(types).chain(controls).collect()))
}
