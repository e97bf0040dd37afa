//! Calls any stage of a conversion through the interface that the source has.

use tensorkiln_ir::dialects::func::{Func, Port};
use tensorkiln_ir::layout::Permutation;
use tensorkiln_ir::tensor::{self, DType, Shape, Tensor, Term};
use tensorkiln_ir::{Diagnostic, Interpreter, Ir, OpId, Symbol, Type};
use tensorkiln_passes::quantize_tfl::LiteRt;
use tensorkiln_passes::to_tfl::ChannelsLast;
use tensorkiln_quantize::Detections;

use crate::{GraphSummary, TensorSummary};

/// One call of a signature. Here and in results, quantized tensors are the numbers that they stand for.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) signature: usize,
    pub(super) inputs: Vec<Tensor>,
}

/// The outputs of each call.
pub(super) type Results = Vec<Vec<Tensor>>;

/// A program that is ready to interpret.
pub(super) struct Program {
    pub(super) ir: Ir,
    /// In the order of the source's.
    pub(super) signatures: Vec<Signature>,
}

pub(super) struct Signature {
    pub(super) function: OpId,
    pub(super) interface: GraphSummary,
    inputs: Vec<Link>,
    outputs: Vec<Link>,
}

/// Where an input or output of the source is found.
struct Link {
    position: usize,
    /// How it has been transposed, if it has.
    moved: Option<Permutation>,
}

impl Program {
    /// A program with its own interface.
    pub(super) fn new(ir: Ir) -> Self {
        let signature = |function| {
            let interface = GraphSummary::of(&ir, function);
            let [inputs, outputs] = [&interface.inputs, &interface.outputs].map(|ports| {
                (0..ports.len()).map(|position| Link { position, moved: None }).collect()
            });
            Signature { function, interface, inputs, outputs }
        };
        Self { signatures: Func::all_public(&ir).into_iter().map(signature).collect(), ir }
    }

    /// A program with the interface of `source`, but for the tensors that have their `channels_last`.
    pub(super) fn like(
        source: &Self,
        ir: Ir,
        channels_last: &[String],
    ) -> Result<Self, Diagnostic> {
        let own = Self::new(ir);
        let signature = |(at, wanted): (usize, &Signature)| {
            let lacks = |what| Diagnostic::invalid(format!("{what} {}", source.label(at)));
            let key = &wanted.interface.signature;
            let mut all = own.signatures.iter();
            let found =
                (all.clone().find(|entry| key.is_some() && entry.interface.signature == *key))
                    .or_else(|| all.find(|entry| own.symbol(entry) == source.symbol(wanted)))
                    .or(own.signatures.get(at))
                    .ok_or_else(|| lacks("it lacks"))?;
            let theirs = &wanted.interface;
            let ours = &found.interface;
            Ok(Signature {
                function: found.function,
                interface: ours.clone(),
                inputs: links(&theirs.inputs, &ours.inputs, channels_last)
                    .ok_or_else(|| lacks("it has other inputs for"))?,
                outputs: links(&theirs.outputs, &ours.outputs, channels_last)
                    .ok_or_else(|| lacks("it has other outputs for"))?,
            })
        };
        let signatures = source.signatures.iter().enumerate().map(signature);
        Ok(Self { signatures: signatures.collect::<Result<_, Diagnostic>>()?, ir: own.ir })
    }

    /// Reverses each transposition, for when this is the source and the program that it is [`like`](Self::like) is
    /// the converted one.
    pub(super) fn with_layouts_inverted(mut self) -> Self {
        for signature in &mut self.signatures {
            for link in signature.inputs.iter_mut().chain(&mut signature.outputs) {
                link.moved = link.moved.as_ref().map(Permutation::inverse);
            }
        }
        self
    }

    pub(super) fn symbol(&self, signature: &Signature) -> &'static str {
        self.ir.symbol(signature.function).map_or("", Symbol::as_str)
    }

    /// The outputs of a signature that list detections.
    pub(super) fn detections(&self, signature: usize) -> Option<Detections> {
        let Signature { function, outputs, .. } = &self.signatures[signature];
        let is_in_order = outputs.iter().enumerate().all(|(at, link)| link.position == at);
        Detections::of(&self.ir, &LiteRt, *function).filter(|_| is_in_order)
    }

    /// What messages call a signature.
    pub(super) fn label(&self, signature: usize) -> String {
        let signature = &self.signatures[signature];
        match &signature.interface.signature {
            Some(key) => format!("signature {key:?}"),
            None => format!("function {:?}", self.symbol(signature)),
        }
    }

    /// Makes `calls` in order on `interpreter`, so that each sees the state that the last one left.
    pub(super) fn run(
        &self,
        interpreter: &mut Interpreter<'_>,
        calls: &[Call],
    ) -> Result<Results, Diagnostic> {
        let run = |call: &Call| {
            let signature = &self.signatures[call.signature];
            let error = |error: tensor::Error| self.ir.error(signature.function, error);
            let stored = signature.stored(&call.inputs).map_err(error)?;
            let outputs = interpreter.run(self.symbol(signature), &stored)?;
            signature.results(&outputs).map_err(error)
        };
        calls.iter().map(run).collect()
    }
}

impl Signature {
    /// The source's `inputs` in this function's order and layout.
    pub(super) fn arguments(&self, inputs: &[Tensor]) -> tensor::Result<Vec<Tensor>> {
        let mut arguments = inputs.to_vec();
        for (link, input) in self.inputs.iter().zip(inputs) {
            arguments[link.position] = reordered(input.clone().into(), link.moved.clone())?;
        }
        Ok(arguments)
    }

    /// The same in the element types that it stores.
    pub(super) fn stored(&self, inputs: &[Tensor]) -> tensor::Result<Vec<Tensor>> {
        let numbers = self.arguments(inputs)?.into_iter().zip(&self.interface.inputs);
        let store = |numbers: Term, ty: Type| match ty.quantization() {
            // A target may give a scale to an input that is a plain integer in the source.
            Some(_) if numbers.dtype().is_integer() => ty.quantize(numbers.convert(DType::F32)?),
            _ => ty.quantize(numbers),
        };
        numbers.map(|(numbers, port)| known(&store(numbers.into(), port.ty)?)).collect()
    }

    /// This function's `outputs` as the source gives them.
    pub(super) fn results(&self, outputs: &[Tensor]) -> tensor::Result<Vec<Tensor>> {
        let result = |link: &Link| {
            let ty = self.interface.outputs[link.position].ty;
            reordered(
                ty.dequantize(outputs[link.position].clone().into())?,
                link.moved.as_ref().map(Permutation::inverse),
            )
        };
        self.outputs.iter().map(result).collect()
    }

    /// Its outputs, in the order of the source's.
    pub(super) fn outputs(&self) -> impl Iterator<Item = &TensorSummary> {
        self.outputs.iter().map(|link| &self.interface.outputs[link.position])
    }

    /// The shape that this function needs for an input of the source, in the source's layout.
    pub(super) fn input_shape(&self, input: usize) -> Shape {
        let Link { position, moved } = &self.inputs[input];
        let ty = self.interface.inputs[*position].ty;
        let ty = moved.as_ref().and_then(|by| by.inverse().apply_to_type(ty)).unwrap_or(ty);
        ty.shape().cloned().unwrap_or(Shape::UNRANKED)
    }
}

/// Applications find tensors by name, so names come before positions.
fn links(
    wanted: &[TensorSummary],
    found: &[TensorSummary],
    channels_last: &[String],
) -> Option<Vec<Link>> {
    let only_namesake = |port: &TensorSummary| {
        let mut namesakes = (0..found.len()).filter(|&at| found[at].name == port.name);
        namesakes.next().filter(|_| namesakes.next().is_none())
    };
    let by_name: Option<Vec<_>> = wanted.iter().map(only_namesake).collect();
    let positions = by_name.unwrap_or_else(|| (0..wanted.len()).collect());
    let link = |(position, own): (usize, &TensorSummary)| {
        let TensorSummary { name, ty } = &found[position];
        let is_moved =
            channels_last.iter().any(|listed| Port::short_name(listed) == Port::short_name(name));
        let rank = [ty, &own.ty].into_iter().find_map(|ty| ty.shape()?.rank());
        let moved = rank.filter(|_| is_moved).and_then(ChannelsLast::order);
        Link { position, moved }
    };
    (wanted.len() == found.len()).then(|| positions.into_iter().zip(wanted).map(link).collect())
}

fn reordered(term: Term, by: Option<Permutation>) -> tensor::Result<Tensor> {
    known(&by.map_or(Ok(term.clone()), |by| term.transpose(by.axes()))?)
}

fn known(term: &Term) -> tensor::Result<Tensor> {
    Ok(term.tensor()?.computed())
}

/// The numbers that the `stored` elements of a `ty` stand for.
pub(super) fn numbers(ty: Type, stored: &Tensor) -> Tensor {
    ty.dequantize(stored.clone().into())
        .and_then(|term| known(&term))
        .unwrap_or_else(|_| stored.clone())
}
