//! Variable runtime reformatting: mirrored variables stay in the TPU compiler's preferred format while
//! a training loop runs, and are restored after it.

use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::tf_type::resource_of;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::tensor::{DType, Shape, Tensor};
use tensorkiln_ir::{At, Attr, BlockId, Ir, OpId, OpState, Type, Value};
use tensorkiln_tf_dialect::devices::DEVICE;
use tensorkiln_tf_dialect::{self as tf, TpuExecuteAndUpdateVariables as Execute, variable_type};

use super::metadata::{ARGUMENTS, RESULT_OF_SAME_FORMAT, SHARDABLE};
use super::wire::Message;
use super::{MIRRORED_VARIABLES, core_alias, launched};
use crate::builder::Builder;
use crate::passes::inner_first;
use crate::{Launch, Replicate, Return};

/// Reformats mirrored variables before the step of a training loop, and restores them after the loop.
pub static VARIABLE_REFORMATTING: Pass = Pass::new(
    "tf-tpu-variable-runtime-reformatting",
    Anchor::Module,
    "Keep mirrored variables in the compiler's format while a loop runs",
    run,
);

const ALLOWED: i64 = 2;

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let names =
        ir.walk(module).into_iter().filter_map(|op| ir.attrs(op).get::<String>("shared_name"));
    let taken: FxHashSet<String> = names.collect();
    let mut names = (0..)
        .map(|number| format!("VariablesFormatState_{number}"))
        .filter(|name| !taken.contains(name));
    for cycle in inner_first::<tf::WhileRegion>(ir, module) {
        if let Some(step) = TrainingStep::of(ir, cycle) {
            step.reformat(ir, &mut names);
        }
    }
    Ok(())
}

/// The one replicated TPU program of a loop.
struct TrainingStep {
    cycle: OpId,
    replicate: OpId,
    fields: Replicate,
    launch: OpId,
    execute: Execute,
    compile: OpId,
    metadata: Message,
    /// The positions of the program's operands to reformat, in order, with their handles outside the loop.
    variables: Vec<(usize, Vec<Value>)>,
}

/// `value` and the values that it is an identity of.
fn through_identities(ir: &Ir, value: Value) -> impl Iterator<Item = Value> {
    std::iter::successors(Some(value), |&value| Some(ir.producer::<tf::Identity>(value)?.input))
}

impl TrainingStep {
    fn of(ir: &Ir, cycle: OpId) -> Option<Self> {
        let [replicate] = inner_first::<Replicate>(ir, cycle)[..] else { return None };
        let fields: Replicate = ir.get(replicate)?;
        (0..fields.replicas())
            .try_for_each(|replica| fields.device(&core_alias(0), replica).map(drop))?;
        let executes = inner_first::<Launch>(ir, replicate).into_iter();
        let executes =
            executes.filter_map(|launch| Some((launch, ir.get::<Execute>(launched(ir, launch)?)?)));
        let [(launch, execute)] = <[_; 1]>::try_from(Vec::from_iter(executes)).ok()?;
        let compile = launched(ir, ir.defining_op(through_identities(ir, execute.key).last()?)?)?;
        let Attr::String(metadata) = ir.get::<tf::TpuCompileMlir>(compile)?.metadata else {
            return None;
        };
        let metadata = Message::decode(&metadata)?;
        let mut step = Self {
            cycle,
            replicate,
            fields,
            launch,
            execute,
            compile,
            metadata,
            variables: Vec::new(),
        };
        let mirrored = ir.attrs(replicate).get::<Vec<i64>>(MIRRORED_VARIABLES)?;
        let count = step.metadata.messages(ARGUMENTS)?.len();
        let candidates = step.execute.args.iter().take(count).enumerate();
        step.variables = candidates
            .filter_map(|(at, &operand)| Some((at, step.handles(ir, operand, &mirrored)?)))
            .collect();
        (!step.variables.is_empty()).then_some(step)
    }

    /// The handles from outside the loop for which `operand` stands, if only the program sees them.
    fn handles(&self, ir: &Ir, operand: Value, mirrored: &[i64]) -> Option<Vec<Value>> {
        let is_inside = |op| ir.ancestors(op).skip(1).any(|outer| outer == self.cycle);
        let is_private = |value| ir.users(value).filter(|&user| is_inside(user)).count() == 1;
        let argument =
            through_identities(ir, operand).take_while(|&value| is_private(value)).last()?;
        let at = ir
            .arguments(ir.entry(self.fields.body)?)
            .iter()
            .position(|&formal| formal == argument)?;
        let is_narrow =
            variable_type(ir, argument).ok()?.dtype().is_some_and(|dtype| dtype.bits() != 64);
        (is_narrow && mirrored.contains(&(at as i64))).then_some(())?;
        let is_outer = |&value: &Value| {
            let home = ir.defining_block(value).and_then(|block| ir.block_owner(block));
            home.is_some_and(|home| home != self.cycle && !is_inside(home))
        };
        let outer = |&input: &Value| {
            through_identities(ir, input).take_while(|&value| is_private(value)).find(is_outer)
        };
        self.fields.inputs().nth(at)?.iter().map(outer).collect()
    }

    fn reformat(self, ir: &mut Ir, names: &mut impl Iterator<Item = String>) {
        self.mark_shardable(ir);
        let ty = resource_of(Type::tensor(Shape::of(&[2]), DType::String));
        let mut b = Builder::before(ir, self.cycle);
        let mut open = |(replica, shared_name)| {
            b.marks.set(DEVICE, self.fields.device(&core_alias(0), replica).unwrap_or_default());
            let mut state = OpState::of(tf::VarHandleOp { container: String::new(), shared_name });
            state.attrs.set("container", String::new());
            let handle = b.insert(state, &[ty]);
            b.ir.result(handle)
        };
        let states: Vec<Value> = (0..self.fields.replicas()).zip(names).map(&mut open).collect();
        let device: String = ir.attrs(self.launch).get(DEVICE).unwrap_or_default();

        let format_state_var = self.pass_in(ir, &states);
        let vars = self
            .variables
            .iter()
            .map(|&(at, _)| ir.operands(launched(ir, self.launch).unwrap_or(self.launch))[at])
            .collect();
        let new_format_key =
            ir.parent_op(self.compile).map_or(self.execute.key, |launch| ir.results(launch)[1]);
        Builder::before(ir, self.launch).launch(
            &device,
            tf::TpuReshardVariables { vars, new_format_key, format_state_var },
            &[],
        );
        self.restore(ir, states, &device);
    }

    fn mark_shardable(&self, ir: &mut Ir) {
        let mut arguments = self.metadata.messages(ARGUMENTS).unwrap_or_default();
        let updates = self
            .execute
            .device_var_reads_indices
            .iter()
            .zip(&self.execute.device_var_updates_indices);
        for &(at, _) in &self.variables {
            let result = updates
                .clone()
                .find(|&(&read, _)| read == at as i64)
                .map_or(0, |(_, &result)| result);
            arguments[at] = arguments[at]
                .clone()
                .with_number(SHARDABLE, ALLOWED)
                .with_number(RESULT_OF_SAME_FORMAT, result);
        }
        let metadata = self.metadata.clone().with_messages(ARGUMENTS, arguments).encode();
        ir.attrs_mut(self.compile).set("metadata", Attr::String(metadata.into()));
    }

    /// Makes `states` the replicate's last replicated input, and gives its argument.
    fn pass_in(&self, ir: &mut Ir, states: &[Value]) -> Value {
        let old = ir.entry(self.fields.body).expect("a replicate has a block");
        let mut fields = self.fields.clone();
        let mut types = ir.types(ir.arguments(old));
        let at = types.len() - fields.packed_inputs.len();
        types.insert(at, ir.ty(states[0]));
        let block: BlockId;
        (fields.body, block) = ir.new_body(&types);
        fields.replicated_inputs.extend(states);
        let mut arguments = ir.arguments(block).to_vec();
        let state = arguments.remove(at);
        ir.arguments(old)
            .to_vec()
            .into_iter()
            .zip(arguments)
            .for_each(|(old, new)| ir.replace_uses(old, new));
        Vec::from_iter(ir.ops(old)).into_iter().for_each(|op| ir.move_op(op, At::End(block)));
        let location = ir.location(self.replicate).clone();
        let types = ir.types(ir.results(self.replicate));
        let new = ir.build(At::Before(self.replicate), &location, fields, &types);
        let results = ir.results(new).to_vec();
        ir.replace_op(self.replicate, &results);
        state
    }

    /// After the loop, an empty key brings the variables back to the usual format.
    fn restore(&self, ir: &mut Ir, states: Vec<Value>, device: &str) {
        let (packed, mut replicated): (Vec<_>, Vec<_>) = self
            .variables
            .iter()
            .map(|(_, handles)| handles.clone())
            .partition(|handles| handles.len() == 1);
        replicated.push(states);
        let types: Vec<Type> =
            replicated.iter().chain(&packed).map(|handles| ir.ty(handles[0])).collect();
        let (body, block) = ir.new_body(&types);
        let end = ir.build(
            At::End(block),
            &ir.location(self.cycle).clone(),
            Return { results: Vec::new() },
            &[],
        );
        let fields = Replicate {
            replicated_inputs: replicated.concat(),
            packed_inputs: packed.concat(),
            body,
            ..self.fields.clone()
        };
        let mut b = Builder::after(ir, self.cycle);
        let new_format_key = b.constant(
            Tensor::from_strings(&[3], vec![Default::default(); 3]).expect("there are three"),
        );
        b.insert(OpState::of(fields), &[]);
        let mut vars = ir.arguments(block).to_vec();
        let format_state_var = vars.remove(replicated.len() - 1);
        Builder::before(ir, end).launch(
            device,
            tf::TpuReshardVariables { vars, new_format_key, format_state_var },
            &[],
        );
    }
}
