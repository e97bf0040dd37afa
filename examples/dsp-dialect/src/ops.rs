//! The ops, and the rules that simplify them.

use std::f64::consts::LN_10;

use tensorkiln_ir::rewrite::{Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Result, Unary};
use tensorkiln_ir::{Math, Op, OpId, Semantics, Terms, Value, Verifier, Verify, check, require};

use crate::Window;

/// The least power that [`Decibels`] tells from silence.
const FLOOR: f64 = 1e-10;
/// A greater gain, in decibels, could overflow where its parts would not.
const MAX_MERGED: f32 = 200.0;

/// Amplifies a signal.
#[derive(Op)]
#[op(name = "dsp.gain", pure, implements(Semantics))]
#[op(syntax = "{signal} by {decibels} dB {attrs} : {type}")]
pub struct Gain {
    /// Amplitudes.
    pub signal: Value,
    /// 20 makes them ten times as large.
    pub decibels: f32,
}

impl Semantics for Gain {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.signal].scale(10_f64.powf(f64::from(self.decibels) / 20.0))?.into())
    }
}

pub(crate) fn merge_gains(rw: &mut Rewriter, outer: Gain) -> Rewrite {
    let inner: Gain = rw.producer(outer.signal)?;
    let decibels = inner.decibels + outer.decibels;
    require!(decibels.abs() <= MAX_MERGED);
    rw.replace_with(Gain { signal: inner.signal, decibels })
}

pub(crate) fn drop_gain_of_zero(rw: &mut Rewriter, gain: Gain) -> Rewrite {
    require!(gain.decibels == 0.0);
    rw.replace(gain.signal)
}

/// The power of each sample, in decibels.
#[derive(Op)]
#[op(name = "dsp.decibels", pure, implements(Semantics))]
#[op(syntax = "{signal} {attrs} : {type}")]
pub struct Decibels {
    /// Amplitudes.
    pub signal: Value,
}

impl Semantics for Decibels {
    fn define(&self, m: &Math) -> Result<Terms> {
        let power = m[self.signal].square()?.offset(FLOOR)?;
        Ok(power.unary(Unary::Log)?.scale(10.0 / LN_10)?.into())
    }
}

/// Multiplies each frame by weights.
#[derive(Op)]
#[op(name = "dsp.weigh", pure, implements(Semantics))]
pub struct Weigh {
    /// Frames along the last axis.
    pub frames: Value,
    /// A factor for each sample of a frame.
    pub weights: Value,
}

impl Semantics for Weigh {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.frames].mul(&m[self.weights])?.into())
    }
}

/// Gives the window that its type describes.
#[derive(Op)]
#[op(name = "dsp.window", pure, syntax = "{attrs} : {result_types}")]
pub struct MakeWindow {}

/// Multiplies each frame by a window.
#[derive(Op)]
#[op(name = "dsp.taper", pure, implements(Verify))]
#[op(syntax = "{frames} with {window} {attrs} : {signature}")]
pub struct Taper {
    /// Frames along the last axis.
    pub frames: Value,
    /// A [`Window`] as long as a frame.
    pub window: Value,
}

impl Verify for Taper {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let frames = v.ty(self.frames);
        let window = v.ty(self.window);
        let Window { length, .. } = window.downcast().ok_or("needs a window")?;
        let frame = frames.term().and_then(|like| like.dim(-1)?.known());
        check!(frame == Ok(*length), "needs frames of {length} samples");
        check!(frames.dtype() == Some(DType::F32), "needs frames of f32");
        check!(v.ty(v.result(op)) == frames, "must give the type of its frames");
        Ok(())
    }
}
