//! Writes a map of attributes, with the bytes that the C++ builder gives. The `flexbuffers`
//! crate stores a list of two to four numbers as a fixed vector, which kernels read as empty.

use tensorkiln_ir::Attr;

use super::Kind;
use crate::KernelOptions;

#[derive(Clone, Copy)]
enum Content {
    Int(i64),
    Float(f32),
    /// Where in the buffer the value is.
    At(usize),
}

/// A value that is ready to go into a vector.
#[derive(Clone, Copy)]
struct Item {
    kind: Kind,
    content: Content,
    /// The bytes that a number needs, or those that each part of a stored value has.
    width: usize,
}

const WIDTHS: [usize; 4] = [1, 2, 4, 8];

fn width_of(unsigned: u64) -> usize {
    WIDTHS
        .into_iter()
        .find(|width| unsigned.checked_shr(8 * *width as u32).unwrap_or(0) == 0)
        .unwrap_or(8)
}

impl Item {
    fn count(number: usize) -> Self {
        Self {
            kind: Kind::Int,
            content: Content::Int(number as i64),
            width: width_of(number as u64),
        }
    }

    fn tag(self, row_width: usize) -> u8 {
        let width = if matches!(self.content, Content::At(_)) { self.width } else { row_width };
        (self.kind as u8) << 2 | width.ilog2() as u8
    }
}

#[derive(Default)]
struct Buffer(Vec<u8>);

impl Buffer {
    /// Writes `items` in the least width that holds them all, and gives that width.
    fn row(&mut self, items: &[Item]) -> usize {
        let fits = |width: usize| {
            let places = (self.0.len().next_multiple_of(width)..).step_by(width);
            items.iter().zip(places).all(|(item, place)| match item.content {
                Content::At(target) => width_of((place - target) as u64) <= width,
                _ => item.width <= width,
            })
        };
        let width = WIDTHS.into_iter().find(|&width| fits(width)).unwrap_or(8);
        self.0.resize(self.0.len().next_multiple_of(width), 0);
        for item in items {
            let bits = match item.content {
                Content::Int(number) => number as u64,
                Content::Float(number) if width == 4 => number.to_bits().into(),
                Content::Float(number) => f64::from(number).to_bits(),
                Content::At(target) => (self.0.len() - target) as u64,
            };
            self.0.extend(&bits.to_le_bytes()[..width]);
        }
        width
    }

    fn vector(&mut self, kind: Kind, prefix: &[Item], items: &[Item]) -> Item {
        let width = self.row(&[prefix, &[Item::count(items.len())], items].concat());
        Item { kind, content: Content::At(self.0.len() - items.len() * width), width }
    }

    fn text(&mut self, kind: Kind, text: &[u8]) -> Item {
        let width = if kind == Kind::Key { 1 } else { self.row(&[Item::count(text.len())]) };
        let content = Content::At(self.0.len());
        self.0.extend(text.iter().chain(&[0]));
        Item { kind, content, width }
    }

    fn value(&mut self, attr: &Attr) -> Option<Item> {
        let (kind, content, width) = match *attr {
            Attr::Bool(flag) => (Kind::Bool, Content::Int(flag.into()), 1),
            Attr::Int(n, _) => (Kind::Int, Content::Int(n), width_of((n.max(!n) as u64) << 1)),
            Attr::Float(bits, _) => (Kind::Float, Content::Float(f64::from_bits(bits) as f32), 4),
            Attr::String(ref text) => return Some(self.text(Kind::Text, text)),
            Attr::Array(ref items) => return self.list(items),
            _ => return None,
        };
        Some(Item { kind, content, width })
    }

    fn list(&mut self, attrs: &[Attr]) -> Option<Item> {
        let items: Vec<Item> = attrs.iter().map(|attr| self.value(attr)).collect::<Option<_>>()?;
        let kind = match items.first().map_or(Kind::Int, |first| first.kind) {
            _ if !items.is_sorted_by(|one, next| one.kind == next.kind) => return None,
            Kind::Int => Kind::Ints,
            Kind::Float => Kind::Floats,
            Kind::Bool => Kind::Bools,
            Kind::Text => Kind::Texts,
            _ => return None,
        };
        Some(self.vector(kind, &[], &items))
    }
}

impl KernelOptions {
    /// A FlexBuffers map, and the names of the entries that it leaves out. It holds flags, numbers,
    /// strings, and lists of one of those.
    pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Attr)>) -> (Self, Vec<&'a str>) {
        let mut buffer = Buffer::default();
        let mut held = Vec::new();
        let mut left_out = Vec::new();
        for (name, attr) in entries {
            let start = buffer.0.len();
            let key = buffer.text(Kind::Key, name.as_bytes());
            if let Some(value) = buffer.value(&attr).filter(|_| !name.contains('\0')) {
                held.push((name, (key, value)));
            } else {
                buffer.0.truncate(start);
                left_out.push(name);
            }
        }
        held.sort_by_key(|&(name, _)| name);
        let (keys, values): (Vec<_>, Vec<_>) = held.into_iter().map(|(_, pair)| pair).unzip();
        let keys = buffer.vector(Kind::Keys, &[], &keys);
        let map = buffer.vector(Kind::Map, &[keys, Item::count(keys.width)], &values);
        buffer.0.extend(values.iter().map(|value| value.tag(map.width)));
        let width = buffer.row(&[map]);
        buffer.0.extend([map.tag(width), width as u8]);
        (Self(buffer.0.into()), left_out)
    }
}
