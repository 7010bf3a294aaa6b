//! Fuzzes the parser that `PARSER` names. CONTRIBUTING.md has the command.
#![no_main]

use std::sync::LazyLock;

use countersign::fuzzing;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("frames") => fuzzing::frames,
    Ok("shell") => fuzzing::shell,
    Ok("rules") => fuzzing::rules,
    Ok("journal") => fuzzing::journal,
    Ok("servers") => fuzzing::servers,
    Ok("secrets") => fuzzing::secrets,
    Ok("events") => fuzzing::events,
    _ => panic!("set PARSER to frames, shell, rules, journal, servers, secrets or events"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
