//! Window attributes: strides, padding and dilation.

use tensorkiln_ir::tensor::{Padding, Window};

use super::prelude::*;

/// A window for each of `count` axes. The lists hold strides, the input's dilations and the
/// window's. One that is absent or empty holds the default.
pub(super) fn windows(
    count: usize,
    lists: [&Option<Ints>; 3],
    padding: &Option<Pairs>,
) -> Result<Vec<Window>> {
    let entry = |list: &Option<Ints>, axis: usize| match list.as_deref() {
        None | Some([]) => Ok(1),
        Some(steps) if steps.len() == count => Ok(steps[axis]),
        Some(steps) => Err(Error::Invalid(format!("{steps:?} must have {count} entries"))),
    };
    let padding = padding.as_ref().map_or(&[][..], |pairs| &pairs.0);
    ensure!(padding.is_empty() || padding.len() == count, "the padding must have {count} pairs");
    let window = |axis| {
        let [before, after] = padding.get(axis).copied().unwrap_or_default();
        let [stride, spread, dilation] = lists.map(|list| entry(list, axis));
        let input_dilation = Window::new(spread?, 1, Padding::Valid)?.stride;
        Ok(Window {
            input_dilation,
            ..Window::new(stride?, dilation?, Padding::Explicit(before, after))?
        })
    };
    (0..count).map(window).collect()
}

/// The number of positions of a window. One that does not fit has none.
pub(super) fn positions(window: Window, size: Dim, taps: Dim) -> Result<Dim> {
    ensure!(taps != Dim::new(0), "a window must not be empty");
    Ok(if is_idle(window, taps) {
        size
    } else {
        window.positions(size, taps).unwrap_or(Dim::new(0))
    })
}

/// Whether the window is the identity: one tap, with no stride, dilation of the input or padding.
pub(super) fn is_idle(window: Window, taps: Dim) -> bool {
    (taps, window.stride, window.input_dilation, window.padding)
        == (Dim::ONE, 1, 1, Padding::Explicit(0, 0))
}
