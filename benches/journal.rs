//! How fast `audit verify` and `replay` stream a large journal, and in how much memory. Linux only.
//!
//! `cargo bench --bench journal [-- MEGABYTES]`. The real proxy writes each journal, with this program as its
//! client and its server.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const PROGRAM: &str = env!("CARGO_BIN_EXE_countersign");
const SOURCE_LINE: &str = r#"    let key = table.get(\"name\").map(|value| value.len());\n"#;
/// Each workload's name, and the lines of source code in each of its results.
const WORKLOADS: [(&str, usize); 2] = [("4 KiB results", 64), ("empty results", 0)];
const WINDOW: usize = 64;
const TICKS_PER_SECOND: f64 = 100.0;

fn main() -> io::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = arguments.iter().find_map(|argument| argument.parse().ok());
    if arguments.first().is_some_and(|first| first == "server") {
        return serve(&SOURCE_LINE.repeat(number.unwrap_or_default()));
    }
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("journal-{}", std::process::id()));
    let mut out = io::stdout();
    for (name, lines) in WORKLOADS {
        let journal = record(&home, lines, number.unwrap_or(1000) as u64 * 1_000_000)?;
        let megabytes = journal.metadata()?.len() as f64 / 1e6;
        writeln!(out, "{name}, {megabytes:.0} MB")?;
        let mut floor = Command::new("wc");
        floor.arg("-l").arg(&journal);
        let commands = [
            ("wc -l", floor),
            ("verify", program(&home, &["audit", "verify"])),
            ("replay", program(&home, &["replay", "last"])),
        ];
        for (label, command) in commands {
            let Cost { wall, cpu, peak_mib } = measure(command)?;
            let (by_clock, by_cpu) = (megabytes / wall, megabytes / cpu);
            writeln!(
                out,
                "  {label:7}{by_clock:6.0} MB/s {by_cpu:6.0} MB per CPU second {peak_mib:5.1} MiB"
            )?;
        }
        std::fs::remove_dir_all(&home)?;
    }
    Ok(())
}

fn program(home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(arguments).env("COUNTERSIGN_HOME", home);
    command
}

fn serve(text: &str) -> io::Result<()> {
    let (mut input, mut out) = (BufReader::new(io::stdin()), BufWriter::new(io::stdout()));
    let mut line = String::new();
    while input.read_line(&mut line)? > 0 {
        if let Some((id, rest)) = line.split_once(r#""id":"#).and_then(|(_, rest)| rest.split_once(',')) {
            write!(out, r#"{{"jsonrpc":"2.0","id":{id},"result":"#)?;
            if rest.contains("tools/call") {
                writeln!(out, r#"{{"content":[{{"type":"text","text":"{text}"}}]}}}}"#)?;
            } else if rest.contains("tools/list") {
                writeln!(out, r#"{{"tools":[{{"name":"read","inputSchema":{{"type":"object"}}}}]}}}}"#)?;
            } else {
                writeln!(out, r#"{{"protocolVersion":"2025-11-25","capabilities":{{"tools":{{}}}}}}}}"#)?;
            }
        }
        if input.buffer().is_empty() {
            out.flush()?;
        }
        line.clear();
    }
    Ok(())
}

/// Makes allowed calls until the journal has `size` bytes.
fn record(home: &Path, lines: usize, size: u64) -> io::Result<PathBuf> {
    let mut command = program(home, &["mcp", "--name", "files", "--allow", "mcp__files", "--"]);
    command.arg(std::env::current_exe()?).args(["server", &lines.to_string()]);
    let mut proxy = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (input, output) = proxy.stdin.take().zip(proxy.stdout.take()).expect("both are piped");
    let (mut input, mut responses, mut ids) =
        (BufWriter::new(input), BufReader::new(output).lines(), 0_u64..);
    let mut exchange = |method: &str, params: &str, count: usize| {
        for id in ids.by_ref().take(count) {
            writeln!(input, r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)?;
        }
        if method == "tools/list" {
            writeln!(input, r#"{{"jsonrpc":"2.0","method":"notifications/initialized"}}"#)?;
        }
        input.flush()?;
        for _ in 0..count {
            let response = responses.next().expect("the proxy answers")?;
            assert!(response.contains(r#""result""#) && !response.contains("isError"), "{response}");
        }
        io::Result::Ok(())
    };
    exchange("initialize", r#"{"protocolVersion":"2025-11-25","capabilities":{}}"#, 1)?;
    exchange("tools/list", "{}", 1)?;
    let mut files = std::fs::read_dir(home.join("journal"))?.flatten().map(|entry| entry.path());
    let journal =
        files.find(|path| path.extension().is_some_and(|own| own == "jsonl")).expect("the run has a journal");
    let file = File::open(&journal)?;
    while file.metadata()?.len() < size {
        exchange("tools/call", r#"{"name":"read","arguments":{"query":"table"}}"#, WINDOW)?;
    }
    drop(input);
    assert!(proxy.wait()?.success());
    Ok(journal)
}

struct Cost {
    wall: f64,
    cpu: f64,
    peak_mib: f64,
}

fn measure(mut command: Command) -> io::Result<Cost> {
    let (start, cpu_before, mut peak_kib) = (Instant::now(), children_cpu()?, 0.0_f64);
    let mut child = command.stdout(Stdio::null()).spawn()?;
    while child.try_wait()?.is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let peak =
            status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        peak_kib = peak_kib.max(peak.unwrap_or_default());
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(child.wait()?.success(), "{command:?} failed");
    Ok(Cost {
        wall: start.elapsed().as_secs_f64(),
        cpu: children_cpu()? - cpu_before,
        peak_mib: peak_kib / 1024.0,
    })
}

/// The user and system time of the children that have ended.
fn children_cpu() -> io::Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok(fields.skip(13).take(2).flat_map(str::parse::<f64>).sum::<f64>() / TICKS_PER_SECOND)
}
