//! Variables, tables and random numbers.

use indexmap::IndexSet;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::tf_type::TfType;
use tensorkiln_ir::interfaces::Access;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::{At, Ir, Location, OpId, Type};

use super::prelude::*;

/// LiteRT numbers variables from 0, and keeps them in one map with the tables.
const FIRST_TABLE: i32 = 1 << 30;

/// Numbers the tables, and has each signature that uses state call the initializer once.
pub static CALL_INITIALIZER: Pass = Pass::new(
    "tfl-call-initializer",
    Anchor::Module,
    "Have signatures call the session initializer once",
    call_initializer,
);

fn call_initializer(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let Some(session_init_function) =
        tf::saved_model::initializer(ir, module).and_then(|function| ir.symbol(function))
    else {
        return Ok(());
    };
    // A linked `.tflite` file has numbered its own.
    let taken = ir.walk(module).into_iter().filter_map(|op| ir.get::<tfl::Hashtable>(op));
    let first_table =
        taken.map(|table| table.table_id.saturating_add(1)).fold(FIRST_TABLE, i32::max);
    let mut tables = IndexSet::new();
    for op in ir.walk(module) {
        if ir.is::<tf::saved_model::SessionInitializer>(op) {
            ir.erase(op);
        } else if ir.is::<tf::HashTableV2>(op) {
            let table_id =
                first_table.saturating_add(tables.insert_full(ir.resource_name(op)).0 as i32);
            let ty = Type::tensor(Shape::of(&[1]), Type::dialect(TfType::Resource(Vec::new())));
            let table = tfl::Hashtable {
                table_id,
                key_dtype: DType::String.into(),
                value_dtype: DType::I64.into(),
            };
            let table = ir.build(At::Before(op), &ir.location(op).clone(), table, &[ty]);
            ir.replace_op(op, &[ir.result(table)]);
        }
    }
    let has_state = |function: &OpId| {
        ir.walk(*function).into_iter().any(|op| ir.def(op).get::<Access>().is_some())
    };
    for body in Func::all_public(ir)
        .into_iter()
        .filter(has_state)
        .filter_map(|function| ir.body(function))
        .collect::<Vec<_>>()
    {
        ir.build(
            At::Start(body),
            &Location::UNKNOWN,
            tfl::CallOnce { session_init_function: tfl::FunctionName(session_init_function) },
            &[],
        );
    }
    Ok(())
}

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
