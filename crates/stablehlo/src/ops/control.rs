//! Branches, loops, composites and tuples.

use tensorkiln_ir::control::{Branch, Loop};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::interfaces::Call;
use tensorkiln_ir::text::{Argument, ParseResult, Parser, Printer, Quoted, Syntax};
use tensorkiln_ir::{Attrs, OpState, Symbol, TypeKind};

use super::prelude::*;
use super::syntax::{parse_ending, parse_ending_or, print_ending};

pub(super) const OPS: OpList =
    ops![Return, If, Case, While, Composite, OptimizationBarrier, Tuple, GetTupleElement];

/// Leaves a region.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.return", results = 0, pure, terminator)]
#[op(syntax = "{results} {attrs}{? : {operand_types}?}")]
pub struct Return {
    /// What the region gives.
    pub results: Vec<Value>,
}

fn check_branches(v: &Verifier<'_>, op: OpId, selector: DType) -> Result<(), String> {
    check_types("a selector", &v.types(v.operands(op)), &[Type::scalar(selector)])?;
    check!(!v.regions(op).is_empty(), "needs a branch");
    v.regions(op)
        .iter()
        .try_for_each(|&branch| check_region(v, branch, &[], &v.types(v.results(op))))
}

/// Runs one of two regions.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.if", variadic_results, effects_of_body, implements(Verify), with = Branch::If)]
pub struct If {
    /// A boolean scalar.
    pub pred: Value,
    /// Taken if `pred` holds.
    pub true_branch: RegionId,
    /// Taken otherwise.
    pub false_branch: RegionId,
}

impl Verify for If {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_branches(v, op, DType::Bool)
    }
}

/// Runs the region that an index picks, or the last if the index is out of range.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.case", variadic_results, effects_of_body, implements(Verify), with = Branch::Case)]
pub struct Case {
    /// The position of the branch to take.
    pub index: Value,
    /// The alternatives.
    pub branches: Vec<RegionId>,
}

impl Verify for Case {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_branches(v, op, DType::I32)
    }
}

/// Applies `body` to the operands for as long as `cond` holds of them.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.while", variadic_results, effects_of_body, implements(Verify), with = Loop)]
#[op(with = Syntax::Custom { parse: parse_while, print: print_while })]
pub struct While {
    /// The values that the loop starts with.
    pub operand: Vec<Value>,
    /// Says whether to go on.
    pub cond: RegionId,
    /// Gives the next round's values.
    pub body: RegionId,
}

impl Verify for While {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let state = v.types(&self.operand);
        check_types("results", &v.types(v.results(op)), &state)?;
        check_region(v, self.cond, &state, &[Type::scalar(DType::Bool)])?;
        check_region(v, self.body, &state, &state)
    }
}

/// `(%i = %zero, ...) : types cond { ... } do { ... }`
fn parse_while(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    let bindings = p.delimited(["(", ")"], |p| {
        Ok(((p.here(), p.operand()?), p.expect("=").and_then(|()| p.operand())?))
    })?;
    let (names, operands): (Vec<_>, Vec<_>) = bindings.into_iter().unzip();
    state.result_types = if p.eat(":") { p.types()? } else { Vec::new() };
    state.operands = p.resolve(&operands, &state.result_types)?;
    p.keyword_attrs(&mut state.attrs)?;
    for keyword in ["cond", "do"] {
        let arguments = names
            .iter()
            .cloned()
            .zip(&state.result_types)
            .map(|((location, name), &ty)| Argument { name, ty, location });
        p.expect(keyword)?;
        state.regions.push(p.region(arguments.collect())?);
    }
    Ok(())
}

fn print_while(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let ir = p.ir();
    let While { operand, cond, body } = ir.get(op)?;
    let names = ir.arguments(ir.entry(cond)?);
    let types = ir.types(&operand);
    let lists = [names, ir.arguments(ir.entry(body)?), ir.results(op)];
    lists.iter().all(|values| ir.types(values) == types).then_some(())?;
    p.text('(')
        .separated(names.iter().zip(&operand), |p, (&name, &value)| {
            p.value(name).text(" = ").value(value)
        })
        .text(')');
    if !operand.is_empty() {
        p.text(" : ").types(&operand);
    }
    p.keyword_attrs(op, &[]).new_line().text("cond ").body(cond).text(" do ").body(body);
    Some(())
}

/// A named op that means what its `decomposition` computes.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.composite", variadic_results, implements(Verify))]
#[op(with = Call { callee: "decomposition" }, with = COMPOSITE_SYNTAX)]
pub struct Composite {
    /// The arguments of `decomposition`.
    pub inputs: Vec<Value>,
    /// The op's name, with a namespace.
    pub name: String,
    /// The op's own attributes.
    pub composite_attributes: Option<Attrs>,
    /// A function that computes the op.
    pub decomposition: Symbol,
    /// The version of the op's meaning.
    #[op(default)]
    pub version: i32,
    /// The op's own regions.
    pub composite_regions: Vec<RegionId>,
}

/// `"name" %a, %b (regions) {attrs} : signature`
const COMPOSITE_SYNTAX: Syntax = Syntax::Custom {
    parse: |p, state| {
        state.attrs.set("name", p.string()?);
        let operands = p.operands()?;
        if p.sees("(") {
            state.regions = p.delimited(["(", ")"], |p| p.region(Vec::new()))?;
        }
        parse_ending(p, state, &operands)
    },
    print: |p, op| {
        let composite: Composite = p.ir().get(op)?;
        p.space().text(Quoted(&composite.name)).space().values(&composite.inputs);
        if !composite.composite_regions.is_empty() {
            p.space().text('(').separated(composite.composite_regions, Printer::region).text(')');
        }
        print_ending(p, op, &["name"])
    },
};

impl Verify for Composite {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let is_namespaced =
            self.name.contains('.') && self.name.split('.').all(|part| !part.is_empty());
        check!(is_namespaced, "needs a name with a namespace, such as \"my.op\"");
        let function = v.lookup(op, self.decomposition).filter(|&found| v.is::<Func>(found));
        let (inputs, results) = Func::signature(
            v,
            function.ok_or_else(|| format!("finds no function {}", self.decomposition))?,
        );
        check_types("operands", &v.types(&self.inputs), inputs)?;
        check_types("results", &v.types(v.results(op)), results)
    }
}

/// Its operands, which a compiler should finish before it starts on what uses the results.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.optimization_barrier", variadic_results, pure, forwards, implements(Verify))]
#[op(with = BARRIER_SYNTAX)]
pub struct OptimizationBarrier {
    /// The values to pass on.
    pub operand: Vec<Value>,
}

/// `{attrs} %a, %b : types`, or `{attrs} ()`.
const BARRIER_SYNTAX: Syntax = Syntax::Custom {
    parse: |p, state| {
        p.optional_attrs(&mut state.attrs)?;
        if p.eat("(") {
            return p.expect(")");
        }
        let operands = p.operands()?;
        parse_ending_or(p, state, &operands, |p| p.types().map(|types| (types.clone(), types)))
    },
    print: |p, op| {
        let ir = p.ir();
        let operands = ir.operands(op);
        (!operands.is_empty() && ir.types(operands) == ir.types(ir.results(op))).then_some(())?;
        p.attrs(op, &[]).space().values(operands).text(" : ").types(operands);
        Some(())
    },
};

impl Verify for OptimizationBarrier {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_types("results", &v.types(v.results(op)), &v.types(&self.operand))
    }
}

/// Several values as one.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.tuple", pure, implements(Verify, Execute), with = TUPLE_SYNTAX)]
pub struct Tuple {
    /// The members.
    pub val: Vec<Value>,
}

pub(super) fn members(ty: Type) -> Option<&'static [Type]> {
    let TypeKind::Tuple(members) = ty.kind() else { return None };
    Some(members)
}

/// `%a, %b : tuple<types>`
const TUPLE_SYNTAX: Syntax = Syntax::Custom {
    parse: |p, state| {
        let operands = p.operands()?;
        parse_ending_or(p, state, &operands, |p| {
            let ty = p.ty()?;
            members(ty).map_or_else(
                || p.fail(format!("{ty} is not a tuple")),
                |members| Ok((members.to_vec(), vec![ty])),
            )
        })
    },
    print: |p, op| {
        let ir = p.ir();
        let ty = ir.ty(ir.result(op));
        (members(ty)? == ir.types(ir.operands(op))).then_some(())?;
        p.space().values(ir.operands(op)).attrs(op, &[]).space().text(": ").text(ty);
        Some(())
    },
};

impl Verify for Tuple {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_types(
            "a result",
            &v.types(v.results(op)),
            &[TypeKind::Tuple(v.types(&self.val)).into()],
        )
    }
}

impl Execute for Tuple {
    fn execute(&self, _: &mut Interpreter<'_>, _: OpId, operands: Vec<Datum>) -> Outcome {
        Ok(vec![Datum::Tuple(operands)])
    }
}

/// One member of a tuple.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.get_tuple_element", pure, implements(Verify, Execute))]
#[op(syntax = "{operand}[{index}] {attrs} : {signature}")]
pub struct GetTupleElement {
    /// The tuple.
    pub operand: Value,
    /// The member's position.
    pub index: i32,
}

impl Verify for GetTupleElement {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let ty = v.ty(self.operand);
        let member = members(ty).and_then(|members| members.get(self.index as usize));
        check_types(
            "a result",
            &v.types(v.results(op)),
            &[*member.ok_or_else(|| format!("finds no member {} in {ty}", self.index))?],
        )
    }
}

impl Execute for GetTupleElement {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        operands: Vec<Datum>,
    ) -> Outcome {
        match &operands[..] {
            [Datum::Tuple(members)] => {
                Ok(members.get(self.index as usize).cloned().into_iter().collect())
            }
            _ => Err(Diagnostic::execution("needs a tuple").of(interpreter.ir(), op)),
        }
    }
}
