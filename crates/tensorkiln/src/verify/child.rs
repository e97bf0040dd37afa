//! A runtime in a process of its own, where a crash or a hang cannot take the conversion with it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tensorkiln_ir::tensor::{DType, Tensor};

use super::runtime::{Invocation, Runtime, RuntimeError, Trial};
use crate::Arrays;
use crate::arrays::{decode_npz, encode_npz, numpy_has};

/// Reference kernels may take this many times as long as the interpreter.
const SLOWDOWN: u32 = 200;
const POLL: Duration = Duration::from_millis(10);
/// `EX_UNAVAILABLE` of `sysexits.h`. A crash must not look like it, and on Windows `abort` can exit with 3.
const UNAVAILABLE: i32 = 69;

/// A command that reads a trial from its standard input, and writes the results to its standard output.
///
/// Both are `.npz` files. The first has the bytes `model`, the bytes `calls` in JSON, and each input as
/// `CALL/POSITION`. The second has the outputs of all calls in order.
///
/// The command exits with 1 if the runtime refuses the model, and with 69 if it cannot try. The last line of its standard
/// error, in UTF-8, is the reason. Any other failure counts as a crash.
#[derive(Debug)]
pub struct ChildRuntime {
    /// The runtime's name in messages.
    pub name: String,
    /// The program to start.
    pub program: OsString,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// The timeout for a small model. It grows with the time that the interpreter took.
    pub min_timeout: Duration,
}

impl Runtime for ChildRuntime {
    fn name(&self) -> &str {
        &self.name
    }

    fn run(&self, trial: &Trial<'_>) -> Result<Vec<Vec<Tensor>>, RuntimeError> {
        let ports = trial.calls.iter().flat_map(|call| &call.outputs);
        let mut dtypes = ports.filter_map(|port| port.ty.stored().dtype());
        if let Some(dtype) = dtypes.find(|&dtype| !numpy_has(dtype)) {
            return Err(RuntimeError::Unavailable(format!("NumPy has no type {dtype}")));
        }
        let unavailable = |why: io::Error| RuntimeError::Unavailable(why.to_string());
        let (child, answer, log) = self.start(trial).map_err(unavailable)?;
        let status = self.wait(child, trial)?;
        if !status.success() {
            let said = last_line(log).unwrap_or_default();
            return Err(match status.code() {
                Some(UNAVAILABLE) => RuntimeError::Unavailable(said),
                Some(1) => RuntimeError::Failed(format!("it refuses the file: {said}")),
                _ => RuntimeError::Failed(format!("it crashes ({status})")),
            });
        }
        let unreadable = |why| RuntimeError::Failed(format!("its outputs cannot be read: {why}"));
        let mut outputs = decode_npz(answer).map_err(unreadable)?.into_iter();
        let of_call = |call: &Invocation| {
            outputs.by_ref().take(call.outputs.len()).map(|(_, tensor)| tensor).collect()
        };
        Ok(trial.calls.iter().map(of_call).collect())
    }
}

impl ChildRuntime {
    /// Returns the child, its standard output and its standard error. Unlike pipes, temporary files never fill up.
    fn start(&self, trial: &Trial<'_>) -> io::Result<(Child, File, File)> {
        let mut job = tempfile::tempfile()?;
        encode_npz(&mut job, &arrays_of(trial))?;
        job.rewind()?;
        let answer = tempfile::tempfile()?;
        let log = tempfile::tempfile()?;
        let child = Command::new(&self.program)
            .args(&self.arguments)
            .stdin(job)
            .stdout(answer.try_clone()?)
            .stderr(log.try_clone()?)
            .spawn()?;
        Ok((child, answer, log))
    }

    fn wait(&self, mut child: Child, trial: &Trial<'_>) -> Result<ExitStatus, RuntimeError> {
        let limit = self.min_timeout + SLOWDOWN * trial.interpreted_in;
        let start = Instant::now();
        let why = loop {
            match child.try_wait() {
                Ok(Some(status)) => return Ok(status),
                Err(why) => break why.to_string(),
                _ if trial.stop.is_some_and(|stop| stop.load(Ordering::Relaxed)) => {
                    break "it was stopped".to_owned();
                }
                _ if start.elapsed() > limit => {
                    break format!("it has not ended after {} seconds", limit.as_secs());
                }
                _ => thread::sleep(POLL),
            }
        };
        // This fails only if the child has ended meanwhile.
        let _ = child.kill().and_then(|()| child.wait());
        Err(RuntimeError::Failed(why))
    }
}

fn arrays_of(trial: &Trial<'_>) -> Arrays {
    let described = |call: &Invocation| {
        let inputs = Vec::from_iter(call.inputs.iter().map(|(name, _)| name));
        let outputs = Vec::from_iter(call.outputs.iter().map(|port| &port.name));
        json!({ "signature": call.signature, "inputs": inputs, "outputs": outputs })
    };
    let calls = Value::from_iter(trial.calls.iter().map(described)).to_string();
    let array = |(name, bytes): (&str, &[u8])| {
        let tensor = Tensor::from_bytes(DType::U8, &[bytes.len()], bytes.to_vec().into());
        (name.to_owned(), tensor.expect("the size is that of the bytes"))
    };
    let mut arrays = Vec::from([("model", trial.file), ("calls", calls.as_bytes())].map(array));
    for (number, call) in trial.calls.iter().enumerate() {
        for (position, (_, input)) in call.inputs.iter().enumerate() {
            arrays.push((format!("{number}/{position}"), input.clone()));
        }
    }
    arrays
}

fn last_line(mut log: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).lines().last().unwrap_or_default().to_owned())
}
