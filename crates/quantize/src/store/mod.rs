//! Gives each tensor the type that its op produces, and each operand the type that its op needs.

mod bias;
mod floats;
mod integers;

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::quant::{Mapping, Scaling, Storage, Uniform};
use tensorkiln_ir::tensor::{DType, Identity, Tensor};
use tensorkiln_ir::{At, Ir, Location, OpId, Owner, Traits, Type, Use, Value};

use crate::compensate::Compensator;
use crate::groups::Groups;
use crate::notes::listing;
use crate::precedent::WeightChoices;
use crate::program::{
    float_uses, is_control_flow, is_entry, is_exit, is_float, operand, replace_constant,
    tensor_name,
};
use crate::ties::{Kernels, Width};
use crate::weights::Runs;
use crate::{
    Backend, Declared, Error, IoType, Layers, Progress, Range, Result, Scheme, WeightFormat,
    Weights,
};

/// Kernels multiply by the ratio of their operands' scales to their result's, and take none above twice this.
const MAX_RESCALING: f64 = 120.0;

/// All that is decided before any type changes.
pub(crate) struct Plan<'a> {
    pub(crate) backend: &'a dyn Backend,
    pub(crate) layers: &'a Layers,
    pub(crate) kernels: &'a Kernels,
    pub(crate) groups: &'a Groups,
    /// The mean of each channel of the tensors for which that is known.
    pub(crate) means: FxHashMap<Value, Vec<f32>>,
    pub(crate) io_types: [IoType; 2],
    /// Whether an op that stays in floats must give exactly what it gave.
    pub(crate) is_lossless: bool,
    /// Rounds weights against the samples, if there are any.
    pub(crate) compensator: Option<Compensator<'a>>,
    /// The input that each output is fed back to, whose type the output gets.
    pub(crate) fed_back: FxHashMap<Use, Value>,
    /// What was chosen for another program with the same weights.
    pub(crate) precedent: Option<&'a WeightChoices>,
    pub(crate) progress: Progress<'a>,
}

pub(crate) struct Store<'a> {
    ir: &'a mut Ir,
    plan: Plan<'a>,
    declared: Declared,
    /// The type of each group in each width, once something has relied on it.
    elements: FxHashMap<(Value, Width), Type>,
    converted: FxHashMap<(Value, Type), Value>,
    /// Functions that share weights go on sharing them.
    constants: FxHashMap<(Identity, Type), Tensor>,
    choices: WeightChoices,
    /// The layers whose weights had a grid that kernels cannot take.
    regridded: Vec<String>,
    /// The layers whose kernels need wider weights than were asked for.
    widened: Vec<String>,
}

impl<'a> Store<'a> {
    /// Carries out `plan`, and gives its choices, with remarks on the weights that could not be stored as it says.
    pub(crate) fn run(ir: &'a mut Ir, plan: Plan<'a>) -> Result<(WeightChoices, Vec<String>)> {
        let declared = Declared::of(ir);

        let types = plan.precedent.map(|precedent| precedent.types.clone()).unwrap_or_default();
        let choices = WeightChoices { types, ..WeightChoices::default() };
        let mut store = Self {
            ir,
            plan,
            declared,
            elements: FxHashMap::default(),
            converted: FxHashMap::default(),
            constants: FxHashMap::default(),
            choices,
            regridded: Vec::new(),
            widened: Vec::new(),
        };
        let ir = &*store.ir;
        let floats = |op| (op, float_uses(ir, op).map(Use::index).collect());
        let ops: Vec<(OpId, Vec<usize>)> = ir.walk(ir.root()).into_iter().map(floats).collect();
        for (done, (op, floats)) in ops.iter().enumerate() {
            (store.plan.progress)("quantizing weights", done, ops.len())?;
            store.quantize_op(*op, floats)?;
        }
        ops.into_iter().for_each(|(op, _)| store.clean_up(op));
        let remarks = [
            listing(
                "these weights have no symmetric grid of their own, and were rounded to one",
                &store.regridded,
            ),
            listing("these weights have 8 bits, since their kernels take no fewer", &store.widened),
            store.plan.compensator.and_then(|compensator| {
                let remark = "these layers have too few samples for error-compensating rounding, and are rounded to the nearest";
                listing(remark, &compensator.starved)
            }),
        ];
        Ok((store.choices, remarks.into_iter().flatten().collect()))
    }

    /// Brings the type of a function up to date, and removes a cast that changes nothing or a dead constant.
    fn clean_up(&mut self, op: OpId) {
        let ir = &mut *self.ir;
        if ir.is::<Func>(op) {
            Func::update_type(ir, op);
        } else if self.plan.backend.is_cast(ir, op)
            && ir.types(ir.operands(op)) == ir.types(ir.results(op))
        {
            ir.replace_op(op, &[ir.operands(op)[0]]);
        } else if ir.has(op, Traits::CONSTANT) && ir.is_dead(op) {
            ir.erase(op);
        }
    }

    /// The name of the first result of `op`, by which notes refer to it.
    fn name_of(&self, op: OpId) -> String {
        tensor_name(self.ir, self.ir.result(op))
    }

    /// Converts the operands of `op` and sets the types of its results. `floats` are the positions of the operands that were floats.
    fn quantize_op(&mut self, op: OpId, floats: &[usize]) -> Result<()> {
        // Each tensor of a loop or a branch is either tied or stays in floats.
        let kernel = self.plan.kernels.get(&op).and_then(|kernel| kernel.ok());
        let kernel = kernel.filter(|_| !is_control_flow(self.ir, op));
        let scheme = self.plan.layers.scheme(self.ir, op);
        let format = match (kernel, scheme) {
            (Some((width, _)), Scheme::Integer { format, .. }) => {
                let taken = self.plan.backend.weight_format(self.ir, op, width.bits, format);
                let is_widened = taken.is_some_and(|taken| taken.bits > format.bits);
                if is_widened {
                    self.widened.push(self.name_of(op));
                }
                taken
            }
            _ => None,
        };
        let mut roles = self.plan.backend.weights(self.ir, op);
        roles.retain(|role| {
            floats.contains(&role.operand) && (kernel.is_none() || format.is_some())
        });
        let is_special = |at| roles.iter().any(|role| role.operand == at || role.bias == Some(at));
        let reads = self.plan.backend.reads_elements(self.ir, op);
        for used in floats.iter().filter(|_| reads).map(|&at| Use::new(op, at)) {
            let value = operand(self.ir, used);
            let element = match (self.plan.groups.tied.get(&used), kernel) {
                (Some(&(member, width)), _) => self.element(member, width, 0.0)?,
                (None, Some(_)) if is_special(used.index()) => continue,
                (None, Some((width, _))) => self.element(value, width, 0.0)?,
                (None, None) if is_exit(self.ir, op) => {
                    let twin = self
                        .plan
                        .fed_back
                        .get(&used)
                        .filter(|_| self.plan.io_types[0] == self.plan.io_types[1]);
                    self.boundary(twin.copied().unwrap_or(value), self.plan.io_types[1])?
                }
                (None, None) => DType::F32.into(),
            };
            self.convert_operand(used, element)?;
        }

        let scales = |store: &Self| {
            floats.iter().map(|&at| store.scale(store.ir.operands(op)[at])).collect::<Vec<_>>()
        };
        let gain = match (kernel, format) {
            (Some((width, Scaling::Product)), Some(format)) if !roles.is_empty() => {
                return roles
                    .iter()
                    .try_for_each(|roles| self.integer_layer(op, *roles, width, format));
            }
            (Some((_, Scaling::Product)), _) => scales(self).into_iter().product(),
            (Some((_, Scaling::Sum)), _) => scales(self).into_iter().fold(0.0, f64::max),
            (Some(_), _) => 0.0,
            (None, _) => self.shrink_constants(op, floats, &roles, scheme).map(|()| 0.0)?,
        };
        let mut defined = self.ir.defined_by(op);
        defined.retain(|&value| is_float(self.ir, value));
        for value in defined {
            let element = match self.plan.groups.stored.get(&value) {
                Some(&width) => self.element(value, width, gain / MAX_RESCALING)?,
                None if is_entry(self.ir, op) => self.boundary(value, self.plan.io_types[0])?,
                None => continue,
            };
            self.ir.set_type(value, self.ir.ty(value).with_element(element));
        }
        Ok(())
    }

    fn scale(&self, value: Value) -> f64 {
        self.ir.ty(value).quantization().map_or(0.0, |uniform| uniform.mapping().scale)
    }

    /// The type of the group of `value` in `width`. Unless that is settled, its scale is at least `least`.
    fn element(&mut self, value: Value, width: Width, least: f64) -> Result<Type> {
        let ir = &*self.ir;
        let groups = self.plan.groups;
        if let Some(&settled) = self.elements.get(&(groups.leader(value), width)) {
            return Ok(settled);
        }
        let uniform =
            match groups.of(value).pin.clone().filter(|pin| pin.storage.bits == width.bits) {
                Some(pin) => pin,
                None => {
                    let of_constant = |constant: &Tensor| {
                        Range::of(constant.to_vec::<f32>().into_iter().chain([0.0]))
                    };
                    let range =
                        ir.constant(value).map_or(groups.range_in(value, width.bits), of_constant);
                    let range = range.ok_or_else(|| Error::NoRange(tensor_name(ir, value)))?;
                    let storage = Storage::full(width.bits, true);
                    Uniform::new(storage, range.mapping(storage, width.is_symmetric, least))
                }
            };
        Ok(*self.elements.entry((groups.leader(value), width)).or_insert(Type::dialect(uniform)))
    }

    /// The type of an input or an output.
    fn boundary(&mut self, value: Value, io_type: IoType) -> Result<Type> {
        let Some(storage) = io_type.storage() else { return Ok(DType::F32.into()) };
        let own =
            self.plan.groups.stored.get(&value).copied().filter(|width| width.bits == storage.bits);
        let signed = self.element(value, own.unwrap_or(Width::usual(storage.bits)), 0.0)?;
        Ok(with_storage(signed, storage))
    }

    /// Chooses the type for the `weights` of `op`. If they are rounded against the samples, the operand is replaced by
    /// the rounded weights.
    fn choose_weight_type(
        &mut self,
        op: OpId,
        roles: Weights,
        weights: &Tensor,
        format: WeightFormat,
    ) -> Result<Uniform> {
        let compensator = self.plan.compensator.as_mut();
        let fitted = compensator
            .map(|compensator| compensator.round(op, roles, weights, format))
            .transpose()?;
        let key = (weights.identity(), format, roles.axis);
        let fitted = fitted.flatten().map(|(uniform, moved)| (uniform, Some(moved)));
        let (uniform, moved) = match fitted.or_else(|| self.choices.types.get(&key).cloned()) {
            Some(chosen) => chosen,
            None => {
                let name = || self.ir.location(op).name().unwrap_or_default().to_owned();
                let runs = Runs::of(weights, roles.axis, format.granularity)?;
                (runs.choose(format, &[]).ok_or_else(|| Error::NotFinite(name()))?, None)
            }
        };
        self.choices.types.insert(key, (uniform.clone(), moved.clone()));
        if let Some(moved) = moved {
            replace_constant(self.ir, self.plan.backend, Use::new(op, roles.operand), moved);
        }
        Ok(uniform)
    }

    fn convert_operand(&mut self, used: Use, element: Type) -> Result<()> {
        let converted = self.convert(operand(self.ir, used), element)?;
        self.ir.set_operand(used, converted);
        Ok(())
    }

    /// `value` in `element`. It is defined right after `value`, so that all uses can share it.
    fn convert(&mut self, value: Value, element: Type) -> Result<Value> {
        let from = self.ir.ty(value).element();
        let ty = self.ir.ty(value).with_element(element);
        if let Some(&done) =
            self.converted.get(&(value, element)).or((from == element).then_some(&value))
        {
            return Ok(done);
        }
        let is_wide = from.quantization().is_some_and(|uniform| uniform.storage.bits == 16);
        if is_wide && element.quantization().is_some_and(|uniform| !uniform.storage.signed) {
            let signed = self.convert(value, with_storage(element, Storage::full(8, true)))?;
            return self.convert(signed, element);
        }
        let state = match self.ir.constant(value).filter(|_| is_float(self.ir, value)) {
            Some(floats) => {
                let stored = element
                    .quantize(floats.clone().into())?
                    .convert(element.stored().term()?.dtype())?;
                let shared = self
                    .constants
                    .entry((floats.identity(), element))
                    .or_insert(stored.tensor()?.clone());
                self.plan.backend.constant(shared.clone(), Type::tensor(floats.shape(), element))
            }
            None => self.plan.backend.cast(value, ty),
        };
        let name = tensor_name(self.ir, value);
        let at = match self.ir.owner(value) {
            Owner::Result(op, _) => At::After(op),
            Owner::Argument(block, _) => At::Start(block),
        };
        let added = self
            .ir
            .insert(at, state.located(&Location::named(&format!("{name};{}", element.stored()))));
        Ok(*self.converted.entry((value, element)).or_insert(self.ir.result(added)))
    }
}

/// The same numbers, stored with or without a sign.
fn with_storage(element: Type, storage: Storage) -> Type {
    let Some(uniform) = element.quantization() else { return element };
    let zero_point = uniform.mapping().zero_point - uniform.storage.range.0 + storage.range.0;
    Type::dialect(Uniform::new(storage, Mapping { zero_point, ..uniform.mapping() }))
}
