//! The operators whose arguments are not simply the fields of their op.

use tensorkiln_aten as aten;
use tensorkiln_aten::declaration::{Ints, Real};
use tensorkiln_ir::tensor::{DType, Shape};
use tensorkiln_ir::{Diagnostic, Op, OpDef, OpState, Type, Value};

use crate::arguments::{Arguments, Given};
use crate::builder::scalar_type;
use crate::graph::{Importer, Output, Scope};
use crate::layout::storage_order;
use crate::schema::{Node, Size, TensorMeta};
use crate::storage::TensorId;

const CALL_EVAL: &str = "call model.eval() before you export it";

/// A converted model would drop other elements than PyTorch does, and its user has most likely forgotten a line.
pub(crate) fn refuse_dropout(arguments: &Arguments) -> Result<(), Diagnostic> {
    let is_positive = |name| arguments.literal(name).is_some_and(|Real(share)| share > 0.0);
    let is_training = arguments.literal("train") != Some(false);
    let has_flag = arguments.get("train").is_some();
    let is_between_layers =
        is_positive("dropout") && arguments.literal::<i64>("num_layers") > Some(1);
    if is_positive("dropout_p")
        || has_flag && is_training && (is_positive("p") || is_between_layers)
    {
        return Err(Diagnostic::unsupported(
            "the module is in training mode, in which dropout is random",
        )
        .help(CALL_EVAL));
    }
    Ok(())
}

impl<'g> Importer<'_, 'g> {
    /// Makes `arguments` fit the op. Gives what else the operator writes, besides its results.
    pub(crate) fn prepare(
        &mut self,
        scope: &mut Scope<'g>,
        node: &'g Node,
        def: &'static OpDef,
        arguments: &mut Arguments<'g>,
        outputs: &mut Vec<Output<'g>>,
    ) -> Result<Vec<(TensorId, Value)>, Diagnostic> {
        let is = |op: fn() -> &'static OpDef| def == op();
        let meta = scope.first_meta(node);
        if is(aten::BatchNorm::def) || is(aten::InstanceNorm::def) {
            return self.running_statistics(scope, arguments, outputs);
        } else if let Some(meta) = meta.filter(|_| is(aten::Squeeze::def)) {
            squeezed_axes(meta, arguments);
        } else if is(aten::AsStrided::def) {
            self.in_storage_order(meta, arguments)?;
        } else if is(aten::AsStridedScatter::def) && !meta.is_some_and(is_contiguous) {
            return Err(not_dense());
        } else if is(aten::Upsample::def) {
            scale_factors(meta, arguments)?;
        } else if let ([output], None) = (&mut outputs[..], arguments.get("weights"))
            && is(aten::Bincount::def)
        {
            // The exporter declares the type of the input.
            output.ty = output.ty.with_element(DType::I64);
        } else if node.target.contains("._embedding_bag")
            && arguments.literal("padding_idx") == Some(-1_i64)
        {
            // Here it stands for none, and not for the last row.
            arguments.take("padding_idx");
        } else if is(aten::Recurrent::def) {
            check_last_states(outputs)?;
            arguments.take("dropout");
            arguments.take("train");
        } else if is(aten::Rand::def) || is(aten::Randn::def) {
            self.size_of_like(arguments)?;
        } else if node.target.contains(".linalg_norm.") && arguments.get("ord").is_some() {
            vector_norm_order(meta, arguments)?;
        }
        Ok(Vec::new())
    }

    /// `rand_like(x)` is `rand(x.shape)`.
    fn size_of_like(&mut self, arguments: &mut Arguments<'g>) -> Result<(), Diagnostic> {
        let Some(x) = arguments.take("x") else { return Ok(()) };
        let x = self.value(&x)?;
        let ty = Type::tensor(Shape::of(&[self.b.ir.ty(x).term()?.rank()?]), DType::I64);
        arguments.set("size", Given::Number(self.b.add(aten::ShapeAsTensor { x }, ty)));
        Ok(())
    }

    /// `as_strided` looks at the storage, and not at the tensor.
    fn in_storage_order(
        &mut self,
        meta: Option<&TensorMeta>,
        arguments: &mut Arguments<'g>,
    ) -> Result<(), Diagnostic> {
        let (owner, layout) = self.tensors.owner(arguments.tensor("x").ok_or_else(not_dense)?);
        let order = layout.and_then(storage_order).ok_or_else(not_dense)?;
        let start = |meta: Option<&TensorMeta>| {
            meta.map(|meta| &meta.storage_offset).and_then(Size::fixed).ok_or_else(not_dense)
        };
        let offset =
            arguments.take("storage_offset").map_or_else(|| start(meta).map(Given::of), Ok)?;
        let offset = self.value(&offset)?;
        let other = self.b.int(start(layout)?);
        arguments.set(
            "storage_offset",
            Given::Number(
                self.b.add(aten::Sub { x: offset, other, alpha: None }, scalar_type(DType::I64)),
            ),
        );
        let x = self.tensors.read(&mut self.b, owner);
        let like = self.b.ir.ty(x).term()?;
        let permuted = like.transpose(&Vec::from_iter(order.iter().map(|&axis| axis as usize)))?;
        let op = self.b.insert(
            OpState::of(aten::Permute { x, dims: Ints(order) }).returning(&[Type::from(&permuted)]),
        );
        arguments.set("x", Given::Tensor(self.tensors.view(self.b.ir, owner, op, 0)));
        Ok(())
    }

    /// A norm that takes the statistics of its input also moves its running ones, in place or as two further results.
    fn running_statistics(
        &mut self,
        scope: &mut Scope<'g>,
        arguments: &mut Arguments<'g>,
        outputs: &mut Vec<Output<'g>>,
    ) -> Result<Vec<(TensorId, Value)>, Diagnostic> {
        let momentum = arguments.literal("momentum").unwrap_or(Real(0.1));
        arguments.take("momentum");
        let per_instance = arguments.literal("use_input_stats") == Some(true);
        let is_training = per_instance || arguments.literal("training") == Some(true);
        let further = outputs.split_off(outputs.len().min(3));
        let [Some(x), Some(mean), Some(variance)] =
            ["x", "running_mean", "running_var"].map(|name| arguments.tensor(name))
        else {
            return Ok(Vec::new());
        };
        let [x, running_mean, running_var] =
            [x, mean, variance].map(|tensor| self.tensors.read(&mut self.b, tensor));
        let mut next = vec![running_mean, running_var];
        if is_training {
            let note = "a norm is in training mode, so it takes the statistics of each input and not those that it has learned";
            self.notes.insert(format!("{note}. Unless that is meant, {CALL_EVAL}"));
            let moved =
                aten::RunningStatistics { x, running_mean, running_var, momentum, per_instance };
            let op = self.b.insert(OpState::of(moved).returning(&self.b.ir.types(&next)));
            next = self.b.ir.results(op).to_vec();
        }
        let writes = is_training && further.is_empty();
        for (output, &value) in further.into_iter().zip(&next) {
            self.bind(scope, output, value);
        }
        Ok([mean, variance].into_iter().zip(next).filter(|_| writes).collect())
    }
}

/// Names just the axes that `squeeze` drops. An open size stays, even if it turns out to be 1.
fn squeezed_axes(meta: &TensorMeta, arguments: &mut Arguments) {
    let rank = meta.sizes.len() as i64;
    let named = arguments.literal("dim").unwrap_or_else(|| Ints((0..rank).collect()));
    let is_unit =
        |&axis: &i64| rank > 0 && meta.sizes[axis.rem_euclid(rank) as usize].fixed() == Some(1);
    arguments.set("dim", Given::of(Vec::from_iter(named.iter().copied().filter(is_unit))));
}

fn is_contiguous(meta: &TensorMeta) -> bool {
    storage_order(meta).is_some_and(|order| order.is_sorted())
        && meta.storage_offset.fixed() == Some(0)
}

/// Joins the factors of the overloads of `upsample` that have an argument for each axis.
fn scale_factors(meta: Option<&TensorMeta>, arguments: &mut Arguments) -> Result<(), Diagnostic> {
    let factors = ["scales", "scales_d", "scales_h", "scales_w"].map(|name| arguments.take(name));
    let factors = Vec::from_iter(factors.into_iter().flatten());
    if factors.is_empty() {
        return Ok(());
    }
    if meta.map(|meta| meta.sizes.len()) != Some(factors.len() + 2) {
        return Err(Diagnostic::unsupported("only some of its axes have a factor"));
    }
    arguments.set("scale_factors", Given::Numbers(factors));
    Ok(())
}

fn check_last_states(outputs: &[Output]) -> Result<(), Diagnostic> {
    let mut states = outputs.iter().skip(1).filter_map(|state| state.meta);
    if states.any(|meta| meta.sizes.len() == 4) {
        let error = Diagnostic::invalid(
            "its last states were traced with an axis too many, as torch 2.9 does",
        );
        return Err(error.help("export it with a newer torch"));
    }
    Ok(())
}

/// `linalg.norm` along two axes is a matrix norm. Only that of Frobenius is also a vector norm.
fn vector_norm_order(
    meta: Option<&TensorMeta>,
    arguments: &mut Arguments,
) -> Result<(), Diagnostic> {
    let named = arguments.literal("dim").map(|dims: Ints| dims.len());
    let count = named.or(meta.map(|meta| meta.sizes.len()));
    if arguments.literal::<String>("ord").is_some_and(|order| order == "fro") {
        arguments.take("ord");
    } else if count != Some(1) {
        return Err(Diagnostic::unsupported(
            "of the norms of a matrix, only that of Frobenius is supported",
        ));
    }
    Ok(())
}

fn not_dense() -> Diagnostic {
    Diagnostic::unsupported("the layout of the storage is not known")
        .help("call contiguous() on the tensor first")
}
