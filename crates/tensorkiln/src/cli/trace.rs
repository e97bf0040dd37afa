//! The flags of `convert` and `compile` that show their passes at work, on the standard error.

use std::fmt::Display;
use std::time::Duration;

use clap::Args;
use tensorkiln_ir::pass::{Finished, Pipeline};
use tensorkiln_ir::text::{self, PrintOptions};
use tensorkiln_ir::{Diagnostic, Ir};
use tensorkiln_tool::console::report;

use crate::Observer;

/// Stands for every pass.
const ALL: &str = "all";
/// Larger constants are printed without their elements.
const MAX_PRINTED: usize = 16;

#[derive(Args, Debug)]
#[command(next_help_heading = "Debugging")]
pub(super) struct TraceFlags {
    /// Print the stages and passes that run for this model
    #[arg(long)]
    print_pipeline: bool,
    /// Print the IR after this stage or pass, or after `all` passes; may be repeated. `compile` also has
    /// primitives, kernels, plan, mlir, llvm and assembly
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    print_ir_after: Vec<String>,
    /// Print how long reading, each pass and writing take
    #[arg(long)]
    timing: bool,
    /// The names in `print_ir_after` that are stages of code generation.
    #[arg(skip)]
    codegen: Vec<String>,
}

impl TraceFlags {
    pub(super) fn prints(&self) -> bool {
        self.print_pipeline || self.timing || !self.print_ir_after.is_empty()
    }

    /// The same, where `print_ir_after` may also name the stages of code generation.
    #[cfg(feature = "native")]
    pub(super) fn for_machine_code(mut self) -> Self {
        let stages = tensorkiln_native::Stage::ALL.map(|stage| stage.name().to_owned());
        let is_wanted =
            |stage: &String| self.print_ir_after.iter().any(|name| name == stage || name == ALL);
        self.codegen = stages.into_iter().filter(is_wanted).collect();
        self.print_ir_after.retain(|name| !self.codegen.contains(name));
        self
    }
}

/// A stage also goes by the name without its prefix, as `raise` does.
fn is_called(own: &str, name: &str) -> bool {
    own == name || own.strip_prefix("stage-") == Some(name)
}

impl Observer for TraceFlags {
    fn before_passes(&self, pipeline: &Pipeline) -> Result<(), Diagnostic> {
        if self.print_pipeline {
            report(pipeline.to_string().trim_end());
        }
        let runs = |name: &str| {
            let mut all =
                pipeline.passes().flat_map(|(stage, pass)| stage.into_iter().chain([pass]));
            name == ALL || all.any(|pass| is_called(pass.name, name))
        };
        match self.print_ir_after.iter().find(|name| !runs(name)) {
            Some(name) => {
                let error =
                    Diagnostic::options(format!("no stage or pass '{name}' runs for this model"));
                Err(error.help("`print_pipeline` lists those that do"))
            }
            None => Ok(()),
        }
    }

    fn after_pass(&self, ir: &Ir, Finished { pass, stage, ends_stage, time, .. }: Finished) {
        if self.timing {
            let stage = stage.map_or("", |stage| stage.name);
            report(format_args!("{:10.3} ms  {stage:<16} {}", time.as_secs_f64() * 1e3, pass.name));
        }
        let is_wanted =
            |own: &str| self.print_ir_after.iter().any(|name| name == ALL || is_called(own, name));
        let mut ended = [pass].into_iter().chain(stage.filter(|_| ends_stage));
        if let Some(shown) = ended.find(|ended| is_wanted(ended.name)) {
            let mut options = PrintOptions::default();
            options.elide_above = Some(MAX_PRINTED);
            let text = text::print(ir, ir.root(), &options);
            report(format_args!("// -----// IR Dump After {} //----- //\n{text}", shown.name));
        }
    }

    fn after_codegen_stage(&self, name: &'static str, text: &dyn Display) {
        if self.codegen.iter().any(|wanted| wanted == name) {
            report(format_args!("// -----// IR Dump After {name} //----- //\n{text}"));
        }
    }

    fn after_step(&self, name: &'static str, time: Duration) {
        if self.timing {
            report(format_args!("{:10.3} ms  {name}", time.as_secs_f64() * 1e3));
        }
    }
}
