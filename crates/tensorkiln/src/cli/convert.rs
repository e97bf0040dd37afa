//! `tensorkiln convert`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use tensorkiln_ir::Diagnostic;

use super::deployment::DeploymentFlags;
use super::metadata::MetadataFlags;
use super::quantization::QuantizationFlags;
use super::selection::SelectionFlags;
use super::tflite_convert::{ModelFlags, TfliteConvertFlags};
use super::trace::TraceFlags;
use super::{Failure, choice, print, spell_as_flags, usage};
use crate::output::extension;
use crate::{Compiler, Decoding, Format, FormatFamily, Input, Options, Rnn, Runtime, Verification};

const CONVERSION: &str = "Operators and layout";

const EXAMPLES: &str = "\
Examples:
  tensorkiln convert my_model -o model.tflite --verify
  tensorkiln convert my_model -o model.tflite --quantize int8 --calibration samples.npz
  tensorkiln convert SmolLM2-135M-Instruct -o model.litertlm --quantize dynamic-int8
  tensorkiln convert encode=encoder.pt2 decode=decoder.pt2 -o model.tflite
  tensorkiln convert graph.pb -o model.tflite --outputs logits --input-shape image=1,224,224,3
  tensorkiln convert model.mlirbc -o model.tflite --target micro --c-array model.cc
  tensorkiln convert --saved_model_dir=my_model --output_file=model.tflite";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Arguments {
    /// The model: a SavedModel or Hugging Face folder, a frozen GraphDef, a .pt2, .onnx, .tflite or .litertlm file,
    /// or StableHLO or other MLIR. Several models, each written as KEY=INPUT, become the signatures of one file
    #[arg(required_unless_present_any = ["verify", "ModelFlags"], conflicts_with = "ModelFlags")]
    input: Vec<PathBuf>,
    /// The file to write: .tflite, .litertlm for a language model, or .mlir or .mlirbc with --to stablehlo
    #[arg(short, long, alias = "output_file")]
    output: PathBuf,
    #[command(flatten)]
    flags: OptionFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    trace: TraceFlags,
}

#[derive(Args)]
struct OptionFlags {
    /// The output format
    #[arg(long, value_name = "FORMAT", default_value = "tflite", value_parser = choice::<FormatFamily>())]
    to: FormatFamily,
    /// The oldest StableHLO version that must be able to read a .mlirbc output [default: 1.10.0]
    #[arg(long, value_name = "VERSION")]
    stablehlo_version: Option<String>,
    /// How to convert recurrent layers such as LSTM and GRU
    #[arg(long, value_name = "FORM", default_value = "loop", value_parser = choice::<Rnn>(), help_heading = CONVERSION)]
    rnn: Rnn,
    /// Write unknown TensorFlow and ONNX operators as custom ops, which the application must register
    #[arg(long, help_heading = CONVERSION)]
    allow_custom_ops: bool,
    /// Compare the converted model with its source, and write it only if their outputs match. It uses the inputs in
    /// this file, or else random ones. A language model takes a text file
    #[arg(long, value_name = "FILE.npz")]
    verify: Option<Option<PathBuf>>,
    /// Change this input or output from NCHW to NHWC by moving axis 1 to the end; repeat it for several
    #[arg(long, value_name = "NAME", help_heading = CONVERSION)]
    channels_last: Vec<String>,
    /// Store pruned weights in a sparse format, where that makes the file smaller
    #[arg(long, help_heading = CONVERSION)]
    sparse: bool,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    quantization: QuantizationFlags,
    #[command(flatten)]
    deployment: DeploymentFlags,
    #[command(flatten)]
    metadata: MetadataFlags,
    #[command(flatten)]
    decoding: DecodingFlags,
    #[command(flatten)]
    tflite_convert: TfliteConvertFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Language models")]
struct DecodingFlags {
    /// The size of the KV cache: the most tokens of a prompt and its replies together [default: 2048, or the model's
    /// own limit if that is lower]
    #[arg(long, value_name = "N")]
    context_length: Option<usize>,
    /// The number of tokens that each prefill signature takes [default: 128,32]
    #[arg(long, value_name = "N,N", value_delimiter = ',', value_parser = |text: &str| text.trim().parse::<usize>())]
    prefill_lengths: Vec<usize>,
}

pub(super) fn run(
    compiler: &Compiler,
    Arguments { input, output, mut flags, model, trace }: Arguments,
    runtimes: &[Arc<dyn Runtime>],
) -> Result<(), Failure> {
    // In `--verify MODEL`, the flag has taken the model for its value.
    let is_model = |path: &mut PathBuf| extension(path).as_deref() != Some("npz");
    let input = match &input[..] {
        [] => {
            let path = model.path()?.or_else(|| flags.verify.as_mut()?.take_if(is_model));
            as_input(vec![path.ok_or_else(|| Failure::Usage("name the model to convert".into()))?])?
        }
        _ => {
            let taken = flags
                .verify
                .as_mut()
                .and_then(|path| path.take_if(|path| is_model(path) && keyed(path).is_some()));
            as_input(taken.into_iter().chain(input).collect())?
        }
    };
    let options = Options {
        shows_progress: !trace.prints(),
        runtimes: runtimes.to_vec(),
        observer: Some(Arc::new(trace)),
        ..flags.for_output(&output).map_err(usage)?
    };
    let mut summary = compiler.convert(input, output, &options)?;
    spell_as_flags(&mut summary.notes);
    print(&format!("{summary}\n"))
}

/// The two parts of `KEY=INPUT`, unless a file has all that as its name.
fn keyed(argument: &Path) -> Option<(String, Input)> {
    let (key, path) = argument.to_str().filter(|_| !argument.exists())?.split_once('=')?;
    (!key.contains(['/', '\\'])).then(|| (key.to_owned(), Path::new(path).into()))
}

fn as_input(arguments: Vec<PathBuf>) -> Result<Input, Failure> {
    match (arguments.iter().map(|argument| keyed(argument)).collect(), &arguments[..]) {
        (Some(models), _) => Ok(Input::Signatures(models)),
        (None, [only]) => Ok(only.into()),
        _ => Err(Failure::Usage(
            "give each of several models its signature, as in encode=a.pt2 decode=b.pt2".into(),
        )),
    }
}

impl OptionFlags {
    fn for_output(self, output: &Path) -> Result<Options, Diagnostic> {
        let mut options = Options {
            format: Format::of(self.to, output, self.stablehlo_version.as_deref())?,
            rnn: self.rnn,
            allow_custom_ops: self.allow_custom_ops,
            channels_last: self.channels_last,
            sparse: self.sparse,
            metadata: self.metadata.into(),
            verify: self
                .verify
                .map(|inputs| inputs.map_or(Verification::Random, Verification::Inputs)),
            selection: self.selection.into(),
            decoding: Decoding {
                context_length: self.decoding.context_length,
                prefill_lengths: self.decoding.prefill_lengths,
            },
            quantization: self.quantization.try_into()?,
            deployment: self.deployment.into(),
            ..Options::default()
        };
        self.tflite_convert.apply(&mut options)?;
        Ok(options)
    }
}
