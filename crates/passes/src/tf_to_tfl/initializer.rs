//! A SavedModel's session initializer, which LiteRT runs through `CALL_ONCE`, and the tables that it fills.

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
pub(crate) static CALL_INITIALIZER: Pass = Pass::new(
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
