//! Lets a confined agent keep the user's terminal, so that resizing and the signal keys reach it.
//!
//! Any other child gets a session of its own. One that shares the terminal could type commands into it, which the
//! user's shell would run outside, so a seccomp filter takes that ability away.

use std::io;
use std::path::{Path, PathBuf};

use tokio::signal::unix::{SignalKind, signal};

/// In the sandbox's private folder.
const FILTER: &str = "seccomp";

/// Each calling convention that the kernel may accept here, as its `AUDIT_ARCH` value and its number for `ioctl`.
const IOCTLS: &[(u32, u32)] = if cfg!(target_arch = "x86_64") {
    &[(0xC000_003E, 16), (0xC000_003E, 0x4000_0010), (0xC000_003E, 0x4000_0202), (0x4000_0003, 54)]
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    &[(0xC000_00B7, 29), (0x4000_0028, 54)]
} else {
    &[]
};
const TIOCSTI: u32 = 0x5412;
const TIOCLINUX: u32 = 0x541C;

/// Whether there is a terminal, and a filter for this processor.
pub(super) fn can_be_shared() -> bool {
    !IOCTLS.is_empty() && std::fs::File::open("/dev/tty").is_ok()
}

/// Returns the file that holds the filter.
pub(super) fn write_filter(folder: &Path) -> io::Result<PathBuf> {
    let path = folder.join(FILTER);
    std::fs::write(&path, filter()).map(|()| path)
}

/// An ignored signal stays ignored in the next program, but one that has a handler gets its default back.
pub(super) fn restore_signal_keys() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _inside = runtime.enter();
    signal(SignalKind::interrupt()).and(signal(SignalKind::quit())).map(drop)
}

/// A classic BPF program under which the two requests that fake input fail with `EPERM`.
fn filter() -> Vec<u8> {
    // Offsets in `struct seccomp_data`. The kernel reads only the low half of an `ioctl` request.
    const NUMBER: u32 = 0;
    const ARCHITECTURE: u32 = 4;
    const REQUEST: u32 = 24;
    let instruction = |code: u16, skips: [u8; 2], value: u32| {
        [&code.to_ne_bytes()[..], &skips, &value.to_ne_bytes()].concat()
    };
    let load = |offset| instruction(0x20, [0, 0], offset);
    let skip_if = |value, count| instruction(0x15, [count, 0], value);
    let skip_unless = |value, count| instruction(0x15, [0, count], value);
    let allow = || instruction(0x06, [0, 0], 0x7FFF_0000);
    let refuse = || instruction(0x06, [0, 0], 0x0005_0001);

    let mut program = vec![load(REQUEST), skip_if(TIOCSTI, 2), skip_if(TIOCLINUX, 1), allow()];
    for &(architecture, number) in IOCTLS {
        program.extend([load(ARCHITECTURE), skip_unless(architecture, 3)]);
        program.extend([load(NUMBER), skip_unless(number, 1), refuse()]);
    }
    program.push(allow());
    program.concat()
}
