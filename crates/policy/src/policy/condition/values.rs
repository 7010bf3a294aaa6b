//! Turns arguments, addresses and SQL into the values that a condition sees.

use std::collections::{BTreeSet, HashMap};

use cel::Value;
use serde_json::{Map, Value as Json};

use super::Uses;

pub(super) const URL_MEMBERS: [&str; 4] = ["scheme", "host", "port", "path"];
/// About the bytes of the arguments that one condition may look at.
const LARGEST: usize = 1 << 20;

/// The arguments that a condition `uses`.
pub(super) fn arguments(all: &Map<String, Json>, uses: &Uses) -> Result<Value, String> {
    let named = |key: &str| uses.arguments.iter().find(|name| name.eq_ignore_ascii_case(key));
    // Some servers ignore the letter case of names, and others do not.
    if let Some(name) = all.keys().find_map(|key| named(key).filter(|_| !uses.arguments.contains(key))) {
        return Err(format!("the call spells `{name}` in another letter case"));
    }
    object(all.iter().filter(|(key, _)| uses.all_arguments || named(key).is_some()), uses, &mut 0)
}

fn object<'a>(
    members: impl Iterator<Item = (&'a String, &'a Json)>,
    uses: &Uses,
    size: &mut usize,
) -> Result<Value, String> {
    let (mut object, mut names) = (HashMap::new(), BTreeSet::new());
    for (name, member) in members {
        if !names.insert(name.to_lowercase()) {
            return Err("two names in the arguments differ only in letter case".to_owned());
        }
        if let Some(own) =
            uses.names.iter().find(|own| own.eq_ignore_ascii_case(name) && !uses.names.contains(name))
        {
            return Err(format!("the call spells `{own}` in another letter case"));
        }
        *size += name.len();
        object.insert(name.clone(), value(member, uses, size)?);
    }
    Ok(object.into())
}

fn value(json: &Json, uses: &Uses, size: &mut usize) -> Result<Value, String> {
    *size += 8 + json.as_str().map_or(0, str::len);
    if *size > LARGEST {
        return Err("the arguments that it uses are larger than 1 MiB".to_owned());
    }
    Ok(match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(number) => {
            let rounded = || number.as_f64().filter(|value| value.is_finite()).map(Value::Float);
            number.as_i64().map(Value::Int).or_else(rounded).ok_or("a number is too large")?
        }
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => {
            items.iter().map(|item| value(item, uses, size)).collect::<Result<Vec<_>, _>>()?.into()
        }
        Json::Object(members) => object(members.iter(), uses, size)?,
    })
}

/// Refuses the spellings in which a server's own parser could find another host.
pub(super) fn url(text: &str) -> Result<Value, &'static str> {
    let url = url::Url::parse(text).map_err(|_| "the text is no whole URL")?;
    let rest = text.get(url.scheme().len()..).and_then(|rest| rest.strip_prefix("://")).unwrap_or("/");
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let is_odd = |letter: char| letter.is_whitespace() || letter.is_control() || "\\%;".contains(letter);
    if url.has_host()
        && (authority.is_empty() || authority.contains(is_odd) || authority.matches('@').count() > 1)
    {
        return Err("parsers could disagree about the URL's host");
    }
    let host = url.host_str().unwrap_or_default().trim_end_matches('.').to_lowercase();
    let port = i64::from(url.port_or_known_default().unwrap_or_default());
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
    // Servers differ in whether an encoded slash divides a path, so a condition that needs the path cannot be evaluated.
    let is_plain =
        path.matches('/').count() == url.path().matches('/').count() && !path.contains(['\\', '\0']);
    let values = [url.scheme().into(), host.into(), Value::Int(port), path.as_ref().into()];
    Ok(URL_MEMBERS
        .into_iter()
        .zip(values)
        .filter(|(name, _)| is_plain || *name != "path")
        .collect::<HashMap<_, Value>>()
        .into())
}

/// A member that is not known is left out, so that a condition which needs it cannot be evaluated.
pub(super) fn sql(text: &str) -> Value {
    let read = super::sql::read(text);
    let list = |names: BTreeSet<String>| Value::from(Vec::from_iter(names));
    let values = [Some(Value::Bool(read.reads_only)), read.kinds.map(list), read.tables.map(list)];
    super::sql::MEMBERS
        .into_iter()
        .zip(values)
        .filter_map(|(name, value)| Some((name, value?)))
        .collect::<HashMap<_, _>>()
        .into()
}
