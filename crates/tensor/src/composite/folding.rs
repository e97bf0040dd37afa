//! Variadic reduce and reduce-window by any associative function, as tree reductions on whole tensors.
//! Earlier elements are always the left operand, so the function need not be commutative.

use crate::{Dim, Result, Span, Term, Window};

/// An elementwise function from two lists of tensors to one such list.
pub type Combiner<'a> = &'a dyn Fn(&[Term], &[Term]) -> Result<Vec<Term>>;

pub(super) fn each(terms: &[Term], f: impl Fn(&Term) -> Result<Term>) -> Result<Vec<Term>> {
    terms.iter().map(f).collect()
}

impl Term {
    /// Combines the elements along `axes` of tensors of one shape, after the scalars `initial`.
    pub fn fold(xs: &[Term], axes: &[usize], initial: &[Term], f: Combiner) -> Result<Vec<Term>> {
        let dims = xs[0].dims()?;
        let (folded, kept): (Vec<usize>, _) = (0..dims.len()).partition(|axis| axes.contains(axis));
        let sizes = |axes: &[usize]| axes.iter().map(|&axis| dims[axis]).collect::<Vec<_>>();
        let mut count = Dim::product(&sizes(&folded)).known()?;
        let kept_dims = sizes(&kept);
        let initial = each(initial, |scalar| scalar.broadcast_to(&kept_dims))?;
        if count == 0 {
            return Ok(initial);
        }
        let order = [folded, kept].concat();
        let stacked = [&[Dim::new(count)], &kept_dims[..]].concat();
        let mut rows = each(xs, |x| x.transpose(&order)?.reshape(&stacked))?;
        let mut leftovers = Vec::new();
        let row = |rows: &[Term], at| {
            each(rows, |x| x.slice_axis(0, Span::at(at, 1))?.reshape(&kept_dims))
        };
        while count > 1 {
            if count % 2 == 1 {
                leftovers.push(row(&rows, count - 1)?);
            }
            count /= 2;
            let half = |first| Span { begin: Some(first), end: Some(2 * count as i64), step: 2 };
            let [even, odd] = [0, 1].map(|first| each(&rows, |x| x.slice_axis(0, half(first))));
            rows = f(&even?, &odd?)?;
        }
        leftovers.push(row(&rows, 0)?);
        leftovers.iter().rev().try_fold(initial, |so_far, later| f(&so_far, later))
    }

    /// Combines the elements under each position of a window along `axis`. The window is
    /// [unpadded](Window::unpadded).
    pub fn fold_window(
        xs: &[Term],
        (axis, taps, window): (usize, usize, Window),
        f: Combiner,
    ) -> Result<Vec<Term>> {
        // Joins runs of `front` taps with the runs of `back` taps that follow them.
        let join = |(left, front): (&[Term], usize), (right, back): (&[Term], usize)| {
            let distance =
                |taps: usize| Some(Dim::new(taps.saturating_mul(window.dilation)).signed());
            let head = Span { end: distance(back).map(|n| -n), ..Span::ALL };
            let tail = Span { begin: distance(front), ..Span::ALL };
            f(
                &each(left, |x| x.slice_axis(axis, head))?,
                &each(right, |x| x.slice_axis(axis, tail))?,
            )
        };
        let mut runs = xs.to_vec();
        let mut length = 1;
        for bit in (0..taps.max(1).ilog2()).rev() {
            runs = join((&runs, length), (&runs, length))?;
            length *= 2;
            if taps >> bit & 1 == 1 {
                runs = join((&runs, length), (xs, 1))?;
                length += 1;
            }
        }
        each(&runs, |x| x.slice_axis(axis, Span { step: window.stride as i64, ..Span::ALL }))
    }

    /// Like [`fold_window`](Self::fold_window) along several axes, after the scalars `initial`. A
    /// small window is taken tap by tap, as XLA takes it, so that floats round alike.
    pub fn fold_windows(
        xs: &[Term],
        windows: &[(usize, usize, Window)],
        initial: &[Term],
        f: Combiner,
    ) -> Result<Vec<Term>> {
        const MAX_IN_ORDER: usize = 16;
        if windows
            .iter()
            .try_fold(1_usize, |count, along| count.checked_mul(along.1))
            .is_none_or(|count| count > MAX_IN_ORDER)
        {
            let folded = windows
                .iter()
                .rev()
                .try_fold(xs.to_vec(), |xs, &along| Term::fold_window(&xs, along, f))?;
            return f(initial, &folded);
        }
        let Some((&(axis, taps, window), inner)) = windows.split_first() else {
            return f(initial, xs);
        };
        (0..taps).try_fold(initial.to_vec(), |so_far, tap| {
            Term::fold_windows(
                &each(xs, |x| x.slice_axis(axis, window.span_of(tap, taps)))?,
                inner,
                &so_far,
                f,
            )
        })
    }

    /// This tensor dilated and padded along `axis`, so that `window` need reach past no end.
    pub fn padded_for(
        &self,
        axis: usize,
        taps: usize,
        window: Window,
        filler: &Term,
    ) -> Result<Term> {
        let mut amounts = vec![[0, 0]; self.rank()?];
        amounts[axis] = window.amounts_for(self.dims()?[axis], taps)?;
        self.dilate(axis, window.input_dilation - 1, filler)?.pad_or_trim(&amounts, filler)
    }
}
