//! The C interface of a compiled function.

use std::str::FromStr;

use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Ir, OpId, Type};

use crate::plan::Memory;
use crate::{Error, Machine, Status};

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
    /// The name of one of the functions.
    pub(crate) fn with(&self, suffix: &str) -> String {
        format!("{}_{suffix}", self.0)
    }
}

const POOL: &str = "
#ifndef TENSORKILN_POOL
#define TENSORKILN_POOL
/* The caller's threads. `run` calls task(argument, i) once for each i below `count`, in any order and on any
 * threads, and returns when all have. `count` is `threads`, and `context` is passed on as it is. */
typedef struct tensorkiln_pool {
    size_t threads;
    void (*run)(void *context, size_t count, void (*task)(void *argument, size_t i), void *argument);
    void *context;
} tensorkiln_pool;
#endif
";

pub(crate) fn of(
    ir: &Ir,
    function: OpId,
    Name(name): &Name,
    machine: &Machine,
    memory: &Memory,
) -> String {
    let entry = EntryPoint::of(ir, function);
    let (inputs, outputs) = Func::signature(ir, function);
    let list = |array: &str, ports: &[Port], types: &[Type]| -> String {
        let line = |(at, (port, &ty)): (usize, (&Port, &Type))| {
            format!(
                " *   {array}[{at}]: {} \"{}\"{}\n",
                c_type(ty),
                in_comment(&port.name),
                meaning(ty)
            )
        };
        ports.iter().zip(types).enumerate().map(line).collect()
    };
    let upper = name.to_uppercase();
    let sizes = [("INPUT", inputs), ("OUTPUT", outputs)].into_iter().flat_map(|(side, types)| {
        let upper = &upper;
        types
            .iter()
            .enumerate()
            .map(move |(at, &ty)| format!("#define {upper}_{side}_{at}_SIZE {}\n", bytes(ty)))
    });
    let sizes = String::from_iter(sizes);
    let inputs = list("inputs", &entry.inputs, inputs);
    let outputs = list("outputs", &entry.outputs, outputs);
    let status = |status: Status| {
        format!("#define TENSORKILN_{} {} /* {status} */\n", status.c_name(), status as u8)
    };
    let statuses = String::from_iter(Status::ALL.map(status));
    let Memory { workspace_size, scratch_size, .. } = memory;
    let (state, parameter) = match memory.has_state() {
        true => (state(name, memory.state.size), ", void *state"),
        false => Default::default(),
    };
    let parameters =
        format!("const void *const *inputs, void *const *outputs, void *workspace{parameter}");
    let parallel = match machine.is_microcontroller() {
        true => String::new(),
        false => format!(
            "{POOL}
/* The same on the threads of a pool, with the same results. Each further thread needs more workspace. */
#define {upper}_PARALLEL_WORKSPACE_SIZE(threads) ({workspace_size} + ((size_t)(threads) - 1) * {scratch_size})
size_t {name}_parallel_workspace_size(size_t threads);
int {name}_run_parallel({parameters}, const tensorkiln_pool *pool);
"
        ),
    };
    format!(
        "{HEADER_MARK}
/* The code needs this processor: {machine}. */
#ifndef TENSORKILN_{name}_H
#define TENSORKILN_{name}_H

#include <stddef.h>

#ifdef __cplusplus
extern \"C\" {{
#endif

/* A call returns 0, or else one of these. */
{statuses}
/* The bytes of scratch memory that a call needs. */
#define {upper}_WORKSPACE_SIZE {workspace_size}
size_t {name}_workspace_size(void);
{state}
/* The bytes of each input and output. */
{sizes}
/* Tensors are dense and row-major. An output overlaps nothing else.
{inputs}{outputs} * The workspace is aligned to 64 bytes. Calls may run at once if each has its own. */
int {name}_run({parameters});
{parallel}
#ifdef __cplusplus
}}
#endif

#endif
"
    )
}

fn state(name: &str, size: usize) -> String {
    let upper = name.to_uppercase();
    format!(
        "
/* The model's variables live in so many bytes, which are aligned to 64 and last from one call to the next.
 * Reset them before the first call, after a failed one, and to start a new stream. */
#define {upper}_STATE_SIZE {size}
size_t {name}_state_size(void);
void {name}_reset(void *state);
"
    )
}

/// What the integers of a quantized tensor stand for.
fn meaning(ty: Type) -> String {
    let mapping = ty.quantization().and_then(|uniform| uniform.mappings.only());
    mapping.map_or_else(String::new, |mapping| {
        format!(", scale {:e}, zero point {}", mapping.scale as f32, mapping.zero_point)
    })
}

fn bytes(ty: Type) -> usize {
    let count = ty.shape().and_then(|shape| shape.element_count()).unwrap_or(0);
    count * ty.stored().dtype().map_or(0, DType::size)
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
