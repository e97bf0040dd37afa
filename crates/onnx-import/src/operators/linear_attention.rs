//! Linear attention, with the gated and delta update rules.

use tensorkiln_ir::string_enum;

use super::Reader::Any;
use super::prelude::*;
use crate::binding::Binding;
use crate::graph::Importer;
use crate::scans::scan;

pub(super) const TABLE: Table = &[(STANDARD, "LinearAttention", Any(linear))];

string_enum! {
    enum UpdateRule { Linear = "linear", Gated = "gated", Delta = "delta", GatedDelta = "gated_delta" }
}

/// A scan over the positions, whose state is a matrix for each head.
fn linear(importer: &mut Importer, node: &mut Node) -> Result<Vec<Binding>> {
    use UpdateRule::*;
    let b = &mut importer.b;
    let heads = node.count("q_num_heads")?;
    let groups = node.count("kv_num_heads")?;
    let states = node.attr::<i64>("v_num_heads")?.filter(|&count| count != 0).unwrap_or(groups);
    let rule = node.attr_or("update_rule", GatedDelta)?;
    let [query, key, value] = node.required(0)?;
    let decay = matches!(rule, Gated | GatedDelta).then(|| node.input(4)).transpose()?;
    let beta = matches!(rule, Delta | GatedDelta).then(|| node.input(5)).transpose()?;
    let rates = beta.map(|beta| b.known_size(beta, 2)).transpose()?.unwrap_or(0);
    let mut sequences = Vec::new();
    for (x, heads) in [
        (Some(query), heads),
        (Some(key), groups),
        (Some(value), states),
        (decay, states),
        (beta, rates),
    ] {
        let Some(x) = x.map(|x| b.cast(x, DType::F32)).transpose()? else { continue };
        let split = b.add(onnx::SplitHeads { x, heads })?;
        sequences.push(b.transpose(split, &[2, 0, 1, 3])?);
    }
    let depths = [b.known_size(sequences[1], 3)?, b.known_size(sequences[2], 3)?];
    let scale = node
        .attr("scale")?
        .filter(|&scale| scale != 0.0)
        .unwrap_or((depths[0] as f64).sqrt().recip());
    let past = node.optional(3)?;
    let first = match past {
        Some(past) => b.cast(past, DType::F32)?,
        None => {
            let inputs = vec![b.size(query, 0)?, b.ints(&[states, depths[0], depths[1]])];
            let shape = b.add(onnx::Concat { inputs, axis: 0 })?;
            b.filled(shape, DType::F32, 0.0)?
        }
    };
    let shows_states = node.outputs > 2;
    let results =
        scan(importer, vec![Binding::Tensor(first)], &sequences, |importer, state, rows| {
            let decay = decay.map(|_| rows[3]);
            let beta = beta.and(rows.last().copied());
            let step = onnx::LinearAttentionStep {
                state: state[0].tensor()?,
                query: rows[0],
                key: rows[1],
                value: rows[2],
                decay,
                beta,
            };
            let [state, output] = importer.b.add_all(step)?;
            Ok([state, output]
                .into_iter()
                .chain(shows_states.then_some(state))
                .map(Binding::Tensor)
                .collect())
        })?;
    let b = &mut importer.b;
    let x = b.transpose(results[1].tensor()?, &[1, 2, 0, 3])?;
    let joined = b.add(onnx::JoinHeads { x })?;
    let output = b.times(joined, scale)?;
    let mut outputs = vec![b.cast(output, b.dtype(query))?];
    let all_states = results.get(2).map(|all| b.move_axis(all.tensor()?, 0, 1)).transpose()?;
    for state in [results[0].tensor()?].into_iter().chain(all_states) {
        outputs.push(b.cast(state, b.dtype(past.unwrap_or(query)))?);
    }
    Ok(outputs.into_iter().map(Binding::Tensor).collect())
}
