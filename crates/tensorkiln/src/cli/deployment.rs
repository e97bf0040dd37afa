//! The flags that say where a `.tflite` file is to run.

use std::path::PathBuf;

use crate::{Deployment, Target, parse_size};
use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Deployment target")]
pub(super) struct DeploymentFlags {
    /// Rewrite the model so that it runs on ethos-u (Arm's NPU), gpu (the GPU delegate), micro or micro@YYYY-MM
    /// (TFLite Micro) or litert@VERSION (an older runtime), or list the operators that cannot
    #[arg(long = "target", value_name = "TARGET", value_delimiter = ',')]
    targets: Vec<Target>,
    /// With --target micro, fail if the tensor arena needs more RAM than this, as in 256k or 1M; k is 1024 bytes
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_ram: Option<u64>,
    /// Also write the model as a C array, in a source file for C and C++
    #[arg(long, value_name = "FILE")]
    c_array: Option<PathBuf>,
    /// With --target micro, also write a C++ header with an op resolver for the model's operators
    #[arg(long, value_name = "FILE")]
    op_resolver: Option<PathBuf>,
}

impl From<DeploymentFlags> for Deployment {
    fn from(DeploymentFlags { targets, max_ram, c_array, op_resolver }: DeploymentFlags) -> Self {
        Self { targets, max_ram, c_array, op_resolver }
    }
}
