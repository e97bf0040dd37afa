//! Functions that say which well-known operation they implement, and so can be one op of LiteRT's.

mod custom;
mod keras;
mod lstm_cell;
mod text;

use indexmap::IndexSet;
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::dialects::tensor::Cast;
use tensorkiln_ir::dialects::tf_type::FuncAttr;
use tensorkiln_ir::pass::{Anchor, Pass, PassOption};
use tensorkiln_ir::{At, Attr, Attrs, Diagnostic, Ir, Op, OpId, OpState, RegionId, Symbol, Type};

use super::known_branches::strictly_called;
use super::prelude::*;

const FUSE_TEXT: PassOption = PassOption::flag(
    "fuse-tftext",
    "Also turn TF.Text's tokenizer, n-grams and projection into custom ops",
);

/// Replaces the body of each function whose `tf._implements` or `tf.api_implements` names something
/// that LiteRT has one op for. It trusts that name, and leaves a function whose signature does not fit.
pub static FUSE_COMPOSITES: Pass = Pass::new(
    "tfl-prepare-composite-funcs-tf",
    Anchor::Module,
    "Replace the bodies of functions that implement an LSTM, a lookup or a custom op with that op",
    |ir, module, context| {
        let fuses_text = context.options.flag(FUSE_TEXT);
        Ok(ir.atomically(|ir| fuse_all(ir, module, &|it| it.fuse(fuses_text)))?)
    },
)
.with_options(&[FUSE_TEXT]);

/// Like [`FUSE_COMPOSITES`], for SSD's post-processing alone. Its exporter gives that function a body
/// which only returns zeros, so one that does not fit is an error.
pub static FUSE_DETECTION: Pass = Pass::new(
    "tfl-fuse-detection-post-process",
    Anchor::Module,
    "Replace the stand-in for SSD's post-processing with LiteRT's custom op",
    |ir, module, _| {
        let is_detection = |&function: &OpId| custom::detection_attrs(ir.attrs(function)).is_some();
        if Func::all_in(ir, module).iter().any(is_detection) {
            ir.atomically(|ir| fuse_all(ir, module, &|it| it.stand_in_for_detection()))?;
        }
        Ok(())
    },
);

const IMPLEMENTS: &str = "tf._implements";
const IMPLEMENTS_API: &str = "tf.api_implements";

/// The new results of a function, or `None` if it stays as it is. An error fails the pass.
type Fused = Result<Option<Vec<Value>>, Declined>;

/// A function that is getting a new body.
struct Composite<'r, 'a> {
    rw: &'r mut Rewriter<'a>,
    arguments: Vec<Value>,
    results: &'static [Type],
    attrs: Attrs,
    /// For `tfl.lstm`, which has a region without blocks.
    empty_region: RegionId,
}

fn fuse_all(
    ir: &mut Ir,
    module: OpId,
    fuse: &dyn Fn(&mut Composite<'_, '_>) -> Fused,
) -> Result<(), Diagnostic> {
    let fixed = strictly_called(ir, module);
    let need_states = keras::need_final_states(ir, module);
    let called: IndexSet<Symbol> =
        ir.walk(module).into_iter().filter_map(|op| ir.callee(op)).collect();
    for function in Func::all_in(ir, module) {
        let (attrs, Some(name)) = (ir.attrs(function).clone(), ir.symbol(function)) else {
            continue;
        };
        if !attrs.contains(IMPLEMENTS)
            && (!attrs.contains(IMPLEMENTS_API) || need_states.contains(&name))
        {
            continue;
        }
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

impl Composite<'_, '_> {
    fn fuse(&mut self, fuses_text: bool) -> Fused {
        let implements = self.attrs.attr(IMPLEMENTS).cloned();
        if let Some(FuncAttr { name, attrs }) = implements.as_ref().and_then(Attr::downcast) {
            return match name.as_str() {
                name if fuses_text && name.starts_with("tftext:") => self.text_op(name, attrs),
                custom::DETECTION => self.detection(attrs),
                "addons:MaxUnpooling2D" => Ok(self.max_unpooling(attrs)),
                name => self.fusable_op(name, attrs),
            };
        }
        let Some(implements) = implements.as_ref().and_then(Attr::as_str) else {
            return match self.attrs.get::<String>(IMPLEMENTS_API).unwrap_or_default() {
                api if api.starts_with("lstm_") => self.keras_lstm(false),
                api if api.starts_with("indy_lstm_") => self.keras_lstm(true),
                _ => Ok(None),
            };
        };
        let (name, modes) = implements.split_once(',').unwrap_or((implements, ""));
        let is_coupled = modes.split(',').any(|mode| mode == "CoupleInputForgetGates");
        match name {
            "embedding_matmul" => Ok(self.embedding()),
            "LSTMCellSimple" => self.lstm_cell(is_coupled, false),
            "LayerNormalizedLstmCellSimple" => self.lstm_cell(is_coupled, true),
            "non_max_suppression_padded_v2" => Ok(self.padded_suppression()),
            "addons:DenseImageWarp" => Ok(self.image_warp()),
            _ => Ok(None),
        }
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

    /// The sizes of `value`, if it has a rank.
    fn dims(&self, value: Value) -> Option<&'static [Dim]> {
        self.rw.ty(value).shape()?.dims().ok()
    }

    /// Makes `op` give the function's results.
    fn only_op(&mut self, op: impl Op) -> Vec<Value> {
        let op = self.rw.add_state(OpState::of(op).returning(self.results));
        self.rw.results(op).to_vec()
    }

    fn transposed(&mut self, x: Value) -> Result<Value, Declined> {
        let perm = build::ints(self.rw, [1, 0])?;
        self.rw.add(tf::Transpose { x, perm })
    }

    fn embedding(&mut self) -> Option<Vec<Value>> {
        let (&[value, lookup], [_]) = (&self.arguments[..], self.results) else { return None };
        self.attrs.set(IMPLEMENTS, Attr::from("embedding_lookup"));
        Some(self.only_op(tfl::EmbeddingLookup { lookup, value }))
    }

    /// The kernel takes no batch.
    fn padded_suppression(&mut self) -> Option<Vec<Value>> {
        let &[boxes, scores, max_output_size, iou_threshold, score_threshold] =
            self.arguments.first_chunk()?;
        let op = tfl::NonMaxSuppressionV4 {
            boxes,
            scores,
            max_output_size,
            iou_threshold,
            score_threshold,
        };
        (self.results.len() == 2 && self.dims(boxes)?.len() == 2).then(|| self.only_op(op))
    }
}

/// What both kinds of fused LSTM clip their cells to, as TensorFlow's converter has it.
const CELL_CLIP: f32 = 10.0;
