//! Replaces the body of a function that says which well-known operation it implements.

use indexmap::IndexSet;
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::dialects::tensor::Cast;
use tensorkiln_ir::{
    At, Attr, AttrValue, Attrs, Diagnostic, Ir, Op, OpId, OpState, RegionId, Symbol, Type,
};
use tfl::KernelOptions;

use super::prelude::*;

/// The attribute of a function that names what it implements.
pub const IMPLEMENTS: &str = "tf._implements";

/// The new results of a function, or `None` if it stays as it is. An error fails the pass.
pub type Fused = Result<Option<Vec<Value>>, Declined>;

/// A function that is getting a new body.
pub struct Composite<'r, 'a> {
    /// Adds ops to the new body.
    pub rw: &'r mut Rewriter<'a>,
    /// The arguments of the new body.
    pub arguments: Vec<Value>,
    /// The types that the function returned so far.
    pub results: &'static [Type],
    /// The attributes that the function gets with the new body.
    pub attrs: Attrs,
    /// For `tfl.lstm`, which has a region without blocks.
    pub empty_region: RegionId,
}

/// Gives each of `functions` in `module` the body that `fuse` builds for it, if any. After an error some
/// may have changed, so run it [atomically](Ir::atomically).
pub fn replace_bodies(
    ir: &mut Ir,
    module: OpId,
    functions: Vec<OpId>,
    fuse: &dyn Fn(&mut Composite<'_, '_>) -> Fused,
) -> Result<(), Diagnostic> {
    let fixed = strictly_called(ir, module);
    let called: IndexSet<Symbol> =
        ir.walk(module).into_iter().filter_map(|op| ir.callee(op)).collect();
    for function in functions {
        let Some(name) = ir.symbol(function) else { continue };
        let attrs = ir.attrs(function).clone();
        let (inputs, results) = Func::signature(ir, function);
        let (body, block) = ir.new_body(inputs);
        let location = ir.location(function).clone();
        let exit = ir.build(At::End(block), &location, Return { operands: Vec::new() }, &[]);
        let empty_region = ir.new_region();
        let fused = Rewriter::before(ir, exit, |rw| {
            let mut composite = Composite {
                arguments: rw.arguments(block).to_vec(),
                rw,
                results,
                attrs,
                empty_region,
            };
            let Some(mut values) = fuse(&mut composite)? else {
                return Ok(None);
            };
            require!(
                values.len() == results.len() || !called.contains(&name),
                "its callers take {} results",
                results.len()
            );
            if fixed.contains(&name) {
                values = composite.cast_to_results(values)?;
            }
            Ok(Some((values, composite.attrs)))
        });
        let fused =
            fused.map_err(|why| ir.error(function, format!("{name} cannot be fused: {why}")))?;
        let Some((values, mut attrs)) = fused else { continue };
        if values.len() != results.len() {
            attrs.remove("res_attrs");
        }
        ir.set_operands(exit, &values);
        let mut state = ir.state(function);
        state.regions = vec![body];
        state.attrs = attrs;
        let new = ir.insert(At::Before(function), state);
        Func::update_type(ir, new);
        ir.erase(function);
    }
    Ok(())
}

/// The functions whose callers need exactly the types that they have.
pub fn strictly_called(ir: &Ir, module: OpId) -> IndexSet<Symbol> {
    let is_strict = |&op: &OpId| !ir.is::<Func>(op) && !ir.def(op).is_in(&tf::DIALECT);
    ir.walk(module).into_iter().filter(is_strict).flat_map(|op| ir.symbols_named_by(op)).collect()
}

impl Composite<'_, '_> {
    /// Makes `op` give the function's results.
    pub fn only_op(&mut self, op: impl Op) -> Vec<Value> {
        let op = self.rw.add_state(OpState::of(op).returning(self.results));
        self.rw.results(op).to_vec()
    }

    /// Makes the custom op `code` give the function's results from its arguments.
    pub fn custom_op(&mut self, code: &str, custom_option: KernelOptions) -> Vec<Value> {
        let input = self.arguments.clone();
        self.only_op(tfl::Custom { input, custom_code: code.to_owned(), custom_option })
    }

    /// Like [`Self::custom_op`], and makes the function say that it implements `code`.
    pub fn renamed_custom_op(&mut self, code: &str, options: KernelOptions) -> Vec<Value> {
        self.attrs.set(IMPLEMENTS, Attr::from(code));
        self.custom_op(code, options)
    }

    /// Whether the function has so many arguments and results.
    pub fn has_arity(&self, arguments: usize, results: usize) -> bool {
        self.arguments.len() == arguments && self.results.len() == results
    }

    fn cast_to_results(&mut self, values: Vec<Value>) -> Result<Vec<Value>, Declined> {
        let cast = |(source, &wanted): (Value, &Type)| {
            let found = self.rw.ty(source);
            require!(
                found.unify(wanted).is_some(),
                "it would give {found}, but is called for {wanted}"
            );
            Ok(if found == wanted { source } else { self.rw.add_typed(Cast { source }, wanted) })
        };
        values.into_iter().zip(self.results).map(cast).collect()
    }
}

/// The options of a custom op. Declines if a kernel could not read one of the `entries`.
pub fn options<'a>(
    entries: impl IntoIterator<Item = (&'a str, Attr)>,
) -> Result<KernelOptions, Declined> {
    let (options, left_out) = KernelOptions::map(entries);
    require!(left_out.is_empty(), "a kernel cannot read its options {left_out:?}");
    Ok(options)
}

/// The entry `name` of `attrs`, which must be a `T`.
pub fn entry<'a, T: AttrValue>(attrs: &Attrs, name: &'a str) -> Result<(&'a str, Attr), Declined> {
    let lacks = || Declined::because(format!("it needs {} as '{name}'", T::description()));
    Ok((name, attrs.get::<T>(name).ok_or_else(lacks)?.into_attr()))
}
