//! Random programs that compute with two variables, in nested control flow and calls.

use std::fmt::Write;

use proptest::prelude::*;

#[derive(Clone, Debug)]
pub(crate) struct Step {
    kind: Kind,
    /// Choose operands, the variable, and one of the marks that a test offers.
    picks: [usize; 4],
}

#[derive(Clone, Debug)]
enum Kind {
    Compute,
    Read,
    Write,
    IfRegion(Vec<Step>, Vec<Step>),
    WhileRegion(Vec<Step>),
    If(Vec<Step>, Vec<Step>),
    While(Vec<Step>),
    Call(Vec<Step>),
}

pub(crate) fn steps(depth: u32) -> BoxedStrategy<Vec<Step>> {
    let plain = prop_oneof![Just(Kind::Compute), Just(Kind::Read), Just(Kind::Write)];
    let kind = if depth == 0 {
        plain.boxed()
    } else {
        let inner = steps(depth - 1);
        let two = || (inner.clone(), inner.clone());
        prop_oneof![
            4 => plain,
            1 => two().prop_map(|(yes, no)| Kind::IfRegion(yes, no)),
            1 => two().prop_map(|(yes, no)| Kind::If(yes, no)),
            1 => inner.clone().prop_map(Kind::WhileRegion),
            1 => inner.clone().prop_map(Kind::While),
            1 => inner.prop_map(Kind::Call),
        ]
        .boxed()
    };
    let step =
        (kind, [0..60_usize, 0..60, 0..60, 0..60]).prop_map(|(kind, picks)| Step { kind, picks });
    prop::collection::vec(step, 0..7).boxed()
}

/// A `@main` of two integers that gives the last value of `steps` and then both variables. The
/// steps stand between the two parts of `around`, where `$` is that value and `%out` gives it.
pub(crate) fn program(steps: &[Step], marks: &[&str], around: [&str; 2]) -> String {
    let mut writer = Writer { marks, count: 0, functions: String::new() };
    let (body, last) = writer.block(steps, vec!["%x".into(), "%y".into()]);
    let open = around[0];
    let close = around[1].replace('$', &last);
    format!(
        r#"func.func @main(%x: !i, %y: !i) -> (!i, !i, !i) {{
            %p = "tf.VarHandleOp"() {{shared_name = "p"}} : () -> !v
            %q = "tf.VarHandleOp"() {{shared_name = "q"}} : () -> !v
            "tf.AssignVariableOp"(%p, %x) : (!v, !i) -> ()
            "tf.AssignVariableOp"(%q, %y) : (!v, !i) -> ()
            {open}
            {body}
            {close}
            %in_p = "tf.ReadVariableOp"(%p) : (!v) -> !i
            %in_q = "tf.ReadVariableOp"(%q) : (!v) -> !i
            return %out, %in_p, %in_q : !i, !i, !i
        }}
        {}"#,
        writer.functions
    )
}

pub(crate) const BARE: [&str; 2] = ["", r#"%out = "tf.Neg"($) : (!i) -> !i"#];
pub(crate) const IN_CLUSTER: [&str; 2] =
    [r#"%out = "tf_device.cluster"() ({"#, "tf_device.return $ : !i }) : () -> !i"];

struct Writer<'a> {
    marks: &'a [&'a str],
    count: usize,
    functions: String,
}

impl Writer<'_> {
    fn name(&mut self) -> String {
        self.count += 1;
        format!("n{}", self.count)
    }

    /// The text of `steps`, and the last value that they have.
    fn block(&mut self, steps: &[Step], mut values: Vec<String>) -> (String, String) {
        let mut text = String::new();
        for Step { kind, picks } in steps {
            let [a, b] = [0, 1].map(|at| values[picks[at] % values.len()].clone());
            let n = self.name();
            let mark = self.marks[picks[3] % self.marks.len()];
            let [one, other] = if picks[2] % 2 == 0 { ["%p", "%q"] } else { ["%q", "%p"] };
            let less = format!(r#"%{n}c = "tf.Less"({a}, {b}) : (!i, !i) -> !b"#);
            let zero = format!(r#"%{n}z = "tf.Const"() {{value = dense<0> : !i}} : () -> !i"#);
            let twice = format!(
                r#"%{n}t = "tf.Const"() {{value = dense<2> : !i}} : () -> !i
                %{n}g = "tf.Less"(%{n}i, %{n}t) : (!i, !i) -> !b"#
            );
            let next = format!(
                r#"%{n}u = "tf.Const"() {{value = dense<1> : !i}} : () -> !i
                %{n}j = "tf.AddV2"(%{n}i, %{n}u) : (!i, !i) -> !i"#
            );
            let line = match kind {
                Kind::Compute => {
                    format!(r#"%{n} = "tf.Sub"({a}, {b}) {{{mark}}} : (!i, !i) -> !i"#)
                }
                Kind::Read => {
                    format!(r#"%{n} = "tf.ReadVariableOp"({one}) {{{mark}}} : (!v) -> !i"#)
                }
                Kind::Write => {
                    format!(r#""tf.AssignVariableOp"({one}, {a}) {{{mark}}} : (!v, !i) -> ()"#)
                }
                Kind::IfRegion(yes, no) => {
                    let [(yes, y), (no, x)] =
                        [yes, no].map(|steps| self.block(steps, values.clone()));
                    format!(
                        r#"{less}
                        %{n} = "tf.IfRegion"(%{n}c) ({{ {yes} "tf.Yield"({y}) : (!i) -> ()
                        }}, {{ {no} "tf.Yield"({x}) : (!i) -> () }}) : (!b) -> !i"#
                    )
                }
                Kind::WhileRegion(body) => {
                    let (body, last) =
                        self.block(body, [values.clone(), vec![format!("%{n}a")]].concat());
                    format!(
                        r#"{zero}
                        %{n}e, %{n} = "tf.WhileRegion"(%{n}z, {a}) ({{ ^bb0(%{n}i: !i, %{n}a: !i):
                            {twice} "tf.Yield"(%{n}g) : (!b) -> ()
                        }}, {{ ^bb0(%{n}i: !i, %{n}a: !i):
                            {body} {next} "tf.Yield"(%{n}j, {last}) : (!i, !i) -> ()
                        }}) : (!i, !i) -> (!i, !i)"#
                    )
                }
                Kind::If(yes, no) => {
                    let [yes, no] = [yes, no].map(|steps| self.function(steps, "", "", ["", ""]));
                    format!(
                        r#"{less}
                        %{n} = "tf.If"(%{n}c, {a}, {one}, {other}) {{then_branch = {yes}, else_branch = {no}}}
                            : (!b, !i, !v, !v) -> !i"#
                    )
                }
                Kind::While(body) => {
                    let counter = format!(", %{n}i: !i");
                    let kept = format!(", %p, %q, %{n}j");
                    let body = self.function(body, &counter, &next, [&kept, ", !v, !v, !i"]);
                    let cond = format!(
                        "func.func private @{n}(%x: !i, %p: !v, %q: !v{counter}) -> !b {{
                        {twice} return %{n}g : !b }}\n"
                    );
                    self.functions += &cond;
                    format!(
                        r#"{zero}
                        %{n}, %{n}r:3 = "tf.While"({a}, {one}, {other}, %{n}z) {{cond = @{n}, body = {body}}}
                            : (!i, !v, !v, !i) -> (!i, !v, !v, !i)"#
                    )
                }
                Kind::Call(body) => {
                    let callee = self.function(body, "", "", ["", ""]);
                    format!(
                        r#"%{n} = "tf.StatefulPartitionedCall"({a}, {one}, {other}) {{f = {callee}}}
                        : (!i, !v, !v) -> !i"#
                    )
                }
            };
            writeln!(text, "{line}").unwrap();
            values.extend((!matches!(kind, Kind::Write)).then(|| format!("%{n}")));
        }
        (text, values.pop().unwrap())
    }

    fn function(
        &mut self,
        steps: &[Step],
        more: &str,
        end: &str,
        [given, types]: [&str; 2],
    ) -> String {
        let name = self.name();
        let (body, last) = self.block(steps, vec!["%x".into()]);
        let function = format!(
            "func.func private @{name}(%x: !i, %p: !v, %q: !v{more}) -> (!i{types}) {{
                {body} {end} return {last}{given} : !i{types} }}\n"
        );
        self.functions += &function;
        format!("@{name}")
    }
}
