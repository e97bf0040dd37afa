//! Image inputs. MediaPipe normalizes floats only by one mean and deviation, and gives a `uint8` input the pixels
//! as they are. Where that is not what the model needs, ops at its input do the rest.

use std::iter::zip;

use serde_json::{Value, json};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};
use tensorkiln_ir::tensor::{self, DType, Tensor};
use tensorkiln_ir::{self as ir, At, Attr, Diagnostic, Ir, OpId, OpState, Type};
use tensorkiln_tfl::{self as tfl, build};
use tensorkiln_tflite_file::metadata::{from_float, items, to_float};

use super::Draft;
use super::ports::{
    OTHER_TASK, check_type, dims, is_single, known, move_channels, only, wrong_type,
};
use super::tasks::tensor;
use crate::TensorSummary;

const UNITS: &str = "process_units";
const NORMALIZATION: &str = "NormalizationOptions";
const WHITE: f32 = 255.0;
/// How far a pixel may lie from the integer that stands for it. A mean of 127.5 needs all of this.
const MAX_STEPS: f32 = 1.001;

/// A model takes `(pixel - mean) / std`. Each has one number, or one per channel.
#[derive(Clone)]
pub(super) struct Normalization {
    mean: Vec<f32>,
    std: Vec<f32>,
}

impl Normalization {
    fn uniform(mean: f32, std: f32) -> Self {
        Self { mean: vec![mean], std: vec![std] }
    }

    /// The one that the description of a tensor has.
    pub(super) fn stated(described: &Value) -> Option<Self> {
        let unit =
            items(&described[UNITS]).iter().find(|unit| unit["options_type"] == NORMALIZATION)?;
        let [mean, std] = ["mean", "std"]
            .map(|field| items(&unit["options"][field]).iter().map(to_float).collect());
        Some(Self { mean, std })
    }

    /// The one under which an input of `uint8` has the pixels themselves.
    pub(super) fn of_pixels(ty: Type) -> Option<Self> {
        let Mapping { scale, zero_point } =
            ty.quantization().map_or(Mapping::symmetric(1.0), Uniform::mapping);
        (ty.stored().dtype() == Some(DType::U8))
            .then(|| Self::uniform(zero_point as f32, scale.recip() as f32))
    }

    /// The mean and the deviation of each of `count` channels, if it has sound ones.
    fn channels(&self, count: usize) -> Option<Vec<(f32, f32)>> {
        let [mean, std] = [&self.mean, &self.std].map(|numbers| {
            [1, count].contains(&numbers.len()).then(|| numbers.iter().copied().cycle().take(count))
        });
        let channels = Vec::from_iter(zip(mean?, std?));
        let is_sound = |&(mean, std): &(f32, f32)| mean.is_finite() && std.is_normal() && std > 0.0;
        (count > 0 && channels.iter().all(is_sound)).then_some(channels)
    }

    /// Puts it into the description of a tensor, in place of any other.
    fn state(&self, described: &mut Value) {
        let [mean, std] = [&self.mean, &self.std]
            .map(|numbers| Value::from_iter(numbers.iter().copied().map(from_float)));
        let own = json!({ "options_type": NORMALIZATION, "options": { "mean": mean, "std": std } });
        let others =
            items(&described[UNITS]).iter().filter(|unit| unit["options_type"] != NORMALIZATION);
        described[UNITS] = [own].into_iter().chain(others.cloned()).collect();
    }
}

impl Draft<'_> {
    pub(super) fn image_input(&mut self, inputs: &[TensorSummary]) -> Result<Value, Diagnostic> {
        let input = only(inputs, "input")?;
        let wanted = || wrong_type(input, "input", "an RGB image as [1, height, width, 3]");
        match dims(input) {
            [batch, ..] if dims(input).len() == 4 && !is_single(batch) => {
                return Err(wanted().help("export the model with a batch of 1"));
            }
            [_, height, width, channels] if channels.get() == Some(3) => {
                known(input, *height).and(known(input, *width))?;
            }
            [_, channels, _, _] if channels.get() == Some(3) => {
                return Err(wanted().help(move_channels(input)));
            }
            [_, _, _, _] => {
                return Err(wanted().help("export the model with an input of three channels"));
            }
            _ => return Err(wanted().help(OTHER_TASK)),
        }
        check_type(
            input,
            "input",
            &[DType::F32, DType::U8],
            "export the model with such an input",
        )?;

        let given = &self.sources.options.metadata;
        let source = self.sources.graphs.first().and_then(|graph| graph.inputs.first());
        let normalization = match given.mean.is_empty() {
            false => Some(Normalization { mean: given.mean.clone(), std: given.std.clone() }),
            true => source.and_then(|source| Normalization::of_pixels(source.ty)),
        };
        let normalization = normalization.ok_or_else(|| {
            Diagnostic::options(format!("nothing says how pixels become the input '{}'", input.name)).help(
                "pass `mean` and `std`: 0 and 1 if it takes 0 to 255, 0 and 255 for 0 to 1, or 127.5 each for -1 to 1",
            )
        })?;
        let Some(channels) = normalization.channels(3) else {
            let means = given.mean.len();
            let deviations = given.std.len();
            let problem = format!(
                "`mean` has {means} numbers and `std` {deviations}, but '{}' has 3 channels",
                input.name
            );
            return Err(Diagnostic::options(problem).help("give one number, or one per channel"));
        };
        if input.ty.dtype() == Some(DType::U8) && channels != [(0.0, 1.0); 3] {
            let problem = format!(
                "the input '{}' takes plain bytes, which MediaPipe does not normalize",
                input.name
            );
            return Err(Diagnostic::options(problem).help("leave out `mean` and `std`"));
        }
        let mut image = tensor("image", "ImageProperties", json!({ "color_space": "RGB" }));
        self.feed_pixels(Func::all_public(self.ir)[0], 0, input, &normalization, &mut image)?;
        Ok(image)
    }

    /// Makes the `input` at this `position` right for what MediaPipe feeds it, and says so in its description.
    pub(super) fn feed_pixels(
        &mut self,
        function: OpId,
        position: usize,
        input: &TensorSummary,
        normalization: &Normalization,
        described: &mut Value,
    ) -> Result<(), Diagnostic> {
        let count = if let [_, _, _, count] = dims(input) { count.get() } else { None };
        let channels = count.and_then(|count| normalization.channels(count));
        let (Some(channels), Some(DType::F32 | DType::U8)) = (channels, input.ty.stored().dtype())
        else {
            normalization.state(described);
            return Ok(());
        };
        let is_uniform = channels.iter().all(|&channel| channel == channels[0]);
        let stored = Normalization::of_pixels(input.ty).map(|own| (own.mean[0], own.std[0]));
        let is_right = stored.map_or(is_uniform, |(zero, steps)| {
            let is_near = |&(mean, std): &(f32, f32)| {
                [0.0, WHITE]
                    .iter()
                    .all(|pixel| ((pixel - mean) / std * steps + zero - pixel).abs() <= MAX_STEPS)
            };
            channels.iter().all(is_near)
        });
        // As long as one scale can say it, the input stands for the same numbers as before.
        let is_kept = is_uniform && (is_right || (0.0..=WHITE).contains(&channels[0].0));
        let (mean, std) = if is_kept { channels[0] } else { (0.0, 1.0) };
        Normalization::uniform(mean, std).state(described);
        let [min, max] = [0.0, WHITE]
            .map(|pixel| from_float(if stored.is_some() { pixel } else { (pixel - mean) / std }));
        described["stats"] = json!({ "min": [min], "max": [max] });
        if is_right {
            return Ok(());
        } else if stored.is_none() && self.sources.options.quantization.integer_only {
            let problem = "normalizing each channel of a float input would leave ops in floats, against `integer_only`";
            return Err(Diagnostic::options(problem).help("use `input_type` uint8"));
        }

        self.without_pixels.get_or_insert_with(|| self.ir.clone());
        let body = self.ir.body(function).expect("a function with inputs has a body");
        let pixels = self.ir.arguments(body)[position];
        let uses = Vec::from_iter(self.ir.uses(pixels));
        let mut prologue = Prologue { ir: self.ir, at: At::Start(body), pixels };
        let normalized = match stored {
            Some(_) => prologue.on_integers(
                &channels,
                Mapping { scale: f64::from(std).recip(), zero_point: mean.round() as i64 },
            )?,
            None => prologue.on_floats(&channels),
        };
        uses.into_iter().for_each(|used| self.ir.set_operand(used, normalized));
        skip_round_trip(self.ir, normalized);
        Func::update_type(self.ir, function);
        let why = if stored.is_some() {
            "does not normalize bytes"
        } else {
            "has no mean and deviation per channel"
        };
        self.notes.push(format!(
            "the input '{}' takes pixels from 0 to 255 and normalizes them itself, since MediaPipe {why}",
            input.name
        ));
        Ok(())
    }
}

/// Adds ops that read an input, before all others.
struct Prologue<'a> {
    ir: &'a mut Ir,
    at: At,
    pixels: ir::Value,
}

impl Prologue<'_> {
    fn add(&mut self, state: OpState) -> ir::Value {
        let op = self.ir.insert(self.at, state.located(&ir::Location::named("normalize_pixels")));
        self.at = At::After(op);
        self.ir.result(op)
    }

    fn on_floats(&mut self, channels: &[(f32, f32)]) -> ir::Value {
        let ty = self.ir.ty(self.pixels);
        let (means, factors) = channels.iter().map(|&(mean, std)| (mean, std.recip())).unzip();
        let [means, factors] = [means, factors].map(|numbers: Vec<f32>| {
            self.add((tfl::DIALECT.constant)(Tensor::vector(DType::F32, numbers).into()))
        });
        let centered = self.add(OpState::of(tfl::Sub::of(self.pixels, means)).returning(&[ty]));
        self.add(OpState::of(tfl::Mul::of(centered, factors)).returning(&[ty]))
    }

    /// Gives the input the mapping `port`. A depthwise convolution of one tap has a scale per channel, so it
    /// reaches the integers that the input had with one rounding.
    fn on_integers(&mut self, channels: &[(f32, f32)], port: Mapping) -> tensor::Result<ir::Value> {
        const WEIGHT: f64 = 127.0;
        let wanted = self.ir.ty(self.pixels);
        let bytes = |signed: bool, Mapping { scale, zero_point }| {
            let mapping = Mapping { scale, zero_point: zero_point - if signed { 128 } else { 0 } };
            wanted.with_element(Type::dialect(Uniform::new(Storage::full(8, signed), mapping)))
        };
        self.ir.set_type(self.pixels, bytes(false, port));
        let input = self.add(build::quantize(self.pixels, bytes(true, port)));
        let mut constant = |storage: Storage, sizes: &[usize], values: Vec<f64>, divisor: f64| {
            let scale = |&(_, std): &(f32, f32)| {
                Mapping::symmetric((WEIGHT * f64::from(std) * divisor).recip())
            };
            let uniform = Uniform {
                axis: Some(sizes.len() - 1),
                mappings: channels.iter().map(scale).collect(),
                ..Uniform::new(storage, port)
            };
            let stored = Tensor::from_values(storage.dtype(), sizes, values)?;
            let qtype = Type::tensor(stored.shape(), Type::dialect(uniform));
            let op = tfl::PseudoQconst { qtype, value: Attr::Dense(stored.into()) };
            tensor::Result::Ok(self.add(OpState::of(op).returning(&[qtype])))
        };
        let count = channels.len();
        let narrow = Storage { range: (-127, 127), ..Storage::full(8, true) };
        let filter = constant(narrow, &[1, 1, 1, count], vec![WEIGHT; count], port.scale)?;
        let shift =
            |&(mean, _): &(f32, f32)| (WEIGHT * (port.zero_point as f64 - f64::from(mean))).round();
        let bias =
            constant(Storage::full(32, true), &[count], channels.iter().map(shift).collect(), 1.0)?;
        let convolution = tfl::DepthwiseConv2d {
            input,
            filter,
            bias,
            padding: tfl::Padding::Valid,
            stride_h: 1,
            stride_w: 1,
            dilation_h_factor: 1,
            dilation_w_factor: 1,
            depth_multiplier: 1,
            activation: tfl::Activation::None,
        };
        let signed = bytes(true, wanted.quantization().map_or(port, Uniform::mapping));
        let normalized = self.add(OpState::of(convolution).returning(&[signed]));
        Ok(self.add(build::quantize(normalized, wanted)))
    }
}

/// `quantize(quantize(x))` becomes `x` where that has the same type. The unsigned bytes between lose nothing.
fn skip_round_trip(ir: &mut Ir, unsigned: ir::Value) {
    let Some(tfl::Quantize { input }) = ir.producer(unsigned) else { return };
    for user in Vec::from_iter(ir.users(unsigned)) {
        if ir.is::<tfl::Quantize>(user) && ir.ty(ir.result(user)) == ir.ty(input) {
            ir.replace_op(user, &[input]);
        }
    }
    if let Some(unused) = ir.defining_op(unsigned).filter(|&op| ir.is_dead(op)) {
        ir.erase(unused);
    }
}
