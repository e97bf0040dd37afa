//! The casts at a function's boundary, and signatures that do without them.

use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{At, Attrs, Diagnostic, Ir, OpId, Type, Use, Value};
use tensorkiln_tfl::{Dequantize, Quantize, build};

const IO_TYPES: PassOption = PassOption::list(
    "test-io-types",
    "The types of inputs and of outputs, as `int8,uint8`. `float32` leaves a side as it is",
);

/// Gives an entry function integers for the inputs that it quantizes and the outputs that it dequantizes.
pub static MODIFY_IO_NODES: Pass = Pass::new(
    "tfl-modify-io-nodes",
    Anchor::Function,
    "Give a quantized model integer inputs and outputs",
    modify_io_nodes,
)
.with_options(&[IO_TYPES]);

/// A cast between a float of the signature and the integers inside.
#[derive(Clone, Copy)]
pub(super) enum Adaptor {
    /// A `quantize` that is the only user of an argument.
    Input(OpId),
    /// A `dequantize`, and the operand of the `return` that it is.
    Output(OpId, Use),
}

impl Adaptor {
    pub(super) fn all(ir: &Ir, function: OpId) -> Vec<Self> {
        let arguments = ir.body(function).map_or(&[][..], |entry| ir.arguments(entry));
        let only_user = |&value: &Value| ir.users(value).next().filter(|_| ir.has_one_use(value));
        let inputs = arguments.iter().filter_map(only_user).filter(|&op| ir.is::<Quantize>(op));
        let mut found: Vec<Self> = inputs.map(Self::Input).collect();
        let exit = ir.only_block(function).and_then(|block| ir.last_op(block));
        if let Some(exit) = exit.filter(|&op| ir.is::<Return>(op)) {
            for (at, &returned) in ir.operands(exit).iter().enumerate() {
                let cast = ir.defining_op(returned).filter(|&op| ir.is::<Dequantize>(op));
                found.extend(cast.map(|cast| Self::Output(cast, Use::new(exit, at))));
            }
        }
        found
    }

    fn op(self) -> OpId {
        let (Self::Input(op) | Self::Output(op, _)) = self;
        op
    }

    fn inner_type(self, ir: &Ir) -> Type {
        match self {
            Self::Input(op) => ir.ty(ir.result(op)),
            Self::Output(op, _) => ir.ty(ir.operands(op)[0]),
        }
    }

    /// Leaves the cast to the caller. [`Func::update_type`] must follow.
    pub(super) fn absorb(self, ir: &mut Ir) {
        self.expose(ir, self.inner_type(ir));
    }

    /// Gives the port the quantized type `outer`, with a cast to or from the inner type if that differs.
    fn expose(self, ir: &mut Ir, outer: Type) {
        let op = self.op();
        let is_direct = outer == self.inner_type(ir);
        let mut source = ir.operands(op)[0];
        match self {
            Self::Input(_) => {
                ir.set_type(source, outer);
                if is_direct {
                    ir.replace_op(op, &[source]);
                }
            }
            Self::Output(_, port) => {
                if !is_direct {
                    let cast = build::quantize(source, outer).located(ir.location(op));
                    let cast = ir.insert(At::Before(port.user), cast);
                    source = ir.result(cast);
                }
                ir.set_operand(port, source);
                if ir.is_dead(op) {
                    ir.erase(op);
                }
            }
        }
    }
}

/// An op that relies on the signature of `function`.
pub(super) fn caller(ir: &Ir, function: OpId) -> Option<OpId> {
    let name = ir.symbol(function)?;
    ir.walk(ir.parent_op(function)?).into_iter().find(|&op| ir.symbols_named_by(op).contains(&name))
}

fn modify_io_nodes(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    let names: Vec<&str> = context.options.list(IO_TYPES).collect();
    let is_entry = ir.symbol(function).is_some_and(|name| name.as_str() == "main")
        || ir
            .attrs(function)
            .get(tensorkiln_tf_dialect::ENTRY_ATTRS.tensor_names)
            .is_some_and(|names: Attrs| !names.is_empty());
    let Some([input, output]) = names.first_chunk().filter(|_| is_entry) else { return Ok(()) };
    let storage = |name: &str| match name {
        "float32" => Ok(None),
        "int8" => Ok(Some(DType::I8)),
        "uint8" => Ok(Some(DType::U8)),
        _ => Err(Diagnostic::options(format!("cannot have {name:?} ports"))
            .help("pick float32, int8 or uint8")
            .of(ir, function)),
    };
    let input = storage(input)?;
    let output = storage(output)?;
    let mut changes = Vec::new();
    for adaptor in Adaptor::all(ir, function) {
        if let Some(wanted) = if matches!(adaptor, Adaptor::Input(_)) { input } else { output } {
            changes.push((adaptor, outer_type(ir, adaptor, wanted)?));
        }
    }
    if let Some(caller) = (!changes.is_empty()).then(|| caller(ir, function)).flatten() {
        return Err(Diagnostic::unsupported("calls a function whose types are to change")
            .help("inline it first")
            .of(ir, caller)
            .into());
    }
    changes.into_iter().for_each(|(adaptor, outer)| adaptor.expose(ir, outer));
    Func::update_type(ir, function);
    Ok(())
}

/// The type that is stored as `wanted` and has the same grid as the adaptor's.
fn outer_type(ir: &Ir, adaptor: Adaptor, wanted: DType) -> Result<Type, Diagnostic> {
    let inner = adaptor.inner_type(ir);
    match inner.quantization().map(|uniform| (uniform, uniform.storage.dtype())) {
        Some((_, stored)) if stored == wanted => Ok(inner),
        Some((uniform, DType::I8)) => Ok(inner.with_element(Type::dialect(unsigned(uniform)))),
        _ => Err(Diagnostic::unsupported(format!(
            "casts {}, which a port cannot store as {}",
            inner.element(),
            wanted.name()
        ))
        .of(ir, adaptor.op())),
    }
}

fn unsigned(signed: &Uniform) -> Uniform {
    let Storage { bits, range: (least, greatest), .. } = signed.storage;
    let shift = 1 << (bits - 1);
    let shifted = |mapping: Mapping| Mapping { zero_point: mapping.zero_point + shift, ..mapping };
    Uniform {
        storage: Storage { bits, signed: false, range: (least + shift, greatest + shift) },
        mappings: signed.mappings.iter().map(shifted).collect(),
        ..signed.clone()
    }
}
