//! Canonicalizes the scales that a model declares, as after quantization-aware training, to quantize-dequantize (QDQ)
//! form, which float rewrites can work on: an activation passes through `tfl.quantize` and `tfl.dequantize`, and
//! weights are floats on a grid that the module has [`Declared`].

use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};
use tensorkiln_ir::interfaces::Quantization;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::tensor::{Tensor, Term};
use tensorkiln_ir::{
    At, Diagnostic, Ir, Location, OpId, OpState, Owner, Semantics, Traits, Type, Use,
};
use tensorkiln_quantize::{Backend, Declared};

use super::LiteRt;
use super::prelude::*;

/// The most ops between the constants and the range of a fake quantization.
const MAX_DEPTH: usize = 8;

/// Rewrites fake quantization, and quantized types of any dialect, to ops on floats with the scales beside them.
pub static DECLARE_SCALES: Pass = Pass::new(
    "tfl-declare-scales",
    Anchor::Module,
    "Turn fake quantization and quantized types into quantize and dequantize pairs",
    run,
);

/// [`DECLARE_SCALES`] for a model in the old `uint8` scheme, for which TFLite Micro has no kernels. The quantizer then
/// moves those scales to `int8`.
pub(crate) static DECLARE_UNSIGNED_SCALES: Pass = Pass::new(
    "tfl-declare-unsigned-scales",
    Anchor::Module,
    "Declare the scales of a uint8 model, if a target lacks its kernels",
    |ir, module, context| {
        let is_unsigned = |&value: &Value| {
            ir.ty(value).quantization().is_some_and(|uniform| uniform.storage.dtype() == DType::U8)
        };
        let lacks_kernel = |op: OpId| {
            ir.operands(op).iter().chain(ir.results(op)).any(is_unsigned)
                && !tfl::target::is_supported(ir, op)
        };
        match ir.walk(module).into_iter().any(lacks_kernel) {
            true => run(ir, module, context),
            false => Ok(()),
        }
    },
);

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let ops = ir.walk(module);
    let mut collector = Collector::default();
    let reinterprets = |&op: &OpId| {
        ir.def(op).get() == Some(&Quantization::Bitcast)
            && ir
                .operands(op)
                .iter()
                .chain(ir.results(op))
                .any(|&value| ir.ty(value).quantization().is_some())
    };
    if ops.iter().any(reinterprets) {
        return Ok(());
    }
    let results: Vec<_> = Func::all_public(ir)
        .into_iter()
        .map(|function| (function, Func::signature(ir, function).1))
        .collect();
    for op in ops {
        collector.visit(ir, op)?;
    }
    for (function, types) in results {
        for end in Func::returns(ir, function)
            .into_iter()
            .filter(|&end| ir.is::<Return>(end))
            .collect::<Vec<_>>()
        {
            for (at, &ty) in types.iter().enumerate().filter(|(_, ty)| ty.quantization().is_some())
            {
                let mut cursor =
                    Cursor { at: At::Before(end), location: ir.location(end).clone(), ir };
                let stored = cursor
                    .boundary_types(ty)?
                    .into_iter()
                    .fold(cursor.ir.operands(end)[at], |x, to| cursor.cast(x, to));
                ir.set_operand(Use::new(end, at), stored);
            }
        }
    }
    if collector.has_any {
        collector.declared.attach(ir);
    }
    Ok(())
}

/// Gathers the declared scales while it rewrites the ops that carry them.
#[derive(Default)]
struct Collector {
    has_any: bool,
    declared: Declared,
    /// The values that follow from constants alone.
    weights: FxHashSet<Value>,
}

impl Collector {
    fn visit(&mut self, ir: &mut Ir, op: OpId) -> Result<(), Diagnostic> {
        let is_formula = ir.has(op, Traits::PURE) || ir.has(op, Traits::FORWARDS);
        let is_weight = is_formula
            && ir.regions(op).is_empty()
            && ir.operands(op).iter().all(|operand| self.weights.contains(operand));
        if is_weight {
            self.weights.extend(ir.results(op));
        }
        if let Some(grids) = fake_grids(ir, op) {
            self.fake_quantization(ir, op, &grids, is_weight);
            return Ok(());
        }
        if ir.def(op).get() == Some(&Quantization::Dynamic) {
            self.declared.is_dynamic = true;
            self.has_any = true;
            ir.replace_op(op, &[ir.operands(op)[0]]);
            return Ok(());
        }
        let is_cast = ir.def(op).get() == Some(&Quantization::Cast) || ir.is::<tfl::Densify>(op);
        let is_quantized =
            ir.results(op).iter().any(|&result| ir.ty(result).quantization().is_some());
        if is_weight && (is_cast || is_quantized) && self.fold(ir, op).is_some() {
            return Ok(());
        }
        for value in ir.defined_by(op) {
            self.activation(ir, op, value)?;
        }
        if is_cast && ir.ty(ir.operands(op)[0]).element() == ir.ty(ir.result(op)).element() {
            ir.replace_op(op, &[ir.operands(op)[0]]);
        }
        Ok(())
    }

    /// Replaces `op` with the floats that it stands for.
    fn fold(&mut self, ir: &mut Ir, op: OpId) -> Option<()> {
        let &[result] = ir.results(op) else { return None };
        let ty = ir.ty(result);
        let stored = known(ir, result, MAX_DEPTH)?;
        let floats = arith::constant(ty.dequantize(stored).ok()?.tensor().ok()?.clone().into());
        if let Some(uniform) = ty.quantization().filter(|uniform| uniform.storage.bits <= 8) {
            self.declared.add_weights(uniform);
            self.has_any = true;
        }
        let constant = ir.insert(At::Before(op), floats.located(ir.location(op)));
        self.weights.insert(ir.result(constant));
        ir.replace_op(op, &[ir.result(constant)]);
        Some(())
    }

    /// What no pair can stand for is left to its definition, which rounds in floats.
    fn fake_quantization(&mut self, ir: &mut Ir, op: OpId, grids: &[Uniform], is_weight: bool) {
        if is_weight {
            grids.iter().for_each(|grid| self.declared.add_weights(grid));
            self.has_any = true;
        } else if let [grid] = grids
            && let Some(kernel_type) = for_kernels(grid)
        {
            let mut cursor = Cursor { at: At::Before(op), location: ir.location(op).clone(), ir };
            let rounded = cursor.round(cursor.ir.operands(op)[0], grid, kernel_type);
            ir.replace_op(op, &[rounded]);
            self.has_any = true;
        }
    }

    /// If `value`, which `op` defines, is quantized, its users get floats that are rounded alike.
    fn activation(&mut self, ir: &mut Ir, op: OpId, value: Value) -> Result<(), Diagnostic> {
        let ty = ir.ty(value);
        let users = ir.uses(value).collect::<Vec<_>>();
        let Some(uniform) = ty.quantization() else { return Ok(()) };
        let (at, inner) = match ir.owner(value) {
            Owner::Result(..) => (At::After(op), 1),
            Owner::Argument(block, _) => (At::Start(block), 0),
        };
        let is_in_formula = ir
            .ancestors(op)
            .skip(inner)
            .any(|outer| ir.interface::<dyn Semantics>(outer).is_some());
        let mut cursor = Cursor { at, location: ir.value_location(value).clone(), ir };
        let floats = if cursor.ir.is::<Func>(op) {
            let inward =
                cursor.boundary_types(ty)?.into_iter().rev().skip(1).chain([ty.expressed()]);
            inward.fold(value, |x, to| cursor.cast(x, to))
        } else {
            cursor.ir.set_type(value, ty.expressed());
            // Sums in 32 bits are as good as exact, and a recurrent op must get its state itself.
            if is_in_formula || uniform.storage.bits > 16 || cursor.ir.is::<tfl::State>(op) {
                return Ok(());
            }
            let kernel_type = for_kernels(uniform).ok_or_else(|| cursor.unsupported(ty))?;
            cursor.round(value, uniform, kernel_type)
        };
        users.into_iter().for_each(|used| ir.set_operand(used, floats));
        self.has_any = true;
        Ok(())
    }
}

/// The elements of a value that follows from constants.
fn known(ir: &Ir, value: Value, depth: usize) -> Option<Term> {
    let Owner::Result(op, index) = ir.owner(value) else { return None };
    let operand = |input| {
        depth
            .checked_sub(1)
            .and_then(|left| known(ir, input, left))
            .ok_or(tensorkiln_ir::tensor::Error::Unknown("an operand"))
    };
    ir.evaluate(op, operand).ok()?.into_iter().nth(index).filter(|term| term.tensor().is_ok())
}

/// The grid to which `op` rounds, or one for each channel, if it is a fake quantization with a known range.
fn fake_grids(ir: &Ir, op: OpId) -> Option<Vec<Uniform>> {
    if ir.def(op).get() != Some(&Quantization::Fake) {
        return None;
    }
    let attrs = ir.attrs(op);
    let bound = |at: usize, name, default: f32| match ir.operands(op).get(at) {
        Some(&operand) => Some(known(ir, operand, MAX_DEPTH)?.tensor().ok()?.to_vec::<f32>()),
        None => Some(vec![ir.attrs(op).get(name).unwrap_or(default)]),
    };
    let bits =
        Some(attrs.get::<i64>("num_bits").unwrap_or(8)).filter(|bits| (2..=16).contains(bits))?;
    let first = i64::from(attrs.get("narrow_range") == Some(true));
    let last = (1 << bits) - 1;
    let grid = |(low, high): (f32, f32)| {
        let scale = (high - low) / (last - first) as f32;
        let zero_point = ((first as f32 - low / scale).round() as i64).clamp(first, last);
        let storage = Storage { range: (first, last), ..Storage::full(bits as u32, false) };
        (scale > 0.0 && scale.is_normal())
            .then(|| Uniform::new(storage, Mapping { scale: scale.into(), zero_point }))
    };
    let lows = bound(1, "min", -6.0)?;
    let highs = bound(2, "max", 6.0)?;
    let count = lows.len();
    let grids: Vec<_> = lows.into_iter().zip(highs).filter_map(grid).collect();
    (count == 1 || grids.len() != 1).then_some(grids)
}

/// A type that LiteRT has kernels for, and that holds every number of `uniform` exactly.
fn for_kernels(uniform: &Uniform) -> Option<Uniform> {
    let Storage { bits, signed, range: (first, last) } = uniform.storage;
    let shifted = |mapping: Mapping| match (bits, signed) {
        (..=8, true) => Some(mapping.zero_point),
        (..=8, false) => Some(mapping.zero_point - 128),
        _ => (uniform.axis.is_none()
            && mapping.zero_point - first <= 32768
            && last - mapping.zero_point < 32768)
            .then_some(0),
    };
    let mappings = uniform
        .mappings
        .iter()
        .map(|mapping| Some(Mapping { zero_point: shifted(mapping)?, ..mapping }));
    let storage = Storage::full(if bits <= 8 { 8 } else { 16 }, true);
    let is_plain = uniform.expressed.dtype() == Some(DType::F32) && uniform.blocks.is_none();
    let can_clamp = uniform.axis.is_none() || last - first == 255;
    Some(Uniform { storage, mappings: mappings.collect::<Option<_>>()?, ..uniform.clone() })
        .filter(|_| is_plain && can_clamp)
}

/// Adds ops one after another.
struct Cursor<'a> {
    ir: &'a mut Ir,
    at: At,
    location: Location,
}

impl Cursor<'_> {
    fn add(&mut self, state: OpState) -> Value {
        let op = self.ir.insert(self.at, state.located(&self.location));
        self.at = At::After(op);
        self.ir.result(op)
    }

    fn cast(&mut self, value: Value, to: Type) -> Value {
        self.add(LiteRt.cast(value, self.ir.ty(value).with_element(to.element())))
    }

    /// Rounds `x` to `grid` by way of `kernel_type`, which may hold more.
    fn round(&mut self, mut x: Value, grid: &Uniform, kernel_type: Uniform) -> Value {
        let ty = self.ir.ty(x);
        let Mapping { scale, zero_point } = grid.mapping();
        let shift = kernel_type.mapping().zero_point - zero_point;
        let end = |cursor: &mut Self, stored: i64| {
            cursor.add(arith::constant(
                Tensor::scalar(DType::F32, (stored - zero_point) as f64 * scale).into(),
            ))
        };
        if grid.storage.range.0 + shift > kernel_type.storage.range.0 {
            let rhs = end(self, grid.storage.range.0);
            x = self.add(OpState::of(tfl::Maximum { lhs: x, rhs }).returning(&[ty]));
        }
        if grid.storage.range.1 + shift < kernel_type.storage.range.1 {
            let rhs = end(self, grid.storage.range.1);
            x = self.add(OpState::of(tfl::Minimum { lhs: x, rhs }).returning(&[ty]));
        }
        let stored = self.cast(x, Type::dialect(kernel_type));
        self.cast(stored, ty)
    }

    /// The types through which floats become an input or an output of type `ty`, which comes last.
    fn boundary_types(&self, ty: Type) -> Result<Vec<Type>, Diagnostic> {
        let own = ty.quantization().filter(|uniform| {
            uniform.storage.bits == 8
                || uniform.storage.bits == 16 && uniform.mapping().zero_point == 0
        });
        let inner = own.and_then(for_kernels).ok_or_else(|| self.unsupported(ty))?;
        Ok(if own == Some(&inner) || inner.axis.is_some() {
            vec![ty]
        } else {
            vec![Type::dialect(inner), ty]
        })
    }

    fn unsupported(&self, ty: Type) -> Diagnostic {
        let kinds = "LiteRT computes on 8 bits, or on 16 around zero, that stand for f32";
        Diagnostic::unsupported(format!("{} cannot be converted: {kinds}", ty.element()))
            .at(&self.location)
    }
}
