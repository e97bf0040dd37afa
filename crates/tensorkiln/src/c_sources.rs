//! A model as C source files, for firmware that has no file system.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use tensorkiln_ir::Ir;
use tensorkiln_tfl::Custom;
use tensorkiln_tfl::target::micro;

const MARK: &str = "/* Written by Tensorkiln. */";
const BYTES_PER_LINE: usize = 16;

/// Whether `text` is a source file from here.
pub(crate) fn is_own(text: &str) -> bool {
    text.lines().next().is_some_and(|line| line.contains(MARK))
}

/// The file's stem, with all but ASCII letters and digits as `_`. Callers add a suffix, which keeps
/// it apart from keywords.
fn prefix(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let words = stem.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut words: Vec<&str> = words.collect();
    if !words.first().is_some_and(|word| word.starts_with(|c: char| c.is_ascii_alphabetic())) {
        words.insert(0, "model");
    }
    words.join("_")
}

/// C or C++ that defines `NAME_tflite` and `NAME_tflite_len`, for the file at `path`.
pub(crate) fn array(path: &Path, model: &[u8]) -> String {
    let name = prefix(path);
    let length = model.len();
    let mut text = format!(
        "{MARK}
#include <stddef.h>
#ifndef __cplusplus
#include <stdalign.h>
#else
extern \"C\" {{
#endif

extern const unsigned char {name}_tflite[{length}];
extern const size_t {name}_tflite_len;

#ifdef __cplusplus
}}
#endif

const size_t {name}_tflite_len = {length};

/* Kernels read the weights in place. */
alignas(16) const unsigned char {name}_tflite[{length}] = {{
"
    );
    for line in model.chunks(BYTES_PER_LINE) {
        text.push(' ');
        line.iter().for_each(|byte| _ = write!(text, " 0x{byte:02x},"));
        text.push('\n');
    }
    text + "};\n"
}

/// A C++ header with `NAME_resolver`, and `NAME_register`, which adds the model's kernels to one.
pub(crate) fn op_resolver(path: &Path, ir: &Ir) -> String {
    let name = prefix(path);
    let methods = micro::resolver_methods(ir);
    let custom = ir.walk(ir.root()).into_iter().filter_map(|op| ir.get(op));
    let custom: BTreeSet<String> = custom.map(|op: Custom| op.custom_code).collect();
    let count = (methods.len() + custom.len()).max(1);
    let room = match custom.len() {
        0 => String::new(),
        count => {
            format!("/* It has room for the {count} custom op(s) that the application adds. */\n")
        }
    };
    let calls: String = methods
        .iter()
        .map(|method| format!("  if (resolver.{method}() != kTfLiteOk) return kTfLiteError;\n"))
        .collect();
    let calls = if calls.is_empty() { "  (void)resolver;\n" } else { &calls };
    format!(
        "{MARK}
#ifndef TENSORKILN_{name}_RESOLVER_H
#define TENSORKILN_{name}_RESOLVER_H

#include \"tensorflow/lite/micro/micro_mutable_op_resolver.h\"

{room}using {name}_resolver = tflite::MicroMutableOpResolver<{count}>;

inline TfLiteStatus {name}_register({name}_resolver& resolver) {{
{calls}  return kTfLiteOk;
}}

#endif
"
    )
}
