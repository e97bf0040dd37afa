//! Ops that say where other ops run.

use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::func::retained;
use tensorkiln_ir::interfaces::Call;
use tensorkiln_ir::op::OpList;
use tensorkiln_ir::{
    At, BlockId, Datum, Diagnostic, Execute, InferTypes, Interpreter, Ir, Op, OpId, RegionId,
    Symbol, Type, Value, Verifier, Verify, check, ops, tensor,
};

pub(super) const OPS: OpList =
    ops![Launch, Cluster, ParallelExecute, LaunchFunc, ClusterFunc, Return];

/// Runs its ops on one device.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_device.launch", variadic_results, effects_of_body)]
#[op(implements(Verify, InferTypes, Execute))]
pub struct Launch {
    /// The name of the device, or an alias that a [`Replicate`](crate::Replicate) around it defines.
    pub device: String,
    /// One block.
    pub body: RegionId,
}

/// Ops that are compiled together, for a device that is chosen later.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_device.cluster", variadic_results, effects_of_body)]
#[op(implements(Verify, InferTypes, Execute))]
pub struct Cluster {
    /// One block.
    pub body: RegionId,
}

/// Runs its regions at the same time, and gives the results of each in turn.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_device.parallel_execute", variadic_results)]
#[op(implements(Verify, InferTypes, Execute))]
pub struct ParallelExecute {
    /// One block each.
    pub regions: Vec<RegionId>,
}

/// A [`Launch`] whose ops are a function.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_device.launch_func", variadic_results, with = Call { callee: "func" })]
pub struct LaunchFunc {
    /// The name of the device.
    pub device: String,
    /// The function.
    pub func: Symbol,
    /// Its arguments.
    pub args: Vec<Value>,
}

/// A [`Cluster`] whose ops are a function.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_device.cluster_func", variadic_results, implements(Verify))]
#[op(with = Call { callee: "func" })]
pub struct ClusterFunc {
    /// The function.
    pub func: Symbol,
    /// Its arguments.
    pub args: Vec<Value>,
}

/// Ends a region of this dialect.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_device.return", results = 0, pure, terminator)]
#[op(syntax = "{?{results} : {operand_types}?} {attrs}")]
pub struct Return {
    /// What the region gives.
    pub results: Vec<Value>,
}

/// The blocks of `op`, which must be one per region and end in a [`Return`].
pub(super) fn check_blocks(v: &Verifier<'_>, op: OpId) -> Result<Vec<BlockId>, String> {
    let only = |&region| match *v.blocks(region) {
        [block] if v.last_op(block).is_some_and(|last| v.is::<Return>(last)) => Ok(block),
        _ => Err("needs each region to be one block that ends in 'tf_device.return'".to_owned()),
    };
    v.regions(op).iter().map(only).collect()
}

/// Checks that `op` has the results that its regions give.
pub(super) fn check_results(v: &Verifier<'_>, op: OpId) -> Result<(), String> {
    let given = v.infer_types(op).unwrap_or_default();
    let wanted = v.types(v.results(op));
    let fit = Type::unify_all(&given, &wanted).is_some();
    check!(fit, "has the results {wanted:?}, but its body gives {given:?}");
    Ok(())
}

macro_rules! give_what_their_regions_do {
    ($($op:ident: |$this:ident| $regions:expr;)*) => {$(
        impl InferTypes for $op {
            fn infer_types(&self, ir: &Ir) -> tensor::Result<Vec<Type>> {
                let $this = self;
                let yielded = |&region: &RegionId| ir.entry(region).map(|block| ir.yielded(block));
                Ok($regions.iter().filter_map(yielded).flat_map(|values| ir.types(values)).collect())
            }
        }

        impl Execute for $op {
            fn execute(
                &self,
                interpreter: &mut Interpreter<'_>,
                op: OpId,
                _: Vec<Datum>,
            ) -> Result<Vec<Datum>, Diagnostic> {
                let regions = interpreter.ir().regions(op).iter();
                let each = regions.map(|&region| interpreter.run_region(op, region, Vec::new()));
                Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
            }
        }
    )*};
}

give_what_their_regions_do! {
    Launch: |launch| [launch.body];
    Cluster: |cluster| [cluster.body];
    ParallelExecute: |parallel| parallel.regions;
}

// TensorFlow does not hold the results of these two to their bodies, and its own programs differ.
impl Verify for Launch {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_blocks(v, op).map(drop)
    }
}

impl Verify for Cluster {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_blocks(v, op).map(drop)
    }
}

impl Verify for ParallelExecute {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check!(!check_blocks(v, op)?.is_empty(), "needs at least one region");
        check_results(v, op)
    }
}

impl Verify for ClusterFunc {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check!(v.lookup(op, self.func).is_some(), "finds no function {}", self.func);
        Ok(())
    }
}

impl Launch {
    /// Puts a launch on `device` in the place of `op`, with `op` inside and all of its results.
    pub(crate) fn around(ir: &mut Ir, op: OpId, device: &str) -> OpId {
        let results = ir.results(op).to_vec();
        enclose_giving(ir, At::Before(op), &[op], results, |body| Self::on(device, body))
    }

    pub(crate) fn on(device: &str, body: RegionId) -> Self {
        Self { device: device.to_owned(), body }
    }
}

/// The results of `ops` that anything outside them uses.
pub(crate) fn escaping(ir: &Ir, ops: &[OpId]) -> Vec<Value> {
    let inside: FxHashSet<OpId> = ops.iter().flat_map(|&op| ir.walk(op)).collect();
    let results = ops.iter().flat_map(|&op| ir.results(op)).copied();
    results.filter(|&result| ir.users(result).any(|user| !inside.contains(&user))).collect()
}

/// Moves `ops` into the body of a new op, whose results are those of theirs that are used outside.
pub(crate) fn enclose<T: Op>(
    ir: &mut Ir,
    at: At,
    ops: &[OpId],
    holder: impl FnOnce(RegionId) -> T,
) -> OpId {
    enclose_giving(ir, at, ops, escaping(ir, ops), holder)
}

/// Like [`enclose`], with the given results.
pub(crate) fn enclose_giving<T: Op>(
    ir: &mut Ir,
    at: At,
    ops: &[OpId],
    results: Vec<Value>,
    holder: impl FnOnce(RegionId) -> T,
) -> OpId {
    let location = ops.last().map(|&last| ir.location(last).clone()).unwrap_or_default();
    let (body, block) = ir.new_body(&[]);
    let holder = ir.build(at, &location, holder(body), &ir.types(&results));
    ops.iter().for_each(|&op| ir.move_op(op, At::End(block)));
    for (&old, new) in results.iter().zip(ir.results(holder).to_vec()) {
        ir.replace_uses_if(old, new, |ir, used| ir.ancestor_in(block, used.user).is_none());
    }
    ir.build(At::End(block), &location, Return { results }, &[]);
    holder
}

/// Makes `value`, which the one block of `op` sees, the last result of `op` too.
pub(crate) fn give_also(ir: &mut Ir, op: OpId, value: Value) -> Value {
    let end = ir.body(op).and_then(|body| ir.last_op(body)).expect("the op has a terminator");
    ir.push_operand(end, value);
    ir.insert_result(op, ir.results(op).len(), ir.ty(value))
}

/// Stops `op` from giving the results whose position fails `keep`, which must be unused.
pub(crate) fn retain_given(ir: &mut Ir, op: OpId, keep: impl Fn(usize) -> bool) {
    for region in ir.regions(op).to_vec() {
        let end =
            ir.entry(region).and_then(|block| ir.last_op(block)).expect("it has a terminator");
        ir.set_operands(end, &retained(ir.operands(end).to_vec(), &keep));
    }
    ir.retain_results(op, keep);
}
