//! Graphs and islands.

use tensorkiln_ir::op::OpList;
use tensorkiln_ir::text::{ParseResult, Parser, Printer, Syntax};
use tensorkiln_ir::{
    At, BlockId, Datum, Diagnostic, Execute, InferTypes, Interpreter, Ir, Location, Op, OpId,
    OpState, RegionId, Type, Value, Verifier, Verify, check, ops, tensor,
};

use crate::DIALECT;
use crate::types::{control, split_controls};

pub(crate) const OPS: OpList = ops![Graph, Fetch, Island, Yield];

/// A dataflow graph. Only the ops that its [`Fetch`] depends on need to run.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor.graph", variadic_results, effects_of_body)]
#[op(implements(Verify, InferTypes, Execute))]
#[op(with = Syntax::Custom { parse: parse_graph, print: print_graph })]
pub struct Graph {
    /// One block of `tf_executor` ops.
    pub body: RegionId,
}

/// Ends a [`Graph`].
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor.fetch", results = 0, pure, terminator, implements(Verify))]
#[op(syntax = "{?{fetches} : {operand_types}?} {attrs}")]
pub struct Fetch {
    /// The graph's results, then the control dependencies that must be met too.
    pub fetches: Vec<Value>,
}

/// Runs ordinary ops in order, once all that they use is there. Its last result is its control.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor.island", variadic_results, effects_of_body)]
#[op(implements(Verify, InferTypes, Execute))]
#[op(with = Syntax::Custom { parse: parse_island, print: print_island })]
pub struct Island {
    /// What must have run first.
    pub controls: Vec<Value>,
    /// One block.
    pub body: RegionId,
}

/// Ends an [`Island`].
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor.yield", results = 0, pure, terminator, implements(Verify))]
#[op(syntax = "{?{fetches} : {operand_types}?} {attrs}")]
pub struct Yield {
    /// The island's results, apart from its control.
    pub fetches: Vec<Value>,
}

impl Graph {
    /// Ends `block`, the only one of `body`, with a fetch, and puts a graph around it.
    pub fn close(
        ir: &mut Ir,
        at: At,
        (body, block): (RegionId, BlockId),
        fetches: Vec<Value>,
    ) -> OpId {
        let types = ir.types(split_controls(ir, &fetches).0);
        ir.build(At::End(block), &Location::UNKNOWN, Fetch { fetches }, &[]);
        ir.build(at, &Location::UNKNOWN, Graph { body }, &types)
    }

    /// The block of the graph that is all that `function` does.
    pub fn filling(ir: &Ir, function: OpId) -> Option<BlockId> {
        let body = ir.only_block(function)?;
        let graph = ir.first_op(body).filter(|&op| ir.is::<Graph>(op))?;
        ir.body(graph).filter(|_| ir.next_op(graph) == ir.last_op(body))
    }
}

impl Island {
    /// Ends `block`, the only one of `body`, with a yield, and puts an island around it.
    pub fn close(
        ir: &mut Ir,
        at: At,
        location: &Location,
        (body, block): (RegionId, BlockId),
        controls: Vec<Value>,
        fetches: Vec<Value>,
    ) -> OpId {
        let types = [ir.types(&fetches), vec![control()]].concat();
        ir.build(At::End(block), location, Yield { fetches }, &[]);
        ir.build(at, location, Island { controls, body }, &types)
    }

    /// Adds an island that holds just the op `inner`, and has its results.
    pub fn wrap(ir: &mut Ir, at: At, controls: Vec<Value>, inner: OpState) -> OpId {
        let inner = ir.create(inner);
        Self::around(ir, at, controls, inner)
    }

    /// Moves `op` into a new island, whose results its users then take.
    pub fn around(ir: &mut Ir, at: At, controls: Vec<Value>, op: OpId) -> OpId {
        let body = ir.new_body(&[]);
        let location = ir.location(op).clone();
        let results = ir.results(op).to_vec();
        ir.move_op(op, At::End(body.1));
        let island = Self::close(ir, at, &location, body, controls, results.clone());
        for (old, new) in results.into_iter().zip(ir.results(island).to_vec()) {
            ir.replace_uses_if(old, new, |ir, used| ir.parent_op(used.user) != Some(island));
        }
        island
    }

    /// The control of `island`.
    ///
    /// # Panics
    /// If it has no results.
    pub fn control(ir: &Ir, island: OpId) -> Value {
        *ir.results(island).last().expect("an island has a control")
    }

    /// The one op of `island`, if the island has exactly that op's results.
    pub fn wrapped_op(ir: &Ir, island: OpId) -> Option<OpId> {
        let body = ir.only_block(island).filter(|_| ir.is::<Island>(island))?;
        let inner = ir.first_op(body)?;
        (ir.next_op(inner)? == ir.last_op(body)? && ir.yielded(body) == ir.results(inner))
            .then_some(inner)
    }
}

/// The types of the data with which `body` ends.
fn yielded_types(ir: &Ir, body: RegionId) -> Vec<Type> {
    ir.entry(body).map_or_else(Vec::new, |block| ir.types(split_controls(ir, ir.yielded(block)).0))
}

impl InferTypes for Graph {
    fn infer_types(&self, ir: &Ir) -> tensor::Result<Vec<Type>> {
        Ok(yielded_types(ir, self.body))
    }
}

impl InferTypes for Island {
    fn infer_types(&self, ir: &Ir) -> tensor::Result<Vec<Type>> {
        Ok([yielded_types(ir, self.body), vec![control()]].concat())
    }
}

/// Checks that `op` has one block, which ends in a `T` that gives the op's results.
fn check_body<T: Op>(v: &Verifier<'_>, op: OpId) -> Result<BlockId, String> {
    let body = v.only_block(op).ok_or("needs exactly one block")?;
    check!(v.arguments(body).is_empty(), "cannot have block arguments");
    check!(v.last_op(body).is_some_and(|last| v.is::<T>(last)), "must end in {}", T::def().name());
    let given = v.infer_types(op).unwrap_or_default();
    let wanted = v.types(v.results(op));
    let fit = given.len() == wanted.len()
        && given.iter().zip(&wanted).all(|(a, &b)| a.unify(b).is_some());
    check!(fit, "has the results {wanted:?}, but its body gives {given:?}");
    Ok(body)
}

/// Checks that `op` stands directly in a graph, and that nothing follows its control operands.
pub(crate) fn check_node(v: &Verifier<'_>, op: OpId) -> Result<(), String> {
    check!(
        v.parent_op(op).is_some_and(|parent| v.is::<Graph>(parent)),
        "must be directly in a graph"
    );
    let (_, controls) = split_controls(v, v.operands(op));
    check!(
        controls.iter().all(|&value| v.ty(value) == control()),
        "has data after a control operand"
    );
    Ok(())
}

impl Verify for Graph {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let body = check_body::<Fetch>(v, op)?;
        match v.ops(body).find(|&inner| !v.def(inner).is_in(&DIALECT) || v.is::<Graph>(inner)) {
            Some(stray) => Err(format!("holds '{}' outside an island", v.name(stray))),
            None => Ok(()),
        }
    }
}

impl Verify for Fetch {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_node(v, op)
    }
}

impl Verify for Island {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_node(v, op)?;
        check!(split_controls(v, &self.controls).0.is_empty(), "takes only control operands");
        check_body::<Yield>(v, op).map(drop)
    }
}

impl Verify for Yield {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check!(v.parent_op(op).is_some_and(|parent| v.is::<Island>(parent)), "must end an island");
        check!(split_controls(v, &self.fetches).1.is_empty(), "cannot yield a control dependency");
        Ok(())
    }
}

impl Execute for Graph {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        _: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        let mut fetched = interpreter.run_region(op, self.body, Vec::new())?;
        fetched.truncate(interpreter.ir().results(op).len());
        Ok(fetched)
    }
}

impl Execute for Island {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        _: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        let mut yielded = interpreter.run_region(op, self.body, Vec::new())?;
        yielded.push(Datum::Nothing);
        Ok(yielded)
    }
}

/// Reads a body, and ends it with `terminator` if the text leaves that out.
fn parse_body<T: Op>(
    p: &mut Parser<'_>,
    state: &mut OpState,
    terminator: T,
) -> ParseResult<RegionId> {
    let (body, block) = p.body()?;
    let ir = p.ir();
    if !ir.last_op(block).is_some_and(|last| ir.is::<T>(last)) {
        ir.build(At::End(block), &state.location, terminator, &[]);
    }
    state.regions.push(body);
    p.optional_attrs(&mut state.attrs).map(|()| body)
}

/// The custom forms leave out the result types, which must therefore be the body's.
fn has_inferred_types(ir: &Ir, op: OpId) -> bool {
    ir.only_block(op).is_some() && ir.infer_types(op) == Ok(ir.types(ir.results(op)))
}

fn parse_graph(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    let body = parse_body(p, state, Fetch { fetches: Vec::new() })?;
    state.result_types = yielded_types(p.ir(), body);
    Ok(())
}

fn print_graph(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let Graph { body } = p.ir().get(op).filter(|_| has_inferred_types(p.ir(), op))?;
    p.space().region(body).attrs(op, &[]);
    Some(())
}

fn parse_island(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    if p.sees("(") {
        let controls = p.delimited(["(", ")"], Parser::operand)?;
        state.operands = p.resolve(&controls, &vec![control(); controls.len()])?;
    }
    let body = if p.eat("wraps") {
        let (body, block) = p.ir().new_body(&[]);
        let inner = p.unnamed_op(block)?;
        let ir = p.ir();
        state.location = ir.location(inner).clone();
        ir.build(
            At::End(block),
            &state.location,
            Yield { fetches: ir.results(inner).to_vec() },
            &[],
        );
        state.regions.push(body);
        body
    } else {
        parse_body(p, state, Yield { fetches: Vec::new() })?
    };
    state.result_types = [yielded_types(p.ir(), body), vec![control()]].concat();
    Ok(())
}

fn print_island(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let ir = p.ir();
    let Island { controls, body } = ir.get(op).filter(|_| has_inferred_types(ir, op))?;
    if !controls.is_empty() {
        p.text('(').values(&controls).text(')');
    }
    let is_implied = |inner: OpId| {
        [op, ir.next_op(inner).unwrap_or(op)].into_iter().all(|implied| {
            ir.attrs(implied).is_empty()
                && (!p.shows_locations() || ir.location(implied) == ir.location(inner))
        })
    };
    match Island::wrapped_op(ir, op).filter(|&inner| is_implied(inner)) {
        Some(inner) => p.text(" wraps ").generic_op(inner),
        None => p.space().region(body).attrs(op, &[]),
    };
    Some(())
}
