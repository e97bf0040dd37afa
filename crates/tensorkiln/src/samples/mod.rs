//! Turns the arrays that a user has into calls of a model.

mod inputs;

use std::path::{Path, PathBuf};

use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Diagnostic, Ir, Symbol, Type};
use tensorkiln_quantize::{Feedback, Sample};

use crate::arrays::{is_array_file, read_npy, read_npz};
use crate::output::extension;
use crate::summary::describe;
use crate::{Arrays, Error};
pub(crate) use inputs::whole_or_split;
use inputs::{converted, split, zeros};

/// What NumPy calls the first array that is saved without a name. An `.npy` file's is called so too.
const UNNAMED: &str = "arr_0";

/// A representative dataset for calibration. An array feeds each signature that has an input of its name, and one
/// called `KEY/NAME` feeds only the signature `KEY`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Calibration {
    /// An `.npz` file with an array per input, an `.npy` file, or a folder of either. Samples run along the first axis.
    Files(PathBuf),
    /// An array per input, with the samples along the first axis.
    Stacked(Arrays),
    /// The inputs of each call.
    Calls(Vec<Arrays>),
}

struct Signature {
    function: Symbol,
    key: String,
    /// The name in the signature, the tensor's name, and the type.
    inputs: Vec<(String, String, Type)>,
    /// The positions of those that an output feeds. They start as zeros unless they are given.
    fed: Vec<usize>,
}

impl Calibration {
    /// The calls of `ir`, which was read from `model`.
    pub(crate) fn samples(&self, ir: &Ir, model: &Path) -> Result<Vec<Sample>, Error> {
        self.streams(ir, model, &[])
    }

    /// Like [`samples`](Self::samples), where `feedback` passes state from each call to the next. Each file is a
    /// stream of its own.
    pub(crate) fn streams(
        &self,
        ir: &Ir,
        model: &Path,
        feedback: &[Feedback],
    ) -> Result<Vec<Sample>, Error> {
        let signatures = signatures(ir, feedback);
        let mut samples = Vec::new();
        let mut starts = vec![0];
        let origin = if let Self::Files(path) = self { path } else { model };
        match self {
            Self::Files(_) => {
                for file in self.files()? {
                    let arrays = match extension(&file).as_deref() == Some("npy") {
                        true => vec![(UNNAMED.to_owned(), read_npy(&file)?)],
                        false => read_npz(&file)?,
                    };
                    samples.extend(
                        calls(&signatures, &arrays, split)
                            .map_err(|why| Error::refused(&file, why))?,
                    );
                    starts.push(samples.len());
                }
            }
            Self::Stacked(arrays) => {
                let found = calls(&signatures, arrays, split);
                samples = found.map_err(|why| Error::refused(model, why.context("the samples")))?;
            }
            Self::Calls(all) => {
                for (arrays, number) in all.iter().zip(1..) {
                    let found = calls(&signatures, arrays, whole_or_split);
                    samples.extend(found.map_err(|why| {
                        Error::refused(model, why.context(format!("sample {number}")))
                    })?);
                }
            }
        }
        starts.push(samples.len());
        for ends in starts.windows(2) {
            Feedback::fill_in(feedback, ir, &mut samples[ends[0]..ends[1]])
                .map_err(|cause| Error::refused(model, cause))?;
        }
        for Signature { function, key, inputs, .. } in &signatures {
            if inputs.is_empty() {
                samples.push(Sample { function: *function, inputs: Vec::new() });
            } else if !samples.iter().any(|sample| sample.function == *function) {
                let problem = format!("it has no samples for the signature {key:?}");
                return Err(Error::unsuitable(origin, problem, &expectation(&signatures)));
            }
        }
        Ok(samples)
    }

    /// The files of arrays, in the order of their names.
    pub(crate) fn files(&self) -> Result<Vec<PathBuf>, Error> {
        match self {
            Self::Files(folder) if folder.is_dir() => files_in(folder),
            Self::Files(file) => Ok(vec![file.clone()]),
            _ => Ok(Vec::new()),
        }
    }
}

fn signatures(ir: &Ir, feedback: &[Feedback]) -> Vec<Signature> {
    let signature = |function| {
        let entry = EntryPoint::of(ir, function);
        let name = ir.symbol(function)?;
        let inputs = entry.inputs.into_iter().zip(Func::signature(ir, function).0);
        let inputs = inputs.map(|(port, &ty)| (port.name, port.tensor, ty.stored())).collect();
        Some(Signature {
            function: name,
            key: entry.signature.unwrap_or(name.as_str().to_owned()),
            inputs,
            fed: feedback.iter().filter(|own| own.function == name).map(|own| own.input).collect(),
        })
    };
    Func::all_public(ir).into_iter().filter_map(signature).collect()
}

fn files_in(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let listed =
        path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = listed.map_err(Error::reading(path))?;
    let is_hidden = |file: &Path| {
        file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    files.retain(|file| is_array_file(file) && !is_hidden(file));
    files.sort();
    Ok(files)
}

fn expectation(signatures: &[Signature]) -> String {
    let of = |signature: &Signature| {
        let inputs = signature
            .inputs
            .iter()
            .map(|(name, _, ty)| format!("{name:?} ({})", describe(*ty)))
            .collect::<Vec<_>>()
            .join(", ");
        if signatures.len() > 1 { format!("{inputs} for {:?}", signature.key) } else { inputs }
    };
    let all: Vec<_> =
        signatures.iter().filter(|signature| !signature.inputs.is_empty()).map(of).collect();
    format!("expected the arrays {}, each with its samples along the first axis", all.join(" and "))
}

/// The calls that `arrays` hold, each of which `split` cuts into inputs.
fn calls(
    signatures: &[Signature],
    arrays: &Arrays,
    split: fn(&Tensor, Type) -> Result<Vec<Tensor>, Diagnostic>,
) -> Result<Vec<Sample>, Diagnostic> {
    let mut samples = Vec::new();
    let mut is_used = vec![false; arrays.len()];
    for Signature { function, key, inputs, fed } in
        signatures.iter().filter(|signature| !signature.inputs.is_empty())
    {
        let find = |(at, (name, tensor, _)): (usize, &(String, String, Type))| {
            let number = match inputs.len().checked_sub(arrays.len()) {
                Some(0) => Some(at),
                Some(lacking) if lacking == fed.len() && !fed.contains(&at) => {
                    Some(at - fed.iter().filter(|&&other| other < at).count())
                }
                _ => None,
            };
            let numbered = number.map(|number| format!("arr_{number}"));
            let mut spellings =
                [format!("{key}/{name}"), name.clone(), tensor.clone()].into_iter().chain(numbered);
            spellings.find_map(|wanted| {
                arrays
                    .iter()
                    .position(|(name, _)| Port::short_name(name) == Port::short_name(&wanted))
            })
        };
        let positions = Vec::from_iter(inputs.iter().enumerate().map(find));
        if (0..inputs.len()).any(|at| positions[at].is_none() && !fed.contains(&at))
            || positions.iter().all(Option::is_none)
        {
            continue;
        }
        let mut columns = Vec::new();
        for ((name, _, ty), at) in inputs.iter().zip(positions) {
            let Some(at) = at else {
                columns.push(vec![zeros(*ty)?]);
                continue;
            };
            let column = converted(&arrays[at].1, *ty).and_then(|array| split(&array, *ty));
            columns.push(column.map_err(|mut error| {
                error.message.insert_str(0, &format!("the array for the input {name:?} "));
                error
            })?);
            is_used[at] = true;
        }
        // Only the first state counts, since the others are replaced.
        let length = (0..columns.len()).find(|at| !fed.contains(at)).map(|at| columns[at].len());
        for (&at, length) in fed.iter().zip(length.into_iter().cycle()) {
            columns[at] = vec![columns[at][0].clone(); length];
        }
        let counts: Vec<_> = columns.iter().map(Vec::len).collect();
        if counts.iter().any(|&count| count != counts[0]) {
            return Err(Diagnostic::invalid(format!(
                "each input needs the same number of samples, but they have {counts:?}"
            )));
        }
        samples.extend((0..counts[0]).map(|at| Sample {
            function: *function,
            inputs: columns.iter().map(|column| column[at].clone()).collect(),
        }));
    }
    if is_used.contains(&false) {
        let names: Vec<_> = arrays.iter().map(|(name, _)| name).collect();
        return Err(Diagnostic::invalid(format!("it has the arrays {names:?}"))
            .help(expectation(signatures)));
    }
    Ok(samples)
}
