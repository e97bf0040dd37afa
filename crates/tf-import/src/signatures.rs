//! What each of TensorFlow's ops takes and gives, which a GraphDef does not say.
//!
//! `tests/op_signatures.py` writes the table, sorted by name. A line is
//! `op|inputs|outputs|required attributes`, where `!` marks an op as stateful. An input or output is `name:&count*type=default`:
//!
//! | Part | Meaning |
//! |---|---|
//! | `name:` | An output's name, unless that is `output`. |
//! | `&` | It is a reference to a TF1 variable. |
//! | `N*` | It is as many tensors as the attribute `N` says. |
//! | `T`, `T...`, `#INT32` | Its type is in the attribute `T`, is a list there, or is fixed. |
//! | `=#INT32` | The default of an output's attribute. |

use std::cmp::Ordering;
use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::proto::{ArgDef, AttrDef, AttrKind, AttrValue, OpDef};
use crate::tensors::type_code;

const TABLE: &str = include_str!("signatures.txt");

/// The description of the op called `kind`. It has no name, and only those attributes that are
/// required or that give an output its default type.
pub(crate) fn of(kind: &str) -> Option<&'static OpDef> {
    static PARSED: LazyLock<Mutex<FxHashMap<&str, &OpDef>>> = LazyLock::new(Mutex::default);
    let mut parsed = PARSED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(def) = parsed.get(kind) {
        return Some(def);
    }
    let (marked, columns) = row(kind)?;
    let def = Box::leak(Box::new(OpDef { is_stateful: marked.ends_with('!'), ..parse(columns) }));
    parsed.insert(marked.trim_end_matches('!'), def);
    Some(def)
}

/// The first column of the line for `kind`, and the rest. A model has few kinds of op, so bisecting
/// the text is quicker than indexing it.
fn row(kind: &str) -> Option<(&'static str, &'static str)> {
    let mut lines = TABLE;
    loop {
        let start = lines[..lines.len() / 2].rfind('\n').map_or(0, |end| end + 1);
        let (line, later) = lines[start..].split_once('\n')?;
        let (marked, columns) = line.split_once('|')?;
        lines = match kind.cmp(marked.trim_end_matches('!')) {
            Ordering::Less => &lines[..start],
            Ordering::Equal => return Some((marked, columns.trim_end_matches('\r'))),
            Ordering::Greater => later,
        };
    }
}

fn parse(columns: &str) -> OpDef {
    let mut columns = columns.split('|').map(str::split_whitespace);
    let mut column = || columns.next().into_iter().flatten();
    let mut attr = Vec::new();
    let input_arg = column().map(|text| argument(text, &mut attr)).collect();
    let output_arg = column().map(|text| argument(text, &mut attr)).collect();
    attr.extend(column().map(|name| AttrDef { name: name.into(), default_value: None }));
    OpDef { input_arg, output_arg, attr, ..OpDef::default() }
}

fn argument(text: &str, attrs: &mut Vec<AttrDef>) -> ArgDef {
    let fixed = |text: &str| type_code(text.strip_prefix('#')?);
    let (name, text) = text.split_once(':').unwrap_or(("output", text));
    let is_ref = text.starts_with('&');
    let text = text.trim_start_matches('&');
    let (count, text) = text.split_once('*').unwrap_or(("", text));
    let (ty, default) = text.split_once('=').unwrap_or((text, ""));
    if let Some(code) = fixed(default) {
        let default_value = Some(AttrValue { kind: Some(AttrKind::Type(code)) });
        attrs.push(AttrDef { name: ty.into(), default_value });
    }
    let mut argument =
        ArgDef { name: name.into(), number_attr: count.into(), is_ref, ..ArgDef::default() };
    match (fixed(ty), ty.strip_suffix("...")) {
        (Some(code), _) => argument.r#type = code,
        (_, Some(list)) => argument.type_list_attr = list.into(),
        _ => argument.type_attr = ty.into(),
    }
    argument
}

impl OpDef {
    /// Whether the attribute `name` only restates the number or types of inputs or outputs.
    pub(crate) fn derives(&self, name: &str) -> bool {
        let mut arguments = self.input_arg.iter().chain(&self.output_arg);
        arguments.any(|argument| {
            [&argument.type_attr, &argument.type_list_attr, &argument.number_attr]
                .iter()
                .any(|attr| *attr == name)
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_op_is_found_and_no_other() {
        for (marked, _) in super::TABLE.lines().filter_map(|line| line.split_once('|')) {
            let kind = marked.trim_end_matches('!');
            assert_eq!(super::of(kind).map(|op| op.is_stateful), Some(kind != marked), "{kind}");
            assert!(super::of(&format!("{kind}?")).is_none());
        }
        assert!(super::of("").is_none());
    }
}
