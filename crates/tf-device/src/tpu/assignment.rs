//! TPU device assignment: maps each logical core of each replica to a device of its own.

use rustc_hash::FxHashMap;
use tensorkiln_ir::{Attr, Diagnostic, Ir, OpId};
use tensorkiln_tf_dialect::devices::{Device, DeviceName};

use super::wire::Message;
use super::{CORES_PER_REPLICA, host_alias, replicate_around, required};

/// A core has three coordinates on the mesh of chips, and a fourth on its chip.
const MESH_RANK: usize = 4;

pub(super) struct Assignment {
    /// The host that compiles.
    pub(super) compiler: DeviceName,
    /// For each replica, its cores.
    pub(super) cores: Vec<Vec<DeviceName>>,
    /// Likewise XLA's numbers for them, if a topology chose them.
    pub(super) numbers: Option<Vec<Vec<i64>>>,
}

impl Assignment {
    /// What the attributes of `cluster` ask for.
    pub(super) fn of(
        ir: &Ir,
        cluster: OpId,
        devices: &[Device],
        replicas: usize,
    ) -> Result<Self, Diagnostic> {
        let cores: i64 = required(ir, cluster, CORES_PER_REPLICA)?;
        let Attr::String(topology) = required(ir, cluster, "topology")? else {
            return Err(ir.error(cluster, "needs its 'topology' to be a string"));
        };
        let wanted: Vec<i64> = required(ir, cluster, "device_assignment")?;
        let assigned = match (&topology[..], &wanted[..], cores) {
            ([], [], 1) => Self::whole_machine(devices, replicas),
            ([], ..) => Err(Diagnostic::invalid(
                "needs a 'topology' to assign devices or to have several cores",
            )),
            _ => Self::by_topology(devices, &topology, &wanted, replicas, cores),
        };
        assigned.map_err(|why| why.of(ir, cluster))
    }

    /// One replica on the first core, or one on each.
    pub(super) fn whole_machine(devices: &[Device], replicas: usize) -> Result<Self, Diagnostic> {
        let (compiler, hosts) = hosts(devices)?;
        let all = hosts.concat();
        let fits = !all.is_empty() && (replicas == 1 || replicas == all.len());
        if !fits {
            return Err(Diagnostic::invalid(format!(
                "has {replicas} replica(s), but without a 'topology' needs 1 or one for each of {} TPUs",
                all.len()
            )));
        }
        let cores = all.into_iter().take(replicas).map(|core| vec![core]).collect();
        Ok(Self { compiler, cores, numbers: None })
    }

    fn by_topology(
        devices: &[Device],
        topology: &[u8],
        wanted: &[i64],
        replicas: usize,
        cores: i64,
    ) -> Result<Self, Diagnostic> {
        let (compiler, hosts) = hosts(devices)?;
        let topology = Message::decode(topology)
            .ok_or_else(|| Diagnostic::invalid("has a 'topology' that is no TopologyProto"))?;
        let mesh = topology.numbers(1);
        let places = topology.numbers(4);
        let all = hosts.concat();
        let tasks = topology.number(2);
        let each = topology.number(3);
        if mesh.len() != MESH_RANK || mesh.iter().any(|&size| size <= 0) {
            return Err(Diagnostic::invalid(format!("has a 'topology' with the mesh {mesh:?}")));
        }
        if [tasks, each] != [hosts.len(), hosts[0].len()].map(|count| count as i64)
            || places.len() != all.len() * MESH_RANK
        {
            return Err(Diagnostic::invalid(format!(
                "has a 'topology' that does not place {} TPU(s) on each of {} host(s)",
                hosts[0].len(),
                hosts.len()
            )));
        }
        let mut free = FxHashMap::default();
        for (place, device) in places.chunks(MESH_RANK).zip(all) {
            let is_inside = place.iter().zip(&mesh).all(|(at, &size)| (0..size).contains(at));
            let is_new = free.insert(place, device).is_none();
            if !is_inside || !is_new {
                return Err(Diagnostic::invalid(format!(
                    "has a 'topology' with {place:?} twice or outside its mesh"
                )));
            }
        }
        let count = (replicas * MESH_RANK) as i128 * i128::from(cores);
        if cores <= 0 || wanted.len() as i128 != count {
            return Err(Diagnostic::invalid(format!(
                "needs a 'device_assignment' of {count} coordinates"
            )));
        }
        let take = |place| {
            free.remove(place).ok_or_else(|| {
                Diagnostic::invalid(format!("assigns {place:?} twice, or no TPU is there"))
            })
        };
        let chosen: Vec<DeviceName> =
            wanted.chunks(MESH_RANK).map(take).collect::<Result<_, _>>()?;
        // XLA counts the cores of a chip first, and then along the first axis of the mesh.
        let number = |place: &[i64]| {
            [2, 1, 0, 3]
                .into_iter()
                .fold(0_i64, |sum, axis| sum.wrapping_mul(mesh[axis]).wrapping_add(place[axis]))
        };
        let numbers: Vec<i64> = wanted.chunks(MESH_RANK).map(number).collect();
        Ok(Self {
            compiler,
            cores: chosen.chunks(cores as usize).map(<[_]>::to_vec).collect(),
            numbers: Some(numbers.chunks(cores as usize).map(<[_]>::to_vec).collect()),
        })
    }
}

/// The first host, and the TPUs of each in order.
fn hosts(devices: &[Device]) -> Result<(DeviceName, Vec<Vec<DeviceName>>), Diagnostic> {
    let mut names: Vec<&DeviceName> = devices.iter().map(|device| &device.name).collect();
    names.sort();
    let systems =
        Vec::from_iter(names.iter().filter(|name| name.is("TPU_SYSTEM") && name.index == Some(0)));
    let first = systems.first().ok_or_else(|| {
        Diagnostic::invalid("finds no TPU_SYSTEM device in the module's 'tf.devices'")
    })?;
    let is_one_job =
        systems.iter().all(|system| (&system.job, system.replica) == (&first.job, first.replica));
    if !is_one_job {
        return Err(Diagnostic::invalid("finds TPU_SYSTEM devices of several jobs or replicas"));
    }
    let tpus = |system: &DeviceName| {
        let own =
            names.iter().filter(|name| name.is("TPU") && name.sibling("TPU_SYSTEM", 0) == *system);
        own.map(|&name| name.clone()).collect::<Vec<_>>()
    };
    let hosts: Vec<_> = systems.iter().map(|system| tpus(system)).collect();
    if hosts.iter().any(|tpus| tpus.len() != hosts[0].len()) {
        return Err(Diagnostic::invalid("finds hosts with different numbers of TPUs"));
    }
    Ok((first.sibling("CPU", 0), hosts))
}

/// Where the ops of `cluster` run that cannot be compiled.
pub(super) fn host_of(ir: &Ir, cluster: OpId, devices: &[Device]) -> Result<String, Diagnostic> {
    if replicate_around(ir, cluster).is_some() {
        return Ok(host_alias(0));
    }
    let names = || devices.iter().map(|device| &device.name);
    if names().any(|name| name.is("TPU")) {
        return Ok(Assignment::of(ir, cluster, devices, 1)?.cores[0][0]
            .sibling("CPU", 0)
            .to_string());
    }
    let hosts = || names().filter(|name| name.is("CPU") && name.index == Some(0));
    let host =
        hosts().rfind(|name| name.job.as_deref() == Some("chief")).or_else(|| hosts().next());
    host.map(ToString::to_string)
        .ok_or_else(|| ir.error(cluster, "finds no CPU:0 in the module's 'tf.devices'"))
}
