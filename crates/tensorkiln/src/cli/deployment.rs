//! The flags that say where a `.tflite` file is to run.

use std::path::PathBuf;

use crate::{Deployment, Format, Target};
use clap::Args;

use super::Failure;

#[derive(Args)]
#[command(next_help_heading = "Target")]
pub(super) struct DeploymentFlags {
    /// Rewrite the model to fit gpu, micro, micro@YYYY-MM or litert@VERSION, or fail with what does not fit
    #[arg(long = "target", value_name = "TARGET", value_delimiter = ',')]
    targets: Vec<Target>,
    /// With --target micro, fail if the arena is larger, as in 256k or 1M; k is 1024 bytes
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_ram: Option<u64>,
    /// Also write the model as an array, in a file that is both C and C++
    #[arg(long, value_name = "FILE")]
    c_array: Option<PathBuf>,
    /// With --target micro, also write a C++ header that registers the model's kernels
    #[arg(long, value_name = "FILE")]
    op_resolver: Option<PathBuf>,
}

fn size(text: &str) -> Result<u64, &'static str> {
    let in_binary = parse_size::Config::new().with_binary();
    in_binary.parse_size(text.trim()).map_err(|_| "write a size as 262144, 256k, 256KiB or 1.5M")
}

impl DeploymentFlags {
    pub(super) fn for_format(self, format: Format) -> Result<Deployment, Failure> {
        let Self { targets, max_ram, c_array, op_resolver } = self;
        let deployment = Deployment { targets, max_ram, c_array, op_resolver };
        match deployment.contradiction(format) {
            Some(problem) => Err(Failure::Usage(problem.into())),
            None => Ok(deployment),
        }
    }
}
