//! A call as a span and a log record, by OpenTelemetry's conventions for MCP and for tool calls.

use jiff::Timestamp;
use prost::Message;
use serde_json::{Value, json};

use super::messages::{
    AnyValue, KeyValue, Kind, List, LogRecord, Resource, ResourceItems, Scope, ScopeItems, Span, Status,
};
use countersign_policy::digest::sha256;
use countersign_policy::policy::CONNECTION;
use countersign_policy::text::printable;
use countersign_store::journal::{CallRow, Outcome};

const INTERNAL: i32 = 1;
const CLIENT: i32 = 3;
const ERROR: i32 = 2;
const MOST_ITEMS: usize = 64;

/// The span and the log record of `call`, each with its resource.
pub(super) fn items_of(call: &CallRow) -> [ResourceItems; 2] {
    // The ids follow from the call's, so one that is sent twice can be told to be the same.
    let own = sha256(&call.id);
    let (trace_id, parent_span_id) =
        call.traceparent.as_deref().and_then(parent_in).unwrap_or_else(|| (own[8..24].to_vec(), Vec::new()));
    let of_server = call.tool.strip_prefix("mcp__").and_then(|rest| rest.split_once("__"));
    let method = call
        .method
        .as_deref()
        .filter(|method| ["tools/", "resources/", "prompts/"].iter().any(|start| method.starts_with(start)));
    let method = method.or(of_server.map(|_| "tools/call"));
    let is_tool = method.is_none_or(|method| method == "tools/call") && call.tool != CONNECTION;
    let tool = Some(of_server.map_or(call.tool.as_str(), |(_, tool)| tool)).filter(|_| is_tool);
    let error = match call.failed {
        _ if !call.ran() => Some(call.outcome.final_name()),
        failed => (failed == Some(true)).then_some("tool_error"),
    };
    let attributes = attributes(json!({
        "mcp.method.name": method,
        "mcp.session.id": method.and(call.session.as_ref()),
        "gen_ai.operation.name": tool.map(|_| "execute_tool"),
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.id": call.id,
        "session.id": call.session,
        "user.name": call.user,
        "error.type": error,
        "countersign.id": call.id,
        "countersign.run": call.run,
        "countersign.tool": call.tool,
        "countersign.subject": call.subject,
        "countersign.client": call.client,
        "countersign.workspace": call.workspace,
        "countersign.user_trust": call.user_trust,
        "countersign.decision": call.decision,
        "countersign.outcome": call.outcome,
        "countersign.rule": call.rule,
        "countersign.layer": call.layer,
        "countersign.justification": call.justification,
        "countersign.by": call.by,
        "countersign.approver": call.approver,
        "countersign.approver_trust": call.approver_trust,
        "countersign.waited_ms": call.waited_ms,
        "countersign.edited": call.edited,
        "countersign.reads": call.reads,
        "countersign.changes": call.changes,
        "countersign.hosts": call.hosts,
    }));
    let span = Span {
        trace_id: trace_id.clone(),
        span_id: own[..8].to_vec(),
        parent_span_id,
        name: method
            .or(tool.map(|_| "execute_tool"))
            .into_iter()
            .chain(tool)
            .map(str::to_owned)
            .reduce(|start, tool| start + " " + &tool)
            .unwrap_or_else(|| "connect".to_owned()),
        kind: if method.is_some() { CLIENT } else { INTERNAL },
        start_time_unix_nano: nanoseconds(call.time),
        end_time_unix_nano: nanoseconds(call.ended),
        attributes: attributes.clone(),
        status: error.map(|_| Status { code: ERROR }),
    };
    let (severity_number, severity) =
        if call.ran() && call.outcome != Outcome::Unasked { (9, "INFO") } else { (13, "WARN") };
    let log = LogRecord {
        time_unix_nano: nanoseconds(call.time),
        severity_number,
        severity_text: severity.to_owned(),
        body: AnyValue {
            kind: Some(Kind::Text(format!("{} {}", call.outcome.name(), printable(&call.tool)))),
        },
        attributes,
        trace_id,
        span_id: span.span_id.clone(),
        observed_time_unix_nano: nanoseconds(Timestamp::now()),
        event_name: "countersign.call".to_owned(),
    };
    [span.encode_to_vec(), log.encode_to_vec()].map(|item| ResourceItems {
        resource: Resource {
            attributes: self::attributes(json!({ "service.name": "countersign", "host.name": call.machine })),
        },
        scope: ScopeItems {
            scope: Scope { name: "countersign".to_owned(), version: env!("CARGO_PKG_VERSION").to_owned() },
            items: vec![item],
        },
    })
}

/// The trace and the span of a W3C `traceparent`.
fn parent_in(header: &str) -> Option<(Vec<u8>, Vec<u8>)> {
    let parts: Vec<_> = header.trim().split('-').map(hex::decode).collect::<Result<_, _>>().ok()?;
    let [version, trace, span, _flags, ..] = parts.as_slice() else { return None };
    let is_id = |id: &[u8], length| id.len() == length && id.iter().any(|byte| *byte != 0);
    (*version != [0xff] && is_id(trace, 16) && is_id(span, 8)).then(|| (trace.clone(), span.clone()))
}

fn nanoseconds(time: Timestamp) -> u64 {
    time.as_nanosecond().try_into().unwrap_or_default()
}

fn attributes(object: Value) -> Vec<KeyValue> {
    let members = object.as_object().into_iter().flatten();
    members.filter_map(|(key, value)| Some(KeyValue { key: key.clone(), value: any_value(value)? })).collect()
}

fn any_value(value: &Value) -> Option<AnyValue> {
    let kind = match value {
        Value::String(text) => Kind::Text(text.clone()),
        Value::Bool(flag) => Kind::Flag(*flag),
        Value::Number(number) => Kind::Integer(number.as_i64()?),
        Value::Array(items) if !items.is_empty() => {
            Kind::List(List { values: items.iter().take(MOST_ITEMS).filter_map(any_value).collect() })
        }
        _ => return None,
    };
    Some(AnyValue { kind: Some(kind) })
}
