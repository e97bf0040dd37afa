//! The variables of `nn`, as LiteRT's.

use tensorkiln_ir::rewrite::Rule;
use tensorkiln_nn as nn;
use tensorkiln_tfl as tfl;

pub(super) fn rules() -> Vec<Rule> {
    vec![
        Rule::new("lower_variable", |rw, nn::Variable { container, shared_name }| {
            rw.replace_with(tfl::VarHandle { container, shared_name })
        }),
        Rule::new("lower_read", |rw, nn::Read { variable }| {
            rw.replace_with(tfl::ReadVariable { resource_id: variable })
        }),
        Rule::new("lower_write", |rw, nn::Write { variable, value }| {
            rw.replace_with(tfl::AssignVariable { resource_id: variable, value })
        }),
        Rule::new("lower_initialize", |rw, nn::Initialize { function }| {
            rw.replace_with(tfl::CallOnce { session_init_function: tfl::FunctionName(function) })
        }),
    ]
}
