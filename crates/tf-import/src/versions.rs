//! The versions of a GraphDef, which a module keeps in an attribute.

use tensorkiln_ir::{Attrs, Ir};
use tensorkiln_tf_dialect::VERSIONS;

use crate::proto::VersionDef;

/// Before this version of the format, a placeholder of unknown shape was written like a scalar.
pub(crate) const FIRST_WITH_SCALAR_PLACEHOLDERS: i32 = 22;

impl VersionDef {
    /// The versions to write. The producer stays as old as it can, since a newer one rules out the
    /// ops that were deprecated in between.
    pub(crate) fn of(ir: &Ir) -> Self {
        let stated: Attrs = ir.attrs(ir.root()).get(VERSIONS).unwrap_or_default();
        Self {
            producer: stated.get("producer").unwrap_or(0).max(FIRST_WITH_SCALAR_PLACEHOLDERS),
            min_consumer: stated.get("min_consumer").unwrap_or(0),
            bad_consumers: stated.get("bad_consumers").unwrap_or_default(),
        }
    }

    pub(crate) fn attach(&self, ir: &mut Ir) {
        let stated = Attrs::new()
            .with("producer", self.producer)
            .with("min_consumer", self.min_consumer)
            .with("bad_consumers", self.bad_consumers.clone());
        let root = ir.root();
        ir.attrs_mut(root).set(VERSIONS, stated);
    }
}
