//! A tracing subscriber that hands each line to a closure.

use std::io::Write;

use tracing_subscriber::fmt::format::FmtSpan;

#[derive(Clone)]
struct Lines<F>(F);

impl<F: Fn(&str)> Write for Lines<F> {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.0(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Calls `hear` for each event and each new span, on the thread that made it. It is for the whole
/// process, so it needs [`in_child`](super::in_child).
pub fn subscribe(hear: impl Fn(&str) + Clone + Send + Sync + 'static) {
    let builder = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    let subscriber = builder.with_span_events(FmtSpan::NEW).with_writer(move || Lines(hear.clone())).finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();
}
