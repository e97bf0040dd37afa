//! Progress reports on the terminal, and cancellation of long work.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Quicker work shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Progress {
    bar: ProgressBar,
    /// The thread that draws, until the sender is dropped.
    painter: Option<(Sender<()>, JoinHandle<()>)>,
    stop: Option<Arc<AtomicBool>>,
}

impl Progress {
    /// It draws only if that `is_wanted` and the standard error is a terminal.
    pub(crate) fn new(is_wanted: bool, stop: Option<Arc<AtomicBool>>) -> Self {
        let bar = ProgressBar::hidden();
        let painter = (is_wanted && io::stderr().is_terminal()).then(|| {
            let (sender, receiver) = mpsc::channel();
            let bar = bar.clone();
            let paint = move || {
                let goes_on = |wait| receiver.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
                if goes_on(DELAY) {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                    while goes_on(TICK) {
                        bar.tick();
                    }
                    bar.finish_and_clear();
                }
            };
            (sender, thread::spawn(paint))
        });
        Self { bar, painter, stop }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stop.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    /// Starts work whose length is not known.
    pub(crate) fn begin(&self, stage: &'static str) {
        self.show(stage, "{msg} {spinner} {elapsed}");
    }

    pub(crate) fn advance(&self, stage: &'static str, done: u64, total: u64) {
        self.show(stage, "{msg} {wide_bar} {percent}%");
        self.bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    }

    fn show(&self, stage: &'static str, template: &str) {
        if self.painter.is_some() && self.bar.message() != stage {
            self.bar.set_style(ProgressStyle::with_template(template).expect("it is valid"));
            self.bar.set_message(stage);
        }
    }

    /// `out`, with what goes to it shown as a share of `total` bytes.
    pub(crate) fn writing(&self, out: impl Write + Send, total: u64) -> impl Write + Send {
        self.advance("writing", 0, total);
        Watched { out, progress: self }
    }
}

struct Watched<'a, W> {
    out: W,
    progress: &'a Progress,
}

impl<W: Write> Write for Watched<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.progress.is_stopped() {
            return Err(io::Error::other("it was stopped"));
        }
        self.out.write(bytes).inspect(|&count| self.progress.bar.inc(count as u64))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, painter)) = self.painter.take() {
            drop(sender);
            let _ = painter.join();
        }
    }
}
