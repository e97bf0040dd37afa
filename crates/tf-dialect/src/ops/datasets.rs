//! The ops of input pipelines that run functions. Passes follow them into those, but nothing runs them.

use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::{RegionId, Symbol, Type};

use super::prelude::*;

pub(super) const OPS: OpList =
    ops![MapDataset, TakeWhileDataset, ReduceDataset, GeneratorDataset, GeneratorDatasetRegion];

const GENERATES: Effect = Effect::Runtime("generators", Mode::Write);

const DATASET: Outputs = Outputs(&[Output::named("handle").of(Element::Variant)]);

/// What `f` makes of each element of a dataset.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.MapDataset", with = DATASET, with = Effect::Harmless)]
pub struct MapDataset {
    /// The dataset to read.
    pub input_dataset: Value,
    /// What `f` takes after the element.
    pub other_arguments: Vec<Value>,
    /// The function to call.
    pub f: Symbol,
}

/// The elements of a dataset up to the first for which `predicate` fails.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TakeWhileDataset", with = DATASET)]
pub struct TakeWhileDataset {
    /// The dataset to read.
    pub input_dataset: Value,
    /// What `predicate` takes after the element.
    pub other_arguments: Vec<Value>,
    /// Says whether to go on.
    pub predicate: Symbol,
}

/// The state that is left once `f` has updated it with each element of a dataset.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ReduceDataset", variadic_results, with = of_attr!("output_types"))]
pub struct ReduceDataset {
    /// The dataset to read.
    pub input_dataset: Value,
    /// The first state, and then what `f` takes after the state and the element.
    pub arguments: Vec<Value>,
    /// The function to call.
    pub f: Symbol,
    /// The element type of each part of the state.
    pub output_types: Vec<Type>,
    /// The shape of each part of the state.
    pub output_shapes: Vec<Shape>,
}

/// The elements that one function makes, between a function that sets it up and one that ends it.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.GeneratorDataset", with = DATASET, with = GENERATES)]
pub struct GeneratorDataset {
    /// The arguments of each function in turn.
    pub other_args: Vec<Value>,
    /// Makes the state.
    pub init_func: Symbol,
    /// Gives an element.
    pub next_func: Symbol,
    /// Runs after the last element.
    pub finalize_func: Symbol,
}

/// [`GeneratorDataset`] with regions for functions.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.GeneratorDatasetRegion", with = DATASET, with = GENERATES)]
pub struct GeneratorDatasetRegion {
    /// The arguments of each region in turn.
    pub other_args: Vec<Value>,
    /// Makes the state.
    pub init: RegionId,
    /// Gives an element.
    pub next: RegionId,
    /// Runs after the last element.
    pub finalize: RegionId,
}
