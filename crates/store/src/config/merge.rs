//! Merges the settings of the layers, and keeps of an untrusted repository's only those that tighten.

use serde_json::{Map, Value};

use countersign_policy::policy::{Mode, Settings, names_tool};

/// Adds to `stronger` what only `weaker` has, table by table.
pub(super) fn fill(stronger: &mut Map<String, Value>, weaker: &Map<String, Value>) {
    for (key, value) in weaker {
        match (stronger.get_mut(key), value) {
            // A hook or an endpoint comes whole from one layer, so that no other can narrow or redirect it.
            // Nor can a weaker layer add to the groups that a stronger one's rules rely on.
            (Some(_), _) if key == "classifier" || key == "groups" => {}
            (Some(Value::Object(own)), Value::Object(other))
                if matches!(key.as_str(), "hooks" | "notify" | "programs" | "servers") =>
            {
                for (name, hook) in other {
                    own.entry(name).or_insert_with(|| hook.clone());
                }
            }
            (Some(Value::Object(own)), Value::Object(other)) if key == "results" => {
                other.iter().for_each(|(key, value)| add_up(own.entry(key).or_insert(value.clone()), value));
            }
            (Some(own), _) if key == "withhold_variables" => add_up(own, value),
            (Some(Value::Object(own)), Value::Object(other)) => fill(own, other),
            (Some(_), _) => {}
            (None, _) => drop(stronger.insert(key.clone(), value.clone())),
        }
    }
}

/// If both are lists, adds to `own` what only `other` has.
fn add_up(own: &mut Value, other: &Value) {
    if let (Value::Array(own), Value::Array(other)) = (own, other) {
        let missing: Vec<_> = other.iter().filter(|item| !own.contains(item)).cloned().collect();
        own.extend(missing);
    }
}

/// The part of `key = value` that is at least as strict as `current`, if there is one.
pub(super) fn tightening(key: &str, value: &Value, current: &Settings) -> Option<Value> {
    let tightens = match (key, value) {
        // `approval_policy` can make `default` the loosest mode.
        ("mode", Value::String(name))
            if current.approval_policy.is_some()
                && name.parse::<Mode>().is_ok_and(|mode| mode == Mode::Default) =>
        {
            current.mode == Mode::Default
        }
        ("mode", Value::String(name)) => {
            name.parse::<Mode>().is_ok_and(|mode| mode.is_as_strict_as(current.mode))
        }
        ("sandbox_mode" | "approval_policy", _) => super::confinement::knob_tightens(key, value, current),
        ("request_permissions", _) => value == false,
        ("bypass_mode" | "auto_mode", _) => value == "prohibited",
        ("sandbox", Value::Object(table)) => {
            table.values().all(|value| value == false || value == "prohibited")
        }
        ("pin_tools", _) => value == true,
        ("allow_network", _) => value == false,
        ("unknown_tools" | "collisions", _) => value == "reject",
        ("unasked", _) => value == "cancel",
        ("session_ttl", Value::String(text)) => countersign_policy::policy::parse_duration(text)
            .is_ok_and(|ttl| current.session_ttl.is_none_or(|own| ttl <= own)),
        // A pattern could hide from the model, and from the journal, what a repository does.
        ("results", Value::Object(results)) => {
            !results.contains_key("patterns") && results.get("guarded") != Some(&false.into())
        }
        ("allowed_tools", _) => return Some(within(value, current.allowed_tools.as_deref())),
        ("subagents", Value::Object(subagents)) => {
            let bounded = subagents.iter().filter_map(|(name, subagent)| {
                let own = current.subagents.get(name).and_then(|own| own.allowed_tools.as_deref());
                Some((
                    name.clone(),
                    serde_json::json!({ "allowed_tools": within(subagent.get("allowed_tools")?, own) }),
                ))
            });
            return Some(bounded.collect());
        }
        _ => false,
    };
    tightens.then(|| value.clone())
}

/// The tools that both lists admit.
fn within(tools: &Value, bound: Option<&[String]>) -> Value {
    let Some(bound) = bound else { return tools.clone() };
    let tools: Vec<&str> = tools.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let own = tools.iter().copied().filter(|tool| bound.iter().any(|entry| names_tool(entry, tool)));
    let narrower = bound
        .iter()
        .map(String::as_str)
        .filter(|entry| !tools.contains(entry) && tools.iter().any(|tool| names_tool(tool, entry)));
    own.chain(narrower).collect()
}
