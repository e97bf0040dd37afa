//! The module `tensorkiln._native`. The package in `python/` saves a model and its samples, and this
//! hands them to the library:
//!
//! ```python
//! model = tensorkiln.convert("my_model", quantize="float16")
//! ```

mod keywords;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use rayon::ThreadPoolBuilder;
use tensorkiln::{
    Arrays, Calibration, ChildRuntime, Compiler, Error, Input, Options, RecordedCall, Recording,
    Runtime, Summary, frontend::Source,
};

use keywords::{ConverterAttributes, Keywords};

/// How long Ctrl-C may go unnoticed.
const SIGNAL_POLL: Duration = Duration::from_millis(50);
/// What a main thread has on Linux. The limits on nesting count on it.
const STACK_BYTES: usize = 8 << 20;

pyo3::create_exception!(
    tensorkiln,
    ConverterError,
    PyException,
    "The model could not be converted."
);

pyo3::create_exception!(
    tensorkiln._native,
    OptionError,
    PyValueError,
    "The options are invalid or contradict each other."
);

/// Named arrays, each in the form of an `.npy` file.
type Encoded = Vec<(String, PyBackedBytes)>;

/// Calibration samples in memory.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Samples<'py> {
    stacked: Option<Encoded>,
    /// An iterable of the inputs of each call.
    calls: Option<Bound<'py, PyAny>>,
    /// Whether a call that is a list follows the arguments of the model's function, not the inputs of the file.
    lists_as_declared: bool,
}

/// One file, or a file for each signature.
#[derive(FromPyObject)]
enum Model {
    Path(PathBuf),
    Signatures(Vec<(String, PathBuf)>),
}

/// The name of a framework, and for each of its calls the signature, the inputs and the outputs.
type Recorded = (String, Vec<(String, Encoded, Encoded)>);

fn as_recording((framework, calls): Recorded) -> PyResult<Recording> {
    let tensors =
        |arrays| PyResult::Ok(decoded(arrays)?.into_iter().map(|(_, tensor)| tensor).collect());
    let call = |(signature, inputs, outputs)| {
        Ok(RecordedCall { signature, inputs: tensors(inputs)?, outputs: tensors(outputs)? })
    };
    Ok(Recording { framework, calls: calls.into_iter().map(call).collect::<PyResult<_>>()? })
}

/// The bytes unless they went to a file, the summary, and its notes.
type Converted<'py> = (Option<Bound<'py, PyBytes>>, String, Vec<String>);

/// A runtime in a child process: its name, its program and arguments, and the seconds that it gets at least.
type ChildCommand = (String, OsString, Vec<OsString>, u64);

fn as_runtime((name, program, arguments, seconds): ChildCommand) -> Arc<dyn Runtime> {
    Arc::new(ChildRuntime { name, program, arguments, min_timeout: Duration::from_secs(seconds) })
}

fn decoded(arrays: Encoded) -> PyResult<Arrays> {
    let decode = |(name, bytes): (String, PyBackedBytes)| match tensorkiln::parse_npy(&*bytes) {
        Ok(tensor) => Ok((name, tensor)),
        Err(why) => Err(PyValueError::new_err(format!("the samples of {name:?}: {why}"))),
    };
    arrays.into_iter().map(decode).collect()
}

/// Does `work` on other threads, without the GIL. If a signal's handler raises meanwhile, this
/// sets `stop` and returns at once.
fn interruptibly<T: Send + 'static>(
    py: Python<'_>,
    stop: &AtomicBool,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = mpsc::channel();
    // The global pool would hang in a forked process, which lacks its threads. A panic drops `sender`.
    let threads = ThreadPoolBuilder::new().stack_size(STACK_BYTES).panic_handler(drop).build();
    threads.map_err(io::Error::other)?.spawn(move || drop(sender.send(work())));
    let receiver = Mutex::new(receiver);
    loop {
        match py.detach(|| {
            receiver.lock().expect("only this thread locks it").recv_timeout(SIGNAL_POLL)
        }) {
            Ok(result) => return Ok(result),
            Err(RecvTimeoutError::Timeout) => {
                py.check_signals().inspect_err(|_| stop.store(true, Ordering::Relaxed))?;
            }
            Err(RecvTimeoutError::Disconnected) => {
                return Err(ConverterError::new_err(
                    "the converter panicked, which is a fault of Tensorkiln",
                ));
            }
        }
    }
}

/// Whether `path` is a file that holds an ONNX model. A pipe is not opened, since it can be read only once.
#[pyfunction]
fn is_onnx(path: PathBuf) -> bool {
    path.is_file() && Source::open(&path).is_ok_and(|source| source.is_onnx())
}

/// Converts `model` to the file `output`, or else to bytes. Samples in memory take the place of the keyword's.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "each is an argument in Python")]
fn convert<'py>(
    model: Bound<'py, PyAny>,
    output: Option<PathBuf>,
    keywords: Keywords,
    attributes: ConverterAttributes,
    samples: Samples<'py>,
    runtimes: Vec<ChildCommand>,
    recording: Option<Recorded>,
    framework: Option<ChildCommand>,
) -> PyResult<Converted<'py>> {
    let py = model.py();
    let Samples { stacked, calls, lists_as_declared } = samples;
    let model: Model = model.extract()?;
    // StableHLO in memory is a portable artifact.
    let like = output.as_deref().unwrap_or(Path::new("model.mlirbc"));
    let mut options = keywords.for_output(like).map_err(|error| raised(Error::Options(error)))?;
    if let Some(arrays) = stacked {
        options.quantization.calibration = Some(Calibration::Stacked(decoded(arrays)?));
    } else if let Some(calls) = calls {
        let calls = calls.try_iter()?.map(|call| decoded(call?.extract()?));
        options.quantization.calibration =
            Some(Calibration::Calls(calls.collect::<PyResult<_>>()?));
    }
    attributes.apply(&mut options.quantization).map_err(|error| raised(Error::Options(error)))?;
    let stop = Arc::new(AtomicBool::new(false));
    options.stop = Some(stop.clone());
    options.runtimes = runtimes.into_iter().map(as_runtime).collect();
    options.framework = framework.map(as_runtime);
    options.recording = recording.map(as_recording).transpose()?;
    let converted =
        interruptibly(py, &stop, move || converted(model, output, options, lists_as_declared));
    let (bytes, summary) = converted?.map_err(raised)?;
    Ok((bytes.map(|bytes| PyBytes::new(py, &bytes)), summary.to_string(), summary.notes))
}

fn raised(error: Error) -> PyErr {
    match error {
        Error::Options(_) => OptionError::new_err(error.to_string()),
        _ => ConverterError::new_err(error.to_string()),
    }
}

fn converted(
    model: Model,
    output: Option<PathBuf>,
    mut options: Options,
    lists_as_declared: bool,
) -> Result<(Option<Vec<u8>>, Summary), Error> {
    let compiler = Compiler::new();
    let notes = match (&mut options.quantization.calibration, &model) {
        (Some(Calibration::Calls(calls)), Model::Path(model)) if lists_as_declared => {
            compiler.name_listed_samples(calls, model, &options.selection)?
        }
        _ => Vec::new(),
    };
    let model = match model {
        Model::Path(path) => Input::Path(path),
        Model::Signatures(files) => {
            Input::Signatures(files.into_iter().map(|(key, path)| (key, path.into())).collect())
        }
    };
    let (bytes, mut summary) = match output {
        Some(output) => (None, compiler.convert(model, output, &options)?),
        None => compiler
            .convert_to_bytes(model, &options)
            .map(|(bytes, summary)| (Some(bytes), summary))?,
    };
    summary.notes.extend(notes);
    Ok((bytes, summary))
}

/// Runs the `tensorkiln` command, and gives its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>, runtimes: Vec<ChildCommand>) -> u8 {
    py.detach(|| {
        tensorkiln::cli::run(
            &Compiler::new(),
            arguments,
            &Vec::from_iter(runtimes.into_iter().map(as_runtime)),
        )
    })
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{ConverterError, OptionError, convert, is_onnx, main};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
