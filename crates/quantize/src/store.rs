//! Gives each tensor the type that its op produces, and each operand the type that its op needs.

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::quant::{Mapping, Scaling, Storage, Uniform};
use tensorkiln_ir::tensor::{Binary, DType, Identity, Tensor, Term};
use tensorkiln_ir::{At, Ir, Location, OpId, Owner, Traits, Type, Use, Value};

use crate::groups::{Groups, operand};
use crate::layers::{is_float, tensor_name};
use crate::ties::{Kernels, Width};
use crate::weights::{Runs, by_input_channel, declared_scales};
use crate::{Error, Granularity, IoType, Layers, Range, Result, Scheme, Target, WeightFormat, Weights};

/// Kernels multiply by the ratio of their operands' scales to their result's, and take none above twice this.
const MAX_RESCALING: f64 = 120.0;
/// Nor one below this.
const MIN_RESCALING: f64 = 1e-9;
/// Half of what an `i32` holds, which leaves a bias room for the products that are added to it.
const MAX_BIAS: f64 = (1 << 30) as f64;
/// The op that widens a smaller constant takes more room than `f16` saves.
const MIN_HALVED: usize = 128;
/// The greatest magnitudes for which `f16` keeps its precision.
const HALF_RANGE: std::ops::Range<f64> = 1e-3..65_000.0;

/// All that is decided before any type changes.
pub(crate) struct Plan<'a> {
    pub(crate) target: &'a dyn Target,
    pub(crate) layers: &'a Layers,
    pub(crate) kernels: &'a Kernels,
    pub(crate) groups: &'a Groups,
    /// The mean of each channel of the tensors for which that is known.
    pub(crate) means: FxHashMap<Value, Vec<f32>>,
    pub(crate) io_types: [IoType; 2],
    /// Whether an op that stays in floats must give exactly what it gave.
    pub(crate) is_lossless: bool,
}

pub(crate) struct Store<'a> {
    ir: &'a mut Ir,
    plan: Plan<'a>,
    declared: Vec<f32>,
    /// The type of each group in each width, once something has relied on it.
    elements: FxHashMap<(Value, Width), Type>,
    converted: FxHashMap<(Value, Type), Value>,
    /// Functions that share weights go on sharing them.
    constants: FxHashMap<(Identity, Type), Tensor>,
    /// The layers whose weights had a grid that kernels cannot take.
    regridded: Vec<String>,
}

impl<'a> Store<'a> {
    /// Carries out `plan`, and gives the layers whose declared weights had to be rounded again.
    pub(crate) fn run(ir: &'a mut Ir, plan: Plan<'a>) -> Result<Vec<String>> {
        let (declared, (elements, converted, constants, regridded)) = (declared_scales(ir), Default::default());
        let mut store = Self { ir, plan, declared, elements, converted, constants, regridded };
        let ir = &*store.ir;
        let floats = |op| (op, (0..ir.operands(op).len()).filter(|&at| is_float(ir, ir.operands(op)[at])).collect());
        let ops: Vec<(OpId, Vec<usize>)> = ir.walk(ir.root()).into_iter().map(floats).collect();
        for (op, floats) in &ops {
            store.op(*op, floats)?;
        }
        for (op, _) in ops {
            let ir = &mut *store.ir;
            if ir.is::<Func>(op) {
                Func::update_type(ir, op);
            } else if store.plan.target.is_cast(ir, op) && ir.types(ir.operands(op)) == ir.types(ir.results(op)) {
                ir.replace_op(op, &[ir.operands(op)[0]]);
            } else if ir.has(op, Traits::CONSTANT) && ir.is_dead(op) {
                ir.erase(op);
            }
        }
        Ok(store.regridded)
    }

    /// `floats` are the positions of the operands that were floats.
    fn op(&mut self, op: OpId, floats: &[usize]) -> Result<()> {
        let (kernel, scheme) = (self.plan.kernels.get(&op).and_then(|it| it.ok()), self.plan.layers.scheme(self.ir, op));
        let mut roles = self.plan.target.weights(self.ir, op);
        roles.retain(|it| floats.contains(&it.operand));
        let is_special = |at| roles.iter().any(|it| it.operand == at || it.bias == Some(at));
        let reads = self.plan.target.kernel(self.ir, op, 8) != Ok(Scaling::Unread);
        for used in floats.iter().filter(|_| reads).map(|&at| Use::new(op, at)) {
            let value = operand(self.ir, used);
            let element = match (self.plan.groups.tied.get(&used), kernel) {
                (Some(&(member, width)), _) => self.element(member, width, 0.0)?,
                (None, Some(_)) if is_special(used.index()) => continue,
                (None, Some((width, _))) => self.element(value, width, 0.0)?,
                (None, None) if self.is_exit(op) => self.boundary(value, self.plan.io_types[1])?,
                (None, None) => DType::F32.into(),
            };
            self.convert_operand(used, element)?;
        }

        let scales = |store: &Self| floats.iter().map(|&at| store.scale(store.ir.operands(op)[at])).collect::<Vec<_>>();
        let gain = match (kernel, scheme) {
            (Some((width, Scaling::Product)), Scheme::Integer { format, .. }) if !roles.is_empty() => {
                return roles.iter().try_for_each(|roles| self.integer_layer(op, *roles, width, format));
            }
            (Some((_, Scaling::Product)), _) => scales(self).into_iter().product(),
            (Some((_, Scaling::Sum)), _) => scales(self).into_iter().fold(0.0, f64::max),
            (Some(_), _) => 0.0,
            (None, _) => self.shrink_constants(op, floats, &roles, scheme).map(|()| 0.0)?,
        };
        let blocks = self.ir.regions(op).iter().flat_map(|&region| self.ir.blocks(region));
        let defined: Vec<Value> = blocks.flat_map(|&it| self.ir.arguments(it)).chain(self.ir.results(op)).copied().collect();
        for value in defined.into_iter().filter(|&value| is_float(self.ir, value)).collect::<Vec<_>>() {
            let element = match self.plan.groups.stored.get(&value) {
                Some(&width) => self.element(value, width, gain / MAX_RESCALING)?,
                None if self.is_entry(op) => self.boundary(value, self.plan.io_types[0])?,
                None => continue,
            };
            self.ir.set_type(value, self.ir.ty(value).with_element(element));
        }
        Ok(())
    }

    fn is_entry(&self, op: OpId) -> bool {
        self.ir.is::<Func>(op) && !self.ir.is_private(op)
    }

    fn is_exit(&self, op: OpId) -> bool {
        self.ir.has(op, Traits::TERMINATOR) && self.ir.parent_op(op).is_some_and(|parent| self.is_entry(parent))
    }

    fn scale(&self, value: Value) -> f64 {
        self.ir.ty(value).quantization().map_or(0.0, |uniform| uniform.mappings[0].scale)
    }

    /// The type of the group of `value` in `width`. Unless that is settled, its scale is at least `least`.
    fn element(&mut self, value: Value, width: Width, least: f64) -> Result<Type> {
        let (ir, groups) = (&*self.ir, self.plan.groups);
        if let Some(&settled) = self.elements.get(&(groups.leader(value), width)) {
            return Ok(settled);
        }
        let uniform = match groups.of(value).pin.clone().filter(|pin| pin.storage.bits == width.bits) {
            Some(pin) => pin,
            None => {
                let of_constant = |it: &Tensor| Range::of(it.to_vec::<f32>().into_iter().chain([0.0]));
                let range = ir.constant(value).map_or(groups.range(value), of_constant);
                let (range, storage) = (range.ok_or_else(|| Error::NoRange(tensor_name(ir, value)))?, Storage::full(width.bits, true));
                Uniform::new(storage, range.mapping(storage, width.is_symmetric, least))
            }
        };
        Ok(*self.elements.entry((groups.leader(value), width)).or_insert(Type::dialect(uniform)))
    }

    /// The type of an input or an output.
    fn boundary(&mut self, value: Value, io_type: IoType) -> Result<Type> {
        let Some(storage) = io_type.storage() else { return Ok(DType::F32.into()) };
        let own = self.plan.groups.stored.get(&value).copied().filter(|it| it.bits == storage.bits);
        let signed = self.element(value, own.unwrap_or(Width { bits: storage.bits, is_symmetric: storage.bits == 16 }), 0.0)?;
        Ok(with_storage(signed, storage))
    }

    fn convert_operand(&mut self, used: Use, element: Type) -> Result<()> {
        let converted = self.convert(operand(self.ir, used), element)?;
        self.ir.set_operand(used, converted);
        Ok(())
    }

    /// `value` in `element`. It is defined right after `value`, so that all uses can share it.
    fn convert(&mut self, value: Value, element: Type) -> Result<Value> {
        let (from, ty) = (self.ir.ty(value).element(), self.ir.ty(value).with_element(element));
        if let Some(&done) = self.converted.get(&(value, element)).or((from == element).then_some(&value)) {
            return Ok(done);
        }
        let is_wide = from.quantization().is_some_and(|it| it.storage.bits == 16);
        if is_wide && element.quantization().is_some_and(|it| !it.storage.signed) {
            let signed = self.convert(value, with_storage(element, Storage::full(8, true)))?;
            return self.convert(signed, element);
        }
        let state = match self.ir.constant(value).filter(|_| is_float(self.ir, value)) {
            Some(floats) => {
                let stored = element.quantize(floats.clone().into())?.convert(element.stored().term()?.dtype())?;
                let shared = self.constants.entry((floats.identity(), element)).or_insert(stored.tensor()?.clone());
                self.plan.target.constant(shared.clone(), Type::tensor(floats.shape(), element))
            }
            None => self.plan.target.cast(value, ty),
        };
        let (name, at) = match self.ir.owner(value) {
            Owner::Result(op, _) => (tensor_name(self.ir, value), At::After(op)),
            Owner::Argument(block, _) => (tensor_name(self.ir, value), At::Start(block)),
        };
        let added = self.ir.insert(at, state.located(&Location::named(&format!("{name};{}", element.stored()))));
        Ok(*self.converted.entry((value, element)).or_insert(self.ir.result(added)))
    }

    fn runs(&self, op: OpId, weights: &Tensor, roles: Weights, granularity: Granularity) -> Result<Runs> {
        let name = || Error::NotFinite(self.ir.location(op).name().unwrap_or_default().to_owned());
        Runs::of(weights, roles.axis, granularity)?.ok_or_else(name)
    }

    /// Stores the constants of an op that runs on floats.
    fn shrink_constants(&mut self, op: OpId, floats: &[usize], roles: &[Weights], scheme: Scheme) -> Result<()> {
        let constant = |ir: &Ir, at: usize| ir.constant(ir.operands(op)[at]).filter(|it| !it.is_empty()).cloned();
        let (mut format, is_hybrid, min_elements) = match scheme {
            Scheme::Weights { format, is_hybrid, min_elements } => (format, is_hybrid, min_elements),
            Scheme::Integer { format, .. } => (format, !self.plan.is_lossless, 0),
            Scheme::Float => return Ok(()),
            Scheme::Half => {
                let fits = |it: &Tensor| {
                    let magnitude = it.to_vec::<f32>().into_iter().fold(0.0, |most: f32, x| most.max(x.abs()));
                    it.len() >= MIN_HALVED && HALF_RANGE.contains(&magnitude.into())
                };
                let halved: Vec<_> = floats.iter().filter(|&&at| constant(self.ir, at).is_some_and(|it| fits(&it))).collect();
                return halved.into_iter().try_for_each(|&at| self.widen_from(Use::new(op, at), DType::F16.into()));
            }
        };
        let all: Option<Vec<Tensor>> = roles.iter().map(|it| constant(self.ir, it.operand)).collect();
        let Some(all) = all.filter(|all| all.iter().map(Tensor::len).sum::<usize>() >= min_elements) else { return Ok(()) };
        // Only kernels read blocks.
        let has_blocks = matches!(format.granularity, Granularity::Block(_));
        let mut is_hybrid = is_hybrid || has_blocks;
        if has_blocks && !self.plan.target.has_hybrid_kernel(self.ir, op, format) {
            (format.granularity, is_hybrid) = (Granularity::Channel, false);
        }
        // A kernel that only looks weights up is as exact as widening them first.
        is_hybrid |= roles.iter().all(|it| it.input.is_none());
        is_hybrid &= self.plan.target.has_hybrid_kernel(self.ir, op, format);
        for (&roles, weights) in roles.iter().zip(all) {
            let runs = self.runs(op, &weights, roles, format.granularity)?;
            let exact = (format.bits == 8 && !self.declared.is_empty()).then(|| runs.recover(&self.declared)).flatten();
            let Some(uniform) = exact.or_else(|| (!self.plan.is_lossless).then(|| runs.choose(format))) else { continue };
            let (used, element) = (Use::new(op, roles.operand), Type::dialect(uniform));
            if is_hybrid { self.convert_operand(used, element)? } else { self.widen_from(used, element)? }
        }
        Ok(())
    }

    /// Stores a constant operand in `element`, and gives it to its op as floats.
    fn widen_from(&mut self, used: Use, element: Type) -> Result<()> {
        self.convert_operand(used, element)?;
        self.convert_operand(used, DType::F32.into())
    }

    /// Stores the weights, the bias and the result of an op whose input is integers already.
    fn integer_layer(&mut self, op: OpId, roles: Weights, width: Width, format: WeightFormat) -> Result<()> {
        let (operands, result) = (self.ir.operands(op).to_vec(), self.ir.result(op));
        let input_scale = roles.input.map_or(1.0, |at| self.scale(operands[at]));
        let weights = self.ir.constant(operands[roles.operand]).cloned();
        let mut uniform = match &weights {
            Some(weights) => self.weight_type(op, weights, roles, format)?,
            None => {
                let element = self.element(operands[roles.operand], Width { bits: 8, is_symmetric: true }, 0.0)?;
                let mapping = element.quantization().map(|it| it.mappings[0]).filter(|it| it.zero_point == 0);
                let range = self.plan.groups.range(operands[roles.operand]).unwrap_or(Range { low: 0.0, high: 0.0 });
                Uniform::new(Storage::full(8, true), mapping.unwrap_or(range.mapping(Storage::full(8, true), true, 0.0)))
            }
        };
        let coarsest = uniform.mappings.iter().map(|it| it.scale).fold(0.0, f64::max);
        let element = self.element(result, width, input_scale * coarsest / MAX_RESCALING)?;
        self.ir.set_type(result, self.ir.ty(result).with_element(element));

        let bias = roles.bias.and_then(|at| Some((at, self.ir.constant(operands[at])?.to_vec::<f64>())));
        let magnitude = |channel: usize, count: usize| {
            let biases = bias.iter().flat_map(|(_, biases)| biases.iter().skip(channel).step_by(count));
            biases.fold(0.0, |most: f64, bias| most.max(bias.abs()))
        };
        let (count, least) = (uniform.mappings.len(), self.scale(result) * MIN_RESCALING);
        for (channel, Mapping { scale, .. }) in uniform.mappings.iter_mut().enumerate() {
            *scale = f64::from(scale.max(least.max(magnitude(channel, count) / MAX_BIAS) / input_scale) as f32);
        }
        let product = |it: &Mapping| Mapping { scale: f64::from((it.scale * input_scale) as f32), zero_point: 0 };
        let (mappings, axis) = (uniform.mappings.iter().map(product).collect::<Vec<_>>(), uniform.axis.map(|_| 0));
        let element = Type::dialect(uniform);
        self.convert_operand(Use::new(op, roles.operand), element)?;

        let Some((at, mut biases)) = bias else { return Ok(()) };
        let drift = weights.filter(|_| crate::knob("BIAS", 1.0) == 1.0).and_then(|it| self.drift(op, &it, element, roles));
        biases.iter_mut().zip(drift.unwrap_or_default()).for_each(|(bias, drift)| *bias -= drift);
        // Kernels for 16 bits add up in 64.
        let storage = Storage::full(width.bits * 4, true);
        let steps = biases.iter().zip(mappings.iter().cycle()).map(|(bias, it)| (bias / it.scale).round() as i64);
        let stored = Tensor::vector(storage.dtype(), steps.collect());
        let uniform = Uniform { axis, mappings, ..Uniform::new(storage, Mapping { scale: 1.0, zero_point: 0 }) };
        let state = self.plan.target.constant(stored.clone(), Type::tensor(stored.shape(), Type::dialect(uniform)));
        let location = Location::named(&format!("{};bias", tensor_name(self.ir, result)));
        let added = self.ir.insert(At::Before(op), state.located(&location));
        self.ir.set_operand(Use::new(op, at), self.ir.result(added));
        Ok(())
    }

    fn weight_type(&mut self, op: OpId, weights: &Tensor, roles: Weights, format: WeightFormat) -> Result<Uniform> {
        let granularity = if format.granularity == Granularity::Tensor { format.granularity } else { Granularity::Channel };
        let runs = self.runs(op, weights, roles, granularity)?;
        if !self.declared.is_empty() && format.bits == 8 {
            match runs.recover(&self.declared) {
                Some(exact) => return Ok(exact),
                None => self.regridded.push(tensor_name(self.ir, self.ir.result(op))),
            }
        }
        Ok(runs.choose(format))
    }

    /// By how much rounding the weights to `element` moves the mean of each output channel.
    fn drift(&self, op: OpId, weights: &Tensor, element: Type, roles: Weights) -> Option<Vec<f64>> {
        let mut input = self.ir.operands(op)[roles.input?];
        if let Some(cast) = self.ir.defining_op(input).filter(|&it| !self.plan.means.contains_key(&input) && self.plan.target.is_cast(self.ir, it)) {
            input = self.ir.operands(cast)[0];
        }
        let is_dense = self.plan.target.channels(self.ir, op) == crate::Channels::Weighed && roles.is_dense;
        let means = by_input_channel(self.plan.means.get(&input).filter(|_| is_dense)?, weights.sizes(), roles.axis?)?;
        let (exact, others) = (Term::from(weights.clone()), (0..weights.sizes().len()).filter(|&it| Some(it) != roles.axis));
        let rounded = element.quantize(exact.clone()).and_then(|stored| element.dequantize(stored)).ok()?;
        let drift = rounded.sub(&exact).and_then(|error| error.mul(&means)?.reduce(Binary::Add, &others.collect::<Vec<_>>(), false));
        Some(drift.ok()?.tensor().ok()?.to_vec())
    }
}

/// The same numbers, stored with or without a sign.
fn with_storage(element: Type, storage: Storage) -> Type {
    let Some(uniform) = element.quantization() else { return element };
    let zero_point = uniform.mappings[0].zero_point - uniform.storage.range.0 + storage.range.0;
    Type::dialect(Uniform::new(storage, Mapping { zero_point, ..uniform.mappings[0] }))
}
