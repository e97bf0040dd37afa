//! Writes a template's syntax tree out again, in the constructs that mean the same to LiteRT-LM.
//!
//! All text is written as string literals, so no setting for white space changes it.

use std::fmt::Write;

use minijinja::machinery::ast::{self, BinOpKind, CallArg, Expr, Stmt, UnaryOpKind};
use minijinja::machinery::{WhitespaceConfig, parse};

/// Some constructs are written with an operand twice, which could make a small template vast.
const MAX_EXPRESSION: usize = 1 << 20;
const MAX_DEPTH: usize = 256;

type Result<T> = std::result::Result<T, String>;

#[derive(Default)]
pub(super) struct Printer {
    pub(super) text: String,
    /// Whether it calls the macro `litertlm_json`.
    pub(super) indents_json: bool,
    /// How many blocks and expressions are open.
    depth: usize,
}

/// `text` as a literal. The runtime rewrites a template's source wherever it reads like `.strip(` or a tag, so those
/// get an escape.
pub(super) fn quoted(text: &str) -> String {
    let json = serde_json::Value::from(text).to_string();
    json.replace('(', "\\u0028").replace("{%", "\\u007b%")
}

impl Printer {
    pub(super) fn translate(source: &str) -> Result<Self> {
        let spacing = WhitespaceConfig {
            keep_trailing_newline: false,
            lstrip_blocks: true,
            trim_blocks: true,
        };
        let tree = parse(source, "the template", Default::default(), spacing)
            .map_err(|cause| cause.to_string())?;
        let mut printer = Self::default();
        printer.statement(&tree)?;
        Ok(printer)
    }

    fn line(&mut self, [open, close]: [&str; 2], content: &str) {
        let indent = "  ".repeat(self.depth);
        let _ = writeln!(self.text, "{indent}{open}- {content} -{close}");
    }

    fn tag(&mut self, content: &str) {
        self.line(["{%", "%}"], content);
    }

    /// `opening`, and then `body` one level deeper.
    fn block(&mut self, opening: &str, body: &[Stmt]) -> Result<()> {
        self.tag(opening);
        self.depth += 1;
        body.iter().try_for_each(|statement| self.statement(statement))?;
        self.depth -= 1;
        Ok(())
    }

    /// Ends a block, with `otherwise` as its `else` if that has anything.
    fn close(&mut self, otherwise: &[Stmt], closing: &str) -> Result<()> {
        if !otherwise.is_empty() {
            self.block("else", otherwise)?;
        }
        self.tag(closing);
        Ok(())
    }

    fn statement(&mut self, statement: &Stmt) -> Result<()> {
        match statement {
            Stmt::Template(all) => {
                all.children.iter().try_for_each(|child| self.statement(child))?
            }
            Stmt::EmitRaw(emit) => self.line(["{{", "}}"], &quoted(emit.raw)),
            Stmt::EmitExpr(emit) => {
                let value = self.expression(&emit.expr)?;
                self.line(["{{", "}}"], &value);
            }
            Stmt::Set(set) => {
                let tag =
                    format!("set {} = {}", self.target(&set.target)?, self.expression(&set.expr)?);
                self.tag(&tag);
            }
            Stmt::SetBlock(set) if set.filter.is_none() => {
                let opening = format!("set {}", self.target(&set.target)?);
                self.block(&opening, &set.body)?;
                self.tag("endset");
            }
            Stmt::IfCond(branch) => {
                let opening = format!("if {}", self.expression(&branch.expr)?);
                self.block(&opening, &branch.true_body)?;
                self.close(&branch.false_body, "endif")?;
            }
            Stmt::ForLoop(each) => {
                let mut opening = format!(
                    "for {} in {}",
                    self.target(&each.target)?,
                    self.expression(&each.iter)?
                );
                if let Some(condition) = &each.filter_expr {
                    opening += &format!(" if {}", self.expression(condition)?);
                }
                opening += if each.recursive { " recursive" } else { "" };
                self.block(&opening, &each.body)?;
                self.close(&each.else_body, "endfor")?;
            }
            Stmt::Macro(definition) => {
                let mut parameters = self.expressions(&definition.args)?;
                let defaults = self.expressions(&definition.defaults)?;
                for (parameter, default) in parameters.iter_mut().rev().zip(defaults.iter().rev()) {
                    *parameter += &format!("={default}");
                }
                self.block(
                    &format!("macro {}({})", definition.name, parameters.join(", ")),
                    &definition.body,
                )?;
                self.tag("endmacro");
            }
            Stmt::Break(_) | Stmt::Continue(_) => {
                return Err("the runtime has no break or continue".into());
            }
            _ => return Err("it has a statement other than if, for, set and macro".into()),
        }
        Ok(())
    }

    fn target(&mut self, target: &Expr) -> Result<String> {
        match target {
            Expr::List(names) => {
                let names = names.items.iter().map(|name| self.target(name));
                Ok(format!("({})", names.collect::<Result<Vec<_>>>()?.join(", ")))
            }
            _ => self.expression(target),
        }
    }

    fn expressions(&mut self, all: &[Expr]) -> Result<Vec<String>> {
        all.iter().map(|one| self.expression(one)).collect()
    }

    /// The text of `expression`, in brackets unless it binds as tightly without.
    fn expression(&mut self, expression: &Expr) -> Result<String> {
        self.depth += 1;
        let text = (self.depth < MAX_DEPTH).then(|| self.spell(expression)).transpose()?;
        self.depth -= 1;
        text.filter(|text| text.len() < MAX_EXPRESSION)
            .ok_or_else(|| "an expression is too large".into())
    }

    fn spell(&mut self, expression: &Expr) -> Result<String> {
        Ok(match expression {
            Expr::Var(variable) => variable.id.to_owned(),
            Expr::Const(constant) => {
                constant.value.as_str().map_or_else(|| constant.value.to_string(), quoted)
            }
            Expr::List(list) => format!("[{}]", self.expressions(&list.items)?.join(", ")),
            Expr::Map(map) => {
                let pairs =
                    std::iter::zip(self.expressions(&map.keys)?, self.expressions(&map.values)?);
                format!(
                    "{{ {} }}",
                    Vec::from_iter(pairs.map(|(key, value)| format!("{key}: {value}"))).join(", ")
                )
            }
            Expr::GetAttr(get) => format!("{}.{}", self.expression(&get.expr)?, get.name),
            Expr::GetItem(get) => format!(
                "{}[{}]",
                self.expression(&get.expr)?,
                self.expression(&get.subscript_expr)?
            ),
            Expr::Slice(slice) => {
                let mut bound = |bound: &Option<Expr>| {
                    bound.iter().map(|own| self.expression(own)).collect::<Result<String>>()
                };
                let bounds = [bound(&slice.start)?, bound(&slice.stop)?, bound(&slice.step)?];
                let count = if slice.step.is_some() { 3 } else { 2 };
                format!("{}[{}]", self.expression(&slice.expr)?, bounds[..count].join(":"))
            }
            Expr::UnaryOp(unary) => match unary.op {
                UnaryOpKind::Not => format!("(not {})", self.expression(&unary.expr)?),
                UnaryOpKind::Neg => format!("(-{})", self.expression(&unary.expr)?),
            },
            Expr::BinOp(binary) => self.binary(binary)?,
            Expr::IfExpr(choice) => {
                let otherwise = choice
                    .false_expr
                    .iter()
                    .map(|own| Ok(format!(" else {}", self.expression(own)?)));
                let otherwise = otherwise.collect::<Result<String>>()?;
                format!(
                    "({} if {}{otherwise})",
                    self.expression(&choice.true_expr)?,
                    self.expression(&choice.test_expr)?
                )
            }
            Expr::Test(test) => {
                let x = self.expression(&test.expr)?;
                match test.name {
                    "none" => format!("({x} == none)"),
                    "iterable" => format!("({x} != none and {x} is iterable)"),
                    "sequence" => format!("({x} is sequence or {x} is string or {x} is mapping)"),
                    name => format!("({x} is {name}{})", in_brackets(&self.arguments(&test.args)?)),
                }
            }
            Expr::Filter(filter) => self.filter(filter)?,
            Expr::Call(call) => self.call(call)?,
        })
    }

    /// A chain of one operator gets one pair of brackets, since the runtime limits their nesting.
    fn binary(&mut self, binary: &ast::BinOp) -> Result<String> {
        let left = self.expression(&binary.left)?;
        let own = symbol(&binary.op);
        let chains = matches!(own, "+" | "~" | "and" | "or")
            && matches!(&binary.left, Expr::BinOp(inner) if symbol(&inner.op) == own);
        let left = if chains { &left[1..left.len() - 1] } else { &left };
        Ok(format!("({left} {own} {})", self.expression(&binary.right)?))
    }

    fn filter(&mut self, filter: &ast::Filter) -> Result<String> {
        let x = self.expression(filter.expr.as_ref().ok_or("a filter has no operand")?)?;
        let mut arguments = self.arguments(&filter.args)?;
        arguments.retain(|argument| filter.name != "tojson" || argument != "ensure_ascii=false");
        Ok(match (filter.name, &arguments[..]) {
            ("tojson", [indent]) if indent.starts_with("indent=") => {
                self.indents_json = true;
                format!("litertlm_json({x}, {indent})")
            }
            ("default" | "d", [default]) => or_else(&x, default),
            ("length" | "count", []) => format!("({x} | default([]) | length)"),
            (name, _) => format!("({x} | {name}{})", in_brackets(&arguments)),
        })
    }

    /// The methods of Python's strings and dictionaries become filters and tests. One that is left fails when it is
    /// reached.
    fn call(&mut self, call: &ast::Call) -> Result<String> {
        let arguments = self.arguments(&call.args)?;
        let Expr::GetAttr(method) = &call.expr else {
            return Ok(format!("{}({})", self.expression(&call.expr)?, arguments.join(", ")));
        };
        let x = self.expression(&method.expr)?;
        let listed = in_brackets(&arguments);
        Ok(match (method.name, &arguments[..]) {
            ("strip", _) => format!("({x} | trim{listed})"),
            (
                name @ ("lstrip" | "rstrip" | "replace" | "upper" | "lower" | "title"
                | "capitalize"),
                _,
            ) => {
                format!("({x} | {name}{listed})")
            }
            ("split", _) => format!("({x} | split{listed} | list)"),
            ("splitlines", []) => format!("({x} | lines)"),
            ("join", [items]) => format!("({items} | join({x}))"),
            (name @ ("startswith" | "endswith"), [only]) => {
                let test = if name == "startswith" { "startingwith" } else { "endingwith" };
                let choices = match &call.args[0] {
                    CallArg::Pos(Expr::List(list)) => self.expressions(&list.items)?,
                    _ => vec![only.clone()],
                };
                let tests = choices.iter().map(|choice| format!("{x} is {test}({choice})"));
                format!("({})", Vec::from_iter(tests).join(" or "))
            }
            ("items", []) => format!("({x} | items)"),
            ("keys", []) => format!("({x} | list)"),
            ("values", []) => format!("({x} | items | map(\"last\") | list)"),
            ("get", [key]) => or_else(&format!("{x}[{key}]"), "none"),
            ("get", [key, default]) => or_else(&format!("{x}[{key}]"), default),
            (name, _) => format!("{x}.{name}({})", arguments.join(", ")),
        })
    }

    fn arguments(&mut self, arguments: &[CallArg]) -> Result<Vec<String>> {
        let argument = |argument: &CallArg| {
            let (lead, value) = match argument {
                CallArg::Pos(value) => (String::new(), value),
                CallArg::Kwarg(name, value) => (format!("{name}="), value),
                CallArg::PosSplat(value) => ("*".to_owned(), value),
                CallArg::KwargSplat(value) => ("**".to_owned(), value),
            };
            Ok(lead + &self.expression(value)?)
        };
        arguments.iter().map(argument).collect()
    }
}

/// The runtime's filter `default` takes `none` for an empty string.
fn or_else(x: &str, default: &str) -> String {
    format!("({x} if {x} is defined else {default})")
}

/// The arguments of a filter or a test, which needs no brackets for none.
fn in_brackets(arguments: &[String]) -> String {
    if arguments.is_empty() { String::new() } else { format!("({})", arguments.join(", ")) }
}

fn symbol(operator: &BinOpKind) -> &'static str {
    match operator {
        BinOpKind::Eq => "==",
        BinOpKind::Ne => "!=",
        BinOpKind::Lt => "<",
        BinOpKind::Lte => "<=",
        BinOpKind::Gt => ">",
        BinOpKind::Gte => ">=",
        BinOpKind::ScAnd => "and",
        BinOpKind::ScOr => "or",
        BinOpKind::Add => "+",
        BinOpKind::Sub => "-",
        BinOpKind::Mul => "*",
        BinOpKind::Div => "/",
        BinOpKind::FloorDiv => "//",
        BinOpKind::Rem => "%",
        BinOpKind::Pow => "**",
        BinOpKind::Concat => "~",
        BinOpKind::In => "in",
    }
}
