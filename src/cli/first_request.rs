//! Tells a client why the proxy could not start. A desktop client shows the error of a request, but no stderr.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::sync::mpsc;
use std::time::Duration;

use countersign_protocol::wire::{self, RequestId, code};

/// A client sends its first request at once. A script that left stdin open must not wait long for the exit.
const LONGEST_WAIT: Duration = Duration::from_millis(1500);
/// A client that was refused `server/discover` tries `initialize` next, and shows only that error.
const NEXT_TRY: Duration = Duration::from_millis(500);
const MOST_BYTES: u64 = 1 << 20;

pub(super) fn answer_with(report: &miette::Report) {
    if io::stdin().is_terminal() {
        return;
    }
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        let lines = io::stdin().lock().take(MOST_BYTES).lines().map_while(Result::ok);
        lines.filter_map(|line| request_in(&line)).try_for_each(|request| sender.send(request))
    });
    let message = format!("Countersign cannot start: {}", super::output::in_one_line(report.as_ref()));
    for wait in [LONGEST_WAIT, NEXT_TRY] {
        let Ok((id, method)) = requests.recv_timeout(wait) else { return };
        let answer = wire::error(Some(&id), code::INTERNAL_ERROR, &message, None);
        // A client that has left needs no answer.
        let _ = io::stdout().write_all(&[answer.trim_ascii_end(), b"\n"].concat());
        if method != "server/discover" {
            return;
        }
    }
}

fn request_in(line: &str) -> Option<(RequestId, String)> {
    let message = wire::Object::parse(line).ok()?;
    Some((RequestId::read(message.raw("id")?)?, message.text("method")?.into_owned()))
}
