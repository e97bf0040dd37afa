//! `--verify-diagnostics`: comments such as `// expected-error @+1 {{part of the message}}`.

use tensorkiln_ir::Diagnostic;

const MARKER: &str = "expected-";
const SEVERITIES: [&str; 4] = ["error", "warning", "remark", "note"];

struct Expectation<'a> {
    /// The line of the comment.
    written_at: usize,
    /// The line that it is about, or `None` if that cannot be read.
    line: Option<usize>,
    severity: &'a str,
    text: &'a str,
}

/// A message for each error that no comment announces, and for each comment that no error meets.
pub(super) fn mismatches(file: &str, source: &str, errors: &[Diagnostic]) -> Vec<String> {
    let lines: Vec<&str> = source.lines().collect();
    let mut unmet: Vec<_> =
        (0..lines.len()).filter_map(|index| expectation(&lines, index)).collect();
    let mut messages = Vec::new();
    for error in errors {
        let line = error.location.position().map(|(_, line, _)| line as usize);
        let announces = |expected: &Expectation| {
            expected.severity == "error"
                && expected.line == line
                && error.message.contains(expected.text)
        };
        match unmet.iter().position(announces) {
            Some(met) => drop(unmet.remove(met)),
            None => messages.push(format!("unexpected: {error}")),
        }
    }
    let missing = |expected: Expectation| {
        format!(
            "{file}:{}: the expected {} {:?} was not produced",
            expected.written_at, expected.severity, expected.text
        )
    };
    messages.extend(unmet.into_iter().map(missing));
    messages
}

fn comment(line: &str) -> Option<(&'static str, &str)> {
    let (_, rest) = line.split_once("//")?.1.split_once(MARKER)?;
    SEVERITIES.into_iter().find_map(|severity| Some((severity, rest.strip_prefix(severity)?)))
}

fn expectation<'a>(lines: &[&'a str], index: usize) -> Option<Expectation<'a>> {
    let (severity, rest) = comment(lines[index])?;
    let (place, text) = rest
        .split_once("{{")
        .and_then(|(place, rest)| Some((place, rest.rsplit_once("}}")?.0)))
        .unwrap_or(("?", rest));
    let is_code = |&other: &usize| comment(lines[other]).is_none();
    let target = match place.trim() {
        "" => Some(index),
        "@above" => (0..index).rfind(is_code),
        "@below" => (index..lines.len()).find(is_code),
        offset => offset
            .strip_prefix('@')
            .and_then(|offset| index.checked_add_signed(offset.parse().ok()?)),
    };
    Some(Expectation { written_at: index + 1, line: target.map(|index| index + 1), severity, text })
}
