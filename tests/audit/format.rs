//! The stored format, and `audit verify`.

use ed25519_dalek::{Signature, VerifyingKey};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::Scene;
use crate::{journal_text, mcp_run, say};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/audit/fixtures");

/// The four steps of docs/audit.md, sharing no code with the program.
fn verifies_by_the_manual(journal: &str, key: &str) -> bool {
    let key = hex::decode(key.trim().strip_prefix("ed25519:").unwrap()).unwrap();
    let key = VerifyingKey::from_bytes(&key.try_into().unwrap()).unwrap();
    let (mut previous, mut is_complete) = ("0".repeat(64), false);
    for (line, number) in journal.lines().zip(1..) {
        let record: Value = serde_json::from_str(line).unwrap();
        let hash = hex::encode(Sha256::digest(format!("{previous}{}", &line[..line.len() - 75])));
        if is_complete || record["seq"] != number || record["hash"] != hash {
            return false;
        }
        if record["event"] == "journal.sealed" {
            let signed = format!(
                "countersign journal seal\n{previous}{}",
                line.split(",\"signature\":").next().unwrap()
            );
            let signature = hex::decode(record["signature"].as_str().unwrap()).unwrap();
            if key.verify_strict(signed.as_bytes(), &Signature::from_slice(&signature).unwrap()).is_err() {
                return false;
            }
            is_complete = record["final"] == true;
        }
        previous = hash;
    }
    is_complete
}

#[test]
fn a_verifier_written_from_the_manual_agrees() {
    let scene = mcp_run(Scene::new());
    let (text, key) = (journal_text(&scene), say(&scene, &["audit", "key"]).out);
    assert!(verifies_by_the_manual(&text, &key));
    assert!(!verifies_by_the_manual(&text.replace("notes.txt", "other.txt"), &key));
    assert!(!verifies_by_the_manual(&text, &say(&Scene::new(), &["audit", "key"]).out));
}

#[test]
fn a_journal_of_version_1_still_verifies_and_reads() {
    let (scene, journal, key) = (Scene::new(), format!("{FIXTURES}/v1.jsonl"), format!("{FIXTURES}/v1.pub"));
    say(&scene, &["audit", "verify", &journal, "--key", &key]).ends(0);
    say(&scene, &["audit", "show", &journal]).ends(0).says("approved").says("git push");
    say(&scene, &["replay", &journal, "--serve"]).ends(0);
}

#[test]
fn an_auditor_elsewhere_needs_the_owners_key() {
    let (owner, auditor) = (mcp_run(Scene::new()), Scene::new());
    let (journal, key) =
        (auditor.write("run.jsonl", &journal_text(&owner)), say(&owner, &["audit", "key"]).out);
    say(&auditor, &["audit", "verify", &journal]).ends(1).says("untrusted: no key was supplied");
    say(&auditor, &["audit", "verify", &journal, "--key", key.trim()]).ends(0).says("verified");
    let saved = auditor.write("owner.pub", &format!("\u{feff}{}\r\n", key.trim()));
    say(&auditor, &["audit", "verify", &journal, "--key", &saved]).ends(0);
    let other = say(&auditor, &["audit", "key"]).out;
    say(&auditor, &["audit", "verify", &journal, "--key", other.trim()]).ends(1).says("another key");
    let secret = owner.path("state/journal.key");
    say(&auditor, &["audit", "verify", &journal, "--key", &secret]).ends(2).says("does not hold a public");
}

#[test]
fn a_changed_decision_is_named_by_every_reader() {
    let scene = mcp_run(Scene::new());
    let record = &scene.events("permission.denied")[0]["seq"];
    let changed = scene
        .write("changed.jsonl", &journal_text(&scene).replace("permission.denied", "permission.allowed"));
    let verdict = say(&scene, &["audit", "verify", &changed, "--json"]).ends(1).json();
    assert_eq!((verdict["status"].as_str(), &verdict["first_bad_record"]), (Some("broken"), record));
    for reader in [&["audit", "show"][..], &["audit", "export"], &["replay"]] {
        say(&scene, &[reader, &[&changed]].concat()).ends(1).says(&format!("breaks at record {record}"));
    }
    say(&scene, &["audit", "report", &changed])
        .says(&format!("record {record} has been changed"))
        .says("is broken, as the page says");
}

#[test]
fn a_journal_cut_short_is_unsealed_but_readable() {
    let scene = mcp_run(Scene::new());
    let text = journal_text(&scene);
    let cut = scene.write("cut.jsonl", &text[..text.find("permission.denied").unwrap()]);
    say(&scene, &["audit", "verify", &cut]).ends(1).says("unsealed").says("ends inside a record");
    say(&scene, &["audit", "show", &cut]).ends(0).says("approved").says("unsealed");
    say(&scene, &["replay", &cut]).ends(0).says("2 decisions").says("as far as it goes");
}

#[test]
fn a_signal_is_sealed_at_once_since_a_kill_may_follow() {
    let mut run = crate::support::mcp::session(Scene::new(), &[]);
    run.process.signal(rustix::process::Signal::TERM);
    run.process.wait();
    let records = run.scene.records();
    let next = records.iter().skip_while(|record| record["event"] != "run.interrupted").nth(1).unwrap();
    assert_eq!((next["event"].as_str(), next["final"].as_bool()), (Some("journal.sealed"), Some(false)));
}

#[test]
fn newer_reencoded_and_foreign_files_are_named_for_what_they_are() {
    let scene = mcp_run(Scene::new());
    let text = journal_text(&scene);
    for (content, status, message) in [
        (text.replacen("\"version\":1", "\"version\":2", 1), 2, "format version 2"),
        (text.replace('\n', "\r\n"), 1, "CRLF"),
        (format!("\u{feff}{text}"), 1, "byte order mark"),
        (String::new(), 1, "does not open a Countersign journal"),
        ("{\"a\":1}\n".into(), 1, "does not open a Countersign journal"),
    ] {
        let path = scene.write("odd.jsonl", &content);
        say(&scene, &["audit", "verify", &path]).ends(status).says(message);
        say(&scene, &["audit", "show", &path]).ends(2).says(message);
        say(&scene, &["replay", &path]).ends(2).says(message);
    }
    say(&scene, &["audit", "verify", "nothing"]).ends(2).says("audit list");
    say(&Scene::new(), &["audit", "verify"]).ends(2).says("no journals");
}
