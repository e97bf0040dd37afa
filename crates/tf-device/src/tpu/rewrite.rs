//! TPU rewrite: replaces a `cluster_func` with the ops that compile it and execute it on each core.

use rustc_hash::FxHashMap;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::{Attrs, Ir, OpId, SymbolTable};
use tensorkiln_tf_dialect as tf;
use tensorkiln_tf_dialect::devices::Device;

use super::assignment::Assignment;
use super::program::{Program, serialize};
use super::site::CallSite;
use super::{check_marks, core_alias, host_alias, metadata, replicate_around, required};
use crate::ClusterFunc;
use crate::builder::Builder;
use crate::passes::inner_first;

const AS_TEXT: PassOption = PassOption::flag(
    "tpu-compile-metadata-debug",
    "Write the compiler's metadata as text, which no TPU takes",
);

/// Replaces each [`ClusterFunc`] of a TPU with `_TPUCompileMlir`, and a `TPUExecute` for each core.
pub static REWRITE: Pass = Pass::new(
    "tf-tpu-rewrite",
    Anchor::Module,
    "Replace each TPU cluster_func with ops that compile it and run it on each core",
    |ir, module, context| ir.atomically(|ir| run(ir, module, context)),
)
.with_options(&[AS_TEXT]);

fn run(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    let devices = Device::all_of(ir, module)?;
    let symbols = SymbolTable::of(ir, module);
    let all_reports = inner_first::<tf::TpuCompilationResult>(ir, module);
    let mut reports: FxHashMap<String, Vec<OpId>> = FxHashMap::default();
    for &report in &all_reports {
        reports.entry(required(ir, report, tf::COMPILATION_STATUS)?).or_default().push(report);
    }
    for call in inner_first::<ClusterFunc>(ir, module) {
        check_marks(ir, call)?;
        let Some(name) = ir.attrs(call).get::<String>(tf::REPLICATION_INFO) else { continue };
        let replicate = replicate_around(ir, call);
        let replicas = replicate.as_ref().map_or(1, |(_, replicate)| replicate.replicas());
        let assignment = Assignment::of(ir, call, &devices, replicas)?;
        let function = ir.callee(call).and_then(|callee| symbols.lookup(callee));
        let function = function.ok_or_else(|| ir.error(call, "finds no function"))?;
        let program = Program {
            metadata: metadata::describe(ir, call, function, &assignment)?,
            text: serialize(ir, module, &symbols, function)?,
            cores: assignment.cores[0].len(),
            compiler: assignment.compiler.to_string(),
        };
        let site = CallSite::of(ir, call, program.cores)?;
        let inputs = ir.operands(call).to_vec();
        let reports = reports.get(&name).map_or(&[][..], Vec::as_slice);
        let keys = program.compile(
            &mut Builder::before(ir, site.parallel),
            &inputs,
            reports,
            context.options.flag(AS_TEXT),
        );
        let cores = match replicate {
            Some((replicate, _)) => name_devices(ir, replicate, &assignment),
            None => assignment.cores[0].iter().map(ToString::to_string).collect(),
        };
        site.execute(ir, &cores, &keys)?;
    }
    for report in all_reports {
        if !ir.is_unused(ir.result(report)) {
            return Err(ir
                .error(report, "reports on a computation that is not in the module")
                .into());
        }
        ir.erase(report);
    }
    // The user of a report may stand before the computation.
    ir.verify()
}

/// Tells `replicate` its cores and their hosts, and gives the aliases of the cores.
fn name_devices(ir: &mut Ir, replicate: OpId, assignment: &Assignment) -> Vec<String> {
    let mut devices = Attrs::new();
    let cores = 0..assignment.cores[0].len();
    for core in cores.clone() {
        let across = || assignment.cores.iter().map(|replica| &replica[core]);
        devices.set(&core_alias(core), Vec::from_iter(across().map(ToString::to_string)));
        devices.set(
            &host_alias(core),
            Vec::from_iter(across().map(|device| device.sibling("CPU", 0).to_string())),
        );
    }
    ir.attrs_mut(replicate).set("devices", devices);
    cores.map(core_alias).collect()
}
