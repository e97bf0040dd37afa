//! What a file has outside its flatbuffer, other than weights.

use std::ops::Range;

use tensorkiln_ir::Attr;
use tensorkiln_tfl::Custom;

use super::graph::Reader;
use crate::associated;
use crate::flatbuffer::File;

/// The custom op that runs an accelerator's code, which it finds by its position in the file.
const DISPATCH: &str = "DISPATCH_OP";
/// Tools that edit a model may leave an unused table or string at its end, of about this size at most.
const MAX_LEFTOVER: usize = 256;

impl Reader<'_> {
    /// Keeps the bytes and the associated files that follow the model. All tables must have been visited.
    pub(super) fn read_trailer(&mut self, file: &File) {
        let is_padding = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
        let (gaps, mut rest) = file.unread();
        if !gaps.into_iter().all(|gap| is_padding(&file.bytes[gap])) {
            self.cannot_write("the unknown bytes between its weights");
        }
        match associated::read(file.bytes, rest.start) {
            Ok(None) => {}
            Ok(Some((start, files))) => {
                rest.end = start.clamp(rest.start, rest.end);
                let module = self.ir.root();
                self.ir.attrs_mut(module).set(associated::ATTRIBUTE, files);
            }
            Err(why) => self.cannot_write(format!("its archive of associated files ({why})")),
        }
        let trailer = Some(file.bytes.slice(rest.clone())).filter(|bytes| !is_padding(bytes));
        let needs_place = |op: &Custom| {
            op.custom_code == DISPATCH || trailer.is_some() && may_refer_to(op, &rest)
        };
        let ir = &self.ir;
        let mut customs = ir.walk(ir.root()).into_iter().filter_map(|op| ir.get::<Custom>(op));
        if let Some(op) = customs.find(needs_place) {
            let name = op.custom_code;
            self.cannot_write(format!("the place of the bytes that its op {name:?} may refer to"));
        }
        self.details.trailer = trailer.map(Attr::String);
    }
}

/// Only its kernel knows what an op's options mean. So any `bytes` may be its own, but for a few
/// whose position is no number in those options.
fn may_refer_to(op: &Custom, bytes: &Range<usize>) -> bool {
    let number =
        |digits: &[u8]| digits.iter().rfold(0, |all, &digit| all << 8 | usize::from(digit));
    let mut numbers =
        [2, 4].into_iter().flat_map(|width| op.custom_option.0.windows(width)).map(number);
    bytes.len() > MAX_LEFTOVER || numbers.any(|position| bytes.contains(&position))
}
