//! A dialect for audio front ends. `docs/extending.md` walks through it.

#[cfg(feature = "compiler")]
mod frontend;
mod lowering;
mod ops;
mod window;

#[cfg(feature = "compiler")]
pub use frontend::Chains;
pub use lowering::{EXPAND_TAPERS, TO_TFL};
pub use ops::{Decibels, Gain, MakeWindow, Taper, Weigh};
pub use window::{Curve, Window};

use tensorkiln_ir::{Dialect, Registry, ops, rules};

/// The `dsp` dialect.
pub static DIALECT: Dialect = Dialect {
    ops: &[ops![Decibels, Gain, MakeWindow, Taper, Weigh]],
    passes: &[&EXPAND_TAPERS, &TO_TFL],
    parse_type: window::parse,
    canonical_rules: || rules![ops::drop_gain_of_zero, ops::merge_gains],
    ..Dialect::named("dsp")
};

/// This dialect, and the one that it is lowered to.
pub fn registry() -> Registry {
    Registry::new().with_dialect(&DIALECT).with_dialect(&tensorkiln_tfl::DIALECT)
}
