//! Relates a layer's weights to the channels of its input, for dense, grouped and depthwise layers.

use tensorkiln_ir::tensor::{Binary, DType, Dim, Tensor, Term};

/// What `weights` add to each output channel, along `axis`, for input channels that hold `means`.
pub(crate) fn output_means(weights: &Term, axis: usize, means: &[f32]) -> Option<Term> {
    let sizes = weights.shape().sizes()?;
    let others = Vec::from_iter((0..sizes.len()).filter(|&other| other != axis));
    let products = weights.mul(&by_input_channel(means, &sizes, axis)?).ok()?;
    products.reduce(Binary::Add, &others, false).ok()
}

/// For each element of weights of `sizes`, the entry of `per_channel` for the input channel that it
/// multiplies. The result broadcasts against the weights, whose output channels run along `axis`.
pub(crate) fn by_input_channel(per_channel: &[f32], sizes: &[usize], axis: usize) -> Option<Term> {
    let channels = per_channel.len();
    let outputs = *sizes.get(axis)?;
    let last = sizes.len() - 1;
    let mut dims = vec![Dim::ONE; sizes.len()];
    let depth = sizes[last];
    dims[last] = Dim::new(depth);
    let spread: Vec<f32> = if axis == last {
        // Each channel has its own outputs.
        outputs
            .is_multiple_of(channels)
            .then(|| (0..outputs).map(|at| per_channel[at * channels / outputs]).collect())?
    } else if depth.is_multiple_of(channels) {
        // Several pixels are flattened into each row.
        per_channel.iter().copied().cycle().take(depth).collect()
    } else {
        let groups = channels
            .checked_div(depth)
            .filter(|&groups| groups * depth == channels && outputs.is_multiple_of(groups))?;
        dims[axis] = Dim::new(outputs);
        (0..outputs)
            .flat_map(|output| &per_channel[output * groups / outputs * depth..][..depth])
            .copied()
            .collect()
    };
    Term::from(Tensor::vector(DType::F32, spread)).reshape(&dims).ok()
}
