//! Passes as flags of `opt`.

use clap::{Arg, ArgAction, ArgMatches};
use tensorkiln_ir::Registry;
use tensorkiln_ir::pass::{Pass, Pipeline, PipelineError};

/// The flag that runs each pass. There are too many for `--help`.
pub fn pass_flags(registry: &Registry) -> impl Iterator<Item = Arg> {
    registry.passes().map(|pass| {
        let flag = Arg::new(pass.name).long(pass.name).hide(true).value_name("OPTIONS");
        let flag = flag.num_args(0..=1).require_equals(true).default_missing_value("");
        flag.action(ArgAction::Append).conflicts_with("pass_pipeline")
    })
}

/// The passes that have their flag on the command line, in order.
pub(super) fn flagged(
    matches: &ArgMatches,
    registry: &Registry,
) -> Result<Pipeline, PipelineError> {
    let mut flagged = Vec::new();
    for pass in registry.passes() {
        let uses = matches.indices_of(pass.name).into_iter().flatten();
        let options = matches.get_many::<String>(pass.name).into_iter().flatten();
        flagged.extend(uses.zip(options).map(|(at, options)| (at, pass, options)));
    }
    flagged.sort_by_key(|&(at, ..)| at);
    let then =
        |so_far: Pipeline, &(_, pass, options): &(_, _, &String)| so_far.then_with(pass, options);
    flagged.iter().try_fold(Pipeline::default(), then)
}

/// What `--list-passes` prints.
pub(super) fn list(registry: &Registry) -> String {
    let mut passes: Vec<_> = registry.passes().collect();
    passes.sort_by_key(|pass| pass.name);
    let describe = |pass: &Pass| {
        let options = pass
            .options
            .iter()
            .map(|option| format!("      {}: {}\n", option.usage(), option.help));
        let options: String = options.collect();
        format!("--{} (on {})\n    {}\n{options}", pass.name, pass.anchor.name(), pass.summary)
    };
    passes.into_iter().map(describe).collect()
}
