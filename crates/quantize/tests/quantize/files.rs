//! Recipes and statistics as users store them.

use proptest::prelude::*;
use tensorkiln_ir::{Diagnostics, ErrorKind};
use tensorkiln_quantize::{Error, IoType, Mode, Recipe, Scheme, Statistics};

/// What format 1 can hold. It must open in every release.
const STATISTICS: &str = r#"{"format": 1, "tensors": [
{"name":"conv","min":-1.5,"max":2.0,"histogram":[[2032,7],[6128,3]],"channels":{"min":[-1.5],"max":[2.0],"mean":[0.25]}},
{"pattern":"^head/","min":0.0,"max":6.0}
]}
"#;

fn modes() -> impl Strategy<Value = Mode> {
    use Mode::*;
    prop::sample::select(vec![
        Float16,
        DynamicInt8,
        WeightInt8,
        WeightInt4,
        BlockwiseInt4(64),
        Int8,
        Int16x8,
    ])
}

#[test]
fn statistics_of_format_1_open_whole() {
    assert_eq!(Statistics::from_json(STATISTICS).unwrap().to_json(), STATISTICS);
}

#[test]
fn statistics_of_a_later_format_say_so() {
    assert!(matches!(
        Statistics::from_json(r#"{"format": 3, "layers": 3}"#),
        Err(Error::Format(3))
    ));
}

#[test]
fn a_faulty_rule_keeps_its_kind_and_help() {
    let rules = r#"[{"regex": ".*", "operation": "*", "algorithm_key": "magic"}]"#;
    let errors = Diagnostics::from(Recipe::from_json(rules).unwrap_err());
    let error = &errors.as_slice()[0];
    assert_eq!(error.kind, ErrorKind::Unsupported);
    assert_eq!(error.message, r#"rule 1: the algorithm "magic" is not supported"#);
    assert!(error.help.as_ref().unwrap().ends_with("no_quantize"), "{error}");
}

#[test]
fn a_rule_about_weights_passes_over_ops_without_any() {
    let recipe = Recipe::of(Mode::Int8.into()).then(Recipe::of(Mode::WeightInt4.into()));
    assert_eq!(recipe.scheme("CONV_2D", "a;", true), Mode::WeightInt4.into());
    assert_eq!(recipe.scheme("ADD", "a;", false), Mode::Int8.into());
    assert_eq!(Recipe::default().scheme("ADD", "a;", false), Scheme::Float);
}

#[test]
fn only_rules_that_name_the_interface_change_it() {
    let wide = Recipe::of(Mode::Int16x8.into());
    assert_eq!(wide.io_types(), [IoType::Float32; 2]);
    let for_inputs = Recipe::from_json(&wide.to_json().replace(r#""*""#, r#""INPUT""#)).unwrap();
    assert_eq!(for_inputs.io_types(), [IoType::Int16, IoType::Float32]);
}

proptest! {
    #[test]
    fn a_recipe_reads_back_as_it_was_written(first in modes(), last in modes()) {
        let read = Recipe::from_json(&Recipe::of(first.into()).then(Recipe::of(last.into())).to_json()).unwrap();
        prop_assert_eq!(read.scheme("CONV_2D", "conv;", true), last.into());
    }

    #[test]
    fn damaged_text_is_refused_or_read_back(mode in modes(), at: prop::sample::Index, new in "[-0-9a-z\"{}\\[\\],:.(]{0,3}") {
        let damaged = |text: &str| [&text[..at.index(text.len())], &new, &text[at.index(text.len()) + 1..]].concat();
        if let Ok(text) = Recipe::from_json(&damaged(&Recipe::of(mode.into()).to_json())).map(|recipe| recipe.to_json()) {
            prop_assert_eq!(Recipe::from_json(&text).unwrap().to_json(), text);
        }
        if let Ok(text) = Statistics::from_json(&damaged(STATISTICS)).map(|statistics| statistics.to_json()) {
            prop_assert_eq!(Statistics::from_json(&text).unwrap().to_json(), text);
        }
    }
}
