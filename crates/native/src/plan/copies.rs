//! Copy coalescing. A temporary that ends as a copy in another buffer is computed there instead, if that buffer is
//! idle meanwhile. So a cache that a loop carries, or a variable, is updated in place.

use rustc_hash::FxHashMap;

use crate::program::layout::Layout;
use crate::program::{Accesses, Buffer, BufferId, Kernel, Place, Program, Statement};

pub(super) fn coalesce(program: &mut Program<Kernel>) {
    let mut counts = program.access_counts();
    coalesce_in(&mut program.body, &program.buffers, &mut counts);
}

/// A statement's position, and whether it writes.
type Use = (usize, bool);

fn coalesce_in(statements: &mut Vec<Statement<Kernel>>, buffers: &[Buffer], counts: &mut [usize]) {
    let mut uses = FxHashMap::<BufferId, Vec<Use>>::default();
    for (at, statement) in statements.iter_mut().enumerate() {
        statement.lists_mut().into_iter().for_each(|list| coalesce_in(list, buffers, counts));
        for access in statement.accesses() {
            uses.entry(access.buffer).or_default().push((at, access.writes));
        }
    }
    let mut is_dropped = vec![false; statements.len()];
    for at in 0..statements.len() {
        let Some([temporary, home]) = whole_copy(&statements[at], buffers) else { continue };
        let is_local =
            buffers[temporary].is_workspace() && uses[&temporary].len() == counts[temporary];
        if temporary != home {
            if !is_local || !can_move(statements, at, &uses[&temporary], home, &uses[&home]) {
                continue;
            }
            let moved = uses.remove(&temporary).unwrap_or_default();
            moved.iter().for_each(|&(user, _)| rename(&mut statements[user], temporary, home));
            counts[home] += std::mem::take(&mut counts[temporary]);
            uses.entry(home).or_default().extend(moved);
        }
        // Copies of a buffer to itself may have come about, also before this one.
        let own = uses.entry(home).or_default();
        for &(user, _) in own.iter() {
            is_dropped[user] |=
                whole_copy(&statements[user], buffers) == Some([home; 2]) && user <= at;
        }
        counts[home] -= own.extract_if(.., |&mut (user, _)| is_dropped[user]).count();
        own.sort_unstable();
    }
    let mut is_dropped = is_dropped.into_iter();
    statements.retain(|_| is_dropped.next() == Some(false));
}

/// The source and the destination, if `statement` copies all of one buffer to another that is like it.
fn whole_copy(statement: &Statement<Kernel>, buffers: &[Buffer]) -> Option<[BufferId; 2]> {
    let Statement::Run(Kernel { sizes, target, value, reduction: None, .. }) = statement else {
        return None;
    };
    let source = value.as_place()?;
    let is_whole = |place: &Place| {
        let buffer = &buffers[place.buffer];
        place.jumps.is_empty()
            && place.layout == Layout::dense(sizes)
            && (buffer.dtype, buffer.length) == (target.dtype, sizes.iter().product())
    };
    (is_whole(source) && is_whole(target)).then_some([source.buffer, target.buffer])
}

/// Whether a temporary with the uses `own` can live in `home`, to which the statement at `copy` copies it.
fn can_move(
    statements: &[Statement<Kernel>],
    copy: usize,
    own: &[Use],
    home: BufferId,
    theirs: &[Use],
) -> bool {
    let (first, _) = own[0];
    let (last, _) = own[own.len() - 1];
    let starts_in_place =
        matches!(&statements[first], Statement::Run(kernel) if kernel.may_overwrite(home));
    let is_harmless = |&(at, writes): &Use| match at {
        _ if at < first || at == copy || at > last => true,
        _ if at == first => !writes && starts_in_place,
        // Both hold the same by then.
        _ => at > copy && !writes,
    };
    theirs.iter().all(is_harmless) && own.iter().all(|&(at, writes)| at < copy || !writes)
}

fn rename(statement: &mut Statement<Kernel>, old: BufferId, new: BufferId) {
    let renamed = |buffer: BufferId| if buffer == old { new } else { buffer };
    match statement {
        Statement::Run(kernel) => {
            *kernel = kernel.with_places(|place| Place { buffer: renamed(place.buffer), ..place });
        }
        Statement::Check { flag, .. } | Statement::Loop { flag, .. } => *flag = renamed(*flag),
        Statement::Branch { index, .. } => *index = renamed(*index),
    }
    statement.lists_mut().into_iter().flatten().for_each(|inner| rename(inner, old, new));
}
