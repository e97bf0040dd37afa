//! Raises custom calls and composites to ops. Exporters wrap in those the ops that a portable
//! artifact cannot hold.

use tensorkiln_ir::dialects::func;
use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::{Attrs, OpDef, SymbolTable};

use super::prelude::*;

/// Replaces the custom calls and composites that stand for known ops with those ops.
pub static RAISE_CALLS: Pass = Pass::new(
    "stablehlo-raise-calls",
    Anchor::Module,
    "Turn custom calls and composites that stand for known ops into those ops",
    |ir, module, _| {
        hide_called_computations(ir, module);
        sdy::drop_hints(ir);
        let rules = [
            rules![raise_composite, raise_custom_call, drop_annotation, raise_approximate_top_k],
            rules![super::erfc::raise_erfc],
            dynamic_rules(),
        ];
        Driver::new(rules.into_iter().flatten()).without_folding().run(ir, module)?;
        Ok(())
    },
);

/// JAX leaves the computations of custom calls public, but they are no entry points.
fn hide_called_computations(ir: &mut Ir, module: OpId) {
    let symbols = SymbolTable::of(ir, module);
    let calls = ir.walk(module).into_iter().filter(|&op| ir.is::<CustomCall>(op));
    let called = calls.flat_map(|call| ir.symbols_named_by(call));
    for function in called.filter_map(|name| symbols.lookup(name)).collect::<Vec<_>>() {
        func::Func::make_private(ir, function);
    }
}

/// The rules for calls that have no op unless their sizes are known.
pub(super) fn dynamic_rules() -> Vec<Rule> {
    rules![raise_dynamic_top_k, raise_dynamic_reduce_window]
}

fn replace_with_named(rw: &mut Rewriter, name: &str, attrs: Option<Attrs>) -> Rewrite {
    let name = match name.split_once('.').matched()? {
        ("mhlo", "topk") => "top_k",
        ("mhlo" | "chlo", name) => name,
        _ => return Err(Declined::NO_MATCH),
    };
    let def: &OpDef = chlo::DIALECT.op_defs().find(|def| def.short_name() == name).matched()?;
    let mut state = OpState::new(def);
    state.operands = rw.operands(rw.root()).to_vec();
    for (name, attr) in attrs.unwrap_or_default().iter() {
        // An attribute that the op lacks could change what it means.
        require!(
            def.declares_attr(name)
                || (name, attr) == ("largest", &tensorkiln_ir::Attr::Bool(true))
        );
        if def.declares_attr(name) {
            state.attrs.set(name, attr.clone());
        }
    }
    let op = rw.add_state(state.returning(&rw.types(rw.results(rw.root()))));
    require!(rw.result_terms(op).is_ok_and(|terms| terms.len() == rw.results(op).len()));
    let results = rw.results(op).to_vec();
    rw.replace_all(&results)
}

/// `composite "chlo.erf"(x)` becomes `chlo.erf(x)`, and likewise for each CHLO op.
fn raise_composite(rw: &mut Rewriter, composite: Composite) -> Rewrite {
    require!(composite.version <= 1);
    replace_with_named(rw, &composite.name, composite.composite_attributes)
}

/// `custom_call @mhlo.erf(x)` becomes `chlo.erf(x)`, and likewise for each CHLO op.
fn raise_custom_call(rw: &mut Rewriter, call: CustomCall) -> Rewrite {
    replace_with_named(rw, &call.call_target_name, rw.attrs(rw.root()).get("mhlo.attributes"))
}

/// `custom_call @Sharding(x)`, or another hint for a partitioner, is `x`.
fn drop_annotation(rw: &mut Rewriter, call: CustomCall) -> Rewrite {
    require!(call.is_annotation());
    rw.replace_all(&call.inputs)
}

/// A region on scalars like `arguments`, which calls the only computation of `call`.
fn calling(
    rw: &mut Rewriter,
    call: &CustomCall,
    arguments: &[Value],
    results: &[Type],
) -> Result<tensorkiln_ir::RegionId, Declined> {
    let &[callee] = &call.called_computations[..] else { return Err(Declined::NO_MATCH) };
    let types: Vec<_> =
        arguments.iter().map(|&value| Type::scalar(rw.ty(value).element())).collect();
    let function = tensorkiln_ir::SymbolTable::of(rw, Ir::root(rw)).lookup(callee).matched()?;
    require!(func::Func::signature(rw, function) == (&types[..], results));
    rw.add_body(&types, |rw, operands| {
        let call = rw.add_state(OpState::of(func::Call { callee, operands }).returning(results));
        Ok(Return { results: rw.results(call).to_vec() })
    })
}

/// `custom_call @ApproxTopK(x, indices, ..)` becomes `slice(sort(x, indices))`. An exact answer is
/// a valid approximation.
fn raise_approximate_top_k(rw: &mut Rewriter, call: CustomCall) -> Rewrite {
    require!(call.call_target_name == "ApproxTopK" && call.inputs.len() == 4);
    let config: Attrs = rw.attrs(rw.root()).get("mhlo.backend_config").matched()?;
    let dimension = config.get("reduction_dim").matched()?;
    let inputs = call.inputs[..2].to_vec();
    let truth = Type::scalar(tensorkiln_ir::tensor::DType::Bool);
    let comparator = calling(rw, &call, &[inputs[0], inputs[0], inputs[1], inputs[1]], &[truth])?;
    let sort = OpState::of(Sort { inputs: inputs.clone(), dimension, is_stable: true, comparator });
    let sort = rw.add_state(sort.returning(&rw.types(&inputs)));
    let mut tops = Vec::new();
    for (operand, result) in
        rw.results(sort).to_vec().into_iter().zip(rw.results(rw.root()).to_vec())
    {
        let sizes = rw.ty(result).shape().and_then(Shape::sizes).matched()?;
        let [start_indices, strides] = [0, 1].map(|each| Ints(vec![each; sizes.len()]));
        tops.push(rw.add(Slice {
            operand,
            start_indices,
            limit_indices: sizes.into_iter().collect(),
            strides,
        })?);
    }
    rw.replace_all(&tops)
}

/// `custom_call @stablehlo.dynamic_top_k(x, k)` with a known `k` becomes `chlo.top_k(x)`.
fn raise_dynamic_top_k(rw: &mut Rewriter, call: CustomCall) -> Rewrite {
    let ("stablehlo.dynamic_top_k", &[operand, k]) =
        (call.call_target_name.as_str(), &call.inputs[..])
    else {
        return Err(Declined::NO_MATCH);
    };
    rw.replace_with(chlo::TopK { operand, k: rw.term(k)?.int()?, is_stable: None })
}

/// `custom_call @stablehlo.dynamic_reduce_window(..)` with a known window becomes `reduce_window`.
fn raise_dynamic_reduce_window(rw: &mut Rewriter, call: CustomCall) -> Rewrite {
    require!(call.call_target_name == "stablehlo.dynamic_reduce_window");
    let (operands, lists) = call.inputs.split_last_chunk::<5>().matched()?;
    let [sizes, strides, spread, dilations, padding] =
        lists.map(|list| rw.term(list)?.ints().map(Ints));
    let initials = &operands[operands.len() / 2..];
    let body = calling(rw, &call, &initials.repeat(2), &rw.types(initials))?;
    let window = ReduceWindow {
        operands: operands.to_vec(),
        window_dimensions: sizes?,
        window_strides: Some(strides?),
        base_dilations: Some(spread?),
        window_dilations: Some(dilations?),
        padding: Some(Pairs(padding?.as_chunks().0.to_vec())),
        body,
    };
    rw.replace_with(window)
}
