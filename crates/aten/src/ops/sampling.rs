//! Sampling an image at given points, as spatial transformers do.

use super::prelude::*;

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Layer)];
    /// `interpolation_mode` is bilinear, nearest or bicubic. `padding_mode` is zeros, border or reflection.
    GridSampler "grid_sampler"(x: Num, grid: Num) { interpolation_mode: i64, padding_mode: i64, align_corners: bool } = {
        let kernel = numbered([Kernel::Linear, Kernel::Nearest, Kernel::Cubic], interpolation_mode)?;
        let outside = numbered([Outside::Zeros, Outside::Border, Outside::Reflection], padding_mode)?;
        Sampler { kernel, outside, align_corners }.on_grid(m, x, grid)
    };
    AffineGridGenerator "affine_grid_generator"(theta: Num, size) { align_corners: bool } =
        affine_grid(theta, &size.to_dims()?, align_corners);
}

fn numbered<T: Copy>(modes: [T; 3], number: i64) -> Result<T> {
    ensure!((0..3).contains(&number), "there is no mode {number}");
    Ok(modes[number as usize])
}
