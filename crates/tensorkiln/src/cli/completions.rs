//! `tensorkiln completions`.

use clap::{Args, Command};
use clap_complete::Shell;

use super::{Failure, print};

const EXAMPLES: &str = "\
Examples:
  source <(tensorkiln completions bash)
  tensorkiln completions fish > ~/.config/fish/completions/tensorkiln.fish";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Arguments {
    /// The shell that will run the script
    shell: Shell,
}

pub(super) fn run(Arguments { shell }: Arguments, mut command: Command) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "tensorkiln", &mut script);
    print(&script)
}
