//! The thread that does a sandbox's recurring work, five times a second and once more at the end.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::transport::warn;

const INTERVAL: Duration = Duration::from_millis(200);

struct Task {
    /// Completes "cannot …".
    purpose: String,
    work: Box<dyn FnMut() -> io::Result<()> + Send>,
    has_warned: bool,
}

impl Task {
    fn run(&mut self) {
        if let Err(cause) = (self.work)()
            && cause.kind() != io::ErrorKind::NotFound
            && !std::mem::replace(&mut self.has_warned, true)
        {
            warn(&format!("cannot {}: {cause}", self.purpose));
        }
    }
}

/// Dropping it runs each task for the last time, and drops it.
#[derive(Debug)]
pub(super) struct Upkeep(Option<(mpsc::Sender<Task>, JoinHandle<()>)>);

impl Upkeep {
    pub(super) fn start() -> io::Result<Self> {
        let (sender, added) = mpsc::channel();
        let thread = thread::Builder::new().name("upkeep".into()).spawn(move || {
            let (mut tasks, mut goes_on) = (Vec::<Task>::new(), true);
            while goes_on {
                match added.recv_timeout(INTERVAL) {
                    Ok(task) => tasks.push(task),
                    Err(ending) => {
                        goes_on = ending == RecvTimeoutError::Timeout;
                        tasks.iter_mut().for_each(Task::run);
                    }
                }
            }
        })?;
        Ok(Self(Some((sender, thread))))
    }

    /// Runs `work` for the first time before it returns. A failure is reported once.
    pub(super) fn add(&self, purpose: String, work: impl FnMut() -> io::Result<()> + Send + 'static) {
        let mut task = Task { purpose, work: Box::new(work), has_warned: false };
        task.run();
        self.0.iter().zip([task]).for_each(|((sender, _), task)| drop(sender.send(task)));
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}
