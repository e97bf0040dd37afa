fn main() -> std::process::ExitCode {
    tensorkiln_tool::opt(dsp_dialect::registry(), std::env::args_os())
}
