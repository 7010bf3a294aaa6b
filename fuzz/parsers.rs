//! Fuzzes the parser that `PARSER` names. CONTRIBUTING.md has the command.
#![no_main]

use std::sync::LazyLock;

use countersign::fuzzing;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("frames") => fuzzing::frames,
    Ok("shell") => fuzzing::shell,
    Ok("rules") => fuzzing::rules,
    Ok("journal") => fuzzing::journal,
    _ => panic!("set PARSER to frames, shell, rules or journal"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
