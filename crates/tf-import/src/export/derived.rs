//! The attributes that restate the number and types of a node's inputs and outputs: `T`, `N`, `Tin`
//! and so on. The IR leaves them out, and passes do not keep them current where it has them.

use indexmap::IndexMap;
use tensorkiln_ir::{Attr, Attrs, Diagnostic};

use crate::proto::{ArgDef, AttrKind, ListValue, OpDef};
use crate::tensors::element_type;

/// The attribute that says how many tensors `argument` is, unless it is just one.
fn length_attr(argument: &ArgDef) -> Option<&str> {
    [&argument.number_attr, &argument.type_list_attr]
        .into_iter()
        .find(|name| !name.is_empty())
        .map(String::as_str)
}

/// How many of `total` tensors each of `arguments` stands for. Where that has several answers,
/// `stated` must hold the lengths of all but the last list.
fn lengths(arguments: &[ArgDef], total: usize, stated: &Attrs) -> Option<Vec<usize>> {
    let open = arguments.iter().rev().find_map(length_attr);
    let known = |argument| match length_attr(argument) {
        None => Some(1),
        name if name == open => Some(0),
        Some(name) => match stated.attr(name)? {
            Attr::Array(types) => Some(types.len()),
            _ => usize::try_from(stated.get::<i64>(name)?).ok().filter(|&count| count <= total),
        },
    };
    let mut lengths: Vec<usize> = arguments.iter().map(known).collect::<Option<_>>()?;
    let rest = total.checked_sub(lengths.iter().sum())?;
    let is_open = |argument: &ArgDef| open.is_some() && length_attr(argument) == open;
    let sharing = arguments.iter().filter(|argument| is_open(argument)).count();
    for (_, length) in arguments.iter().zip(&mut lengths).filter(|(argument, _)| is_open(argument))
    {
        *length = rest / sharing;
    }
    (lengths.iter().sum::<usize>() == total).then_some(lengths)
}

/// The derived attributes of a node, and the name and length of each of its outputs.
pub(super) struct Derived<'a> {
    pub(super) attrs: IndexMap<&'a str, AttrKind>,
    pub(super) outputs: Vec<(&'a str, usize)>,
}

impl<'a> Derived<'a> {
    /// `inputs` and `outputs` are the node's data types.
    pub(super) fn of(
        signature: &'a OpDef,
        inputs: &[i32],
        outputs: &[i32],
        stated: &Attrs,
    ) -> Result<Self, Diagnostic> {
        let mut derived = Self { attrs: IndexMap::new(), outputs: Vec::new() };
        for (side, arguments, mut types) in
            [("inputs", &signature.input_arg, inputs), ("outputs", &signature.output_arg, outputs)]
        {
            let miscounted = || {
                Diagnostic::invalid(format!("TensorFlow's op cannot have {} {side}", types.len()))
            };
            let lengths = lengths(arguments, types.len(), stated).ok_or_else(miscounted)?;
            derived.outputs = arguments
                .iter()
                .map(|argument| argument.name.as_str())
                .zip(lengths.clone())
                .collect();
            for (argument, length) in arguments.iter().zip(lengths) {
                let own;
                (own, types) = types.split_at(length);
                derived.bind_argument(argument, own)?;
            }
        }
        Ok(derived)
    }

    fn bind_argument(&mut self, argument: &'a ArgDef, types: &[i32]) -> Result<(), Diagnostic> {
        if !argument.type_list_attr.is_empty() {
            let list = ListValue { r#type: types.to_vec(), ..ListValue::default() };
            return self.bind(&argument.type_list_attr, AttrKind::List(Box::new(list)));
        }
        if !argument.number_attr.is_empty() {
            self.bind(&argument.number_attr, AttrKind::I(types.len() as i64))?;
        }
        for &code in types {
            if !argument.type_attr.is_empty() {
                self.bind(&argument.type_attr, AttrKind::Type(code))?;
            } else if code != argument.r#type {
                let [wanted, found] = [argument.r#type, code].map(element_type);
                return Err(Diagnostic::invalid(format!(
                    "TensorFlow's op needs {wanted} where this has {found}"
                )));
            }
        }
        Ok(())
    }

    fn bind(&mut self, name: &'a str, value: AttrKind) -> Result<(), Diagnostic> {
        match self.attrs.insert(name, value) {
            Some(earlier) if earlier != self.attrs[name] => {
                let [one, other] = [&earlier, &self.attrs[name]]
                    .map(|value| value.to_attr().unwrap_or(Attr::Unit));
                Err(Diagnostic::invalid(format!(
                    "its attribute '{name}' would be both {one} and {other}"
                )))
            }
            _ => Ok(()),
        }
    }
}
