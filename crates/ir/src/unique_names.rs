//! Makes the names of tensors unique within a file.

use rustc_hash::FxHashMap;

/// Hands out unique names. A repeated one gets the suffix `;1`, `;2` and so on.
#[derive(Clone, Debug, Default)]
pub struct UniqueNames(FxHashMap<String, usize>);

impl UniqueNames {
    /// Keeps `name` from being handed out.
    pub fn reserve(&mut self, name: &str) {
        self.0.insert(name.to_owned(), 0);
    }

    /// `wanted`, with a number if that is taken.
    pub fn fresh(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.0.contains_key(&name) {
            let repeats =
                self.0.entry(wanted.to_owned()).and_modify(|count| *count += 1).or_default();
            name = format!("{wanted};{repeats}");
        }
        self.reserve(&name);
        name
    }
}
