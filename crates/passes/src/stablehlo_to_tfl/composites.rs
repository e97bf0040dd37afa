//! Composites that a target runs as one kernel stay whole. All others are inlined, so that their ops are fused.

use tensorkiln_ir::dialects::func::Call;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Driver, Rule};
use tensorkiln_ir::{Attr, Attrs, OpState, SymbolTable};
use tensorkiln_tfl::target::composites;

use super::prelude::*;

/// Keeps such composites. It comes before `inline`, which then fills in the decompositions.
pub(crate) static KEEP_COMPOSITES: Pass = Pass::new(
    "tfl-keep-composites",
    Anchor::Module,
    "Turn the StableHLO composites for which the targets have kernels into LiteRT's",
    |ir, module, _| {
        let symbols = SymbolTable::of(ir, module);
        let rule = Rule::new("keep_composite", move |rw, composite| keep(rw, &symbols, composite));
        Driver::new([rule]).without_folding().run_bottom_up(ir, module);
        Ok(())
    },
);

/// `stablehlo.composite` becomes a `tfl` composite that calls its decomposition, if a target has a kernel for it.
fn keep(rw: &mut Rewriter, symbols: &SymbolTable, composite: hlo::Composite) -> Rewrite {
    let hlo::Composite { inputs, name, composite_attributes, decomposition, version, .. } =
        composite;
    let attrs = composite_attributes.unwrap_or_default();
    let kernel = composites::kernel(rw, &name).matched()?;
    require!(composite.composite_regions.is_empty() && symbols.lookup(decomposition).is_some());
    require!(kernel.computes(rw, decomposition, &rw.types(&inputs), &attrs));
    let (options, lost) =
        tfl::KernelOptions::map(attrs.iter().map(|(key, value)| (key, value.clone())));
    require!(lost.is_empty());

    let results = rw.types(rw.results(rw.root()));
    let body = rw.add_body(&rw.types(&inputs), |rw, operands| {
        let call =
            rw.add_state(OpState::of(Call { callee: decomposition, operands }).returning(&results));
        Ok(tfl::Yield { operands: rw.results(call).to_vec() })
    })?;
    let mut state = OpState::of(tfl::Composite { inputs, decomposition: body });
    state.attrs = Attrs::new()
        .with("name", name)
        .with("composite_attributes", Attr::String(options.0))
        .with("version", version);
    rw.replace_with_state(state)
}
