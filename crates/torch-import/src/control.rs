//! Higher-order operators: branches, loops, scans, and the wrappers that only set a mode.

use tensorkiln_aten as aten;
use tensorkiln_ir::tensor::{DType, Dim, Shape};
use tensorkiln_ir::{At, Diagnostic, OpState, RegionId, Type, Value};
use tensorkiln_nn as nn;

use crate::arguments::Given;
use crate::graph::{Binding, Importer, Output, Scope};
use crate::schema::{Argument, Graph, Node, Size};

#[derive(Clone, Copy)]
enum Kind {
    Cond,
    While,
    Scan,
    Map,
    /// It runs its graph once. The declared types show what autocast does, and gradients do not matter.
    Wrapper,
}

fn kind(target: &str) -> Option<Kind> {
    Some(match target.strip_prefix("torch.ops.higher_order.")? {
        "cond" => Kind::Cond,
        "while_loop" => Kind::While,
        "scan" => Kind::Scan,
        "map_impl" => Kind::Map,
        "wrap_with_set_grad_enabled" | "wrap_with_autocast" | "invoke_subgraph" => Kind::Wrapper,
        _ => return None,
    })
}

pub(crate) fn is_known(target: &str) -> bool {
    kind(target).is_some()
}

fn malformed() -> Diagnostic {
    Diagnostic::invalid("its graphs do not fit its operands and results")
}

impl<'g> Importer<'_, 'g> {
    pub(crate) fn higher_order(
        &mut self,
        scope: &mut Scope<'g>,
        node: &'g Node,
    ) -> Result<(), Diagnostic> {
        let mut graphs = Vec::new();
        // The operands that precede the graphs, and each list of those that follow.
        let mut leading = Vec::new();
        let mut lists = Vec::new();
        for input in &node.inputs {
            if let Argument::AsGraph(inner) = &input.arg {
                graphs.push(&inner.graph);
                continue;
            }
            let list = match self.given(scope, &input.arg)? {
                Some(Given::Tensors(tensors)) => {
                    tensors.into_iter().flatten().map(Given::Tensor).collect()
                }
                Some(Given::Numbers(numbers)) => numbers,
                Some(Given::Literal(label)) if label.as_str().is_some() => continue,
                other => Vec::from_iter(other),
            };
            if graphs.is_empty() { leading.extend(list) } else { lists.push(list) }
        }
        let outputs = self.outputs(scope.graph, &node.outputs)?;
        let types = Vec::from_iter(outputs.iter().map(|output| output.ty));
        let op = match (kind(&node.target), &graphs[..], &lists[..]) {
            (Some(Kind::Wrapper), [graph], _) => {
                return self.inline(scope, graph, lists.concat(), &outputs);
            }
            (Some(Kind::Cond), [then, otherwise], _) => {
                let condition = self.value(leading.first().ok_or_else(malformed)?)?;
                let operands = self.values(&lists.concat())?;
                let then_region = self.region(then, &[], &operands, Some(&types))?;
                let else_region = self.region(otherwise, &[], &operands, Some(&types))?;
                let condition = self.b.cast(condition, DType::Bool)?;
                OpState::of(nn::If { condition, then_region, else_region })
            }
            (Some(Kind::While), [condition, body], [carried, others @ ..])
                if carried.len() == types.len() =>
            {
                let carried = self.values(carried)?;
                let others = self.values(&others.concat())?;
                let condition = self.region(condition, &types, &others, None)?;
                OpState::of(nn::While {
                    carried,
                    condition,
                    body: self.region(body, &types, &others, Some(&types))?,
                })
            }
            (Some(Kind::Scan), [body], [carried, sequences, others @ ..]) => {
                self.scan(scope, body, [carried, sequences, &others.concat()], &outputs)?
            }
            (Some(Kind::Map), [body], [sequences, others @ ..]) => {
                self.scan(scope, body, [&[], sequences, &others.concat()], &outputs)?
            }
            _ => return Err(malformed()),
        };
        let op = self.b.insert(op.returning(&types));
        for (output, value) in outputs.into_iter().zip(self.b.ir.results(op).to_vec()) {
            self.bind(scope, output, value);
        }
        Ok(())
    }

    fn values(&mut self, operands: &[Given]) -> Result<Vec<Value>, Diagnostic> {
        operands.iter().map(|operand| self.value(operand)).collect()
    }

    /// Reads `graph` as a part of the one around it, whose tensors it may write to.
    fn inline(
        &mut self,
        outer: &mut Scope<'g>,
        graph: &'g Graph,
        operands: Vec<Given>,
        outputs: &[Output<'g>],
    ) -> Result<(), Diagnostic> {
        let mut scope = Scope::new(graph);
        let inputs = self.outputs(graph, &graph.inputs)?;
        if inputs.len() != operands.len() {
            return Err(malformed());
        }
        for (input, operand) in inputs.iter().zip(operands) {
            let binding = if let Given::Tensor(tensor) = operand {
                Binding::Tensor(tensor)
            } else {
                Binding::Number(self.value(&operand)?)
            };
            scope.names.insert(input.name, binding);
        }
        self.run(&mut scope)?;
        let results = Vec::from_iter(graph.outputs.iter().flat_map(Argument::names));
        if results.len() < outputs.len() {
            return Err(malformed());
        }
        for (output, result) in outputs.iter().zip(results) {
            outer.names.insert(output.name, scope.get(result)?);
        }
        Ok(())
    }

    /// Reads `graph` as a region that takes `arguments`. Its further inputs are `others`, from outside.
    fn region(
        &mut self,
        graph: &'g Graph,
        arguments: &[Type],
        others: &[Value],
        results: Option<&[Type]>,
    ) -> Result<RegionId, Diagnostic> {
        let (region, block) = self.b.ir.new_body(arguments);
        let mut scope = Scope::new(graph);
        let inputs = self.outputs(graph, &graph.inputs)?;
        let operands = [self.b.ir.arguments(block), others].concat();
        if inputs.len() != operands.len() {
            return Err(malformed());
        }
        for (input, operand) in inputs.into_iter().zip(operands) {
            if let Binding::Tensor(tensor) = self.bind(&mut scope, input, operand) {
                self.tensors.seal(tensor, "an operand of a branch or a loop");
            }
        }
        let outer = std::mem::replace(&mut self.b.block, block);
        let location = self.b.location.clone();
        self.run(&mut scope)?;
        let mut operands = Vec::new();
        for output in &graph.outputs {
            if let Some(given) = self.given(&scope, output)? {
                operands.push(self.value(&given)?);
            }
        }
        let fits =
            |expected: &[Type]| Type::unify_all(expected, &self.b.ir.types(&operands)).is_some();
        if !results.map_or(operands.len() == 1, fits) {
            return Err(malformed());
        }
        self.b.location = location;
        self.b.ir.build(At::End(block), &self.b.location, nn::Yield { operands }, &[]);
        self.b.block = outer;
        Ok(region)
    }

    fn scan(
        &mut self,
        scope: &Scope<'g>,
        graph: &'g Graph,
        operands: [&[Given]; 3],
        outputs: &[Output<'g>],
    ) -> Result<OpState, Diagnostic> {
        let carried = self.values(operands[0])?;
        let sequences = self.values(operands[1])?;
        let others = self.values(operands[2])?;
        let row = |ty: Type| {
            let dims =
                ty.shape().and_then(|shape| shape.dims().ok()?.get(1..)).ok_or_else(malformed)?;
            Ok::<_, Diagnostic>(Type::tensor(Shape::new(dims.iter().copied()), ty.element()))
        };
        let (last, stacked) = outputs.split_at_checked(carried.len()).ok_or_else(malformed)?;
        let state = Vec::from_iter(last.iter().map(|output| output.ty));
        let given = sequences
            .iter()
            .map(|&sequence| row(self.b.ir.ty(sequence)))
            .collect::<Result<Vec<_>, _>>()?;
        let made = stacked.iter().map(|output| row(output.ty)).collect::<Result<Vec<_>, _>>()?;
        let body = self.region(
            graph,
            &[state.clone(), given].concat(),
            &others,
            Some(&[state, made.clone()].concat()),
        )?;
        let mut rows_like = Vec::new();
        for (output, ty) in stacked.iter().zip(made) {
            let declared = output.meta.map_or(&[][..], |meta| &meta.sizes[1..]);
            let like = ty.term()?;
            let sizes = declared
                .iter()
                .zip(like.dims()?)
                .map(|(size, &dim)| self.computed(scope, size, dim));
            let sizes = sizes.collect::<Result<_, _>>()?;
            let size = self.b.list(sizes);
            rows_like.push(self.b.add(aten::Full { size, fill_value: None }, ty));
        }
        Ok(OpState::of(nn::Scan { carried, sequences, rows_like, reverse: false, body }))
    }

    /// A size as a scalar. An open one is read from a tensor whose size has the same expression.
    fn computed(&mut self, scope: &Scope<'g>, size: &Size, dim: Dim) -> Result<Value, Diagnostic> {
        if dim.is_known() {
            return Ok(self.b.int(dim.signed()));
        }
        let names = scope
            .graph
            .inputs
            .iter()
            .chain(scope.graph.nodes.iter().flat_map(|node| &node.outputs));
        let found = names.flat_map(Argument::names).find_map(|name| {
            let axis = scope
                .graph
                .tensor_values
                .get(name)?
                .sizes
                .iter()
                .position(|own| own.expression() == size.expression())?;
            Some((scope.tensor(name).ok()?, axis as i64))
        });
        let open = || {
            Diagnostic::dynamic("the size of its results is not known before it runs")
                .help("fix the sizes with `input_shapes`")
        };
        let (tensor, axis) = found.ok_or_else(open)?;
        let x = self.tensors.read(&mut self.b, tensor);
        Ok(self.b.size(x, axis))
    }
}
