//! The memory of the custom ops that TFLite Micro ships: its signal library, and an SSD's post-processing.

use tensorkiln_ir::{Ir, OpId, Value};

use super::sizes::{aligned, elements, size};

use crate::Custom;

/// The largest struct of parameters among the kernels, beyond what every custom op is given.
const PARAMETERS: u64 = 32;
const RING_HEADER: u64 = 48;
const FFT_HEADER: u64 = 304;
const POINTER: u64 = 8;

/// The memory of one kernel.
#[derive(Default)]
pub(super) struct Needs {
    /// The bytes that it keeps.
    pub(super) lasting: u64,
    /// The buffers that it borrows while it runs.
    pub(super) scratch: Vec<u64>,
}

impl Needs {
    /// `None` for a kernel of the application, and for one that the options would not set up.
    pub(super) fn of(ir: &Ir, op: OpId) -> Option<Self> {
        let custom: Custom = ir.get(op)?;
        let options = custom.options().ok()?;
        let input = *custom.input.first()?;
        // With these bounds no product overflows.
        let option = |name| Some((options.number(name).ok()? as u64).min(1 << 24));
        let size = |value: Value, axis| size(ir, value, axis).clamp(1, 1 << 24);
        let width = |value: Value| Some(ir.ty(value).stored().dtype()?.size() as u64);
        let rows = elements(ir, input).min(1 << 24) / size(input, -1);
        // A ring stores each 16-bit sample twice.
        let ring = |samples: u64| aligned(RING_HEADER + 4 * samples);
        let rings = |samples| 2 * aligned(rows * POINTER) + rows * ring(samples);
        // The twiddle factors and the buffer of a real transform in KISS FFT.
        let transform = |real| Some(FFT_HEADER + option("fft_length")? * width(real)? * 5 / 2);

        let mut scratch = Vec::new();
        let state = match custom.custom_code.as_str() {
            "SignalDelay" => rings(size(input, -1) + option("delay_length")?),
            "SignalFilterBank" => 8 * (option("num_channels")? + 1),
            "SignalFilterBankSpectralSubtraction" => 4 * option("num_channels")?,
            "SignalFramer" => {
                rings(option("frame_size")?.checked_next_multiple_of(option("frame_step")?)?)
            }
            "SignalIrfft" => transform(input)?,
            "SignalOverlapAdd" => {
                let frame = aligned(size(input, -1) * width(input)?);
                rows / size(input, -2) * (POINTER + frame)
            }
            "SignalRfft" => {
                scratch.push(option("fft_length")? * width(input)?);
                transform(input)?
            }
            "SignalStacker" => {
                let frames = option("stacker_left_context")? + option("stacker_right_context")? + 1;
                ring(option("num_channels")? * frames)
            }
            _ => {
                custom.detected_classes()?;
                let boxes = size(input, 1);
                let listed = option("max_detections")?;
                let floats_per_box = [4, size(*custom.input.get(1)?, -1), 1, 1, listed, listed, 1]
                    .into_iter()
                    .chain([listed, listed.max(option("num_classes")?), listed.min(boxes)]);
                scratch.push(boxes);
                scratch.extend(floats_per_box.map(|floats| 4 * floats * boxes));
                PARAMETERS
            }
        };
        Some(Self { lasting: PARAMETERS + aligned(state), scratch })
    }
}
