//! The stages of a [pipeline](crate::pipelines). Each is a pass, whose summary is its postcondition. Run alone, it
//! does its part of the conversion to `.tflite`, with the built-in front ends.

use tensorkiln_ir::Ir;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};

const TARGETS: PassOption = PassOption::text("targets", "As for `convert`, with commas between");

macro_rules! stages {
    ($($name:ident $text:literal $($option:ident)?: $postcondition:literal;)*) => {
        $(
            #[doc = $postcondition]
            pub static $name: Pass =
                Pass::new($text, Anchor::Module, $postcondition, |ir, _, context| run(&$name, ir, context))
                    .with_options(&[$($option)?]);
        )*

        /// Every stage, in order.
        pub static ALL: &[&Pass] = &[$(&$name),*];
    };
}

stages! {
    NORMALIZE "stage-normalize": "Each signature is one function without calls, whose control flow has regions";
    RESOLVE "stage-resolve": "Types say all that can be proven, constants are folded, and lists are tensors";
    RAISE "stage-raise": "Softmax, activations, norms, resizes and embeddings are nn ops";
    LEGALIZE "stage-legalize": "Every op that has a rule or a definition is an op of the back end";
    OPTIMIZE "stage-optimize": "Ops are fused, transposes are fewest, and LiteRT has a kernel for every op";
    FIT "stage-fit" TARGETS: "What a target lacks is rewritten, where that is possible";
    QUANTIZE "stage-quantize" TARGETS: "Each tensor has the type that the recipe, or else the model's own scales, give it";
    FINALIZE "stage-finalize" TARGETS: "The folds for floats are done, and every target runs the program rightly";
}

#[cfg(feature = "to-tfl")]
fn run(stage: &Pass, ir: &mut Ir, context: &mut Context<'_>) -> PassResult {
    let named = context.options.text(TARGETS).unwrap_or_default().split(',');
    let targets =
        named.filter(|name| !name.is_empty()).map(str::parse).collect::<Result<_, _>>()?;
    let settings = crate::to_tfl::Settings { targets, ..Default::default() };
    let frontends = crate::frontends::Frontends::built_in().used_by(ir);
    crate::pipelines::to_tflite(&frontends, &settings).only_stage(stage).run_within(ir, context)
}

#[cfg(not(feature = "to-tfl"))]
fn run(_: &Pass, _: &mut Ir, _: &mut Context<'_>) -> PassResult {
    Err(tensorkiln_ir::Diagnostic::unsupported("a stage runs alone only with the feature to-tfl")
        .into())
}
