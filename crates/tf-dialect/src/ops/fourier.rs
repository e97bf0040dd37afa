//! Discrete Fourier transforms along the last one to three axes.

use super::prelude::*;

const SPECTRUM: Outputs = Outputs(&[Output::only(Element::AttrOr("Tcomplex", DType::C64))]);
const SIGNAL: Outputs = Outputs(&[Output::only(Element::AttrOr("Treal", DType::F32))]);

fn complex(input: &Term, axes: i64, inverse: bool) -> Result<Term> {
    input.fourier_along(input.axis(-axes)?..input.rank()?, inverse)
}

formulas! { OPS, "tf.", m;
    /// The transform along the last axis.
    FFT(input) = complex(input, 1, false);
    /// The transform along the last two axes.
    FFT2D(input) = complex(input, 2, false);
    /// The transform along the last three axes.
    FFT3D(input) = complex(input, 3, false);
    /// The inverse of [`FFT`].
    IFFT(input) = complex(input, 1, true);
    /// The inverse of [`FFT2D`].
    IFFT2D(input) = complex(input, 2, true);
    /// The inverse of [`FFT3D`].
    IFFT3D(input) = complex(input, 3, true);
    /// Half the spectrum of a real signal, which is first cut or padded to `fft_length`.
    #[op(with = SPECTRUM)]
    RFFT(input, fft_length) = input.real_spectrum(&fft_length.sizes()?);
    /// [`RFFT`] along two axes.
    #[op(with = SPECTRUM)]
    RFFT2D(input, fft_length) = input.real_spectrum(&fft_length.sizes()?);
    /// [`RFFT`] along three axes.
    #[op(with = SPECTRUM)]
    RFFT3D(input, fft_length) = input.real_spectrum(&fft_length.sizes()?);
    /// The inverse of [`RFFT`].
    #[op(with = SIGNAL)]
    IRFFT(input, fft_length) = input.real_signal(&fft_length.sizes()?);
    /// The inverse of [`RFFT2D`].
    #[op(with = SIGNAL)]
    IRFFT2D(input, fft_length) = input.real_signal(&fft_length.sizes()?);
    /// The inverse of [`RFFT3D`].
    #[op(with = SIGNAL)]
    IRFFT3D(input, fft_length) = input.real_signal(&fft_length.sizes()?);
}
