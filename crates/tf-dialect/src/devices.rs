//! The names of devices, and the devices that a module may run on.

use std::fmt;

use tensorkiln_ir::{Attr, Diagnostic, Ir, OpId};

/// The attribute that places an op on a device.
pub const DEVICE: &str = "device";

/// A name such as `/job:worker/replica:0/task:1/device:TPU:0`. Any part may be left open.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct DeviceName {
    /// The job.
    pub job: Option<String>,
    /// The replica of the job.
    pub replica: Option<u32>,
    /// The task of the replica.
    pub task: Option<u32>,
    /// The kind of device, such as `CPU`.
    pub kind: Option<String>,
    /// The device's number among those of its kind in the task.
    pub index: Option<u32>,
}

impl DeviceName {
    /// Reads a name, also in the older spelling `/cpu:0`. The empty name leaves everything open.
    pub fn parse(text: &str) -> Option<Self> {
        fn unless_open<T>(text: &str, read: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
            if text == "*" { Some(None) } else { read(text).map(Some) }
        }
        let number = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
        let word = |text: &str| {
            let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            is_word.then(|| text.to_owned())
        };
        let mut name = Self::default();
        if matches!(text, "" | "/") {
            return Some(name);
        }
        for part in text.strip_prefix('/')?.split('/') {
            match part.split_once(':')? {
                ("job", job) => name.job = unless_open(job, word)?,
                ("replica", replica) => name.replica = unless_open(replica, number)?,
                ("task", task) => name.task = unless_open(task, number)?,
                ("device", device) => {
                    let (kind, index) = device.split_once(':').unwrap_or((device, "*"));
                    name.kind = unless_open(kind, word)?;
                    name.index = unless_open(index, number)?;
                }
                (kind @ ("cpu" | "CPU" | "gpu" | "GPU"), index) => {
                    name.kind = Some(kind.to_uppercase());
                    name.index = unless_open(index, number)?;
                }
                _ => return None,
            }
        }
        Some(name)
    }

    /// Whether the device is of this kind.
    pub fn is(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }

    /// The device of the same task that has this kind and number.
    pub fn sibling(&self, kind: &str, index: u32) -> Self {
        Self { kind: Some(kind.to_owned()), index: Some(index), ..self.clone() }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.job.iter().try_for_each(|job| write!(f, "/job:{job}"))?;
        self.replica.iter().try_for_each(|replica| write!(f, "/replica:{replica}"))?;
        self.task.iter().try_for_each(|task| write!(f, "/task:{task}"))?;
        let index = self.index.map_or("*".to_owned(), |index| index.to_string());
        self.kind.iter().try_for_each(|kind| write!(f, "/device:{kind}:{index}"))
    }
}

/// A device that a module may run on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Device {
    /// Its name.
    pub name: DeviceName,
    /// The major and minor compute capability of a GPU, if the module states it.
    pub capability: Option<(u32, u32)>,
}

impl Device {
    /// The devices that the attribute `tf.devices` of `module` lists. There are none without it.
    pub fn all_of(ir: &Ir, module: OpId) -> Result<Vec<Self>, Diagnostic> {
        let device = |name: Option<&str>, details: &Attr| {
            let parsed = name.and_then(DeviceName::parse).ok_or_else(|| {
                let shown = name.map_or(details.to_string(), |name| format!("{name:?}"));
                let advice = "write it like \"/job:worker/replica:0/task:0/device:CPU:0\"";
                ir.error(module, format!("lists {shown} in 'tf.devices', which is no device"))
                    .help(advice)
            })?;
            Ok(Self { name: parsed, capability: capability(details) })
        };
        match ir.attrs(module).attr("tf.devices") {
            None => Ok(Vec::new()),
            Some(Attr::Array(names)) => {
                names.iter().map(|name| device(name.as_str(), name)).collect()
            }
            Some(Attr::Dict(entries)) => {
                entries.iter().map(|(name, details)| device(Some(name), details)).collect()
            }
            Some(_) => Err(ir.error(module, "needs 'tf.devices' to be an array or a dictionary")),
        }
    }
}

/// Reads `#tf_type.gpu_device_metadata<cc_major = 7, cc_minor = 0>`.
fn capability(details: &Attr) -> Option<(u32, u32)> {
    let Attr::Opaque(text, _) = details else { return None };
    let number = |key| {
        let (_, rest) = text.split_once(key)?;
        rest.split([',', '>']).next()?.trim_matches([' ', '=']).parse().ok()
    };
    number("cc_major").zip(number("cc_minor"))
}
