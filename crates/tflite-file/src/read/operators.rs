//! An operator of a subgraph as an op.

use tensorkiln_ir::op::{Arity, FieldDef, FieldKind};
use tensorkiln_ir::tensor::{DType, Shape, Tensor};
use tensorkiln_ir::{At, Location, Op, OpId, OpState};
use tensorkiln_tfl as tfl;
use tensorkiln_tfl::builtin::{Opcode, Slot};

use super::graph::{Reader, Scope};
use super::{ReadError, options, tensors};
use crate::details::{self, OpDetails, if_any};
use crate::flatbuffer::{Result, Table, entry, unsupported};
use crate::schema::{operator, operator_code};
use crate::{INTERMEDIATES, versions};

impl<'a> Reader<'a> {
    pub(super) fn op(&mut self, scope: &mut Scope<'a>, stored: Table<'a>) -> Result<OpId> {
        match self.op_as(self.code(stored)?.1, scope, stored) {
            // A description takes what it does not know for a custom op.
            Err(ReadError::Unsupported(_)) if !self.is_strict() => {
                self.op_as(Opcode::Custom as i32, scope, stored)
            }
            op => op,
        }
    }

    /// Reads `stored` as an op with the code `number`.
    fn op_as(&mut self, number: i32, scope: &mut Scope<'a>, stored: Table<'a>) -> Result<OpId> {
        let (code, own_number) = self.code(stored)?;
        let (def, builtin, stored_options) = self.kind(number, stored)?;
        if self.is_strict() {
            options::check(def, builtin, stored)?;
        }
        let mut state = OpState::new(def);
        let mut inputs = self.spend(stored.list::<i32>(operator::INPUTS)?)?;
        let is_single = |field: &&FieldDef| field.kind == FieldKind::Operands(Arity::One);
        let is_old_reshape = def == tfl::Reshape::def() && inputs.len() == 1;
        inputs.resize(inputs.len().max(def.fields().iter().filter(is_single).count()), -1);
        state.operands =
            inputs.into_iter().map(|input| self.value(scope, input)).collect::<Result<_>>()?;
        // It is read in any case, since it may be where the flatbuffer ends.
        let new_shape = (def == tfl::Reshape::def()).then(|| options::new_shape(stored));
        if let Some(sizes) = new_shape.transpose()?.filter(|_| is_old_reshape) {
            let sizes = Tensor::vector(DType::I32, sizes.into_iter().map(i64::from).collect());
            let constant =
                self.ir.insert(At::End(scope.block), (tfl::DIALECT.constant)(sizes.into()));
            state.operands[1] = self.ir.result(constant);
        }
        state.attrs = options::attributes(def, builtin, stored_options)?;
        let passed = (def == tfl::If::def()).then(|| state.operands.split_off(1));
        for index in options::subgraphs(builtin, stored_options)? {
            match builtin.options.and_then(|(_, slots)| slots.first()) {
                Some(Slot::Function(name)) => state.attrs.set(name, self.initializer(index)?),
                _ => state.regions.push(self.region(index, passed.as_deref())?),
            }
        }
        if def == tfl::Custom::def() {
            let [start, size] = [operator::LARGE_OPTIONS_OFFSET, operator::LARGE_OPTIONS_SIZE]
                .map(|field| stored.number(field));
            let option = stored
                .bytes(operator::CUSTOM_OPTIONS)?
                .map_or_else(|| stored.span(start?, size?), Ok)?;
            let name = match own_number == number {
                true => code.text(operator_code::CUSTOM_CODE)?,
                false => format!("newer form of op code {own_number}"),
            };
            state.attrs.set("custom_code", name);
            state.attrs.set("custom_option", tfl::KernelOptions(option));
        }
        let tables = |field| {
            let indices = stored.list::<i32>(field)?.into_iter();
            let tables = indices.map(|index| entry(&scope.tensors, index, "tensor").copied());
            tables.collect::<Result<Vec<_>>>()
        };
        let outputs = tables(operator::OUTPUTS)?;
        let intermediates = tables(operator::INTERMEDIATES)?;
        if self.is_strict() {
            outputs.iter().copied().try_for_each(tensors::check_computed)?;
        }
        if !intermediates.is_empty() {
            let types = intermediates.iter().copied().map(tensors::ranked_type);
            state.attrs.set(INTERMEDIATES, types.collect::<Result<Vec<_>>>()?);
        }
        state.result_types =
            outputs.iter().map(|&output| tensors::stated_type(output)).collect::<Result<_>>()?;
        state.location =
            outputs.first().map_or(Ok(Location::UNKNOWN), |&output| tensors::location(output))?;
        let op = self.ir.insert(At::End(scope.block), state);
        if let Err(why) = def.check(&self.ir, op) {
            self.ir.erase(op);
            return unsupported(format!("a '{}' op that {why},", def.name()));
        }
        scope.values.extend(
            stored
                .list::<i32>(operator::OUTPUTS)?
                .into_iter()
                .zip(self.ir.results(op).iter().copied()),
        );
        self.infer_ranks(op);
        let mut details = op_details(stored, &outputs, &intermediates)?;
        let version = code.scalar(operator_code::VERSION)?.unwrap_or(1);
        // A description says what the ops need, whatever the file claims.
        let stated = self.stated_runtime.filter(|_| self.is_strict());
        versions::remember(&mut self.ir, op, version, stated, &mut details);
        details::set(&mut self.ir, op, details);
        Ok(op)
    }

    /// Infers the ranks that the file leaves open.
    fn infer_ranks(&mut self, op: OpId) {
        let ir = &mut self.ir;
        let open =
            ir.results(op).iter().any(|&result| ir.ty(result).shape() == Some(&Shape::UNRANKED));
        let inferred = if open { ir.infer_types(op).unwrap_or_default() } else { Vec::new() };
        for (result, ty) in ir.results(op).to_vec().into_iter().zip(inferred) {
            ir.set_type(result, ir.ty(result).unify(ty).unwrap_or(ir.ty(result)));
        }
    }
}

fn op_details(stored: Table, outputs: &[Table], intermediates: &[Table]) -> Result<OpDetails> {
    // The op's location has the name of its first result.
    let results = outputs.iter().enumerate().map(|(at, &tensor)| tensors::details(tensor, at > 0));
    let intermediates = intermediates.iter().map(|&tensor| tensors::details(tensor, true));
    let mutated = stored.list::<u8>(operator::MUTATED_INPUTS)?.into_iter().map(|flag| flag != 0);
    Ok(OpDetails {
        results: if_any(results.collect::<Result<_>>()?),
        intermediates: if_any(intermediates.collect::<Result<_>>()?),
        mutated_inputs: if_any(mutated.collect()),
        debug_index: stored.scalar(operator::DEBUG_INDEX)?.filter(|&index| index != -1),
        ..OpDetails::default()
    })
}
