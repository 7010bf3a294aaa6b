//! What the fuzzer in `fuzz/` feeds its input to. Each function panics if a parser breaks its promise.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde_json::Value;

use countersign_policy::action::Facts;
use countersign_policy::policy::call_with_argument;
use countersign_policy::policy::{Context, Layer, Policy, PolicySpec, RuleSet, RuleSpec, Verdict};
use countersign_policy::policy::{ResultSettings, Shape};
use countersign_policy::secrets::{Findings, Masker, ResultMasker, Syntax, Treatment, secrets_in_file};
use countersign_protocol::agents::Profile;
use countersign_protocol::mcp::ConfiguredServer;
use countersign_protocol::proxy::{Input, Proxy, RunSetup, Setup};
use countersign_protocol::vocabulary::{JournalEntry, Peer};
use countersign_protocol::wire::{Line, Splitter};
use countersign_store::config::{ServersFile, Sources, unwrap_servers, wrap_servers};
use countersign_store::journal::{Reader, Report};
use countersign_store::replay::Replay;

use crate::transport::http::sse;

const WORKSPACE: &str = "/home/dev/app";

static PROFILE: LazyLock<Profile> = LazyLock::new(|| {
    Profile::parse(countersign_protocol::agents::BUILT_IN_PROFILES[0].1).expect("it is built in")
});

static POLICY: LazyLock<Arc<Policy>> = LazyLock::new(|| {
    let rules = [
        (Verdict::Allow, "Bash(cargo test *)"),
        (Verdict::Allow, "mcp__s__read*"),
        (Verdict::Ask, "Bash(git push --force *)"),
        (Verdict::Deny, "Bash(rm -r *)"),
        (Verdict::Deny, "Read(.env)"),
        (Verdict::Deny, "WebFetch(domain:*.example.com)"),
    ];
    let rules = rules.map(|(verdict, rule)| RuleSpec::text(verdict, rule));
    let conditions =
        ["'drop' in sql(args.query).kinds", "url(args.url).host == 'docs.example'"].map(|when| RuleSpec {
            when: Some(when.to_owned()),
            ..RuleSpec::text(Verdict::Deny, "mcp__s__query")
        });
    let rule_sets = vec![RuleSet::new(Layer::Cli, rules.into_iter().chain(conditions).collect())];
    let spec = PolicySpec { home: Some("/home/dev".into()), rule_sets, ..PolicySpec::default() };
    Arc::new(Policy::compile(spec).expect("the rules are well formed"))
});

fn verdict(policy: &Policy, tool: &str, argument: &str) -> Verdict {
    let context = Context { workspace: Some(Path::new(WORKSPACE)), ..Context::default() };
    let call = call_with_argument(tool, argument).expect("the tool is built in");
    policy.decide(&call, &context, &Facts::default()).decision.verdict()
}

fn is_json(line: &[u8]) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(&String::from_utf8_lossy(line)).is_ok()
}

fn with_file(name: &str, content: &[u8], read: impl FnOnce(&Path)) {
    let file = tempfile::Builder::new().suffix(name).tempfile().expect("a temporary file");
    std::fs::write(&file, content).expect("a temporary file");
    read(file.path());
}

/// Lines for a whole proxy. The first byte picks the protocol, and `<` marks a line as the child's.
///
/// Whatever the proxy sends is one line of JSON, and is still JSON once masked.
pub fn frames(input: &[u8]) {
    let Some((protocol, stream)) = input.split_first() else { return };
    let (setup, child) = match protocol {
        b'a' => (Setup::Acp { profile: Box::new(PROFILE.clone()), relay: vec!["relay".into()] }, Peer::Agent),
        b'h' => (Setup::Hooks { profile: Box::new(PROFILE.clone()), interactive: true }, Peer::Hook(0)),
        b'g' => (
            Setup::Gateway {
                servers: vec![ConfiguredServer { name: "s".into(), ..ConfiguredServer::default() }],
                listens: false,
            },
            Peer::Member { link: 0, index: 0 },
        ),
        _ => (
            Setup::Mcp { bound: Vec::new(), name: "s".into(), listens: false, folders: None },
            Peer::Server(0),
        ),
    };
    let (now, disk, workspace) = (Timestamp::UNIX_EPOCH, Facts::default(), Some(WORKSPACE.into()));
    let run_setup = RunSetup { seed: 0, setup, command: Vec::new(), workspace, policy: POLICY.clone() };
    let (mut proxy, mut splitter) = (Proxy::new(run_setup, now), Splitter::new(2048));
    splitter.space().extend_from_slice(stream);
    splitter.finish();
    let masker = Masker::built_in([0; 16]);
    for (number, line) in (1..).zip(std::iter::from_fn(|| splitter.next_line())) {
        let child = if child == Peer::Hook(0) { Peer::Hook(number) } else { child };
        let input = match line {
            Line::Whole(line) if line.starts_with(b"<") => Input::Line(child, line.slice(1..)),
            Line::Whole(line) => Input::Line(Peer::Client, line),
            Line::Oversized { size, remains } => Input::Oversized { from: Peer::Client, size, remains },
        };
        proxy.handle(input, now, &disk);
        while proxy.awaits_commit() {
            proxy.handle(Input::Committed(Ok(())), now, &disk);
        }
        for entry in proxy.drain_entries() {
            if let JournalEntry::Event(event) = entry {
                let json = serde_json::to_vec(&event).expect("an event has a form in the journal");
                assert!(is_json(&masker.mask(&json, Syntax::Json)), "masking broke {event:?}");
            }
        }
        for (_, line) in proxy.drain_lines().collect::<Vec<(Peer, Bytes)>>() {
            assert!(is_json(&line) && !line.contains(&b'\n'), "it sent {line:?}");
            assert!(is_json(&masker.mask(&line, Syntax::Json)), "masking broke {line:?}");
        }
        proxy.take_effects();
    }
}

/// A shell command. It gets a decision, and cannot hide a denied command that runs before it.
pub fn shell(input: &[u8]) {
    let Ok(command) = std::str::from_utf8(input) else { return };
    verdict(&POLICY, "Bash", command);
    assert_ne!(verdict(&POLICY, "Bash", &format!("rm -r src\n{command}")), Verdict::Allow);
}

/// A policy file, whose first byte picks the format. It loads and decides, or is refused.
pub fn rules(input: &[u8]) {
    let Some((format, text)) = input.split_first() else { return };
    let name = match format {
        b'j' => ".json",
        b'r' => ".rules",
        _ => ".toml",
    };
    with_file(name, text, |path| {
        let mut sources = Sources::new(path.parent()).expect("a home folder");
        sources.policies.push(path.to_owned());
        match sources.load_options_alone() {
            Ok(loaded) => {
                verdict(&loaded.policy, "Bash", "git push -f origin && cat ../.env > a");
                verdict(&loaded.policy, "Edit", "src/main.rs");
                verdict(&loaded.policy, "WebFetch", "https://docs.example.com/a");
            }
            Err(error) => assert!(!format!("{:?}", miette::Report::new(error)).is_empty()),
        }
    });
}

/// A journal. It is read, reported and replayed, or refused.
pub fn journal(input: &[u8]) {
    with_file(".jsonl", input, |path| {
        let _ = Report::page(&[(path.into(), None)], &jiff::tz::TimeZone::UTC, ProgressBar::hidden);
        let _ = crate::Journal::open(path).map(Iterator::collect::<Result<Vec<Value>, _>>);
        if let Ok(Ok(mut replay)) = Reader::open(path).map(Replay::new) {
            while let Ok(Some(_)) = replay.next_event() {}
        }
    });
}

/// A client's list of servers, in each format. Wrapping it twice changes no more than once, and can be undone.
pub fn servers(input: &[u8]) {
    for ending in [".json", ".toml", ".yaml"] {
        with_file(ending, input, |path| {
            let Ok(original) = ServersFile::read(path) else { return };
            let Ok(once) = wrap_servers(&original, "/bin/countersign", None) else { return };
            let _ = original.servers(&Sources::new(path.parent()).expect("a home folder"));
            std::fs::write(path, &once.content).expect("a temporary file");
            let wrapped = ServersFile::read(path).expect("it was written as text");
            let twice = wrap_servers(&wrapped, "/bin/countersign", None).expect("it was wrapped once");
            assert_eq!(twice.content, once.content);
            let _ = unwrap_servers(&wrapped, None);
            if !once.changed.is_empty() && once.bare == once.governed {
                let undone = unwrap_servers(&wrapped, Some(&original)).expect("it has a backup");
                assert_eq!(undone.content, original.content());
            }
        });
    }
}

/// A guarded file, a command's output and a structured result. Masking leaves JSON as JSON.
pub fn secrets(input: &[u8]) {
    static MASKER: LazyLock<ResultMasker> = LazyLock::new(|| {
        let settings = ResultSettings { mask: vec![Shape::Secrets, Shape::Personal], ..Default::default() };
        ResultMasker::new(&settings, &[".env"], [0; 16])
    });
    MASKER.mask_output(input, &mut Findings::default());
    let text = String::from_utf8_lossy(input);
    for name in [".env", ".netrc", "secrets.json", "secrets.yaml", "id_rsa"] {
        secrets_in_file(name, &text);
    }
    let json = if is_json(input) { text.into_owned() } else { Value::from(text).to_string() };
    let masked = MASKER.mask_json(&json, |_| Treatment::Structured, &mut Findings::default());
    assert!(masked.is_none_or(|masked| is_json(masked.as_bytes())));
}

/// Server-sent events. They do not depend on how the stream is cut.
pub fn events(input: &[u8]) {
    let read = |chunk| sse::read(input, chunk, input.len());
    assert_eq!(read(1), read(input.len().max(1)));
}

#[test]
fn the_seeds_and_past_findings_pass() {
    let targets = [
        ("fuzz/frames", frames as fn(&[u8])),
        ("fuzz/shell", shell),
        ("fuzz/rules", rules),
        ("fuzz/journal", journal),
        ("fuzz/secrets", secrets),
        ("fuzz/events", events),
        ("clients", servers),
    ];
    for (name, target) in targets {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
        let inputs =
            std::fs::read_dir(folder).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
        assert_ne!(inputs.inspect(|input| target(input)).count(), 0);
    }
}
