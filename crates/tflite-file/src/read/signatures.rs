//! The names under which a function takes and gives its tensors.

use flatbuffers::VOffsetT;
use tensorkiln_ir::OpId;
use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};

use super::graph::Reader;
use crate::details::{self, SignatureDetails, SignatureSide, port_name};
use crate::flatbuffer::{Result, Table, entry};
use crate::schema::{signature_def, sub_graph, tensor, tensor_map};

/// A signature, and its position in the file if that does not follow from its subgraph's.
#[derive(Clone, Copy)]
pub(super) struct Signature<'a> {
    pub(super) table: Table<'a>,
    pub(super) position: Option<i32>,
}

impl Reader<'_> {
    /// Names the ports of `function`, which was read from this `subgraph`.
    pub(super) fn name_ports(
        &mut self,
        function: OpId,
        subgraph: usize,
        signature: Option<Signature>,
    ) -> Result<()> {
        let graph = self.subgraphs[subgraph];
        let stored = signature.map(|signature| signature.table);
        let mut side = |ports, entries| self.side(graph, ports, stored.zip(Some(entries)));
        let (inputs, input_side) = side(sub_graph::INPUTS, signature_def::INPUTS)?;
        let (outputs, output_side) = side(sub_graph::OUTPUTS, signature_def::OUTPUTS)?;
        let text = |field| stored.map(|stored| stored.text(field)).transpose();
        Func::update_type(&mut self.ir, function);
        EntryPoint { signature: text(signature_def::SIGNATURE_KEY)?, inputs, outputs }
            .attach(&mut self.ir, function);
        let details = SignatureDetails {
            position: signature.and_then(|signature| signature.position),
            tag: text(signature_def::TAG)?.filter(|tag| !tag.is_empty()),
            inputs: input_side,
            outputs: output_side,
            subgraph: crate::metadata::is_in(&self.ir).then_some(subgraph as i32),
        };
        details::set(&mut self.ir, function, details);
        Ok(())
    }

    /// The inputs or the outputs of `graph`, and how a field of the `signature` lists them.
    fn side(
        &mut self,
        graph: Table,
        field: VOffsetT,
        signature: Option<(Table, VOffsetT)>,
    ) -> Result<(Vec<Port>, Option<SignatureSide>)> {
        let tensors = graph.tables(sub_graph::TENSORS)?;
        let indices = graph.list::<i32>(field)?;
        let mut named = vec![None; indices.len()];
        let mut entries = Vec::new();
        for item in signature.map_or(Ok(Vec::new()), |(table, field)| table.tables(field))? {
            let index = item.number::<i32>(tensor_map::TENSOR_INDEX)?;
            let name = item.text(tensor_map::NAME)?;
            // A tensor may be several ports, and a port may have several names.
            let mut places = (0..indices.len()).filter(|&at| indices[at] == index);
            let Some(at) = places.clone().find(|&at| named[at].is_none()).or(places.next()) else {
                self.cannot_write(format!(
                    "the signature's {name:?}, which its subgraph does not list"
                ));
                continue;
            };
            named[at].get_or_insert_with(|| name.clone());
            entries.push((name, at as i32));
        }
        let port = |(&index, name): (&i32, Option<String>)| {
            let tensor = port_name(&entry(&tensors, index, "tensor")?.text(tensor::NAME)?);
            let tensor = if tensor.is_empty() { format!("tensor_{index}") } else { tensor };
            Ok(Port { name: name.unwrap_or_else(|| tensor.clone()), tensor })
        };
        let ports = indices.iter().zip(named).map(port).collect::<Result<Vec<_>>>()?;
        let (names, positions): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        let is_plain = signature.is_none() || positions.iter().copied().eq(0..ports.len() as i32);
        let side = (!is_plain).then(|| SignatureSide {
            ports: Some(ports.iter().map(|port| port.name.clone()).collect()),
            names: Some(names),
            positions: Some(positions),
        });
        Ok((ports, side))
    }
}
