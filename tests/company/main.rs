//! The rules of docs/rules.md, and the commands that test them, through the built program.

#[path = "../support/mod.rs"]
mod support;

mod conditions;
mod doctor;
mod every_call;
mod history;
mod testing;

use std::process::Output;

use serde_json::{Value, json};
use support::{Run, Scene, acp, mcp};

fn rule(decision: &str, pattern: &str, more: &str) -> String {
    format!("[[rule]]\ndecision = '{decision}'\npattern = '{pattern}'\n{more}\n")
}

fn when(decision: &str, pattern: &str, condition: &str) -> String {
    rule(decision, pattern, &format!("when = \"\"\"{condition} \"\"\""))
}

fn said(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in:\n{text}"));
}

#[track_caller]
fn passes(run: &mut Run, tool: &str, arguments: Value) {
    let id = mcp::call(&mut run.client, tool, arguments);
    mcp::complete(&mut run.client, &mut run.far, &id);
}

/// Returns the justification.
#[track_caller]
fn is_denied(run: &mut Run, tool: &str, arguments: Value) -> String {
    let id = mcp::call(&mut run.client, tool, arguments);
    mcp::denial(&mut run.client, &id)["content"][0]["text"].to_string()
}

/// The person allows it once. Returns the form.
#[track_caller]
fn is_asked(run: &mut Run, tool: &str, arguments: Value) -> String {
    let id = mcp::call(&mut run.client, tool, arguments);
    let form = run.client.expect("elicitation/create");
    run.client.respond(&form, mcp::choose("allow_once"));
    mcp::complete(&mut run.client, &mut run.far, &id);
    form.to_string()
}
