//! `countersign shell`, which stands in for an agent's shell and shows the proxy what a command prints.

mod filter;
mod link;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use rustix::fs::{FileType, fstat};

use self::filter::Filter;
use self::link::Link;
pub(crate) use self::link::{Output, Piece, listen};
use super::exit_code;

pub(crate) const COMMAND: &str = "shell";
/// As a shell exits when it cannot run a command.
const CANNOT_RUN: u8 = 126;

/// `words` are the socket, then the variable that led the agent here, its former value, the real shell and the
/// shell's arguments. With the socket alone, it filters its standard input.
pub(crate) fn run(words: impl Iterator<Item = OsString>) -> ExitCode {
    let outcome = match words.collect::<Vec<_>>().as_slice() {
        [socket] => filter_input(socket.as_ref()).map(|()| 0),
        [socket, variable, former, shell, arguments @ ..] => {
            let mut command = Command::new(shell);
            // A shell that the command starts must not be wrapped: its output may go into a file.
            if former.is_empty() {
                command.env_remove(variable)
            } else {
                command.env(variable, former)
            };
            command.args(arguments);
            wrap(socket.as_ref(), command, runs_tool(variable, arguments))
        }
        _ => Err(io::Error::other("it is run by agents")),
    };
    ExitCode::from(outcome.unwrap_or_else(|cause| {
        let _ = writeln!(io::stderr(), "Countersign cannot mask this command's output: {cause}");
        CANNOT_RUN
    }))
}

/// An agent that finds its shell on `PATH` also starts hooks and servers with it. Those get their input from a pipe.
fn runs_tool(variable: &OsStr, arguments: &[OsString]) -> bool {
    let is_script_flag = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let input = fstat(io::stdin()).map(|file| FileType::from_raw_mode(file.st_mode));
    arguments.iter().any(|word| word.to_str().is_some_and(is_script_flag))
        && (variable != "PATH" || !matches!(input, Ok(FileType::Fifo | FileType::Socket)))
}

fn wrap(socket: &Path, mut command: Command, runs_tool: bool) -> io::Result<u8> {
    let mut link = runs_tool.then(|| Link::connect(socket)).transpose()?;
    let is_idle = link.as_mut().map(|link| link.mask(b"")).transpose()? == Some(Output::NeverMasked);
    let Some(mut link) = link.filter(|_| !is_idle) else { return Err(command.exec()) };
    let (out, errors) =
        (io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?);
    let identity = |file: &OwnedFd| fstat(file).map(|file| (file.st_dev, file.st_ino));
    let is_one_file = identity(&out)? == identity(&errors)?;
    let (reader, writer) = io::pipe()?;
    let mut filters = vec![Filter::new(reader.into(), out)];
    // One pipe for both keeps their order.
    if is_one_file {
        command.stderr(writer.try_clone()?);
    } else {
        let (reader, writer) = io::pipe()?;
        filters.push(Filter::new(reader.into(), errors));
        command.stderr(writer);
    }
    let mut shell = command.stdout(writer).spawn()?;
    drop(command);
    let (has_exited, running) = io::pipe()?;
    let status = std::thread::spawn(move || shell.wait().inspect(|_| drop(running)));
    filter::copy(&mut filters, &mut link, Some(has_exited.as_fd()))?;
    let status = status.join().map_err(|_| io::Error::other("the shell was lost"))?.map(exit_code)?;
    let tail = filters.iter().map(|filter| filter.tail.as_slice()).collect::<Vec<_>>().join(&b'\n');
    if let Output::Masked(note) = link.end(&tail, status != 0)? {
        io::stderr().write_all(&[&b"\n"[..], &note, b"\n"].concat())?;
    }
    // What the command has left running in the background may go on printing.
    for (input, output) in filters.into_iter().filter_map(Filter::into_open_ends) {
        let mut successor = Command::new(std::env::current_exe()?);
        successor.arg(COMMAND).arg(socket).stdin(input).stdout(output).stderr(Stdio::null()).spawn()?;
    }
    Ok(status)
}

fn filter_input(socket: &Path) -> io::Result<()> {
    let (input, output) =
        (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    filter::copy(&mut [Filter::new(input, output)], &mut Link::connect(socket)?, None)
}
