//! TensorFlow's shape inference, which also looks into the programs that ops hold.

use std::collections::BTreeMap;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::tensor::{Dim, Shape};
use tensorkiln_ir::{Diagnostic, Ir, OpId, Symbol, SymbolTable, Type, text};
use tensorkiln_passes::xla_call_module::{MAIN, Program};
use tensorkiln_tf_dialect::{self as tf, passes::infer_as_tensorflow};

const MAX_ITERATIONS: PassOption =
    PassOption::integer("max-iterations", "How many rounds may pass until nothing changes (10)");
const DEFAULT_ROUNDS: i64 = 10;
const INPUT_SHAPES: PassOption =
    PassOption::text("input-arg-shapes", "The shapes of the arguments of `@main`, as in `1,?,3:4`");
const PROPAGATE: PassOption = PassOption::flag(
    "enable-stablehlo-propagation",
    "Store the refined program in each `XlaCallModule` whose results it refines",
);

/// Refines types with [TensorFlow's assumptions](infer_as_tensorflow). Conversions use
/// [the pass without them](tf::passes::SHAPE_INFERENCE).
pub static SHAPE_INFERENCE: Pass = Pass::new(
    "tf-shape-inference",
    Anchor::Module,
    "Refine the types of values and functions, assuming that loops, lists and variables keep their \
    shapes and that only the module calls the functions that it names",
    |ir, module, context| ir.atomically(|ir| run(ir, module, context)),
)
.with_options(&[MAX_ITERATIONS, INPUT_SHAPES, PROPAGATE]);

fn run(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    if let Some(shapes) = context.options.text(INPUT_SHAPES).filter(|text| !text.is_empty()) {
        set_input_shapes(ir, module, shapes)?;
    }
    let rounds = context.options.integer(MAX_ITERATIONS).unwrap_or(DEFAULT_ROUNDS);
    let mut cache = BTreeMap::<OpId, Inferred>::new();
    infer_as_tensorflow(ir, module, rounds, &mut |ir, op| {
        let operands = ir.types(ir.operands(op));
        if cache.get(&op).is_none_or(|inferred| inferred.operands != operands) {
            cache.insert(op, Inferred::of(ir, op, operands)?);
        }
        Some(cache[&op].results.clone()).filter(|types| types.len() == ir.results(op).len())
    })?;
    for (op, inferred) in cache.into_iter().filter(|_| context.options.flag(PROPAGATE)) {
        if let Some(program) = inferred.refined {
            let cannot =
                |why: Diagnostic| why.context("cannot store its refined program").of(ir, op);
            let bytes = program.write().map_err(cannot)?;
            ir.attrs_mut(op).set("module", bytes);
        }
    }
    Ok(())
}

/// The result types of an op's embedded program, for given operand types.
struct Inferred {
    operands: Vec<Type>,
    results: Vec<Type>,
    /// The program for those operands, if its results say more than they did.
    refined: Option<Program>,
}

impl Inferred {
    fn of(ir: &Ir, op: OpId, operands: Vec<Type>) -> Option<Self> {
        if ir.name(op) == "tf._XlaHostComputeMlir" {
            let results =
                host_results(&ir.attrs(op).get::<String>("host_mlir_module")?, &operands)?;
            return Some(Self { operands, results, refined: None });
        }
        let mut program = Program::read(&ir.get::<tf::XlaCallModule>(op)?.module).ok()?;
        let (_, declared) = program.signature();
        // What it declares holds even if it cannot be refined.
        let is_refined = program.refine(&operands).is_ok() && program.signature().1 != declared;
        let results = if is_refined { program.signature().1 } else { declared };
        let tensors = results.iter().copied().filter(|ty| ty.shape().is_some());
        Some(Self { operands, results: tensors.collect(), refined: is_refined.then_some(program) })
    }
}

/// The results of the function that the host runs, which `source` holds as text.
fn host_results(source: &str, operands: &[Type]) -> Option<Vec<Type>> {
    let mut host =
        text::parse(&crate::register(tensorkiln_passes::registry()), "host_mlir_module", source)
            .ok()?;
    let root = host.root();
    let function = SymbolTable::of(&host, root).lookup(Symbol::new("host_func"))?;
    refine_arguments(&mut host, function, operands)?;
    infer_as_tensorflow(&mut host, root, DEFAULT_ROUNDS, &mut |_, _| None).ok()?;
    Some(Func::signature(&host, function).1.to_vec())
}

/// `None`, with nothing changed, if the arguments cannot have the types `given`.
fn refine_arguments(ir: &mut Ir, function: OpId, given: &[Type]) -> Option<()> {
    let arguments = ir.arguments(ir.body(function)?).to_vec();
    for (&argument, ty) in arguments.iter().zip(Type::unify_all(&ir.types(&arguments), given)?) {
        let is_returned = |ir: &Ir, user| {
            ir.only_block(function).and_then(|block| ir.last_op(block)) == Some(user)
        };
        if ty != ir.ty(argument) {
            ir.refine_type(argument, ty, &tf::DIALECT, |ir, used| {
                ir.accepts_refinement(used) || is_returned(ir, used.user)
            });
        }
    }
    Func::update_type(ir, function);
    Some(())
}

fn set_input_shapes(ir: &mut Ir, module: OpId, text: &str) -> Result<(), Diagnostic> {
    let shapes: Option<Vec<Shape>> = text.split(':').map(parse_shape).collect();
    let advice = "write sizes or ? with commas between, and a colon between shapes";
    let shapes = shapes.ok_or_else(|| {
        Diagnostic::options(format!("gets the input shapes {text:?}")).help(advice).of(ir, module)
    })?;
    let main = SymbolTable::of(ir, module).lookup(Symbol::new(MAIN));
    let main = main.ok_or_else(|| {
        Diagnostic::options("has no function @main to take the input shapes").of(ir, module)
    })?;
    let (declared, _) = Func::signature(ir, main);
    let given =
        shapes.iter().zip(declared).map(|(shape, ty)| Type::tensor(shape.clone(), ty.element()));
    let is_done = shapes.len() == declared.len()
        && refine_arguments(ir, main, &Vec::from_iter(given)).is_some();
    is_done.then_some(()).ok_or_else(|| {
        Diagnostic::options(format!("takes {declared:?}, not the shapes {shapes:?}")).of(ir, main)
    })
}

fn parse_shape(text: &str) -> Option<Shape> {
    let size = |size: &str| {
        if size == "?" { Some(-1) } else { size.parse().ok().filter(|&size| size >= -1) }
    };
    let sizes = text.split(',').map(str::trim).filter(|size| !size.is_empty()).map(size);
    Some(Shape::new(sizes.collect::<Option<Vec<i64>>>()?.into_iter().map(Dim::from_signed)))
}
