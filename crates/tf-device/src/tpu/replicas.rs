//! Turns `TPUReplicatedInput` and `TPUReplicatedOutput` into a replicate around the cluster.

use indexmap::IndexSet;
use tensorkiln_ir::{At, Diagnostic, Ir, OpId, Value};
use tensorkiln_tf_dialect::{
    Identity, TpuPartitionedInput, TpuPartitionedOutput, TpuReplicatedInput, TpuReplicatedOutput,
};

use super::{CORES_PER_REPLICA, MIRRORED_VARIABLES};
use crate::{Replicate, Return};

/// Puts `cluster` into a replicate, unless there is to be just one of it.
pub(super) fn replicate(ir: &mut Ir, cluster: OpId, n: i32) -> Result<(), Diagnostic> {
    let replicas = usize::try_from(n).ok().filter(|_| (1..=Replicate::MAX_REPLICAS).contains(&n));
    let replicas =
        replicas.ok_or_else(|| ir.error(cluster, format!("cannot have {n} replicas")))?;
    let results = ir.results(cluster).to_vec();
    let partitions = results.iter().map(|&result| take_partitions(ir, result, replicas));
    let partitions: Vec<Vec<OpId>> = partitions.collect::<Result<_, _>>()?;
    if replicas == 1 {
        return Ok(());
    }

    let (inputs, partitioned) = inputs(ir, cluster, replicas)?;
    let types: Vec<_> = inputs.iter().map(|(_, input)| ir.ty(input.inputs[0])).collect();
    let (body, block) = ir.new_body(&types);
    let operands = |is_packed| {
        let chosen = inputs.iter().filter(|(_, input)| input.is_packed == is_packed);
        chosen.flat_map(|(_, input)| input.inputs.clone()).collect()
    };
    let state = Replicate {
        replicated_inputs: operands(false),
        packed_inputs: operands(true),
        n,
        devices: None,
        body,
    };
    let location = ir.location(cluster).clone();
    let holder = ir.build(At::Before(cluster), &location, state, &[]);
    let mirrored = inputs.iter().zip(0_i64..).filter(|((_, input), _)| input.is_mirrored_variable);
    if let mirrored @ [_, ..] = &mirrored.map(|(_, at)| at).collect::<Vec<_>>()[..] {
        ir.attrs_mut(holder).set(MIRRORED_VARIABLES, mirrored.to_vec());
    }
    partitioned.into_iter().chain([cluster]).for_each(|op| ir.move_op(op, At::End(block)));
    for ((marked, _), argument) in inputs.iter().zip(ir.arguments(block).to_vec()) {
        ir.replace_uses_if(*marked, argument, |ir, used| {
            ir.ancestor_in(block, used.user).is_some()
        });
    }

    let mut given = Vec::new();
    let mut give = |ir: &mut Ir, value| -> Vec<Value> {
        given.push(value);
        (0..replicas)
            .map(|_| ir.insert_result(holder, ir.results(holder).len(), ir.ty(value)))
            .collect()
    };
    for (result, partitions) in results.into_iter().zip(partitions) {
        let Some(&first) = partitions.first() else {
            let each = give(ir, result);
            hand_out(ir, result, &each)?;
            continue;
        };
        // Each replica now partitions its own result.
        let mut state = ir.state(first);
        state.operands = vec![result];
        let others = ir
            .attrs(first)
            .iter()
            .filter(|(name, _)| !["partition_dims", "_XlaSharding"].contains(name));
        others.for_each(|(name, _)| drop(state.attrs.remove(name)));
        let inside = ir.insert(At::End(block), state);
        for (core, part) in ir.results(inside).to_vec().into_iter().enumerate() {
            for (&outside, new) in partitions.iter().zip(give(ir, part)) {
                ir.replace_uses(ir.results(outside)[core], new);
            }
        }
        partitions.into_iter().for_each(|outside| ir.erase(outside));
    }
    ir.build(At::End(block), &location, Return { results: given }, &[]);
    Ok(())
}

/// Gives the users of a cluster's `result` its value in `each` replica, or else in the first.
fn hand_out(ir: &mut Ir, result: Value, each: &[Value]) -> Result<(), Diagnostic> {
    for output in Vec::from_iter(ir.users(result).filter(|&op| ir.is::<TpuReplicatedOutput>(op))) {
        if ir.results(output).len() != each.len() {
            return Err(
                ir.error(output, format!("needs a result for each of {} replicas", each.len()))
            );
        }
        ir.replace_op(output, each);
    }
    ir.replace_uses(result, each[0]);
    Ok(())
}

/// The op that partitions `result` in each replica, if there are such, without identities before it.
fn take_partitions(ir: &mut Ir, result: Value, replicas: usize) -> Result<Vec<OpId>, Diagnostic> {
    let only_user = |ir: &Ir, value| ir.users(value).next().filter(|_| ir.has_one_use(value));
    let chain = |ir: &Ir, value| -> Vec<OpId> {
        let next =
            |&op: &OpId| ir.is::<Identity>(op).then(|| only_user(ir, ir.result(op))).flatten();
        std::iter::successors(only_user(ir, value), next).collect()
    };
    let output = only_user(ir, result).filter(|&op| ir.is::<TpuReplicatedOutput>(op));
    let mut found = Vec::new();
    for value in output.map_or(Vec::new(), |output| ir.results(output).to_vec()) {
        if let [identities @ .., last] = &chain(ir, value)[..]
            && ir.is::<TpuPartitionedOutput>(*last)
        {
            identities.iter().for_each(|&identity| ir.replace_op(identity, &[value]));
            found.push(*last);
        }
    }
    let Some(&first) = found.first() else { return Ok(found) };
    if found.len() != replicas
        || found.iter().any(|&op| ir.results(op).len() != ir.results(first).len())
    {
        return Err(
            ir.error(first, format!("needs its like for each of {replicas} replicas, or for none"))
        );
    }
    Ok(found)
}

type Inputs = Vec<(Value, TpuReplicatedInput)>;

/// The replicated inputs of `cluster`, packed ones last, and the ops that partition such inputs.
fn inputs(ir: &Ir, cluster: OpId, replicas: usize) -> Result<(Inputs, Vec<OpId>), Diagnostic> {
    let cores = ir.attrs(cluster).get::<i64>(CORES_PER_REPLICA).unwrap_or(1);
    let mut values = IndexSet::new();
    let mut partitioned = Vec::new();
    for value in ir.captures(ir.regions(cluster)[0]) {
        let Some((op, TpuPartitionedInput { inputs, .. })) =
            ir.defining_op(value).zip(ir.producer(value))
        else {
            values.insert(value);
            continue;
        };
        if inputs.len() as i64 != cores {
            return Err(ir.error(op, format!("needs an operand for each of {cores} cores")));
        }
        if inputs.iter().any(|&input| ir.producer::<TpuReplicatedInput>(input).is_some()) {
            if ir.users(value).any(|user| ir.ancestors(user).all(|outer| outer != cluster)) {
                return Err(
                    ir.error(op, "differs between replicas, but is used outside their computation")
                );
            }
            partitioned.push(op);
        }
        values.extend(inputs);
    }
    let mut inputs: Inputs =
        values.into_iter().filter_map(|value| Some((value, ir.producer(value)?))).collect();
    for (value, input) in &inputs {
        let wanted = if input.is_packed { 1 } else { replicas };
        if let Some(op) = ir.defining_op(*value).filter(|_| input.inputs.len() != wanted) {
            return Err(ir.error(op, format!("needs {wanted} operand(s)")));
        }
    }
    inputs.sort_by_key(|(_, input)| input.is_packed);
    Ok((inputs, partitioned))
}

/// Removes the ops that mark inputs and outputs. Those of a single replica just pass a value on.
pub(super) fn remove_markers(ir: &mut Ir, function: OpId) -> Result<(), Diagnostic> {
    for op in ir.walk(function).into_iter().rev() {
        if !ir.is::<TpuReplicatedInput>(op) && !ir.is::<TpuReplicatedOutput>(op) {
            continue;
        }
        if let (&[input], &[output]) = (ir.operands(op), ir.results(op)) {
            ir.replace_uses_casting(output, input, Some(&tensorkiln_tf_dialect::DIALECT));
        }
        if let Some(user) = ir.results(op).iter().find_map(|&result| ir.users(result).next()) {
            return Err(ir.error(
                op,
                format!("belongs to no replicated computation, but '{}' uses it", ir.name(user)),
            ));
        }
        ir.erase(op);
    }
    Ok(())
}
