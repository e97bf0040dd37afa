//! The C interface of a compiled function.

use std::str::FromStr;

use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Ir, OpId, Type};

use crate::Error;

/// How each header starts, which tells a generated header from one that must not be overwritten.
pub const HEADER_MARK: &str = "/* Written by Tensorkiln. */";

/// What the names of the C functions start with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(String);

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        let is_identifier =
            starts_well && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_identifier { Ok(Self(text.to_owned())) } else { Err(Error::Name(text.to_owned())) }
    }
}

impl Name {
    pub(crate) fn of_run(&self) -> String {
        format!("{}_run", self.0)
    }

    pub(crate) fn of_workspace_size(&self) -> String {
        format!("{}_workspace_size", self.0)
    }
}

pub(crate) fn of(ir: &Ir, function: OpId, Name(name): &Name, workspace_size: usize) -> String {
    let entry = EntryPoint::of(ir, function);
    let (inputs, outputs) = Func::signature(ir, function);
    let list = |array: &str, ports: &[Port], types: &[Type]| -> String {
        let line = |(at, (port, &ty)): (usize, (&Port, &Type))| {
            format!(" *   {array}[{at}]: {} \"{}\"\n", c_type(ty), in_comment(&port.name))
        };
        ports.iter().zip(types).enumerate().map(line).collect()
    };
    let inputs = list("inputs", &entry.inputs, inputs);
    let outputs = list("outputs", &entry.outputs, outputs);
    let upper = name.to_uppercase();
    format!(
        "{HEADER_MARK}
#ifndef TENSORKILN_{name}_H
#define TENSORKILN_{name}_H

#include <stddef.h>

#ifdef __cplusplus
extern \"C\" {{
#endif

/* The bytes of scratch memory that a call needs. */
#define {upper}_WORKSPACE_SIZE {workspace_size}
size_t {name}_workspace_size(void);

/* Tensors are dense and row-major. An output overlaps nothing else.
{inputs}{outputs} * The workspace is aligned to 64 bytes. Calls may run at once if each has its own.
 * Returns 0 on success, and 1 if the workspace is not aligned. */
int {name}_run(const void *const *inputs, void *const *outputs, void *workspace);

#ifdef __cplusplus
}}
#endif

#endif
"
    )
}

fn c_type(ty: Type) -> String {
    let element = match ty.stored().dtype() {
        Some(DType::C64) => "float _Complex".to_owned(),
        Some(DType::F32) => "float".to_owned(),
        Some(DType::F64) => "double".to_owned(),
        Some(dtype) if dtype.is_integer() => {
            format!("{}int{}_t", if dtype.is_signed() { "" } else { "u" }, dtype.bits())
        }
        _ => "bool".to_owned(),
    };
    let sizes = ty.shape().and_then(|shape| shape.sizes()).unwrap_or_default();
    sizes.iter().fold(element, |text, size| format!("{text}[{size}]"))
}

/// Only characters that can neither end a comment nor join its line to the next.
fn in_comment(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_ascii_alphanumeric() || "_-:./ ".contains(c) { c } else { '_' })
        .collect()
}
