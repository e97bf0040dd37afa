//! The flags of `mlir-opt`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, Args};

#[derive(Args)]
#[command(about = "Run passes on MLIR, and print the IR", long_about = None)]
#[command(
    after_help = "Each pass is also a flag, as in --cse or --PASS='a=1 b=2'. They run in the \
    order given.\n--list-passes lists them."
)]
pub(super) struct Flags {
    /// MLIR text or bytecode, or `-` for standard input
    #[arg(default_value = "-")]
    pub(super) file: PathBuf,
    /// Where to write the IR
    #[arg(short, default_value = "-", value_name = "FILE")]
    pub(super) output: PathBuf,
    /// The passes to run, as in `builtin.module(func.func(cse), symbol-dce)`
    #[arg(long, value_name = "PIPELINE")]
    pub(super) pass_pipeline: Option<String>,
    /// List the passes with their options
    #[arg(long)]
    pub(super) list_passes: bool,
    /// Treat the parts between `// -----` lines as separate inputs
    #[arg(long)]
    pub(super) split_input_file: bool,
    /// Succeed if the errors are just those that `// expected-error {{text}}` comments announce
    #[arg(long)]
    pub(super) verify_diagnostics: bool,
    /// Verify after each pass, and not only after the last
    #[arg(long, default_value = "true", default_missing_value = "true", value_name = "BOOL")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) verify_each: bool,
    /// Accept ops of unknown dialects
    #[arg(long)]
    pub(super) allow_unregistered_dialect: bool,
    /// Write MLIR bytecode instead of text
    #[arg(long, conflicts_with = "split_input_file")]
    pub(super) emit_bytecode: bool,
    /// Print every op in the generic form
    #[arg(long)]
    pub(super) mlir_print_op_generic: bool,
    /// Print locations
    #[arg(long)]
    pub(super) mlir_print_debuginfo: bool,
    /// Leave out tensors with more elements than this
    #[arg(long, value_name = "COUNT")]
    pub(super) mlir_elide_elementsattrs_if_larger: Option<usize>,
    /// Print the IR to standard error after each pass
    #[arg(long)]
    pub(super) mlir_print_ir_after_all: bool,
    /// Print the time of each pass to standard error
    #[arg(long)]
    pub(super) mlir_timing: bool,
}

/// Rewrites `-flag` as `--flag`, since LLVM's tools take both.
pub fn with_two_dashes(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments = Vec::from_iter(arguments);
    for argument in arguments.iter_mut().take_while(|argument| *argument != "--") {
        let name = argument.to_str().and_then(|text| text.strip_prefix('-')?.split('=').next());
        if name.is_some_and(|name| name.len() > 1 && !name.starts_with('-')) {
            *argument = [OsString::from("-"), argument.clone()].into_iter().collect();
        }
    }
    arguments
}
