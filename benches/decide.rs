//! The time for one decision as the rules grow, and the time that loading rules adds to a start.
//!
//! Both go through `countersign check --batch`, so a decision's time includes reading its call and writing its
//! answer as JSON. Times are the program's own processor time, the least of several runs.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

const CALLS: u32 = 20_000;
const RUNS: usize = 7;
const STARTS: usize = 40;

const COMMANDS: [&str; 8] = [
    "cargo test --workspace",
    "git status --short",
    "npm run build",
    "git commit -m 'Tidy the loader'",
    "cargo fmt --check && cargo clippy --all-targets",
    "git log --oneline | head -n 20",
    "cat src/main.rs",
    "git push --force origin main",
];

/// `count` rules of every form. Most shell rules are for the very programs that the commands run.
fn settings(count: usize) -> String {
    let mut allow = vec!["Bash(cargo *)".to_owned(), "Bash(git commit *)".to_owned()];
    let mut deny = vec!["Bash(git push --force *)".to_owned(), "Read(.env)".to_owned()];
    for number in 4..count {
        match number % 10 {
            0 => allow.push(format!("Bash(npm run task{number}:*)")),
            1 => allow.push(format!("Bash(git alias{number} *)")),
            2 => allow.push(format!("Bash(cargo xtask job{number} --release)")),
            3 => allow.push(format!("Bash(tool{number}*)")),
            4 => allow.push(format!("Edit(./packages/part{number}/**)")),
            5 => allow.push(format!("WebFetch(domain:*.site{number}.example)")),
            6 => allow.push(format!("mcp__server{number}__get_*")),
            7 => deny.push(format!("Bash(git push remote{number} *)")),
            8 => deny.push(format!("Bash(* --unsafe{number} *)")),
            _ => deny.push(format!("Read(**/*.secret{number})")),
        }
    }
    format!("{:#}", serde_json::json!({ "permissions": { "allow": allow, "deny": deny } }))
}

/// The least time that one of `runs` runs takes to answer `calls` under `count` rules.
fn measure(folder: &Path, count: usize, calls: u32, runs: usize) -> io::Result<Duration> {
    let (policy, input) = (folder.join("settings.json"), folder.join("calls.jsonl"));
    fs::write(&policy, settings(count))?;
    let line =
        |command| format!("{}\n", serde_json::json!({ "tool": "Bash", "input": { "command": command } }));
    fs::write(&input, COMMANDS.iter().cycle().take(calls as usize).map(line).collect::<String>())?;
    let mut least = Duration::MAX;
    for _ in 0..runs {
        let start = Instant::now();
        let mut child = Command::new(env!("CARGO_BIN_EXE_countersign"))
            .args(["check", "--batch", "--policy"])
            .arg(&policy)
            .current_dir(folder.join("workspace"))
            .env("COUNTERSIGN_HOME", folder.join("state"))
            .stdin(File::open(&input)?)
            .stdout(Stdio::null())
            .spawn()?;
        least = least.min(processor_time(&child)?.unwrap_or_else(|| start.elapsed()));
        if !child.wait()?.success() {
            return Err(io::Error::other("countersign check failed"));
        }
    }
    Ok(least)
}

/// Waits for `child` to end, and reads how long it ran where the system tells. Elsewhere the clock must do.
fn processor_time(child: &std::process::Child) -> io::Result<Option<Duration>> {
    use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
    waitid(WaitId::Pid(Pid::from_child(child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
    let statistics = fs::read_to_string(format!("/proc/{}/schedstat", child.id())).unwrap_or_default();
    let nanoseconds = statistics.split(' ').next().and_then(|field| field.parse().ok());
    Ok(nanoseconds.filter(|time| *time > 0).map(Duration::from_nanos))
}

fn main() -> io::Result<ExitCode> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    fs::create_dir_all(folder.join("workspace/src"))?;
    fs::write(folder.join("workspace/src/main.rs"), "")?;
    let mut out = io::stdout().lock();
    let one_round = COMMANDS.len() as u32;
    let bare_start = measure(folder, 4, one_round, STARTS)?;
    let mut decisions = Vec::new();
    writeln!(out, " rules   a decision   added to the start")?;
    for count in [10, 1_000, 10_000] {
        let start = measure(folder, count, one_round, STARTS)?;
        let decision = measure(folder, count, CALLS + one_round, RUNS)?.saturating_sub(start) / CALLS;
        writeln!(out, "{count:>6}   {decision:>10.1?}   {:>10.1?}", start.saturating_sub(bare_start))?;
        decisions.push(decision);
    }
    let growth = decisions[2].div_duration_f64(decisions[1]);
    writeln!(out, "10,000 rules take {growth:.2} times as long as 1,000")?;
    Ok(ExitCode::from(u8::from(growth > 2.0)))
}
