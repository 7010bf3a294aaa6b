//! Retention, compression and a full disk.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::history::{name, runs};
use crate::support::{PROGRAM, Scene, mcp};
use crate::{mcp_run, say};

#[test]
fn every_command_reads_a_compressed_journal() {
    let scene = mcp_run(Scene::new());
    let (journal, live) = (scene.journals()[0].clone(), mcp::session(scene, &[]));
    let (scene, run) = (&live.scene, name(&journal));
    let commands = [
        &["audit", "show"][..],
        &["audit", "verify"],
        &["audit", "export"],
        &["audit", "summary"],
        &["audit", "report"],
        &["replay"],
    ];
    let outputs = || commands.map(|command| say(scene, &[command, &[run]].concat()).ends(0).out);
    let (before, archive) = (outputs(), journal.with_extension("jsonl.gz"));
    fs::write(&archive, "another").unwrap();
    say(scene, &["audit", "compress"]).ends(2).says("verify both");
    fs::remove_file(archive).unwrap();
    say(scene, &["audit", "compress"]).ends(0).says("Compressed 1 journal");
    assert!(!journal.exists() && scene.journals().len() == 1);
    assert_eq!(outputs(), before);
    let scene = live.finish();
    say(&scene, &["audit", "verify", "all"]).ends(0);
    let packed = journal.with_extension("jsonl.gz");
    let bytes = fs::read(&packed).unwrap();
    fs::write(&packed, &bytes[..bytes.len() / 2]).unwrap();
    say(&scene, &["audit", "verify", run]).ends(1).says("broken");
}

#[test]
fn only_the_users_own_policy_deletes_old_journals() {
    let scene = runs(Scene::new(), 2);
    let old = scene.journals()[0].clone();
    File::open(&old).unwrap().set_modified(SystemTime::now() - Duration::from_secs(40 * 86_400)).unwrap();
    scene.write("workspace/.countersign/policy.toml", "version = 1\njournal.keep_for = '30d'");
    say(&scene, &["trust"]).says("may not delete your journals");
    let scene = runs(scene, 1);
    assert!(old.exists());
    let scene = runs(scene.with_policy("journal.keep_for = '30d'"), 1);
    assert!(!old.exists() && scene.journals().len() == 3);
    say(&scene, &["audit", "verify", "all"]).ends(0).says("the policy's retention");
}

#[test]
fn a_large_folder_is_mentioned_and_kept() {
    let scene = runs(Scene::new(), 1);
    File::options().write(true).open(&scene.journals()[0]).unwrap().set_len(2 << 30).unwrap();
    say(&scene, &["mcp", "--", "true"]).says("the journals take 2.0 GiB");
    assert!(!say(&scene, &["mcp", "--", "true"]).err.contains("journals take"));
    assert_eq!(scene.journals().len(), 3);
}

#[test]
fn a_start_that_can_write_nothing_leaves_nothing() {
    let scene = runs(Scene::new(), 1);
    let script = "trap '' XFSZ; ulimit -f 0; exec \"$0\" mcp -- true";
    scene
        .other_command("sh")
        .args(["-c", script, PROGRAM])
        .stdin(std::process::Stdio::null())
        .output()
        .unwrap();
    assert_eq!(scene.journals().len(), 1);
    say(&runs(scene, 1), &["audit", "verify", "all"]).ends(0);
}
