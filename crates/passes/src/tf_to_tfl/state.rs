//! Variables, tables and random numbers.

use tensorkiln_ir::Type;
use tensorkiln_ir::tensor::Shape;

use super::prelude::*;

pub(super) fn rules() -> Vec<Rule> {
    let mut rules = rules![lower_handle, lower_read, lower_uniform, lower_normal];
    rules.extend(renames! {
        AssignVariableOp { resource, value } => tfl::AssignVariable { resource_id: resource, value };
        LookupTableImportV2 { table_handle, keys, values } => tfl::HashtableImport { hash_table: table_handle, keys, values };
        LookupTableFindV2 { table_handle, keys, default_value } =>
            tfl::HashtableFind { hash_table: table_handle, keys, default_value };
        Multinomial { logits, num_samples, seed, seed2 } => tfl::Multinomial { logits, num_samples, seed, seed2 };
    });
    rules
}

fn lower_handle(
    rw: &mut Rewriter,
    tf::VarHandleOp { container, shared_name }: tf::VarHandleOp,
) -> Rewrite {
    let ty = Type::tensor(Shape::of(&[]), rw.ty(rw.output()).element());
    let handle = rw.add_typed(tfl::VarHandle { container, shared_name }, ty);
    rw.replace(handle)
}

/// `ReadVariableOp` becomes `read_variable`. It needs a static size, since the kernel copies as many bytes as the
/// result's type has in the file.
fn lower_read(rw: &mut Rewriter, tf::ReadVariableOp { resource }: tf::ReadVariableOp) -> Rewrite {
    let ty = rw.ty(rw.output());
    require!(
        ty.dtype() != Some(DType::String),
        "LiteRT's variables cannot hold strings; pass them as an input and an output"
    );
    require!(
        ty.shape().is_some_and(|shape| shape.sizes().is_some()),
        "LiteRT's variables have a fixed shape; give this one its greatest, or pass it as an input and an output"
    );
    rw.replace_with(tfl::ReadVariable { resource_id: resource })
}

fn drawn_shape(rw: &mut Rewriter, shape: Value) -> Result<Value, Declined> {
    require!(check_root(rw)?[0].dtype() == DType::F32, "LiteRT draws only f32");
    build::narrow(rw, shape)
}

fn lower_uniform(
    rw: &mut Rewriter,
    tf::RandomUniform { shape, seed, seed2 }: tf::RandomUniform,
) -> Rewrite {
    let shape = drawn_shape(rw, shape)?;
    rw.replace_with(tfl::RandomUniform { shape, seed, seed2 })
}

fn lower_normal(rw: &mut Rewriter, op: tf::RandomStandardNormal) -> Rewrite {
    let shape = drawn_shape(rw, op.shape)?;
    rw.replace_with(tfl::RandomStandardNormal { shape, seed: op.seed, seed2: op.seed2 })
}
