//! Lines for the user. A thread writes them, so that a stderr which nobody reads cannot stall the proxy.

use std::io::{IsTerminal, Write};
use std::sync::mpsc;
use std::time::Duration;

use countersign_policy::text::{printable, shortened};

const MOST_QUEUED: usize = 1024;
const MOST_HELD: usize = 100;
const LONGEST_ALERT: usize = 300;
const LONGEST_LINE: usize = 16 * 1024;
const LAST_WORDS_TIME: Duration = Duration::from_millis(500);

enum Job {
    Write(String),
    Acknowledge(mpsc::Sender<()>),
}

/// The thread starts with the first line. Lines past the queue's size are dropped.
#[derive(Debug, Default)]
pub(crate) struct Stderr {
    queue: Option<mpsc::SyncSender<Job>>,
    /// While an agent draws its screen here, lines wait for the end of the run.
    held: Option<Vec<String>>,
}

impl Stderr {
    /// Something that the proxy has to say.
    pub(crate) fn notice(&mut self, text: &str) {
        self.line(&format!("countersign: {text}"));
    }

    pub(crate) fn line(&mut self, text: &str) {
        let line = format!("{}\n", printable(&shortened(text.trim_end(), LONGEST_LINE)));
        match &mut self.held {
            Some(held) if held.len() < MOST_HELD => held.push(line),
            Some(_) => {}
            None => self.write(line),
        }
    }

    /// An agent is about to draw its screen, which a line would break.
    pub(crate) fn hold_lines(&mut self) {
        self.held = std::io::stderr().is_terminal().then(Vec::new);
    }

    /// Something that cannot wait. Beside an agent's screen it is a notification and a bell, which draw nothing.
    pub(crate) fn alert(&mut self, text: &str) {
        match self.held {
            Some(_) => self
                .write(format!("\x1b]9;Countersign: {}\x07\x07", printable(&shortened(text, LONGEST_ALERT)))),
            None => self.notice(text),
        }
    }

    fn write(&mut self, text: String) {
        let queue = self.queue.get_or_insert_with(|| {
            let (queue, jobs) = mpsc::sync_channel(MOST_QUEUED);
            std::thread::spawn(move || jobs.into_iter().for_each(work));
            queue
        });
        let _ = queue.try_send(Job::Write(text));
    }
}

fn work(job: Job) {
    match job {
        Job::Write(line) => drop(std::io::stderr().write_all(line.as_bytes())),
        Job::Acknowledge(done) => drop(done.send(())),
    }
}

impl Drop for Stderr {
    fn drop(&mut self) {
        for line in self.held.take().unwrap_or_default() {
            self.write(line);
        }
        let (done, acknowledged) = mpsc::channel();
        if self.queue.take().is_some_and(|queue| queue.try_send(Job::Acknowledge(done)).is_ok()) {
            let _ = acknowledged.recv_timeout(LAST_WORDS_TIME);
        }
    }
}

/// For a command, or a thread, that can wait for stderr.
pub(crate) fn warn(text: &str) {
    let lines: Vec<_> = text.lines().map(printable).collect();
    // With stderr closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(format!("warning: {}\n", lines.join("\n")).as_bytes());
}
