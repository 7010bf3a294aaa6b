//! An MCP proxy whose questions a function answers: calls that name the `scratch` folder pass, others do not.
//!
//! ```sh
//! cargo run --example custom_approver -- npx @modelcontextprotocol/server-filesystem .
//! ```

use std::path::{Component, Path};
use std::process::ExitCode;
use std::sync::Arc;

use countersign::{Answer, Approver, Choice, Error, Options, Proxy, Question, Responder, Verdict};

struct ScratchOnly;

impl Approver for ScratchOnly {
    fn ask(&mut self, question: Arc<Question>, responder: Responder) {
        let path =
            Path::new(question.arguments().get("path").and_then(|path| path.as_str()).unwrap_or_default());
        let is_scratch =
            path.starts_with("scratch") && path.components().all(|part| part != Component::ParentDir);
        // To ask a person, move `responder` to another thread and answer from there.
        responder.answer(match is_scratch {
            true => Answer::new(Choice::AllowOnce, "scratch-only"),
            false => Answer::new(Choice::Deny, "scratch-only").because("work in the folder `scratch`"),
        });
    }
}

fn main() -> Result<ExitCode, Error> {
    let options =
        Options::default().rule(Verdict::Allow, "mcp__files__read_*").rule(Verdict::Deny, "Read(.env)");
    Proxy::mcp("files", std::env::args_os().skip(1)).options(options).approver(ScratchOnly).run()
}
