//! The flags that say where a `.tflite` file is to run.

use std::path::PathBuf;

use crate::{Deployment, Target, parse_size};
use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Target")]
pub(super) struct DeploymentFlags {
    /// Rewrite the model to fit ethos-u, gpu, micro, micro@YYYY-MM or litert@VERSION, or fail with what does not fit
    #[arg(long = "target", value_name = "TARGET", value_delimiter = ',')]
    targets: Vec<Target>,
    /// With --target micro, fail if the arena is larger, as in 256k or 1M; k is 1024 bytes
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_ram: Option<u64>,
    /// Also write the model as an array, in a file that is both C and C++
    #[arg(long, value_name = "FILE")]
    c_array: Option<PathBuf>,
    /// With --target micro, also write a C++ header that registers the model's kernels
    #[arg(long, value_name = "FILE")]
    op_resolver: Option<PathBuf>,
}

impl From<DeploymentFlags> for Deployment {
    fn from(DeploymentFlags { targets, max_ram, c_array, op_resolver }: DeploymentFlags) -> Self {
        Self { targets, max_ram, c_array, op_resolver }
    }
}
