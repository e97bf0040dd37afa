//! The attributes that ops on images share: the order of axes, and the windows that padding and strides describe.

use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::{self, Dim, Error, Result, Term, Window, ensure};

string_enum! {
    /// The order of an image's axes.
    pub enum DataFormat { Nhwc = "NHWC", Nchw = "NCHW", Ndhwc = "NDHWC", Ncdhw = "NCDHW" }
}

impl DataFormat {
    /// The transposition from NCHW to NHWC.
    pub const TO_NHWC: [usize; 4] = [0, 2, 3, 1];
    /// The transposition from NHWC to NCHW.
    pub const TO_NCHW: [usize; 4] = [0, 3, 1, 2];

    /// Whether the channels come right after the batch.
    pub fn is_channels_first(self) -> bool {
        matches!(self, Self::Nchw | Self::Ncdhw)
    }

    /// The position of the channels in a tensor of `rank`.
    pub fn channel_axis(self, rank: usize) -> usize {
        if self.is_channels_first() && rank > 1 { 1 } else { rank.saturating_sub(1) }
    }

    /// The entries of a list with one per axis, with that of the channels last.
    pub(crate) fn to_channels_last<T: Copy>(self, per_axis: &[T]) -> Vec<T> {
        let mut entries = per_axis.to_vec();
        if self.is_channels_first() && entries.len() > 1 {
            entries[1..].rotate_left(1);
        }
        entries
    }

    /// The spatial entries of a list such as `strides`, whose other two entries must be 1.
    pub(crate) fn spatial(self, what: &str, per_axis: &[i64]) -> Result<Vec<i64>> {
        match self.to_channels_last(per_axis)[..] {
            [1, ref spatial @ .., 1] => Ok(spatial.to_vec()),
            _ => Err(Error::Unsupported(format!("{what} across batch or channels"))),
        }
    }

    /// How a filter moves along each spatial axis. No `dilations` are dilations of 1.
    pub fn windows(
        self,
        strides: &[i64],
        dilations: &[i64],
        padding: Padding,
        explicit: &[i64],
    ) -> Result<Vec<Window>> {
        let strides = self.spatial("a stride", strides)?;
        let rank = strides.len();
        let dilations =
            if dilations.is_empty() { vec![1; rank] } else { self.spatial("dilation", dilations)? };
        let paddings = match (padding, &self.to_channels_last(explicit.as_chunks::<2>().0)[..]) {
            (Padding::Same, _) => vec![tensor::Padding::Same; rank],
            (Padding::Valid, _) => vec![tensor::Padding::Valid; rank],
            (_, [[0, 0], spatial @ .., [0, 0]]) if explicit.iter().all(|&amount| amount >= 0) => {
                spatial
                    .iter()
                    .map(|&[before, after]| tensor::Padding::Explicit(before, after))
                    .collect()
            }
            _ => return Err(Error::Invalid("padding must be spatial, and not negative".into())),
        };
        ensure!(
            dilations.len() == rank && paddings.len() == rank,
            "every list needs an entry per axis"
        );
        (0..rank).map(|axis| Window::new(strides[axis], dilations[axis], paddings[axis])).collect()
    }

    /// The size and movement of a window along each spatial axis.
    pub(super) fn sized_windows(
        self,
        sizes: &[i64],
        strides: &[i64],
        rates: &[i64],
        padding: Padding,
        explicit: &[i64],
    ) -> Result<Vec<(usize, Window)>> {
        let sizes = self.spatial("a window", sizes)?;
        let windows = self.windows(strides, rates, padding, explicit)?;
        ensure!(
            sizes.len() == windows.len() && sizes.iter().all(|&size| size > 0),
            "a window must not be empty"
        );
        Ok(sizes.into_iter().map(|size| size as usize).zip(windows).collect())
    }

    /// `image`, which is in this format, with its channels last.
    pub(super) fn with_channels_last(self, image: &Term) -> Result<Term> {
        if !self.is_channels_first() {
            return Ok(image.clone());
        }
        let image =
            if self == Self::Nchw && image.rank().is_err() { &image.with_rank(4)? } else { image };
        image.move_axis(image.axis(1)?, image.axis(-1)?)
    }

    /// Applies a formula that wants the channels last to `image`, which is in this format.
    pub(super) fn channels_last(
        self,
        image: &Term,
        formula: impl FnOnce(&Term) -> Result<Term>,
    ) -> Result<Term> {
        let result = formula(&self.with_channels_last(image)?)?;
        if self.is_channels_first() { result.move_axis(result.axis(-1)?, 1) } else { Ok(result) }
    }

    /// [`Term::filter_gradient`] for images in this format.
    pub(super) fn filter_gradient(
        self,
        input: &Term,
        gradient: &Term,
        filter: &[Dim],
        windows: &[Window],
    ) -> Result<Term> {
        self.with_channels_last(input)?.filter_gradient(
            &self.with_channels_last(gradient)?,
            filter,
            windows,
        )
    }
}

string_enum! {
    /// How far a window reaches past the edges.
    pub enum Padding { Same = "SAME", Valid = "VALID", Explicit = "EXPLICIT" }
}
