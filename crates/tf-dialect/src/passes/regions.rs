//! Between control flow that names functions and control flow that holds regions.

use tensorkiln_ir::dialects::func::{Call, Func, Return};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::tensor::{DType, Shape};
use tensorkiln_ir::{
    At, BlockId, Ir, OpId, OpState, RegionId, Symbol, SymbolTable, Type, Value, ValueMap,
};

use crate::*;

/// Gives `If`, `Case` and `While` regions that call their functions.
pub static TO_REGIONS: Pass = Pass::new(
    "tf-functional-control-flow-to-regions",
    Anchor::Module,
    "Turn control flow that names functions into control flow with regions",
    to_regions,
);

/// Outlines the regions of control flow into functions, which take what those used from outside.
pub static TO_FUNCTIONS: Pass = Pass::new(
    "tf-region-control-flow-to-functional",
    Anchor::Module,
    "Outline the regions of control flow into functions",
    to_functions,
);

fn to_regions(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let table = SymbolTable::of(ir, module);
    for op in ir.walk(module) {
        let (results, operands) = (ir.types(ir.results(op)), ir.operands(op).to_vec());
        let calling = |ir: &mut Ir, name: Symbol, passed: Option<&[Value]>, is_cond: bool| {
            let unfit = |ir: &Ir| ir.fault(op, format!("does not fit the function {name}"));
            let function =
                table.lookup(name).filter(|&it| ir.is::<Func>(it)).ok_or_else(|| unfit(ir))?;
            let carried = if passed.is_some() { &[][..] } else { &results };
            region_calling(ir, op, function, (carried, passed), is_cond).ok_or_else(|| unfit(ir))
        };
        let state = if let Some(If { cond, input, then_branch, else_branch }) = ir.get(op) {
            let then_branch = calling(ir, then_branch, Some(&input), false)?;
            let else_branch = calling(ir, else_branch, Some(&input), false)?;
            OpState::of(IfRegion {
                cond: condition(ir, At::Before(op), cond),
                then_branch,
                else_branch,
            })
        } else if let Some(Case { branch_index, input, branches }) = ir.get(op) {
            let branches = branches.into_iter().map(|name| calling(ir, name, Some(&input), false));
            OpState::of(CaseRegion { branch_index, branches: branches.collect::<Result<_, _>>()? })
        } else if let Some(While { cond, body, .. }) = ir.get(op) {
            let (cond, body) = (calling(ir, cond, None, true)?, calling(ir, body, None, false)?);
            OpState::of(WhileRegion { input: operands, cond, body })
        } else {
            continue;
        };
        replace(ir, op, state, &[]);
    }
    Ok(())
}

/// Replaces `op` with another form of it, which has results of the types `more` too.
fn replace(ir: &mut Ir, op: OpId, mut state: OpState, more: &[Type]) {
    for (name, attr) in ir.attrs(op).iter().filter(|(name, _)| !ir.def(op).declares_attr(name)) {
        state.attrs.set(name, attr.clone());
    }
    let types = [&ir.types(ir.results(op))[..], more].concat();
    let new = ir.insert(At::Before(op), state.located(ir.location(op)).returning(&types));
    let results = ir.results(new).to_vec();
    ir.replace_op(op, &results);
}

fn condition(ir: &mut Ir, at: At, input: Value) -> Value {
    let (truth, location) =
        (Type::tensor(Shape::of(&[]), DType::Bool), ir.value_location(input).clone());
    if ir.ty(input) == truth {
        return input;
    }
    let op = ir.build(at, &location, ToBool { input }, &[truth]);
    ir.result(op)
}

/// `values` in the types `wanted`, by casts at the end of `block`.
fn cast_all(ir: &mut Ir, block: BlockId, values: &[Value], wanted: &[Type]) -> Option<Vec<Value>> {
    Type::unify_all(&ir.types(values), wanted)?;
    let cast = |(&x, &ty): (&Value, &Type)| {
        if ir.ty(x) == ty {
            return x;
        }
        let op = ir.build(
            At::End(block),
            &ir.value_location(x).clone(),
            Cast { x, truncate: false },
            &[ty],
        );
        ir.result(op)
    };
    Some(values.iter().zip(wanted).map(cast).collect())
}

/// A region that takes `carried`, and calls `function` on those or else on `passed`.
fn region_calling(
    ir: &mut Ir,
    owner: OpId,
    function: OpId,
    (carried, passed): (&[Type], Option<&[Value]>),
    is_cond: bool,
) -> Option<RegionId> {
    let ((region, block), location) = (ir.new_body(carried), ir.location(owner).clone());
    let (inputs, outputs) = Func::signature(ir, function);
    let given = passed.unwrap_or(ir.arguments(block)).to_vec();
    let call =
        Call { callee: ir.symbol(function)?, operands: cast_all(ir, block, &given, inputs)? };
    let call = ir.build(At::End(block), &location, call, outputs);
    let operands = match *ir.results(call) {
        [holds] if is_cond => vec![condition(ir, At::End(block), holds)],
        ref results if !is_cond && results.len() == ir.results(owner).len() => results.to_vec(),
        _ => return None,
    };
    ir.build(At::End(block), &location, Yield { operands }, &[]);
    Some(region)
}

fn to_functions(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let table = SymbolTable::of(ir, module);
    let mut numbers = 0..;
    for op in ir.walk(module).into_iter().rev() {
        let is_loop = ir.as_loop(op).is_some();
        if !ir.def(op).is_in(&DIALECT) || !is_loop && ir.as_branch(op).is_none() {
            continue;
        }
        let regions = ir.regions(op).to_vec();
        let captured: indexmap::IndexSet<Value> =
            regions.iter().flat_map(|&it| ir.captures(it)).collect();
        let (captured, mut names) = (Vec::from_iter(captured), Vec::new());
        for (at, region) in regions.into_iter().enumerate() {
            let mut fresh =
                numbers.by_ref().map(|number| Symbol::new(&format!("{}_{number}", ir.name(op))));
            names.push(
                fresh.find(|&name| table.lookup(name).is_none()).expect("the names never run out"),
            );
            outline(ir, region, names[at], &captured, is_loop && at == 1);
        }
        let (first, input) = (ir.operands(op).to_vec(), captured.clone());
        let state = match names[..] {
            [cond, body] if is_loop => {
                OpState::of(While { input: [first, input].concat(), cond, body })
            }
            [then_branch, else_branch] if ir.is::<IfRegion>(op) => {
                OpState::of(If { cond: first[0], input, then_branch, else_branch })
            }
            _ => OpState::of(Case { branch_index: first[0], input, branches: names }),
        };
        replace(ir, op, state, &if is_loop { ir.types(&captured) } else { Vec::new() });
    }
    Ok(())
}

/// Copies `region` into a function that takes `captured` last, and if it `repeats` gives them back.
fn outline(
    ir: &mut Ir,
    region: RegionId,
    name: Symbol,
    captured: &[Value],
    repeats: bool,
) -> Option<()> {
    let source = ir.entry(region)?;
    let taken = [ir.arguments(source), captured].concat();
    let (function, body) = Func::append(ir, name.as_str(), &ir.types(&taken));
    let mut copies: ValueMap = taken.into_iter().zip(ir.arguments(body).iter().copied()).collect();
    for op in ir.ops(source).filter(|&op| ir.next_op(op).is_some()).collect::<Vec<_>>() {
        ir.copy_op(op, At::End(body), &mut copies);
    }
    let given = ir.yielded(source).iter().chain(if repeats { captured } else { &[] });
    let (operands, location) =
        (given.map(|value| copies[value]).collect(), ir.location(ir.last_op(source)?).clone());
    ir.build(At::End(body), &location, Return { operands }, &[]);
    Func::update_type(ir, function);
    Func::make_private(ir, function);
    Some(())
}
