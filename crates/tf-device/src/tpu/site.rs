//! The call site of a TPU program: executes it on each core of a replica, with that core's shards.

use tensorkiln_ir::{At, Diagnostic, InferTypes, Ir, OpId, OpState, RegionId, Type, Value};
use tensorkiln_tf_dialect::{self as tf, TpuPartitionedInput, TpuPartitionedOutput};

use super::metadata;
use super::sharding::Sharding;
use super::wire::Message;
use crate::builder::Builder;
use crate::ops::enclose_giving;
use crate::passes::dissolve;
use crate::{Launch, ParallelExecute, Return};

/// On the producer of a weight, it asks that what cuts the weight up is marked alike.
const WEIGHT_MARK: &str = "_ici_weight_distribution_mlir_bridge_marker";

/// A cluster_func that is alone in one region of a parallel_execute, whose others run on hosts.
pub(super) struct CallSite {
    call: OpId,
    pub(super) parallel: OpId,
    region: usize,
    inputs: Vec<Sharding>,
    outputs: Vec<Sharding>,
}

impl CallSite {
    pub(super) fn of(ir: &mut Ir, call: OpId, cores: usize) -> Result<Self, Diagnostic> {
        let [inputs, outputs] = metadata::shardings(ir, call)?;
        let read = |what: &str, messages: Vec<Message>, values: &[Value]| {
            let one = |(at, (message, &value)): (usize, (&Message, &Value))| {
                let checked = Sharding::of(message, cores).and_then(|sharding| match &sharding {
                    Sharding::Tiled(tiling) => tiling.check(ir.ty(value)).map(|()| sharding),
                    _ => Ok(sharding),
                });
                checked.map_err(|mut why| {
                    why.message.insert_str(0, &format!("has a sharding for {what} #{at} that "));
                    why.of(ir, call)
                })
            };
            messages.iter().zip(values).enumerate().map(one).collect::<Result<Vec<_>, _>>()
        };
        let inputs = read("operand", inputs, ir.operands(call))?;
        let outputs = read("result", outputs, ir.results(call))?;

        let parallel = ir.ancestors(call).find(|&op| ir.is::<ParallelExecute>(op));
        let parallel = parallel.unwrap_or_else(|| {
            let results = ir.results(call).to_vec();
            enclose_giving(ir, At::Before(call), &[call], results, |body| ParallelExecute {
                regions: vec![body],
            })
        });
        let is_own = |&region: &RegionId| {
            ir.entry(region).is_some_and(|block| {
                ir.first_op(block) == Some(call) && ir.next_op(call) == ir.last_op(block)
            })
        };
        let region = ir.regions(parallel).iter().position(is_own);
        let region = region.ok_or_else(|| {
            ir.error(call, "must be alone in a region of the parallel_execute around it")
        })?;
        let site = Self { call, parallel, region, inputs, outputs };
        site.check_partitions(ir).map(|()| site)
    }

    /// The host cannot compute with a tensor that only exists in parts.
    fn check_partitions(&self, ir: &Ir) -> Result<(), Diagnostic> {
        let producers = |op| ir.operands(op).iter().filter_map(|&operand| ir.defining_op(operand));
        let users = |op| ir.results(op).iter().flat_map(|&result| ir.users(result));
        let before =
            producers(self.call).flat_map(producers).find(|&op| ir.is::<TpuPartitionedInput>(op));
        let after =
            users(self.parallel).flat_map(users).find(|&op| ir.is::<TpuPartitionedOutput>(op));
        before
            .or(after)
            .map_or(Ok(()), |op| Err(ir.error(op, "must be right next to its TPU computation")))
    }

    /// Replaces the call with a region for each of `cores`, which runs the program of its key.
    pub(super) fn execute(
        self,
        ir: &mut Ir,
        cores: &[String],
        keys: &[Value],
    ) -> Result<(), Diagnostic> {
        for op in ir.walk(self.parallel) {
            if ir.name(op) == "tf._XlaCompileMlirPlaceholderProgramKey" {
                ir.replace_op(op, &keys[..1]);
            }
        }
        let sources = ir.operands(self.call).to_vec();
        let mut inputs = vec![Vec::new(); cores.len()];
        for (&value, sharding) in sources.iter().zip(&self.inputs) {
            for (core, part) in self.distribute(ir, value, sharding, cores.len())? {
                inputs[core].push(part);
            }
        }
        let programs =
            inputs.into_iter().zip(keys).map(|(args, &key)| tf::TpuExecute { args, key });
        let bodies = programs
            .enumerate()
            .map(|(core, program)| self.region_for(ir, core, &cores[core], program));
        let bodies: Vec<RegionId> = bodies.collect();

        let mut regions = ir.regions(self.parallel).to_vec();
        let yielded =
            |&region: &RegionId| ir.entry(region).map_or(&[][..], |block| ir.yielded(block));
        let before = regions[..self.region].iter().flat_map(yielded).count();
        let own = yielded(&regions[self.region]).to_vec();
        regions.splice(self.region..=self.region, bodies);
        let state = ParallelExecute { regions };
        let types = state.infer_types(ir).unwrap_or_default();
        let new =
            ir.build(At::Before(self.parallel), &ir.location(self.call).clone(), state, &types);
        *ir.attrs_mut(new) = ir.attrs(self.parallel).clone();
        self.hand_over(ir, new, before, &own, cores.len())?;

        ir.erase(self.parallel);
        for input in Vec::from_iter(sources.into_iter().filter_map(|source| ir.defining_op(source)))
        {
            if ir.is::<TpuPartitionedInput>(input) && !ir.is_erased(input) && ir.is_dead(input) {
                ir.erase(input);
            }
        }
        if ir.regions(new).len() == 1 {
            dissolve(ir, new);
        }
        Ok(())
    }

    fn region_for(
        &self,
        ir: &mut Ir,
        core: usize,
        device: &str,
        program: tf::TpuExecute,
    ) -> RegionId {
        const PRODUCER: &str = "_producer_name";
        let (region, block) = ir.new_body(&[]);
        let location = ir.location(self.call).clone();
        let mut state = OpState::of(program).located(&location).returning(&self.types_on(ir, core));
        ir.attrs(self.call)
            .attr(PRODUCER)
            .into_iter()
            .for_each(|attr| state.attrs.set(PRODUCER, attr.clone()));
        let execute = ir.insert(At::End(block), state);
        let launch = Launch::around(ir, execute, device);
        ir.build(At::End(block), &location, Return { results: ir.results(launch).to_vec() }, &[]);
        region
    }

    /// Moves the users of the old results to those of `new`. After the first `before` came those of
    /// the call's region, which gave `own`.
    fn hand_over(
        &self,
        ir: &mut Ir,
        new: OpId,
        before: usize,
        own: &[Value],
        cores: usize,
    ) -> Result<(), Diagnostic> {
        let old = ir.results(self.parallel).to_vec();
        let mut given = ir.results(new).to_vec().into_iter();
        old[..before].iter().zip(given.by_ref()).for_each(|(&old, new)| ir.replace_uses(old, new));
        // For each result of the call, its part on each core.
        let mut parts = vec![Vec::new(); self.outputs.len()];
        for core in 0..cores {
            for (parts, sharding) in parts.iter_mut().zip(&self.outputs) {
                parts.push(sharding.is_on(core).then(|| given.next()).flatten());
            }
        }
        old[before + own.len()..]
            .iter()
            .zip(given)
            .for_each(|(&old, new)| ir.replace_uses(old, new));
        for (&result, &value) in old[before..].iter().zip(own) {
            match ir.results(self.call).iter().position(|&result| result == value) {
                Some(at) => collect(ir, new, result, &self.outputs[at], &parts[at])?,
                None => ir.replace_uses(result, value),
            }
        }
        Ok(())
    }

    fn types_on(&self, ir: &Ir, core: usize) -> Vec<Type> {
        let all = self.outputs.iter().zip(ir.types(ir.results(self.call)));
        let own = all.filter(|(sharding, _)| sharding.is_on(core));
        own.map(
            |(sharding, ty)| {
                if let Sharding::Tiled(tiling) = sharding { tiling.tile_type(ty) } else { ty }
            },
        )
        .collect()
    }

    /// The cores that get some of `value`, each with what it gets.
    fn distribute(
        &self,
        ir: &mut Ir,
        value: Value,
        sharding: &Sharding,
        cores: usize,
    ) -> Result<Vec<(usize, Value)>, Diagnostic> {
        let producer = ir.defining_op(value);
        if let Some((op, TpuPartitionedInput { mut inputs, is_packed, .. })) =
            producer.zip(ir.producer(value))
        {
            if is_packed {
                inputs = inputs.repeat(cores);
            }
            let order = match sharding {
                _ if inputs.len() != cores => {
                    return Err(ir.error(op, format!("needs a part for each of {cores} core(s)")));
                }
                Sharding::OnCore(_) => {
                    return Err(ir.error(op, "is for an input that only one core gets"));
                }
                Sharding::Everywhere => (0..cores).collect(),
                Sharding::Tiled(tiling) => tiling.holders.concat(),
            };
            return Ok(order.into_iter().zip(inputs).collect());
        }
        let Sharding::Tiled(tiling) = sharding else {
            return Ok((0..cores)
                .filter(|&core| sharding.is_on(core))
                .map(|core| (core, value))
                .collect());
        };
        let is_marked = producer.is_some_and(|op| ir.attrs(op).contains(WEIGHT_MARK));
        let mut b = Builder::before(ir, self.parallel);
        if is_marked {
            b.marks.set(WEIGHT_MARK, true);
        }
        let tiles = tiling.holders.iter().zip(tiling.split(&mut b, value));
        Ok(tiles
            .flat_map(|(holders, tile)| holders.iter().map(move |&core| (core, tile)))
            .collect())
    }
}

/// Replaces `result` with what its `parts` on the cores make, after the op `parallel`.
fn collect(
    ir: &mut Ir,
    parallel: OpId,
    result: Value,
    sharding: &Sharding,
    parts: &[Option<Value>],
) -> Result<(), Diagnostic> {
    let parts: Vec<Value> = match sharding {
        Sharding::Tiled(tiling) => {
            tiling.holders.iter().filter_map(|cores| parts[cores[0]]).collect()
        }
        _ => parts.iter().flatten().copied().collect(),
    };
    let partition = ir.users(result).find(|&user| ir.is::<TpuPartitionedOutput>(user));
    if let Some(partition) = partition {
        if !ir.has_one_use(result) {
            return Err(ir.error(partition, "must be the only user of its operand"));
        }
        if matches!(sharding, Sharding::OnCore(_)) || ir.results(partition).len() != parts.len() {
            return Err(ir.error(
                partition,
                "does not have the parts that the sharding of its operand gives",
            ));
        }
        ir.replace_op(partition, &parts);
        return Ok(());
    }
    let whole = match sharding {
        Sharding::Tiled(tiling) => {
            let ty = ir.ty(result);
            tiling.join(&mut Builder::after(ir, parallel), parts, ty)
        }
        _ => parts[0],
    };
    ir.replace_uses(result, whole);
    Ok(())
}
