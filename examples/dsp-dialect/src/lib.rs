//! A dialect for audio front ends. `docs/extending.md` walks through it.

mod lowering;
mod ops;
mod window;

pub use lowering::TO_TFL;
pub use ops::{Decibels, Gain, MakeWindow, Taper};
pub use window::{Curve, Window};

use tensorkiln_ir::{Dialect, Registry, ops, rules};

/// The `dsp` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: &[ops![Decibels, Gain, MakeWindow, Taper]],
    passes: &[&TO_TFL],
    parse_type: window::parse,
    canonical_rules: || rules![ops::drop_gain_of_zero, ops::merge_gains],
    ..Dialect::named("dsp")
};

/// This dialect, and the one that it is lowered to.
pub fn registry() -> Registry {
    Registry::new().with_dialect(&DIALECT).with_dialect(&tensorkiln_tfl::DIALECT)
}
