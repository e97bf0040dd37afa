//! `tensorkiln convert`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Format, Options, Rnn, Runtime, StablehloVersion, Verification};
use clap::{Args, Command, ValueEnum};

use super::deployment::DeploymentFlags;
use super::quantization::QuantizationFlags;
use super::selection::SelectionFlags;
use super::tflite_convert::{ModelFlags, TfliteConvertFlags};
use super::{Failure, parsed, print};

const EXAMPLES: &str = "\
Examples:
  tensorkiln convert my_model -o model.tflite --verify
  tensorkiln convert my_model -o model.tflite --quantize int8 --calibration samples.npz
  tensorkiln convert graph.pb -o model.tflite --outputs logits --input-shape image=1,224,224,3
  tensorkiln convert model.mlirbc -o model.tflite --target micro --c-array model.cc
  tensorkiln convert --saved_model_dir=my_model --output_file=model.tflite";

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    /// A .tflite file
    Tflite,
    /// Text if the output ends in .mlir, or a portable artifact if it ends in .mlirbc
    Stablehlo,
}

#[derive(Clone, Copy, ValueEnum)]
enum Recurrence {
    /// Keep the loop; no call depends on an earlier one
    Loop,
    /// Use the fused LSTM op, whose state the caller must reset
    Fused,
    /// Replace each loop with copies of its body
    Unrolled,
}

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Arguments {
    /// A SavedModel's folder, a frozen GraphDef, a .tflite file, or StableHLO or other MLIR, as text or bytecode
    #[arg(required_unless_present_any = ["verify", "ModelFlags"], conflicts_with = "ModelFlags")]
    input: Option<PathBuf>,
    /// The file to write
    #[arg(short, long, alias = "output_file")]
    output: PathBuf,
    #[command(flatten)]
    flags: OptionFlags,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(Args)]
struct OptionFlags {
    /// What to write
    #[arg(long, value_name = "FORMAT", default_value = "tflite")]
    to: Language,
    /// The oldest StableHLO that must read the artifact [default: 1.10.0]
    #[arg(long, value_name = "VERSION")]
    stablehlo_version: Option<StablehloVersion>,
    /// What becomes of recurrent layers [default: loop]
    #[arg(long, value_name = "FORM")]
    rnn: Option<Recurrence>,
    /// Write TensorFlow ops of unknown kinds as custom ops, for the application to register
    #[arg(long)]
    allow_custom_ops: bool,
    /// Write the file only if it computes what the source does, on these inputs or on random ones
    #[arg(long, value_name = "FILE.npz")]
    verify: Option<Option<PathBuf>>,
    /// Move axis 1 of this input or output to the end, as from NCHW to NHWC; may be repeated
    #[arg(long, value_name = "NAME")]
    channels_last: Vec<String>,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    quantization: QuantizationFlags,
    #[command(flatten)]
    deployment: DeploymentFlags,
    #[command(flatten)]
    tflite_convert: TfliteConvertFlags,
}

pub(super) fn run(
    Arguments { input, output, mut flags, model }: Arguments,
    runtimes: &[Arc<dyn Runtime>],
) -> Result<(), Failure> {
    // In `--verify MODEL`, the flag has taken the model for its value.
    let is_model = |path: &mut PathBuf| path.extension().is_none_or(|it| it != "npz");
    let input = input.or(model.path()?).or_else(|| flags.verify.as_mut()?.take_if(is_model));
    let input = input.ok_or_else(|| Failure::Usage("name the model to convert".into()))?;
    let options =
        Options { shows_progress: true, runtimes: runtimes.to_vec(), ..flags.for_output(&output)? };
    print(&format!("{}\n", crate::convert(input, output, &options)?))
}

/// What the `flags` of `convert` ask for, if they are to give a file like `output`.
pub fn options(flags: Vec<OsString>, output: &Path) -> Result<Options, String> {
    let command = OptionFlags::augment_args(Command::new("convert")).no_binary_name(true);
    let matches = command.try_get_matches_from(flags).map_err(|error| {
        let with_usage = error.render().to_string();
        with_usage.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().to_owned()
    })?;
    parsed::<OptionFlags>(&matches).for_output(output).map_err(|failure| match failure {
        Failure::Usage(message) => message,
        Failure::Errors(messages) => messages.join("\n"),
    })
}

impl OptionFlags {
    fn for_output(self, output: &Path) -> Result<Options, Failure> {
        let extension = output.extension().and_then(|extension| extension.to_str());
        let format = match (self.to, extension, self.stablehlo_version) {
            (Language::Stablehlo, Some("mlirbc"), version) => {
                Format::StablehloArtifact(version.unwrap_or_default())
            }
            (_, _, Some(_)) => {
                return Err(Failure::Usage(
                    "--stablehlo-version needs --to stablehlo and an output that ends in .mlirbc"
                        .into(),
                ));
            }
            (Language::Stablehlo, Some("mlir"), _) => Format::StablehloText,
            (Language::Stablehlo, ..) => {
                return Err(Failure::Usage(
                    "end the output in .mlir for text, or in .mlirbc for a portable artifact"
                        .into(),
                ));
            }
            (Language::Tflite, ..) => Format::Tflite,
        };
        if format != Format::Tflite && (self.rnn.is_some() || self.allow_custom_ops) {
            return Err(Failure::Usage(
                "--rnn and --allow-custom-ops apply only to a .tflite file".into(),
            ));
        }
        let mut options = Options {
            format,
            rnn: match self.rnn {
                None | Some(Recurrence::Loop) => Rnn::Loop,
                Some(Recurrence::Fused) => Rnn::Fused,
                Some(Recurrence::Unrolled) => Rnn::Unrolled,
            },
            allow_custom_ops: self.allow_custom_ops,
            channels_last: self.channels_last,
            verify: self.verify.map(|it| it.map_or(Verification::Random, Verification::Inputs)),
            selection: self.selection.into(),
            quantization: self.quantization.try_into()?,
            deployment: self.deployment.for_format(format)?,
            ..Options::default()
        };
        self.tflite_convert
            .apply(&mut options)
            .map_err(|problem| Failure::Usage(problem.into()))?;
        Ok(options)
    }
}
