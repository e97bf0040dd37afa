#![no_main]

use tensorkiln_litertlm_file::{ChatTemplate, SpecialTokens};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let tokens = SpecialTokens { stops: vec!["<|end|>".into()], ..SpecialTokens::default() };
    let _ = ChatTemplate::translate(text, &tokens);
});
