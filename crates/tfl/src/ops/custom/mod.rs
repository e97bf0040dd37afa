//! Custom ops, and the definitions of those that LiteRT and MediaPipe ship. A known one stays a
//! `tfl.custom`, so that a rewrite keeps its options byte for byte.

mod audio;
mod detection;
mod pooling;
mod quantization;
mod transposed;
mod warps;

use tensorkiln_ir::tensor::Error;
use tensorkiln_ir::{Datum, Diagnostic, ErrorKind, Execute, Interpreter, OpId};

use super::prelude::*;
use crate::KernelOptions;
use crate::flexbuffer::Map;
use crate::target::Target;

pub(super) const OPS: OpList = ops![Custom];

/// An op whose kernel the application registers.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.custom", variadic_results, implements(Semantics, Execute))]
#[op(with = Builtin::new(Opcode::Custom))]
pub struct Custom {
    /// The kernel's operands.
    pub input: Vec<Value>,
    /// The name under which the kernel is registered.
    pub custom_code: String,
    /// The bytes that configure the kernel.
    pub custom_option: KernelOptions,
}

/// Which runtimes register a kernel unasked.
#[derive(Clone, Copy)]
enum Runtimes {
    /// None, or only the newest LiteRT.
    None,
    LiteRt,
    /// Every LiteRT, and TFLite Micro.
    All,
}

type Definition = fn(&Custom, &Math) -> Result<Terms>;

const KNOWN: &[(&str, Runtimes, Definition)] = &[
    (detection::CODE, Runtimes::All, detection::post_process),
    ("AudioSpectrogram", Runtimes::LiteRt, audio::spectrogram),
    ("Mfcc", Runtimes::LiteRt, audio::mfcc),
    ("NumericVerify", Runtimes::LiteRt, quantization::difference),
    ("aeq.hadamard_rotation", Runtimes::None, quantization::hadamard_rotation),
    // LiteRT's perception ops.
    ("DenseImageWarp", Runtimes::None, warps::by_flow),
    ("MaxPoolWithArgmax", Runtimes::None, pooling::with_positions),
    // MediaPipe has an op of this name too.
    ("MaxUnpooling2D", Runtimes::None, pooling::unpool),
    // MediaPipe's.
    (transposed::CODE, Runtimes::None, transposed::define),
    ("MaxPoolingWithArgmax2D", Runtimes::None, pooling::with_taps),
    ("Landmarks2TransformMatrix", Runtimes::None, warps::crop_around_landmarks),
    ("TransformLandmarks", Runtimes::None, warps::transform_landmarks),
    ("TransformTensorBilinear", Runtimes::None, warps::by_matrix),
    ("Resampler", Runtimes::None, warps::by_points),
];

impl Custom {
    fn row(&self) -> Option<&'static (&'static str, Runtimes, Definition)> {
        KNOWN.iter().find(|(code, ..)| *code == self.custom_code)
    }

    /// Whether every LiteRT registers its kernel unasked.
    pub fn comes_with_litert(&self) -> bool {
        self.row().is_some_and(|(_, runtimes, _)| !matches!(runtimes, Runtimes::None))
    }

    /// Whether this is a known op for which `target` has no kernel.
    pub(crate) fn is_lacking_on(&self, target: Target) -> bool {
        self.row().is_some_and(|&(_, runtimes, _)| {
            !matches!(
                (runtimes, target),
                (Runtimes::All, _) | (Runtimes::LiteRt, Target::LiteRt(_))
            )
        })
    }

    pub(crate) fn options(&self) -> Result<Map<'_>> {
        Map::read(&self.custom_option.0)
    }

    /// The options of a kernel that reads them as a C struct of integers.
    fn fields<const N: usize>(&self) -> Result<[i32; N]> {
        let (words, _) = self.custom_option.0.as_chunks();
        let short = || Error::Invalid(format!("its options must have at least {} bytes", 4 * N));
        Ok(words.first_chunk().ok_or_else(short)?.map(i32::from_le_bytes))
    }

    /// The operands of a kernel for floats.
    fn floats<'m, const N: usize>(&self, m: &'m Math) -> Result<[&'m Term; N]> {
        let operands = super::listed::terms(m, &self.input)?;
        ensure!(operands.iter().all(|x| x.dtype() == F32), "its operands must be floats");
        Ok(operands)
    }

    fn described(&self) -> String {
        format!("the custom op {:?}", self.custom_code)
    }
}

/// The padding that such a struct has.
fn padding(code: i32) -> Result<crate::Padding> {
    match code {
        1 => Ok(crate::Padding::Same),
        2 => Ok(crate::Padding::Valid),
        _ => Err(Error::Invalid(format!("its padding must be 1 or 2, not {code}"))),
    }
}

impl Semantics for Custom {
    fn define(&self, m: &Math) -> Result<Terms> {
        let (_, _, define) = self.row().ok_or_else(|| Error::Unsupported(self.described()))?;
        define(self, m)
    }
}

/// It runs the definition, as for any op, but its errors name the custom code.
impl Execute for Custom {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        operands: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        let ir = interpreter.ir();
        if self.row().is_none() {
            let message = format!("cannot run: {} is not known", self.described());
            let help = "run the model on a runtime that has this kernel, \
                or make the model again without the op";
            return Err(Diagnostic::unsupported(message).help(help).of(ir, op));
        }
        let operand = |value| {
            let given = self.input.iter().zip(&operands).find(|(input, _)| **input == value);
            Ok(given.ok_or(Error::Unknown("an operand"))?.1.tensor()?.clone().into())
        };
        let datum = |term: &Term| Ok(Datum::Tensor(term.tensor()?.clone()));
        let terms = ir.evaluate_fully(op, operand);
        terms.and_then(|terms| terms.iter().map(datum).collect()).map_err(|error| {
            let kind = match error {
                Error::Unsupported(_) => ErrorKind::Unsupported,
                _ => ErrorKind::Execution,
            };
            let context = format!("cannot run {}", self.described());
            Diagnostic::new(kind, error).context(context).of(ir, op)
        })
    }
}
