//! Splits islands into one for each op.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{At, BlockId, Diagnostics, Ir, OpId, OpState, Value};
use tensorkiln_tf_dialect::effects::{Order, SideEffects};
use tensorkiln_tf_dialect::{self as tf, IS_STATELESS};

use crate::{Graph, Island, Yield};

/// Gives each op an island of its own, with the control edges that its side effects need.
pub static BREAK_UP_ISLANDS: Pass = Pass::new(
    "tf-executor-break-up-islands",
    Anchor::Module,
    "Give each op its own island, with control edges for side effects",
    run,
);

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let mut functions = Func::all_in(ir, module);
    functions.retain(|&function| ir.body(function).is_some());
    let others = functions.iter().filter(|&&function| Graph::filling(ir, function).is_none());
    let error = |&function| {
        ir.error(function, "must hold only a graph")
            .help("run tf-functional-to-executor-conversion first")
    };
    Diagnostics::check(others.map(error).collect())?;

    // Splitting replaces handles, so all is asked before.
    let effects = SideEffects::of(ir, module);
    let plan = |graph: BlockId| {
        let islands = ir.ops(graph).filter(|&node| ir.is::<Island>(node));
        let planned =
            islands.filter_map(|island| Some((island, effects.order(ir, ir.body(island)?))));
        (graph, planned.collect::<Vec<_>>())
    };
    let graphs = functions.iter().filter_map(|&function| Graph::filling(ir, function));
    for (graph, islands) in graphs.map(plan).collect::<Vec<_>>() {
        let mut splitter = Splitter { graph, waits: IndexMap::new() };
        for (island, order) in islands.into_iter().rev() {
            splitter.break_up(ir, island, &order);
        }
        splitter.add_waits(ir);
    }
    Ok(())
}

struct Splitter {
    graph: BlockId,
    /// The controls that nodes are yet to be given.
    waits: IndexMap<OpId, Vec<Value>>,
}

impl Splitter {
    fn break_up(&mut self, ir: &mut Ir, island: OpId, order: &Order) {
        let Some(body) = ir.body(island).filter(|_| Island::wrapped_op(ir, island).is_none())
        else {
            return;
        };
        if ir.first_op(body) == ir.last_op(body) {
            return fill(ir, island, body);
        }
        let passed_on = ir.yielded(body).iter().filter_map(|&value| ir.defining_op(value));
        let passed_on =
            passed_on.filter(|&op| ir.is::<Island>(op)).map(|op| Island::control(ir, op));
        let before = ir.operands(island).iter().copied().chain(passed_on).collect();
        let before = gathered(ir, island, before);

        let last = cut(ir, island, order, &before);
        let done = gathered(ir, island, last)[0];
        ir.replace_uses(Island::control(ir, island), done);
        for &output in ir.results(island) {
            for node in ir.users(output).filter_map(|user| ir.ancestor_in(self.graph, user)) {
                self.waits.entry(node).or_default().push(done);
            }
        }
        let yielded = ir.yielded(body).to_vec();
        ir.replace_op(island, &yielded);
    }

    /// A node need not wait for one whose results it takes anyway.
    fn add_waits(mut self, ir: &mut Ir) {
        // Islands were split from the last to the first.
        self.waits.values_mut().for_each(|controls| controls.reverse());
        // TensorFlow prunes the ops inside these unless the graph waits for their controls.
        let stateful = ir.ops(self.graph).filter(|&node| is_stateful_control_flow(ir, node));
        let fetch = ir.last_op(self.graph).expect("a graph ends in a fetch");
        self.waits
            .entry(fetch)
            .or_default()
            .extend(stateful.map(|island| Island::control(ir, island)));
        for (node, controls) in self.waits {
            let operands = ir.operands(node).iter();
            let mut awaited: FxHashSet<_> =
                operands.map(|&operand| ir.defining_op(operand)).collect();
            for control in controls {
                if awaited.insert(ir.defining_op(control)) {
                    ir.push_operand(node, control);
                }
            }
        }
    }
}

/// Moves each op of `island` into an island of its own. Those that wait for no other wait for
/// `before`. It gives the controls of those for which no other waits.
fn cut(ir: &mut Ir, island: OpId, order: &Order, before: &[Value]) -> Vec<Value> {
    let mut pieces = IndexSet::new();
    let mut piece_of = FxHashMap::default();
    let mut awaited = FxHashSet::default();
    let body = ir.body(island).expect("an island has a block");
    for op in Vec::from_iter(ir.ops(body).filter(|&op| !ir.is::<Yield>(op))) {
        let producers = ir.operands(op).iter().filter_map(|&operand| ir.defining_op(operand));
        let producers: Vec<OpId> = producers.filter(|producer| pieces.contains(producer)).collect();
        let earlier: Vec<OpId> =
            order.predecessors(op).iter().map(|predecessor| piece_of[predecessor]).collect();
        let controls = match producers.is_empty() && earlier.is_empty() {
            true => before.to_vec(),
            false => earlier.iter().map(|&island| Island::control(ir, island)).collect(),
        };
        awaited.extend(
            producers.into_iter().filter(|&producer| !is_stateful_control_flow(ir, producer)),
        );
        awaited.extend(earlier);
        let piece = Island::around(ir, At::Before(island), controls, op);
        piece_of.insert(op, piece);
        pieces.insert(piece);
    }
    let last = pieces.into_iter().filter(|piece| !awaited.contains(piece));
    last.map(|piece| Island::control(ir, piece)).collect()
}

/// Gives each op of `island` an island of its own, with no order between them but that of their data.
pub fn split_island(ir: &mut Ir, island: OpId) {
    let Some(body) = ir.body(island) else { return };
    if ir.ops(body).nth(1).is_none() || Island::wrapped_op(ir, island).is_some() {
        return;
    }
    let before = ir.operands(island).to_vec();
    let last = cut(ir, island, &Order::default(), &before);
    let control = Island::control(ir, island);
    if !ir.is_unused(control) {
        let done = gathered(ir, island, last);
        ir.replace_uses(control, done[0]);
    }
    let yielded = ir.yielded(body).to_vec();
    ir.replace_op(island, &yielded);
}

/// At most one control that stands for all of `controls`.
fn gathered(ir: &mut Ir, before: OpId, controls: Vec<Value>) -> Vec<Value> {
    if controls.len() <= 1 {
        return controls;
    }
    let nothing = OpState::of(tf::NoOp {}).located(ir.location(before));
    let island = Island::wrap(ir, At::Before(before), controls, nothing);
    vec![Island::control(ir, island)]
}

/// Puts into an empty island the op that does what it does.
fn fill(ir: &mut Ir, island: OpId, body: BlockId) {
    let state = match *ir.yielded(body) {
        [] => OpState::of(tf::NoOp {}),
        [input] => OpState::of(tf::Identity { input }),
        ref input => OpState::of(tf::IdentityN { input: input.to_vec() }),
    };
    let state = state.located(ir.location(island)).returning(&ir.types(ir.yielded(body)));
    let op = ir.insert(At::Start(body), state);
    let end = ir.last_op(body).expect("an island ends in a yield");
    let results = ir.results(op).to_vec();
    ir.set_operands(end, &results);
}

fn is_stateful_control_flow(ir: &Ir, island: OpId) -> bool {
    Island::wrapped_op(ir, island).is_some_and(|op| {
        (ir.is::<tf::If>(op) || ir.is::<tf::Case>(op) || ir.is::<tf::While>(op))
            && ir.attrs(op).get(IS_STATELESS) != Some(true)
    })
}
