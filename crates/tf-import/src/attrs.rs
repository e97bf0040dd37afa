//! The attributes of nodes.

use bytes::Bytes;
use tensorkiln_ir::dialects::tf_type::FuncAttr;
use tensorkiln_ir::{Attr, AttrValue, Attrs, Diagnostic, Symbol};
use tensorkiln_tf_dialect::ANONYMOUS;

use crate::proto::{self, AttrEntry, AttrKind, ListValue, NodeDef};
use crate::tensors::{constant, element_type, shape};

impl NodeDef {
    pub(crate) fn new(kind: &str) -> Self {
        Self { op: kind.to_owned(), ..Self::default() }
    }

    /// Adds an attribute that it does not have yet.
    pub(crate) fn set(&mut self, name: &str, value: AttrKind) {
        self.attr.push(AttrEntry {
            key: name.to_owned(),
            value: proto::AttrValue { kind: Some(value) },
        });
    }

    pub(crate) fn get(&self, name: &str) -> Option<&AttrKind> {
        self.attr.iter().rfind(|entry| entry.key == name)?.value.kind.as_ref()
    }

    pub(crate) fn bytes(&self, name: &str) -> Option<&Bytes> {
        if let AttrKind::S(bytes) = self.get(name)? { Some(bytes) } else { None }
    }

    pub(crate) fn list(&self, name: &str) -> Option<&ListValue> {
        if let AttrKind::List(list) = self.get(name)? { Some(list) } else { None }
    }

    /// The name of the variable or table that this node opens.
    pub(crate) fn shared_name(&self) -> Bytes {
        let shared = self
            .bytes("shared_name")
            .filter(|name| !name.is_empty() && **name != ANONYMOUS.as_bytes());
        shared.cloned().unwrap_or_else(|| self.name.clone().into())
    }

    /// The name of the function that this node calls.
    pub(crate) fn callee(&self) -> Option<&str> {
        match self.get("f")? {
            AttrKind::Func(function) if self.op.ends_with("PartitionedCall") => {
                Some(&function.name)
            }
            _ => None,
        }
    }
}

impl proto::FunctionDef {
    /// The well-known operation that it says it stands for, as a name or with attributes.
    pub(crate) fn implements(&self) -> Result<Option<Attr>, Diagnostic> {
        let entry = self.attr.iter().rfind(|entry| entry.key == "_implements");
        let Some(value) = entry.and_then(|entry| entry.value.kind.as_ref()) else {
            return Ok(None);
        };
        let AttrKind::Func(operation) = value else { return value.to_attr().map(Some) };
        let mut attrs = Attrs::new();
        for AttrEntry { key, value } in &operation.attr {
            if let Some(value) = &value.kind {
                attrs.set(key, value.to_attr()?);
            }
        }
        Ok(Some(Attr::dialect(FuncAttr { name: Symbol::new(&operation.name), attrs })))
    }
}

impl AttrKind {
    /// Whether this only restates the types of operands or results.
    pub(crate) fn is_types(&self) -> bool {
        match self {
            Self::List(list) => !list.r#type.is_empty(),
            other => matches!(other, Self::Type(_)),
        }
    }

    pub(crate) fn to_attr(&self) -> Result<Attr, Diagnostic> {
        Ok(match self {
            Self::S(bytes) => Attr::String(bytes.clone()),
            Self::I(value) => value.into_attr(),
            Self::F(value) => value.into_attr(),
            Self::B(value) => value.into_attr(),
            Self::Type(code) => element_type(*code).into_attr(),
            Self::Shape(proto) => shape(proto).into_attr(),
            Self::Tensor(encoded) => constant(encoded)?,
            Self::Func(function) => Symbol::new(&function.name).into_attr(),
            Self::List(list) => {
                let mut items: Vec<Attr> =
                    list.tensor.iter().map(constant).collect::<Result<_, _>>()?;
                items.extend(list.s.iter().cloned().map(Attr::String));
                items.extend(list.i.iter().map(|value| value.into_attr()));
                items.extend(list.f.iter().map(|value| value.into_attr()));
                items.extend(list.b.iter().map(|value| value.into_attr()));
                items.extend(list.r#type.iter().map(|&code| element_type(code).into_attr()));
                items.extend(list.shape.iter().map(|proto| shape(proto).into_attr()));
                items.extend(
                    list.func.iter().map(|function| Symbol::new(&function.name).into_attr()),
                );
                items.into()
            }
        })
    }
}
