//! What the sandbox adds to the start. Needs bubblewrap: `cargo bench --bench sandbox`.
//!
//! The time is from starting the proxy until its child has answered a first request. `COUNTERSIGN` names another
//! binary than the one that Cargo built.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const ROUNDS: usize = 31;
const FILES_IN_A_FOLDER: usize = 10;
const CHILD: &str = r#"read -r _; echo '{"jsonrpc":"2.0","id":1,"result":{}}'; read -r _"#;
const RULES: &str = "deny = ['Read(.env)', 'Read(*.pem)', 'Read(~/.ssh/**)', 'Edit(./docs/**)']\n";
const SANDBOX: &str = "sandbox_mode = 'workspace-write'\n";

fn fill(workspace: &Path, files: usize) -> io::Result<()> {
    for folder in 0..files / FILES_IN_A_FOLDER {
        let folder = workspace.join(format!("package{}/module{folder}", folder % 100));
        fs::create_dir_all(&folder)?;
        (0..FILES_IN_A_FOLDER).try_for_each(|file| fs::write(folder.join(format!("file{file}.js")), ""))?;
    }
    fs::create_dir_all(workspace.join(".git"))?;
    fs::write(workspace.join(".env"), "")
}

fn start(root: &Path, policy: &str) -> io::Result<Duration> {
    fs::write(root.join("policy.toml"), policy)?;
    let program = std::env::var_os("COUNTERSIGN");
    let mut command = Command::new(program.unwrap_or(env!("CARGO_BIN_EXE_countersign").into()));
    command
        .args(["mcp", "--policy", "../policy.toml", "--", "sh", "-c", CHILD])
        .current_dir(root.join("workspace"));
    command.env("HOME", root.join("home")).env("COUNTERSIGN_HOME", root.join("state"));
    let began = Instant::now();
    let mut proxy = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = proxy.stdin.take().zip(proxy.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    writeln!(input, r#"{{"jsonrpc":"2.0","id":1,"method":"ping"}}"#)?;
    let answer = BufReader::new(output).lines().next().transpose()?;
    let took = began.elapsed();
    drop(input);
    proxy.wait()?;
    answer
        .filter(|line| line.contains("result"))
        .map(|_| took)
        .ok_or_else(|| io::Error::other("the child did not answer"))
}

fn fill_with_denied(workspace: &Path, files: usize) -> io::Result<()> {
    (0..files).try_for_each(|number| {
        let folder = workspace.join(format!("node_modules/package{number}/test"));
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join("key.pem"), ""))
    })
}

fn main() -> io::Result<()> {
    let policies = [RULES.to_owned(), format!("{RULES}{SANDBOX}"), format!("{RULES}{SANDBOX}[network]")];
    let mut out = io::stdout();
    writeln!(
        out,
        "median of {ROUNDS} starts, in ms\nfiles    denied  unconfined  sandbox adds  with [network] adds"
    )?;
    for (files, denied) in [(100, 0), (50_000, 0), (100, 5000)] {
        let root = tempfile::tempdir_in("/var/tmp")?;
        fill(&root.path().join("workspace"), files)?;
        fill_with_denied(&root.path().join("workspace"), denied)?;
        let mut times = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            for (policy, times) in policies.iter().zip(&mut times) {
                times.push(start(root.path(), policy)?);
            }
        }
        let [plain, confined, networked] = times.map(|mut times| {
            times.sort();
            times[ROUNDS / 2].as_secs_f64() * 1000.0
        });
        writeln!(
            out,
            "{files:<8} {denied:>6}  {plain:>10.1}  {:>12.1}  {:>19.1}",
            confined - plain,
            networked - plain
        )?;
    }
    Ok(())
}
