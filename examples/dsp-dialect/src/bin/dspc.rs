use tensorkiln::{Compiler, cli};

fn main() -> std::process::ExitCode {
    cli::main(Compiler::new().with_frontend(&dsp_dialect::Chains))
}
