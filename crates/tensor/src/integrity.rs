//! Verifies the checksums of stored tensors on other cores, while a reader goes on.

use rayon::prelude::*;

/// Fewer bytes are checked sooner than threads start.
const MIN_PARALLEL_BYTES: usize = 2 << 20;

/// Does `work`, while other cores look for the first of `stored` that `is_damaged`. They hold `byte_len` bytes in all.
pub fn find_damage_beside<S: Sync, T>(
    stored: &[S],
    byte_len: usize,
    is_damaged: impl Fn(&S) -> bool + Sync,
    work: impl FnOnce() -> T,
) -> Result<T, &S> {
    let is_damaged = |item: &&S| is_damaged(item);
    let mut damaged = None;
    let result = if byte_len < MIN_PARALLEL_BYTES {
        damaged = stored.iter().find(is_damaged);
        work()
    } else {
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| damaged = stored.par_iter().find_first(is_damaged));
            work()
        })
    };
    damaged.map_or(Ok(result), Err)
}
